#include "testing/tensors.h"

#include <cmath>
#include <random>

#include "api/sessions.h"
#include "core/dtypes.h"
#include "core/elements.h"
#include "core/storage.h"
#include "executor/callable.h"
#include "runnel/differentiable.h"
#include "runnel/tensor_io.h"
#include "runnel/testing.h"

namespace runnel {
namespace {

// A complex tensor as its parts.
Tensor AsReals(const Tensor& tensor) {
  const int64_t parts = kComplex.contains(tensor.dtype()) ? 2 : 1;
  return TensorStorage::Reinterpret(tensor, RealPartOf(tensor.dtype()), {parts * tensor.size()});
}

bool IsNear(double got, double expected, double tolerance) {
  if (got == expected || (std::isnan(got) && std::isnan(expected))) return true;
  return std::isfinite(expected) && std::abs(got - expected) <= tolerance * (1 + std::abs(expected));
}

// The places at which tensors of one dtype and shape differ.
std::vector<int64_t> DifferingElements(const Tensor& got, const Tensor& expected, double tolerance) {
  std::vector<int64_t> places;
  if (!kDifferentiable.contains(expected.dtype())) {
    if (Identical(got, expected)) return places;
    for (int64_t i = 0; i < expected.size(); ++i) {
      if (!Identical(got.View({}, i), expected.View({}, i))) places.push_back(i);
    }
    return places;
  }
  const Tensor got_parts = AsReals(got), expected_parts = AsReals(expected);
  for (int64_t i = 0; i < expected_parts.size(); ++i) {
    if (IsNear(RealAt(got_parts, i), RealAt(expected_parts, i), tolerance)) continue;
    const int64_t place = kComplex.contains(expected.dtype()) ? i / 2 : i;
    if (places.empty() || places.back() != place) places.push_back(place);
  }
  return places;
}

// With all its digits, where it is a number.
std::string ElementText(const Tensor& tensor, int64_t index) {
  if (!kPlain.contains(tensor.dtype())) return Summarize(tensor.View({}, index), 1);
  std::string text;
  AppendJsonElement(tensor, index, text);
  return text;
}

std::string TensorText(const Tensor& tensor) {
  constexpr int64_t kShown = 12;
  return tensor.has_value() ? Cat(tensor.dtype(), tensor.shape(), ' ', Summarize(tensor, kShown))
                            : "no tensor";
}

}  // namespace

std::string PositionOf(int64_t index, const Shape& shape) {
  Shape position = shape;
  for (int axis = shape.rank() - 1; axis >= 0; index /= shape[axis--]) position[axis] = index % shape[axis];
  return position.ToString();
}

std::string Difference(const Tensor& got, const Tensor& expected, double tolerance) {
  constexpr size_t kShown = 5;
  if (!got.has_value() || !expected.has_value()) return "which cannot be compared, as a tensor has no value";
  if (got.dtype() != expected.dtype() || got.shape() != expected.shape()) {
    return Cat("which is ", got.dtype(), got.shape(), ", not ", expected.dtype(), expected.shape());
  }
  const std::vector<int64_t> places = DifferingElements(got, expected, tolerance);
  if (places.empty()) return "";
  std::string text = Cat("which differs in ", places.size(), " of ", expected.size(), " elements:");
  for (const int64_t place : std::span(places).first(std::min(places.size(), kShown))) {
    text += Cat("\n    ", PositionOf(place, expected.shape()), " is ", ElementText(got, place), ", not ",
                ElementText(expected, place));
  }
  return text;
}

Tensor internal::Reshaped(const Tensor& values, Shape shape) {
  if (values.size() == shape.num_elements()) return values.View(std::move(shape));
  throw StatusError(Invalid(values.size(), " values do not fill the shape ", shape));
}

Tensor RandomTensor(DType dtype, Shape shape, unsigned seed, double low, double high) {
  if (!kPlain.contains(dtype)) throw StatusError(Invalid("there are no random ", dtype, " tensors"));
  std::mt19937 bits(seed);
  std::uniform_real_distribution<double> uniform(low, high);
  Tensor tensor = internal::ValueOrThrow(Tensor::Zeros(dtype, std::move(shape)));
  Tensor parts = AsReals(tensor);
  OrThrow(Dispatch<kReal | kHalves | DType::kBool>(parts.dtype(), [&]<class T>() {
    for (T& element : parts.mutable_values<T>()) {
      const double value = uniform(bits);
      if constexpr (kIsHalf<T>) {
        element = T(static_cast<float>(value));
      } else if constexpr (std::is_same_v<T, bool>) {
        element = value > (low + high) / 2;
      } else {
        element = std::is_integral_v<T> ? static_cast<T>(static_cast<int64_t>(value)) : static_cast<T>(value);
      }
    }
  }));
  return tensor;
}

absl::StatusOr<std::vector<Tensor>> RunOp(std::string_view op, const std::vector<Tensor>& inputs,
                                          const Attrs& attrs, SessionOptions options) {
  for (const Tensor& input : inputs) {
    if (!input.has_value()) return Invalid("input ", &input - inputs.data(), " of ", op, " has no value");
  }
  ASSIGN_OR_RETURN(std::shared_ptr<Session> session, NewSession(std::move(options)));
  const auto recipe = [&](Builder& builder, const Values& args) { return builder.Lower(op, args, attrs); };
  return Callable(std::move(session), recipe).Run(inputs);
}

Expectation<Tensor> TensorNear(const Tensor& expected, double tolerance) {
  return {Cat(tolerance == 0 ? "is " : Cat("is within ", tolerance, " of "), TensorText(expected)),
          [=](const Tensor& got) { return Difference(got, expected, tolerance); }};
}

Expectation<absl::Status> IsError(absl::StatusCode code, std::string_view text) {
  return {Cat("is ", absl::StatusCodeToString(code), " and mentions \"", text, '"'),
          [code, text = std::string(text)](const absl::Status& status) -> std::string {
            if (status.code() != code) return "which has another code";
            return ToStd(status.message()).find(text) == std::string_view::npos ? "which does not say so"
                                                                                : "";
          }};
}

void PrintTo(const Tensor& tensor, std::ostream* out) { *out << TensorText(tensor); }
void PrintTo(const Shape& shape, std::ostream* out) { *out << shape.ToString(); }

}  // namespace runnel
