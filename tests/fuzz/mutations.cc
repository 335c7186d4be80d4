#include "fuzz/mutations.h"

#include <cmath>
#include <limits>

#include "core/dtypes.h"
#include "core/elements.h"
#include "formats/tensor_proto.h"
#include "fuzz/specimen.h"
#include "runnel/inventory.h"

#ifdef RUNNEL_LIBFUZZER
extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max_size);
#endif

namespace runnel::fuzz {
namespace {

constexpr int64_t kEdgeIntegers[] = {127,       128,       255,           256,       65'536,    1 << 20,
                                     1 << 30,   INT32_MAX, INT32_MIN,     1LL << 32, 1LL << 40, 1LL << 62,
                                     INT64_MAX, INT64_MIN, INT64_MIN + 1, -1000};
constexpr double kEdgeReals[] = {0,    -0.0, 1,    -1,    0.5,      1e-30,     1e9,
                                 -1e9, 1e19, 3e38, -3e38, INFINITY, -INFINITY, NAN};
constexpr const char* kWords[] = {"",          "SAME",    "VALID", "EXPLICIT", "NHWC",  "NCHW",
                                  "NDHWC",     "NCDHW",   "GZIP",  "ZLIB",     "UTF-8", "REFLECT",
                                  "SYMMETRIC", "nearest", "%s",    "{}",       "a*",    "../x"};

class Mutator {
 public:
  Mutator(const std::string& specimen, Random& random) : random_(random) {
    if (!graph_.ParseFromString(specimen) || graph_.node_size() < 2) return;
    for (int i = 0; i + 1 < graph_.node_size(); ++i) nodes_.push_back(graph_.mutable_node(i));
    for (proto::FunctionDef& function : *graph_.mutable_library()->mutable_function()) {
      for (proto::NodeDef& node : *function.mutable_node_def()) nodes_.push_back(&node);
    }
  }

  std::string Apply(void (Mutator::*change)()) {
    if (!nodes_.empty()) (this->*change)();
    return graph_.SerializeAsString();
  }

  void ChangeGraph() {
    proto::NodeDef& node = *Pick(nodes_);
    const uint32_t kind = Below(32);
    if (kind == 0) return AttrOf(flags(), "--no-optimize").set_b(Below(2) == 0);
    if (kind == 1) return ChangeStrings();
    if (kind == 2) return ChangeOp(node);
    if (kind < 5) return ChangeInputs(node);
    if (kind < 8) return ReplaceDType(node);
    if (kind < 11) return ReplaceSize();
    if (node.attr().empty()) return;
    if (kind == 11) return node.mutable_attr()->DeleteSubrange(static_cast<int>(Below(node.attr_size())), 1);
    Change(node.op() == "Const" ? AttrOf(node, "value") : *Pick(*node.mutable_attr()).mutable_value());
  }

  void ChangeStrings() {
    std::vector<std::string*> strings;
    for (proto::AttrEntry& attr : *flags().mutable_attr()) {
      if (attr.key().starts_with(kFilePrefix)) strings.push_back(attr.mutable_value()->mutable_s());
    }
    for (proto::TensorProto* tensor : Tensors()) {
      for (std::string& text : *tensor->mutable_string_val()) strings.push_back(&text);
    }
    if (!strings.empty()) MutateBytes(*Pick(strings), random_);
  }

  void ChangeState() { MutateBytes(*AttrOf(flags(), kStateKey).mutable_s(), random_); }

 private:
  proto::NodeDef& flags() { return *graph_.mutable_node()->rbegin(); }
  uint32_t Below(size_t limit) { return random_() % limit; }
  template <class List>
  auto Pick(List& list) -> decltype(list[0]) {
    return list[Below(std::size(list))];
  }
  int64_t Integer() { return Below(4) == 0 ? Pick(kEdgeIntegers) : int64_t{Below(12)} - 3; }
  proto::DataType AnyDType() { return static_cast<proto::DataType>(1 + Below(proto::DT_UINT64)); }

  std::vector<proto::TensorProto*> Tensors() {
    std::vector<proto::TensorProto*> tensors;
    for (proto::NodeDef* node : nodes_) {
      if (node->op() == "Const") tensors.push_back(AttrOf(*node, "value").mutable_tensor());
    }
    return tensors;
  }

