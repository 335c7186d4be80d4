#include "devices/tpu/emitter.h"

#include <algorithm>
#include <limits>
#include <numeric>

#include "core/object.h"

namespace runnel::tpu {
namespace {

template <class Items, class Format>
std::string Join(const Items& items, const Format& format) {
  std::string text;
  for (const auto& item : items) text += Cat(text.empty() ? "" : ", ", format(item));
  return text;
}

std::string Numbers(std::span<const int64_t> values) { return Join(values, std::identity()); }

std::string TypeText(const TensorType& type) {
  Need(kDeviceTypes.contains(type.dtype), "the device has no ", type.dtype);
  Need(type.shape.is_static(), "its shape depends on values");
  std::string text = "tensor<";
  for (const int64_t size : type.shape) text += Cat(size, "x");
  if (type.dtype == DType::kBool) return text + "i1>";
  if (type.dtype == DType::kBFloat16) return text + "bf16>";
  if (type.dtype == DType::kComplex64) return text + "complex<f32>>";
  const char* kind = kSigned.contains(type.dtype) ? "i" : kUnsigned.contains(type.dtype) ? "ui" : "f";
  return Cat(text, kind, 8 * ElementSize(type.dtype), ">");
}

std::string Names(const Values& values) {
  return Join(values, [](const Value& value) { return value.name; });
}

std::string Types(const Values& values) {
  return Join(values, [](const Value& value) { return TypeText(value.type()); });
}

// Numbers go as their bytes, so that each arrives exactly.
std::string Elements(const Tensor& tensor) {
  if (tensor.size() == 0) return "";
  if (tensor.dtype() == DType::kBool)
    return Cat("[", Join(tensor.values<bool>(), [](bool flag) { return flag ? "true" : "false"; }), "]");
  constexpr const char* kDigits = "0123456789ABCDEF";
  std::string text = "\"0x";
  for (const std::byte byte : tensor.bytes()) {
    text += kDigits[std::to_integer<int>(byte) >> 4];
    text += kDigits[std::to_integer<int>(byte) & 15];
  }
  return text + '"';
}

}  // namespace

Ints Sequence(int64_t begin, int64_t end) {
  Ints values(end - begin);
  std::iota(values.begin(), values.end(), begin);
  return values;
}

std::string List(std::span<const int64_t> values) { return Cat("[", Numbers(values), "]"); }

std::string Array(std::span<const int64_t> values) {
  return Cat("array<i64", values.empty() ? "" : ": ", Numbers(values), ">");
}

std::string Matrix(std::span<const int64_t> values, int64_t columns) {
  const int64_t rows = std::ssize(values) / columns;
  const auto row = [&](int64_t i) { return List(values.subspan(i * columns, columns)); };
  return Cat("dense<[", Join(Sequence(0, rows), row), "]> : tensor<", rows, "x", columns, "xi64>");
}

int64_t SizeOf(const Shape& shape, int begin, int end) {
  return Shape(shape.dims().subspan(begin, end - begin)).num_elements();
}

Emitter::Emitter(std::string precision, Context& context)
    : precision_(std::move(precision)), context_(context) {
  failure = Fill(0, {DType::kInt32, {}});
}

Value Emitter::Parameter(const TensorType& type, std::vector<Module::Source> sources) {
  Value value{NewName(), type.dtype, type.shape};
  Need(kDeviceTypes.contains(type.dtype) && type.shape.is_static(), "the device cannot hold ", type.dtype,
       type.shape);
  parameters_.push_back(value);
  module_.parameters.push_back(std::move(sources));
  return value;
}

Value Emitter::Literal(const Tensor& tensor) {
  const TensorType flat{tensor.dtype(), {tensor.size()}};
  // Booleans are spelled as a list, so they start as a vector.
  const bool is_list = tensor.dtype() == DType::kBool;
  const TensorType type = is_list ? flat : TensorType{tensor.dtype(), tensor.shape()};
  const std::string attrs = Cat("value = dense<", Elements(tensor), "> : ", TypeText(type));
  std::swap(code_, constants_);
  Value value = Reshape(Op("constant", {}, type, attrs), tensor.shape());
  std::swap(code_, constants_);
  return value;
}

Value Emitter::Fill(Scalar number, const TensorType& type) {
  const absl::StatusOr<Tensor> scalar = number.ToTensor(type.dtype);
  Need(scalar.ok(), scalar.status().message());
  return Broadcast(Literal(*scalar), type.shape);
}

Value Emitter::Iota(const TensorType& type, int axis) {
  return Op("iota", {}, type, Cat("iota_dimension = ", axis, " : i64"));
}

Values Emitter::Multi(std::string_view op, const Values& operands, const std::vector<TensorType>& results,
                      std::string_view attrs, const std::vector<std::string>& regions) {
  Values values;
  for (const TensorType& type : results) values.push_back({NewName(), type.dtype, type.shape});
  code_ += Cat("  ", Names(values), values.empty() ? "\"" : " = \"",
               op.find('.') == std::string_view::npos ? "stablehlo." : "", op, "\"(", Names(operands), ")");
  if (!regions.empty()) code_ += Cat(" (", Join(regions, std::identity()), ")");
  if (!attrs.empty()) code_ += Cat(" {", attrs, "}");
  code_ += Cat(" : (", Types(operands), ") -> (", Types(values), ")\n");
  return values;
}

Value Emitter::Op(std::string_view op, const Values& operands, const TensorType& result,
                  std::string_view attrs, const std::vector<std::string>& regions) {
  return Multi(op, operands, {result}, attrs, regions).front();
}

std::string Emitter::Region(const std::vector<TensorType>& args, Body body) {
  Values values;
  for (const TensorType& type : args) values.push_back({NewName(), type.dtype, type.shape});
  const auto declare = [](const Value& value) { return Cat(value.name, ": ", TypeText(value.type())); };
  std::string outer =
      std::exchange(code_, args.empty() ? "{\n" : Cat("{\n  ^bb0(", Join(values, declare), "):\n"));
  const Value outer_failure = failure;
  std::map<int, Value> outer_written = written_;
  Multi("return", body(values), {});
  failure = outer_failure;
  written_ = std::move(outer_written);
  return std::exchange(code_, std::move(outer)) + "  }";
}

std::string Emitter::Combiner(std::string_view op, DType dtype) {
  if (dtype == DType::kBool) op = op == "maximum" || op == "add" ? "or" : "and";
  return Region({{dtype, {}}, {dtype, {}}}, [&](const Values& args) { return Values{Map(op, args)}; });
}

Value Emitter::Compare(std::string_view direction, const Value& a, const Value& b) {
  return Op("compare", {a, b}, {DType::kBool, a.shape},
            Cat("comparison_direction = #stablehlo<comparison_direction ", direction, ">"));
}

Value Emitter::Select(const Value& condition, const Value& a, const Value& b) {
  return Op("select", {condition, a, b}, a.type());
}

Value Emitter::Convert(const Value& x, DType dtype) {
  if (x.dtype == dtype) return x;
  // XLA drops a conversion that the next one undoes, and with it the rounding.
  const bool rounds = x.dtype == DType::kFloat32 && dtype == DType::kBFloat16;
  const Value source =
      rounds ? Op("reduce_precision", {x}, x.type(), "exponent_bits = 8 : i32, mantissa_bits = 7 : i32") : x;
  return Op("convert", {source}, {dtype, x.shape});
}

Value Emitter::Reshape(const Value& x, const Shape& shape) {
  return x.shape == shape ? x : Op("reshape", {x}, {x.dtype, shape});
}

Value Emitter::Broadcast(const Value& x, const Shape& shape) {
  return x.shape == shape ? x : Spread(x, shape, Sequence(shape.rank() - x.rank(), shape.rank()));
}

Value Emitter::Spread(const Value& x, const Shape& shape, const Ints& axes) {
  return Op("broadcast_in_dim", {x}, {x.dtype, shape}, Cat("broadcast_dimensions = ", Array(axes)));
}

Value Emitter::Transpose(const Value& x, const Ints& perm) {
  Shape shape;
  for (const int64_t axis : perm) shape.push_back(x.shape[static_cast<int>(axis)]);
  return Op("transpose", {x}, {x.dtype, shape}, Cat("permutation = ", Array(perm)));
}

Value Emitter::Reverse(const Value& x, const Ints& axes) {
  return axes.empty() ? x : Op("reverse", {x}, x.type(), Cat("dimensions = ", Array(axes)));
}

Value Emitter::Slice(const Value& x, const Ints& begin, const Shape& size, const Ints& steps) {
  if (size == x.shape) return x;
  const Ints strides = steps.empty() ? Ints(x.rank(), 1) : steps;
  Ints limit = begin;
  for (int i = 0; i < x.rank(); ++i) limit[i] += size[i] == 0 ? 0 : (size[i] - 1) * strides[i] + 1;
  return Op("slice", {x}, {x.dtype, size},
            Cat("start_indices = ", Array(begin), ", limit_indices = ", Array(limit),
                ", strides = ", Array(strides)));
}

Value Emitter::Pad(const Value& x, const Value& scalar, const Ints& low, const Ints& high,
                   const Ints& interior) {
  if (x.rank() == 0) return x;
  const Ints gaps = interior.empty() ? Ints(x.rank(), 0) : interior;
  Shape shape = x.shape;
  for (int i = 0; i < x.rank(); ++i)
    shape[i] += low[i] + high[i] + std::max<int64_t>(shape[i] - 1, 0) * gaps[i];
  return Op("pad", {x, scalar}, {x.dtype, shape},
            Cat("edge_padding_low = ", Array(low), ", edge_padding_high = ", Array(high),
                ", interior_padding = ", Array(gaps)));
}

Value Emitter::Neutral(std::string_view op, DType dtype) {
  if (op == "add" || op == "multiply") return Fill(op == "multiply", {dtype, {}});
  const bool wants_lowest = op == "maximum";
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  if (kDifferentiable.contains(dtype)) return Fill(wants_lowest ? -kInfinity : kInfinity, {dtype, {}});
  const Value lowest =
      Fill(kSigned.contains(dtype) ? INT64_MIN >> (64 - 8 * ElementSize(dtype)) : 0, {dtype, {}});
  return wants_lowest ? lowest : Map("not", {lowest});
}

Value Emitter::Reduce(std::string_view op, const Value& x, const Ints& axes) {
  if (axes.empty()) return x;
  Shape shape;
  for (int i = 0; i < x.rank(); ++i) {
    if (std::count(axes.begin(), axes.end(), i) == 0) shape.push_back(x.shape[i]);
  }
  const Value initial = Neutral(op, x.dtype);
  return Op("reduce", {x, initial}, {x.dtype, shape}, Cat("dimensions = ", Array(axes)),
            {Combiner(op, x.dtype)});
}

Value Emitter::ReduceWindow(std::string_view op, const Value& x, const Ints& sizes, const Ints& strides,
                            const Ints& pads) {
  Shape shape = x.shape;
  for (int i = 0; i < x.rank(); ++i)
    shape[i] = (shape[i] + pads[2 * i] + pads[2 * i + 1] - sizes[i]) / strides[i] + 1;
  const Value initial = Neutral(op, x.dtype);
  return Op("reduce_window", {x, initial}, {x.dtype, shape},
            Cat("window_dimensions = ", Array(sizes), ", window_strides = ", Array(strides),
                ", padding = ", Matrix(pads, 2)),
            {Combiner(op, x.dtype)});
}

std::string Emitter::Precision(const Value& a, const Value& b) const {
  // One bfloat16 pass is already exact for these.
  const std::string each =
      Cat("#stablehlo<precision ",
          a.dtype == DType::kBFloat16 && b.dtype == DType::kBFloat16 ? "DEFAULT" : precision_, ">");
  return Cat("precision_config = [", each, ", ", each, "]");
}

void Emitter::Check(const Value& holds, std::string message) {
  module_.checks.push_back(std::move(message));
  const Value all = Reduce("minimum", holds, Sequence(0, holds.rank()));
  const Value keeps = Map("or", {all, Compare("NE", failure, Like(failure, 0))});
  failure = Select(keeps, failure, Like(failure, std::ssize(module_.checks)));
}

Value Emitter::VariableHandle(const std::vector<Tensor>& handles, const TensorType& type) {
  Need(kDeviceTypes.contains(type.dtype), "the device has no ", type.dtype);
  Need(type.shape.is_static(), "its variable has no fixed shape");
  const auto object_of = [](const Tensor& handle) -> const void* {
    return handle.data<runnel::Handle>()->get();
  };
  const auto is_same = [&](const Tensor& a, const Tensor& b) { return object_of(a) == object_of(b); };
  const int count = static_cast<int>(module_.variables.size());
  const int number = variable_numbers_.try_emplace(object_of(handles[0]), count).first->second;
  if (number == count) module_.variables.push_back({handles, {type.dtype, type.shape}});
  const std::vector<Tensor>& known = module_.variables[number].handles;
  bool is_apart = std::equal(handles.begin(), handles.end(), known.begin(), known.end(), is_same);
  for (size_t i = 1; number == count && i < handles.size(); ++i)
    is_apart &= variable_numbers_.emplace(object_of(handles[i]), number).second;
  Need(is_apart, "a variable belongs to several replicas");
  return {.dtype = DType::kResource, .variable = number};
}

TensorType Emitter::HandleType(const Value& handle) const {
  Need(handle.variable >= 0, "its variable is chosen at run time");
  return {DType::kResource, {}, std::make_shared<TensorType>(module_.variables[handle.variable].type)};
}

Value Emitter::Initial(int variable) {
  int& parameter = module_.variables[variable].parameter;
  if (parameter < 0) {
    parameter = static_cast<int>(parameters_.size());
    Parameter(module_.variables[variable].type, {{.variable = variable}});
  }
  return parameters_[parameter];
}

Value Emitter::Read(const Value& handle) {
  HandleType(handle);
  const auto written = written_.find(handle.variable);
  return written != written_.end() ? written->second : Initial(handle.variable);
}

void Emitter::Write(const Value& handle, const Value& value) {
  Need(value.type() == *HandleType(handle).contents, "it changes its variable's type");
  written_[handle.variable] = {value.name, value.dtype, value.shape};
}

Module Emitter::Finish(Values outputs) && {
  for (auto [number, value] : written_) {
    Module::Variable& variable = module_.variables[number];
    if (variable.parameter >= 0 && !module_.checks.empty())
      value = Select(Compare("EQ", failure, Like(failure, 0)), value, Initial(number));
    variable.output = static_cast<int>(outputs.size());
    outputs.push_back(value);
  }
  if (!module_.checks.empty() || outputs.empty()) outputs.push_back(failure);
  Multi("func.return", outputs, {});
  const auto declare = [&](int64_t i) {
    const int variable = module_.parameters[i].front().variable;
    const int output = variable < 0 ? -1 : module_.variables[variable].output;
    return Cat(parameters_[i].name, ": ", TypeText(parameters_[i].type()),
               output < 0 ? "" : Cat(" {tf.aliasing_output = ", output, " : i32}"));
  };
  module_.text = Cat("func.func @main(", Join(Sequence(0, std::ssize(parameters_)), declare), ") -> (",
                     Types(outputs), ") {\n", constants_, code_, "}\n");
  module_.output_count = static_cast<int>(outputs.size());
  return std::move(module_);
}

}  // namespace runnel::tpu
