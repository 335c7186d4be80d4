// The ops that are XLA's own, one by one, as JAX exported them before it had XlaCallModule.
#include "frontends/stablehlo/array_ops.h"

#include "frontends/stablehlo/arithmetic.h"
#include "frontends/tensorflow/import.h"
#include "frontends/tensorflow/lowerings/families.h"
#include "runnel/proto/xla.pb.h"

namespace runnel {
namespace xla_ops {
namespace {

using namespace stablehlo;  // NOLINT(google-build-using-namespace)

template <class Message>
Message DimensionNumbers(const SourceNode& node) {
  Message message;
  Require(message.ParseFromString(node.String("dimension_numbers")), "dimension_numbers is damaged");
  return message;
}

Axes ListOf(const google::protobuf::RepeatedField<int64_t>& field) { return {field.begin(), field.end()}; }
Array ArrayAt(const SourceNode& node, int input) { return Array(node.input(input)); }
Sizes SizesAt(const SourceNode& node, int input) { return AsSizes(node.ConstantInts(input)); }

Arrays ArraysOf(std::span<const Value> values) {
  Require(!values.empty(), "it needs an input");
  return Arrays(values.begin(), values.end());
}

Values DenseOf(const Arrays& arrays) {
  Values values;
  for (const Array& x : arrays) values.push_back(x.Dense());
  return values;
}

std::vector<DType> Twice(const Arrays& inputs, bool interleaved) {
  std::vector<DType> dtypes;
  for (size_t i = 0; i < 2 * inputs.size(); ++i)
    dtypes.push_back(inputs[interleaved ? i / 2 : i % inputs.size()].dtype());
  return dtypes;
}

ScalarFunction BodyOf(const SourceNode& node, std::string_view name, std::vector<DType> parameters) {
  const auto& function = node.Get<SourceFunction>(name);
  return {node.builder(), std::move(parameters),
          [&](Builder& builder, const Values& args) { return ImportFunction(builder, function, args); }};
}

ScalarFunction BinaryBodyOf(const SourceNode& node, std::string_view name) {
  return BodyOf(node, name, std::vector(2, node.input(0).dtype()));
}

Value LowerDot(SourceNode& node) {
  const auto numbers = DimensionNumbers<proto::DotDimensionNumbers>(node);
  const DotAxes axes = {ListOf(numbers.lhs_batch_dimensions()), ListOf(numbers.rhs_batch_dimensions()),
                        ListOf(numbers.lhs_contracting_dimensions()),
                        ListOf(numbers.rhs_contracting_dimensions())};
  return DotGeneral(ArrayAt(node, 0), ArrayAt(node, 1), axes, node.output_dtypes()[0]).Dense();
}

Value LowerConvolution(SourceNode& node) {
  const auto numbers = DimensionNumbers<proto::ConvolutionDimensionNumbers>(node);
  Convolution convolution{
      .input = Chain({numbers.input_batch_dimension()}, ListOf(numbers.input_spatial_dimensions()),
                     {numbers.input_feature_dimension()}),
      .output = Chain({numbers.output_batch_dimension()}, ListOf(numbers.output_spatial_dimensions()),
                      {numbers.output_feature_dimension()}),
      .kernel = Chain(ListOf(numbers.kernel_spatial_dimensions()),
                      {numbers.kernel_input_feature_dimension(), numbers.kernel_output_feature_dimension()}),
      .strides = node.ConstantInts(2),
      .input_dilations = node.ConstantInts(4),
      .kernel_dilations = node.ConstantInts(5),
      .padding = SizesAt(node, 3),
      .feature_groups = node.ConstantInt(6),
      .batch_groups = node.GetOr<int64_t>("batch_group_count", 1)};
  for (Axes* dilations : {&convolution.input_dilations, &convolution.kernel_dilations}) {
    if (dilations->empty()) dilations->assign(convolution.strides.size(), 1);
  }
  return Convolved(ArrayAt(node, 0), ArrayAt(node, 1), convolution, node.output_dtypes()[0]).Dense();
}

IndexAxes IndexAxesOf(const SourceNode& node) {
  const auto numbers = DimensionNumbers<proto::IndexDimensionNumbers>(node);
  return {ListOf(numbers.window_dims()),
          ListOf(numbers.collapsed_dims()),
          ListOf(numbers.operand_batching_dims()),
          ListOf(numbers.indices_batching_dims()),
          ListOf(numbers.index_map()),
          numbers.index_vector_dim()};
}

Values LowerReduce(SourceNode& node) {
  const std::span<const Value> all = node.inputs();
  const Arrays inputs = ArraysOf(all.first(all.size() / 2));
  return DenseOf(Reduced(inputs, ArraysOf(all.subspan(all.size() / 2)), node.Ints("dimensions_to_reduce"),
                         BodyOf(node, "reducer", Twice(inputs, false))));
}

Values LowerReduceWindow(SourceNode& node) {
  const Windows windows = {SizesAt(node, 2), SizesAt(node, 3), SizesAt(node, 4), SizesAt(node, 5),
                           SizesAt(node, 6)};
  return DenseOf(
      ReducedWindows({ArrayAt(node, 0)}, {ArrayAt(node, 1)}, windows, BinaryBodyOf(node, "computation")));
}

Value LowerSelectAndScatter(SourceNode& node) {
  const Sizes ones(node.input(0).rank(), 1);
  const Windows windows = {SizesAt(node, 1), SizesAt(node, 2), ones, ones, SizesAt(node, 3)};
  return SelectedAndScattered(ArrayAt(node, 0), ArrayAt(node, 4), ArrayAt(node, 5), windows,
                              BinaryBodyOf(node, "select"), BinaryBodyOf(node, "scatter"))
      .Dense();
}

Values LowerSortByFirst(SourceNode& node) {
  const Arrays inputs = ArraysOf(node.inputs());
  const ScalarFunction less(
      node.builder(), Twice(inputs, true), [](Builder& /*builder*/, const Values& pairs) {
        return Values{Compare(Direction::kLess, pairs[0], pairs[1], /*total_order=*/true)};
      });
  return DenseOf(Sorted(inputs, -1, less));
}

Values LowerVariadicSort(SourceNode& node) {
  const Arrays inputs = ArraysOf(node.list("inputs"));
  return DenseOf(Sorted(inputs, node.ConstantInt(-1), BodyOf(node, "comparator", Twice(inputs, true))));
}

// TensorFlow numbers the algorithms otherwise: 1 is Philox, 2 Threefry and 3 the default.
Values LowerRandomBits(SourceNode& node) {
  return DenseOf(
      RandomBits(3 - node.ConstantInt(0), ArrayAt(node, 1), node.output_dtypes()[1], SizesAt(node, 2)));
}

}  // namespace
}  // namespace xla_ops

void AddXlaArrayLowerings(Lowerings& ops) {
  using namespace xla_ops;  // NOLINT(google-build-using-namespace)
  const auto needs = [](std::vector<int> constants = {}) {
    return LowerOptions{.needs = {std::move(constants), /*ranks=*/true}};
  };
  for (const char* name : {"XlaDot", "XlaDotV2"}) ops.Lower(name, LowerDot, needs());
  for (const char* name : {"XlaConv", "XlaConvV2"}) ops.Lower(name, LowerConvolution, needs({2, 3, 4, 5, 6}));
  ops.Lower("XlaEinsum", [](SourceNode& node) {
    return node.builder().Lower("Einsum", node.inputs(), {{"equation", node.String("equation")}});
  });
  ops.Lower(
      "XlaGather",
      [](SourceNode& node) {
        return Gathered(ArrayAt(node, 0), ArrayAt(node, 1), IndexAxesOf(node), SizesAt(node, 2)).Dense();
      },
      needs({2}));
  ops.Lower(
      "XlaScatter",
      [](SourceNode& node) {
        return DenseOf(Scattered({ArrayAt(node, 0)}, ArrayAt(node, 1), {ArrayAt(node, 2)}, IndexAxesOf(node),
                                 BinaryBodyOf(node, "update_computation")));
      },
      needs());
  for (const char* name : {"XlaReduce", "XlaVariadicReduce", "XlaVariadicReduceV2"})
    ops.Lower(name, LowerReduce, needs());
  ops.Lower("XlaReduceWindow", LowerReduceWindow, needs({2, 3, 4, 5, 6}));
  ops.Lower("XlaSelectAndScatter", LowerSelectAndScatter, needs({1, 2, 3}));
  for (const char* name : {"XlaSort", "XlaKeyValueSort"}) ops.Lower(name, LowerSortByFirst, needs());
  ops.Lower("XlaVariadicSort", LowerVariadicSort, needs({-1}));
  ops.Lower("XlaRngBitGenerator", LowerRandomBits, {.needs = {.constants = {0, 2}, .shapes = true}});
  ops.Lower("XlaReducePrecision", [](SourceNode& node) {
    return ReducePrecision(node.input(0), node.Int("exponent_bits"), node.Int("mantissa_bits"));
  });
  ops.Lower(
      "XlaPad",
      [](SourceNode& node) {
        const Padding padding = {SizesAt(node, 2), SizesAt(node, 3), SizesAt(node, 4)};
        return Padded(ArrayAt(node, 0), node.input(1), padding).Dense();
      },
      needs({2, 3, 4}));
}

}  // namespace runnel
