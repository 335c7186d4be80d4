// The TensorArray ops of every version. Their `flow` is a number that means nothing: it orders them in the
// source graph, and tells the gradient driver which of them depend on each other.
#include <numeric>

#include "core/object.h"
#include "graph/define.h"
#include "ops/lists/lists.h"
#include "ops/lists/tensor_array.h"

namespace runnel {
namespace {

absl::StatusOr<Dims> AllIndices(const TensorArray& array) {
  ASSIGN_OR_RETURN(const int64_t size, array.Size());
  Dims indices(size);
  std::iota(indices.begin(), indices.end(), 0);
  return indices;
}

Shape DeclaredItem(const Operand& handle) {
  return handle.contents ? handle.contents->shape : Shape::UnknownRank();
}

Value GradientArray(Value handle, Value flow) {
  return ApplyHost("TensorArrayGradV3", {handle, flow}, {{"source", "runnel"}});
}

struct NewArray {
  static constexpr bool kMakesOwnOutputs = true;
  TensorArray::Options options;
  bool declares_items;

  static NewArray Parse(NodeSpec& node) {
    return {{node.Type("dtype"), node.Get<Shape>("element_shape"), node.Bool("dynamic_size"),
             node.Bool("clear_after_read"), node.Bool("identical_element_shapes")},
            !node.Has("is_string_handle")};
  }
  absl::StatusOr<std::vector<TensorType>> Infer(const Shape& /*size*/) const {
    // An old string handle with contents would pass for a variable's reference.
    auto item = declares_items
                    ? std::make_shared<TensorType>(TensorType{options.dtype, options.element_shape})
                    : nullptr;
    return std::vector<TensorType>{{DType::kResource, {}, std::move(item)}, {DType::kFloat32, {}}};
  }
  absl::Status Run(Context& context, const Tensor& size, Tensor& handle, Tensor& flow) const {
    ASSIGN_OR_RETURN(const int64_t count, ScalarInt(size, "the size"));
    ASSIGN_OR_RETURN(std::shared_ptr<TensorArray> array, TensorArray::Create(context, options, count));
    handle = ResourceTensor(std::move(array));
    flow = Tensor::Scalar(0.0F);
    return absl::OkStatus();
  }
};

struct GradientOfArray {
  static constexpr bool kMakesOwnOutputs = true;
  std::string source;

  static GradientOfArray Parse(NodeSpec& node) { return {node.String("source")}; }
  static absl::StatusOr<std::vector<Shape>> Infer(const Shape& /*handle*/, const Shape& flow,
                                                  Operands /*prefix*/) {
    return std::vector<Shape>{{}, flow};
  }
  absl::Status Run(Context& context, const Tensor& handle, const Tensor& flow, Inputs prefix, Tensor& out,
                   Tensor& flow_out) const {
    ASSIGN_OR_RETURN(const std::shared_ptr<TensorArray> array, ObjectOf<TensorArray>(handle));
    ASSIGN_OR_RETURN(const Shape sizes, prefix.empty() ? Shape() : Operand(prefix[0]).AsShape());
    ASSIGN_OR_RETURN(std::shared_ptr<TensorArray> gradient, array->Gradient(context, source, sizes));
    out = ResourceTensor(std::move(gradient));
    flow_out = flow;
    return absl::OkStatus();
  }
  static void Grad(Backward& backward) { backward.Add(1, backward.cotangent(1)); }
};

// Read and Gather.
struct ReadItems {
  static constexpr bool kMakesOwnOutputs = true;
  bool is_single;
  DType dtype;
  Shape expected;