  template <class List, class ChangeItem>
  void ChangeList(List& list, const ChangeItem& change) {
    const uint32_t kind = Below(6);
    if (kind == 0 && !list.empty()) return list.RemoveLast();
    change(kind == 1 || list.empty() ? *list.Add() : Pick(list));
  }

  void ChangeOp(proto::NodeDef& node) {
    static const std::vector<OpInfo> kOps = ListOps().value();
    // Neighbours in the alphabet often take the same inputs.
    const auto at =
        std::find_if(kOps.begin(), kOps.end(), [&](const OpInfo& op) { return op.name == node.op(); });
    node.set_op(kOps[Below(2) == 0 ? Below(kOps.size())
                                   : (at - kOps.begin() + kOps.size() + Below(9) - 4) % kOps.size()]
                    .name);
  }

  void ChangeInputs(proto::NodeDef& node) {
    const proto::NodeDef& other = *Pick(nodes_);
    ChangeList(*node.mutable_input(), [&](std::string& input) {
      input = other.input().empty() || Below(3) == 0 ? other.name() : Pick(other.input());
    });
  }

  // Everywhere at once, so that the graph still has consistent types.
  void ReplaceDType(const proto::NodeDef& like) {
    proto::DataType from = proto::DT_FLOAT;
    for (const proto::AttrEntry& attr : like.attr()) {
      if (attr.value().type() != proto::DT_INVALID && Below(3) > 0) from = attr.value().type();
    }
    const proto::DataType to = AnyDType();
    for (proto::TensorProto* tensor : Tensors()) {
      if (tensor->dtype() != from) continue;
      SpellOut(*tensor);
      tensor->set_dtype(to);
    }
    for (proto::NodeDef* node : nodes_) {
      for (proto::AttrEntry& attr : *node->mutable_attr()) {
        if (attr.value().type() == from) attr.mutable_value()->set_type(to);
      }
    }
  }

  // The same for a size.
  void ReplaceSize() {
    const int64_t from = 1 + Below(8), to = Below(3) == 0 ? 0 : Below(Below(2) == 0 ? 4 : 70);
    for (proto::TensorProto* tensor : Tensors()) {
      for (auto& dim : *tensor->mutable_tensor_shape()->mutable_dim()) {
        if (dim.size() != from) continue;
        SpellOut(*tensor);
        dim.set_size(to);
      }
    }
  }

  // Puts the values in the list of every dtype, where any number of them suits any shape.
  static void SpellOut(proto::TensorProto& tensor) {
    constexpr int64_t kMostValues = 48;
    if (tensor.tensor_content().empty()) return;
    const Allocator::Owner budget = Allocator::Create(1 << 20);
    const absl::StatusOr<Tensor> values = TensorFromProto(tensor, budget.get());
    tensor.clear_tensor_content();
    if (!values.ok() || !kPlain.contains(values->dtype())) return;
    for (int64_t i = 0; i < std::min(values->size(), kMostValues); ++i) {
      const double real = RealAt(*values, i);
      SetElement(tensor, static_cast<int>(i),
                 kIntegers.contains(values->dtype()) ? IntAt(*values, i) : std::llround(real), real);
    }
  }

  static void SetElement(proto::TensorProto& tensor, int index, int64_t integer, double real) {
    const auto set = [&]<class T>(google::protobuf::RepeatedField<T>* list, auto value) {
      if (index >= list->size()) list->Resize(index + 1, list->empty() ? T() : T(*list->rbegin()));
      list->Set(index, static_cast<T>(value));
    };
    set(tensor.mutable_int_val(), integer);
    set(tensor.mutable_int64_val(), integer);
    set(tensor.mutable_float_val(), real);
    if (tensor.dtype() == proto::DT_DOUBLE) set(tensor.mutable_double_val(), real);
    if (tensor.dtype() == proto::DT_BOOL) set(tensor.mutable_bool_val(), integer % 2 != 0);
    if (tensor.dtype() == proto::DT_UINT32) set(tensor.mutable_uint32_val(), integer);
    if (tensor.dtype() == proto::DT_UINT64) set(tensor.mutable_uint64_val(), integer);
    if (tensor.dtype() == proto::DT_HALF || tensor.dtype() == proto::DT_BFLOAT16)
      set(tensor.mutable_half_val(), integer);
  }

