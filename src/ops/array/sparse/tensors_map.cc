// Sparse tensors kept in the session under int64 handles, so that TensorFlow 1's queues can batch them.
#include "ops/array/sparse/tensors_map.h"

#include <mutex>
#include <unordered_map>

#include "core/environment.h"
#include "core/object.h"
#include "graph/define.h"
#include "ops/array/parts.h"

namespace runnel {
namespace {

struct SparseStore final : Object {
  static constexpr std::string_view kKind = "a map of sparse tensors";
  std::string_view kind() const override { return kKind; }

  static std::shared_ptr<SparseStore> Named(Context& context, const std::string& name) {
    return context.environment().state().FindOrCreate<SparseStore>(
        name, [] { return std::make_shared<SparseStore>(); });
  }

  std::mutex mutex;
  std::unordered_map<int64_t, Tensor> entries;
  int64_t next_handle = 0;
};

struct StoreSparseOp {
  std::string store;

  static StoreSparseOp Parse(NodeSpec& node) {
    node.Output(DType::kInt64);
    return {node.String("store")};
  }
  static absl::StatusOr<Shape> Infer(const Shape& packed) { return Shape{DimOrUnknown(packed, 0)}; }
  absl::Status Run(Context& context, const Tensor& packed, Tensor& handles) const {
    const auto map = SparseStore::Named(context, store);
    const std::scoped_lock lock(map->mutex);
    for (int64_t i = 0; i < handles.size(); ++i) {
      handles.mutable_data<int64_t>()[i] = map->next_handle;
      map->entries[map->next_handle++] = RowOf(packed, i);
    }
    return absl::OkStatus();
  }
};

struct TakeSparseOp {
  std::string store;

  static TakeSparseOp Parse(NodeSpec& node) {
    node.Output(DType::kVariant);
    return {node.String("store")};
  }
  static absl::StatusOr<Shape> Infer(const Shape& handles) {
    ASSIGN_OR_RETURN(const Shape vector, WithRank(handles, 1, "sparse_handles"));
    return Shape{vector[0], kStoredParts};
  }
  absl::Status Run(Context& context, const Tensor& handles, Tensor& packed) const {
    const auto map = SparseStore::Named(context, store);
    const std::scoped_lock lock(map->mutex);
    for (int64_t i = 0; i < handles.size(); ++i) {
      const auto entry = map->entries.extract(IntAt(handles, i));
      if (entry.empty()) return Invalid("the map ", store, " has no sparse tensor ", IntAt(handles, i));
      CopyElements(entry.mapped(), 0, packed, i * kStoredParts, kStoredParts);
    }
    return absl::OkStatus();
  }
};

}  // namespace

void RegisterTensorsMapOps(OpRegistry& ops) {
  ops.Private<StoreSparseOp>("StoreSparse", {.effect = Effect::kWrites});
  ops.Private<TakeSparseOp>("TakeSparse", {.effect = Effect::kWrites});
}

}  // namespace runnel
