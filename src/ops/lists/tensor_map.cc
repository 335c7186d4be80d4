// Maps from tensors to tensors, as variants.
#include <algorithm>
#include <map>

#include "core/object.h"
#include "graph/define.h"
#include "ops/lists/lists.h"

namespace runnel {
namespace {

// Any order in which only identical tensors tie.
struct KeyOrder {
  bool operator()(const Tensor& a, const Tensor& b) const {
    if (a.dtype() != b.dtype()) return a.dtype() < b.dtype();
    if (a.shape() != b.shape())
      return std::ranges::lexicographical_compare(a.shape().dims(), b.shape().dims());
    return a.dtype() == DType::kString
               ? std::ranges::lexicographical_compare(a.values<std::string>(), b.values<std::string>())
               : std::ranges::lexicographical_compare(a.bytes(), b.bytes());
  }
};

struct TensorMap final : Object {
  static constexpr std::string_view kKind = "a map of tensors";
  std::string_view kind() const override { return kKind; }

  std::map<Tensor, Tensor, KeyOrder> entries;
};

absl::Status NoSuchKey(const Tensor& key) { return Invalid("the map has no key ", Summarize(key, 8)); }

struct EmptyMap {
  static absl::StatusOr<Shape> Infer() { return Shape{}; }
  static absl::Status Run(Context& /*context*/, Tensor& out) {
    *out.mutable_data<Handle>() = std::make_shared<TensorMap>();
    return absl::OkStatus();
  }
};

// Inserts the value, or without one erases the key.
struct ChangeMap {
  static constexpr bool kMakesOwnOutputs = true;

  static absl::StatusOr<Shape> Infer(Operands /*inputs*/) { return Shape{}; }
  static absl::Status Run(Context& context, Tensor given, const Tensor& key, Inputs value, Tensor& out) {
    ASSIGN_OR_RETURN(std::shared_ptr<TensorMap> map, ObjectOf<TensorMap>(given));
    if (!given.is_exclusive() || map.use_count() > 2) map = std::make_shared<TensorMap>(*map);
    if (value.empty()) {
      if (map->entries.erase(key) == 0) return NoSuchKey(key);
    } else {
      // A fed tensor may borrow memory that its owner changes after the run.
      ASSIGN_OR_RETURN(const Tensor own_key, MakeExclusive(context, key));
      ASSIGN_OR_RETURN(map->entries[own_key], MakeExclusive(context, value[0]));
    }
    out = VariantTensor(std::move(map));
    return absl::OkStatus();
  }
};

struct LookUpInMap {
  DType dtype;

  static LookUpInMap Parse(NodeSpec& node) { return {node.Type("value_dtype")}; }
  absl::Status Run(Context& /*context*/, const Tensor& given, const Tensor& key, Tensor& out) const {
    ASSIGN_OR_RETURN(const auto map, ObjectOf<TensorMap>(given));
    const auto found = map->entries.find(key);
    if (found == map->entries.end()) return NoSuchKey(key);
    if (found->second.dtype() != dtype)
      return Invalid("the key's value is ", found->second.dtype(), ", not ", dtype);
    out = found->second;
    return absl::OkStatus();
  }
};

// Whether it has the key, or without one its size.
struct CountInMap {
  static absl::StatusOr<Shape> Infer(Operands /*inputs*/) { return Shape{}; }
  static absl::Status Run(Context& /*context*/, const Tensor& given, Inputs key, Tensor& out) {
    ASSIGN_OR_RETURN(const auto map, ObjectOf<TensorMap>(given));
    out = ScalarOf(out.dtype(),
                   static_cast<double>(key.empty() ? map->entries.size() : map->entries.count(key[0])));
    return absl::OkStatus();
  }
};

// TensorFlow defines no order.
struct StackMapKeys {
  DType dtype;

  static StackMapKeys Parse(NodeSpec& node) { return {node.Type("key_dtype")}; }
  absl::Status Run(Context& context, const Tensor& given, Tensor& out) const {
    ASSIGN_OR_RETURN(const auto map, ObjectOf<TensorMap>(given));
    if (map->entries.empty()) return Invalid("the map has no keys to stack");
    std::vector<Tensor> keys;
    for (const auto& [key, value] : map->entries) {
      if (key.dtype() != dtype) return Invalid("a key is ", key.dtype(), ", not ", dtype);
      keys.push_back(key);
    }
    ASSIGN_OR_RETURN(out, StackTensors(context, keys));
    return absl::OkStatus();
  }
};

}  // namespace

void RegisterTensorMapOps(OpRegistry& ops) {
  ops.Host<EmptyMap>("EmptyTensorMap");
  for (const char* name : {"TensorMapInsert", "TensorMapErase"}) ops.Host<ChangeMap>(name);
  ops.Host<LookUpInMap>("TensorMapLookup");
  for (const char* name : {"TensorMapHasKey", "TensorMapSize"}) ops.Host<CountInMap>(name);
  ops.Host<StackMapKeys>("TensorMapStackKeys");
}

}  // namespace runnel