  static ReadItems Parse(NodeSpec& node) {
    return {node.op() == "TensorArrayReadV3", node.Type("dtype"),
            node.GetOr("element_shape", Shape::UnknownRank())};
  }
  absl::StatusOr<Shape> Infer(const Operand& handle, const Shape& indices, const Shape& /*flow*/) const {
    RETURN_IF_ERROR(WithRank(indices, is_single ? 0 : 1, "the index").status());
    ASSIGN_OR_RETURN(const Shape item, Merge(DeclaredItem(handle), expected));
    return is_single ? item : Concatenate({indices.num_elements()}, item);
  }
  absl::Status Run(Context& context, const Tensor& handle, const Tensor& indices, const Tensor& flow,
                   Tensor& out) const {
    RETURN_IF_ERROR(Infer(handle, indices.shape(), flow.shape()).status());
    ASSIGN_OR_RETURN(const std::shared_ptr<TensorArray> array, ObjectOf<TensorArray>(handle));
    Dims positions = IntsOf(indices);
    ASSIGN_OR_RETURN(const TensorList items, array->Read(context, positions, dtype));
    std::iota(positions.begin(), positions.end(), 0);
    ASSIGN_OR_RETURN(
        out, is_single ? items.Read(context, 0, expected) : items.Gather(context, positions, expected));
    return absl::OkStatus();
  }
  void Grad(Backward& backward) const {
    const Value flow = backward.input(2);
    backward.Add(2, ApplyHost(is_single ? "TensorArrayWriteV3" : "TensorArrayScatterV3",
                              {GradientArray(backward.input(0), flow), backward.input(1),
                               backward.cotangent(), flow}));
  }
};

// Write and Scatter.
struct WriteItems {
  bool is_single;

  static WriteItems Parse(NodeSpec& node) { return {node.op() == "TensorArrayWriteV3"}; }
  absl::StatusOr<Shape> Infer(const Shape& /*handle*/, const Shape& indices, const Shape& value,
                              const Shape& /*flow*/) const {
    if (!is_single) RETURN_IF_ERROR(RequireRankAtLeast(value, 1, "the value"));
    if (Compatible(indices, is_single ? Shape() : Shape{DimOrUnknown(value, 0)})) return Shape{};
    return Invalid("indices of shape ", indices, " do not match a value of shape ", value);
  }
  absl::Status Run(Context& context, const Tensor& handle, const Tensor& indices, const Tensor& value,
                   const Tensor& /*flow*/, Tensor& flow_out) const {
    ASSIGN_OR_RETURN(const std::shared_ptr<TensorArray> array, ObjectOf<TensorArray>(handle));
    std::vector<Tensor> items;
    for (int64_t i = 0; i < indices.size(); ++i) items.push_back(is_single ? value : RowOf(value, i));
    *flow_out.mutable_data<float>() = 0;
    return array->Write(context, IntsOf(indices), items);
  }
  void Grad(Backward& backward) const {
    const Value value = backward.input(2);
    const Value flow = backward.cotangent();
    backward.Add(3, flow);
    if (!backward.wants(2)) return;
    const Value read = ApplyHost(is_single ? "TensorArrayReadV3" : "TensorArrayGatherV3",
                                 {GradientArray(backward.input(0), flow), backward.input(1), flow},
                                 {{"dtype", value.dtype()}});
    backward.Add(2, EnsureShape(read, value.shape()));
  }
};

struct ConcatArray {
  static constexpr bool kMakesOwnOutputs = true;
  DType dtype;
  Shape expected;

