#include "graph/folding.h"

#include <algorithm>
#include <limits>

#include "core/elements.h"
#include "core/limits.h"
#include "core/storage.h"
#include "graph/types.h"

namespace runnel {
namespace {

constexpr int64_t kLongestShapeValue = 2 * kMaxRank;

bool CouldBeShape(DType dtype, const Shape& shape) {
  return (kIndices | DType::kBool).contains(dtype) && shape.is_static() &&
         shape.num_elements() <= kLongestShapeValue;
}

double ByteSize(DType dtype, const Shape& shape) {
  return static_cast<double>(std::max<int64_t>(shape.num_elements(), 0)) *
         static_cast<double>(ElementSize(dtype));
}

std::optional<std::vector<Tensor>> TryRun(const OpKernel& op, std::vector<Tensor> inputs, Context& context) {
  std::vector<Tensor> outputs(op.output_dtypes.size());
  if (op.Run(context, inputs, outputs).ok()) return outputs;
  OrThrow(context.CheckInterrupt());
  return std::nullopt;
}

// Stands for an unknown element. A real element with this value is merely taken to be unknown.
int64_t UnknownMark(DType dtype) {
  return dtype == DType::kInt32 ? std::numeric_limits<int32_t>::min() : std::numeric_limits<int64_t>::min();
}

template <class Element>
Tensor MakePartial(DType dtype, const Shape& shape, const Element& element) {
  Dims values(shape.num_elements());
  for (size_t i = 0; i < values.size(); ++i) {
    const std::optional<int64_t> known = element(i);
    const bool fits = known && (dtype == DType::kInt64 || *known == static_cast<int32_t>(*known));
    values[i] = fits ? *known : UnknownMark(dtype);
  }
  return IntVector(dtype, values).View(shape);
}

}  // namespace

std::optional<std::vector<Tensor>> FoldConstants(const OpKernel& op, Operands inputs,
                                                 std::span<const TensorType> outputs, bool optimize,
                                                 Context& context) {
  // Weights may widen from 8 bits, but a Fill or a broadcast should not become a large constant.
  double allowed_bytes = 64 << 10;
  std::vector<Tensor> values;
  for (const Operand& input : inputs) {
    if (input.value == nullptr || input.dtype == DType::kVariant) return std::nullopt;
    allowed_bytes += 4 * ByteSize(input.dtype, input.shape);
    values.push_back(*input.value);
  }
  double planned_bytes = 0;
  for (const TensorType& output : outputs) {
    // A list that is a constant could never be updated in place.
    if (output.dtype == DType::kVariant) return std::nullopt;
    if (!optimize && !CouldBeShape(output.dtype, output.shape)) return std::nullopt;
    planned_bytes += ByteSize(output.dtype, output.shape);
  }
  if (planned_bytes > allowed_bytes) return std::nullopt;
  std::optional<std::vector<Tensor>> results = TryRun(op, std::move(values), context);
  if (!results) return std::nullopt;
  for (const Tensor& result : *results) allowed_bytes -= ByteSize(result.dtype(), result.shape());
  return allowed_bytes >= 0 ? std::move(results) : std::nullopt;
}

std::vector<Tensor> FoldPartially(const Op& op, const OpKernel& kernel, Operands inputs,
                                  std::span<const TensorType> outputs, Context& context) {
  const auto is_short = [](const TensorType& type) {
    return kIndices.contains(type.dtype) && CouldBeShape(type.dtype, type.shape);
  };
  if (outputs.empty() || inputs.empty() || !std::all_of(outputs.begin(), outputs.end(), is_short)) return {};
  const TensorType& output = outputs.front();
  const Operand& first = inputs.front();
  if (op == OpId::kShape) {
    return {MakePartial(output.dtype, output.shape, [&](size_t axis) {
      const int64_t size = first.shape[static_cast<int>(axis)];
      return Known(size) ? std::optional(size) : std::nullopt;
    })};
  }
  if (op == OpId::kCast && first.partial != nullptr) {
    return {
        MakePartial(output.dtype, output.shape, [&](size_t i) { return PartialElement(*first.partial, i); })};
  }

  const size_t rearranged = op == OpId::kConcat ? inputs.size() : op.traits().rearranges ? 1 : 0;
  std::vector<Tensor> values;
  bool informed = false;
  for (const Operand& input : inputs) {
    const bool is_data = values.size() < rearranged;
    if (input.value != nullptr || (is_data && input.partial != nullptr)) {
      informed |= is_data;
      values.push_back(input.value != nullptr ? *input.value : *input.partial);
    } else if (is_data && CouldBeShape(input.dtype, input.shape)) {
      values.push_back(
          MakePartial(input.dtype, input.shape, [](size_t) { return std::optional<int64_t>(); }));
    } else {
      return {};
    }
  }
  if (!informed) return {};
  return TryRun(kernel, std::move(values), context).value_or(std::vector<Tensor>());
}

std::optional<int64_t> PartialElement(const Tensor& partial, int64_t index) {
  const int64_t element = IntAt(partial, index);
  return element == UnknownMark(partial.dtype()) ? std::nullopt : std::optional(element);
}

bool IsWhollyKnown(const Tensor& partial) {
  for (int64_t i = 0; i < partial.size(); ++i) {
    if (!PartialElement(partial, i)) return false;
  }
  return true;
}

}  // namespace runnel