  void Change(proto::TensorShapeProto& shape) {
    shape.set_unknown_rank(Below(16) == 0);
    ChangeList(*shape.mutable_dim(), [&](auto& dim) { dim.set_size(Below(4) == 0 ? Integer() : Below(4)); });
  }

  void Change(proto::TensorProto& tensor) {
    SpellOut(tensor);
    if (Below(3) == 0) return Change(*tensor.mutable_tensor_shape());
    if (tensor.dtype() == proto::DT_STRING) {
      return ChangeList(*tensor.mutable_string_val(), [&](std::string& text) { Change(text); });
    }
    const int index = static_cast<int>(Below(std::max({tensor.int_val_size(), tensor.float_val_size(), 1})));
    SetElement(tensor, index, Integer(), Below(2) == 0 ? Pick(kEdgeReals) : static_cast<double>(Integer()));
  }

  void Change(std::string& text) {
    if (Below(2) == 0) return MutateBytes(text, random_);
    text = Pick(kWords);
  }

  void Change(proto::AttrValue::ListValue& list) {
    if (!list.s().empty()) return ChangeList(*list.mutable_s(), [&](std::string& text) { Change(text); });
    if (!list.f().empty())
      return ChangeList(*list.mutable_f(), [&](float& x) { x = static_cast<float>(Pick(kEdgeReals)); });
    if (!list.type().empty()) return ChangeList(*list.mutable_type(), [&](int& type) { type = AnyDType(); });
    if (!list.shape().empty()) return ChangeList(*list.mutable_shape(), [&](auto& shape) { Change(shape); });
    if (!list.func().empty())
      return ChangeList(*list.mutable_func(), [&](auto& function) { Change(function); });
    ChangeList(*list.mutable_i(), [&](int64_t& x) { x = Integer(); });
  }

  void Change(proto::NameAttrList& function) {
    if (graph_.library().function_size() > 0)
      function.set_name(Pick(graph_.library().function()).signature().name());
  }

  void Change(proto::AttrValue& value) {
    switch (value.value_case()) {
      case proto::AttrValue::kList:
        return Change(*value.mutable_list());
      case proto::AttrValue::kS:
        return Change(*value.mutable_s());
      case proto::AttrValue::kF:
        return value.set_f(static_cast<float>(Pick(kEdgeReals)));
      case proto::AttrValue::kB:
        return value.set_b(!value.b());
      case proto::AttrValue::kType:
        return value.set_type(AnyDType());
      case proto::AttrValue::kShape:
        return Change(*value.mutable_shape());
      case proto::AttrValue::kTensor:
        return Change(*value.mutable_tensor());
      case proto::AttrValue::kFunc:
        return Change(*value.mutable_func());
      default:
        return value.set_i(Integer());
    }
  }

  Random& random_;
  proto::GraphDef graph_;
  std::vector<proto::NodeDef*> nodes_;
};

}  // namespace

void MutateBytes(std::string& bytes, [[maybe_unused]] Random& random) {
#ifdef RUNNEL_LIBFUZZER
  constexpr size_t kMostGrowth = 64;
  const size_t size = bytes.size();
  bytes.resize(size + kMostGrowth);
  bytes.resize(LLVMFuzzerMutate(reinterpret_cast<uint8_t*>(bytes.data()), size, bytes.size()));
#else
  const size_t position = random() % (bytes.size() + 1), removed = random() % 3, added = random() % 3;
  bytes.replace(position, removed, added, static_cast<char>(random()));
#endif
}

void MutateGraph(std::string& specimen, Random& random) {
  specimen = Mutator(specimen, random).Apply(&Mutator::ChangeGraph);
}
void MutateStrings(std::string& specimen, Random& random) {
  specimen = Mutator(specimen, random).Apply(&Mutator::ChangeStrings);
}
void MutateState(std::string& specimen, Random& random) {
  specimen = Mutator(specimen, random).Apply(&Mutator::ChangeState);
}

}  // namespace runnel::fuzz