  static ConcatArray Parse(NodeSpec& node) {
    return {node.Type("dtype"), Concatenate({Shape::kUnknown}, node.Get<Shape>("element_shape_except0"))};
  }
  absl::StatusOr<std::vector<Shape>> Infer(const Shape& /*handle*/, const Shape& /*flow*/) const {
    return std::vector<Shape>{expected, Shape::OfRank(1)};
  }
  absl::Status Run(Context& context, const Tensor& handle, const Tensor& /*flow*/, Tensor& joined,
                   Tensor& lengths) const {
    ASSIGN_OR_RETURN(const std::shared_ptr<TensorArray> array, ObjectOf<TensorArray>(handle));
    ASSIGN_OR_RETURN(const Dims indices, AllIndices(*array));
    ASSIGN_OR_RETURN(const TensorList items, array->Read(context, indices, dtype));
    return items.Concat(context, expected, {}, joined, lengths);
  }
  static void Grad(Backward& backward) {
    const Value flow = backward.input(1);
    backward.Add(1, ApplyHost("TensorArraySplitV3", {GradientArray(backward.input(0), flow),
                                                     backward.cotangent(0), backward.output(1), flow}));
  }
};

struct SplitIntoArray {
  static absl::StatusOr<Shape> Infer(Operands /*inputs*/) { return Shape{}; }
  static absl::Status Run(Context& context, const Tensor& handle, const Tensor& value, const Tensor& lengths,
                          const Tensor& /*flow*/, Tensor& flow_out) {
    ASSIGN_OR_RETURN(const std::shared_ptr<TensorArray> array, ObjectOf<TensorArray>(handle));
    ASSIGN_OR_RETURN(const std::vector<Tensor> items, SplitRows(value, lengths));
    ASSIGN_OR_RETURN(const int64_t size, array->Size());
    if (size > lengths.size())
      return Invalid(lengths.size(), " lengths do not fill a TensorArray of size ", size);
    Dims indices(items.size());
    std::iota(indices.begin(), indices.end(), 0);
    *flow_out.mutable_data<float>() = 0;
    return array->Write(context, indices, items);
  }
  static void Grad(Backward& backward) {
    const Value flow = backward.cotangent();
    backward.Add(3, flow);
    if (!backward.wants(1)) return;
    const Value value = backward.input(1);
    const Value joined = ApplyHost("TensorArrayConcatV3", {GradientArray(backward.input(0), flow), flow},
                                   {{"dtype", value.dtype()}});
    backward.Add(1, EnsureShape(joined, value.shape()));
  }
};

struct ArraySize {
  static absl::StatusOr<Shape> Infer(Operands /*inputs*/) { return Shape{}; }
  static absl::Status Run(Context& /*context*/, const Tensor& handle, const Tensor& /*flow*/, Tensor& out) {
    ASSIGN_OR_RETURN(const std::shared_ptr<TensorArray> array, ObjectOf<TensorArray>(handle));
    ASSIGN_OR_RETURN(const int64_t size, array->Size());
    *out.mutable_data<int32_t>() = static_cast<int32_t>(size);
    return absl::OkStatus();
  }
};

struct CloseArray {
  static absl::Status Run(Context& /*context*/, const Tensor& handle) {
    ASSIGN_OR_RETURN(const std::shared_ptr<TensorArray> array, ObjectOf<TensorArray>(handle));
    array->Close();
    return absl::OkStatus();
  }
};

}  // namespace

void RegisterTensorArrayOps(OpRegistry& ops) {
  constexpr OpTraits kReads{.effect = Effect::kReads};
  constexpr OpTraits kWrites{.effect = Effect::kWrites};
  ops.Host<NewArray>("TensorArrayV3", kReads);
  ops.Host<GradientOfArray>("TensorArrayGradV3", kReads);
  ops.Host<GradientOfArray>("TensorArrayGradWithShape", kReads);
  // A read may clear its item.
  ops.Host<ReadItems>("TensorArrayReadV3", kWrites);
  ops.Host<ReadItems>("TensorArrayGatherV3", kWrites);
  ops.Host<ConcatArray>("TensorArrayConcatV3", kWrites);
  ops.Host<ArraySize>("TensorArraySizeV3", kReads);
  ops.Host<WriteItems>("TensorArrayWriteV3", kWrites);
  ops.Host<WriteItems>("TensorArrayScatterV3", kWrites);
  ops.Host<SplitIntoArray>("TensorArraySplitV3", kWrites);
  ops.Host<CloseArray>("TensorArrayCloseV3", kWrites);
}

}  // namespace runnel
