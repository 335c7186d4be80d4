#include "graph/op_kernel.h"

#include "core/elements.h"
#include "core/limits.h"
#include "graph/folding.h"
#include "graph/op_adaptor.h"

namespace runnel {

std::optional<absl::InlinedVector<std::optional<int64_t>, 6>> Operand::Ints() const {
  // Longer than any list of sizes, axes or paddings.
  constexpr int64_t kLongestUnknown = 4 * kMaxRank;
  const int64_t count = shape.num_elements();
  if (!Known(count) || (value == nullptr && count > kLongestUnknown)) return std::nullopt;
  absl::InlinedVector<std::optional<int64_t>, 6> elements(count);
  for (int64_t i = 0; i < count; ++i) {
    if (value != nullptr) {
      elements[i] = IntAt(*value, i);
    } else if (partial != nullptr) {
      elements[i] = PartialElement(*partial, i);
    }
  }
  return elements;
}

absl::StatusOr<Shape> Operand::AsShape() const {
  if (shape.rank() > 1) return Invalid("a shape must be a vector, but it has shape ", shape);
  if (shape.num_elements() > kMaxRank) {
    return Invalid("rank ", shape.num_elements(), " is above the limit of ", kMaxRank);
  }
  const auto sizes = Ints();
  if (!sizes) return Shape::UnknownRank();
  Shape result;
  for (const std::optional<int64_t>& size : *sizes) {
    if (size && *size < 0) return Invalid("size ", *size, " of axis ", result.rank(), " is negative");
    result.push_back(size.value_or(Shape::kUnknown));
  }
  return result;
}

DType NodeSpec::dtype(int input) const {
  Require(input >= 0 && input < input_count(), "input ", input, " is missing");
  return inputs_[input];
}

DType NodeSpec::Expect(int input, DTypeSet allowed) const {
  if (!allowed.contains(dtype(input))) {
    Throw(Invalid("input ", input, " of ", op(), " is ", dtype(input), ", and must be ", allowed.ToString()));
  }
  return dtype(input);
}

void NodeSpec::ExpectSame(int input, int other) const {
  Require(dtype(input) == dtype(other), "inputs ", input, " and ", other, " of ", op(),
          " must have one dtype, but are ", dtype(input), " and ", dtype(other));
}

std::vector<DType> NodeSpec::outputs() const {
  if (!outputs_.empty() || has_no_outputs_) return outputs_;
  if (signature_outputs_) return *signature_outputs_;
  return {dtype(0)};
}

namespace op_adaptor {
namespace {

void Set(TensorType& output, Shape shape) { output.shape = std::move(shape); }

void Set(TensorType& output, TensorType type) {
  output.shape = std::move(type.shape);
  output.contents = std::move(type.contents);
}

template <class T>
absl::Status StoreAll(std::span<T> results, std::span<TensorType> outputs) {
  if (results.size() != outputs.size()) {
    return Internal("the shape rule gave ", results.size(), " shapes for ", outputs.size(), " outputs");
  }
  for (size_t i = 0; i < outputs.size(); ++i) Set(outputs[i], std::move(results[i]));
  return absl::OkStatus();
}

}  // namespace

void CheckCount(std::string_view what, size_t count, size_t singles, bool has_list) {
  Require(has_list ? count >= singles : count == singles, "the op takes ", has_list ? "at least " : "",
          singles, " ", what, ", but has ", count);
}

absl::Status Store(absl::StatusOr<Shape> result, std::span<TensorType> outputs) {
  return result.ok() ? StoreAll(std::span(&*result, 1), outputs) : result.status();
}

absl::Status Store(absl::StatusOr<std::vector<Shape>> result, std::span<TensorType> outputs) {
  return result.ok() ? StoreAll(std::span(*result), outputs) : result.status();
}

absl::Status Store(absl::StatusOr<TensorType> result, std::span<TensorType> outputs) {
  return result.ok() ? StoreAll(std::span(&*result, 1), outputs) : result.status();
}

absl::Status Store(absl::StatusOr<std::vector<TensorType>> result, std::span<TensorType> outputs) {
  return result.ok() ? StoreAll(std::span(*result), outputs) : result.status();
}

absl::Status InferAndAllocate(const OpKernel& op, Context& context, Inputs inputs, Outputs outputs) {
  const absl::InlinedVector<Operand, 6> operands(inputs.begin(), inputs.end());
  absl::InlinedVector<TensorType, 2> types(outputs.size());
  for (size_t i = 0; i < outputs.size(); ++i) types[i].dtype = op.output_dtypes[i];
  RETURN_IF_ERROR(op.Infer(operands, {types.data(), types.size()}));
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!types[i].shape.is_static()) continue;
    ASSIGN_OR_RETURN(outputs[i], context.Allocate(types[i].dtype, std::move(types[i].shape)));
  }
  return absl::OkStatus();
}

}  // namespace op_adaptor
}  // namespace runnel
