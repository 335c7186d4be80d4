#include "support/graphs.h"

#include <cmath>
#include <random>

#include "core/dtypes.h"
#include "core/elements.h"
#include "core/storage.h"
#include "runtime/callable.h"

namespace runnel {
namespace {

// A complex tensor as its parts.
Tensor AsReals(const Tensor& tensor) {
  const int64_t parts = kComplex.contains(tensor.dtype()) ? 2 : 1;
  return TensorStorage::Reinterpret(tensor, RealPartOf(tensor.dtype()), {parts * tensor.size()});
}

MATCHER_P2(IsTensorNear, expected, tolerance,
           Cat("is within ", tolerance, " of ", testing::PrintToString(expected))) {
  if (!arg.has_value() || arg.dtype() != expected.dtype() || arg.shape() != expected.shape()) return false;
  if (!kDifferentiable.contains(expected.dtype())) return Identical(arg, expected);
  const Tensor got = AsReals(arg);
  const Tensor wanted = AsReals(expected);
  for (int64_t i = 0; i < wanted.size(); ++i) {
    const double g = RealAt(got, i);
    const double w = RealAt(wanted, i);
    if (g == w || (std::isnan(g) && std::isnan(w))) continue;
    if (std::isfinite(w) && std::abs(g - w) <= tolerance * (1 + std::abs(w))) continue;
    *result_listener << "whose value " << i << " is " << g << ", not " << w;
    return false;
  }
  return true;
}

MATCHER_P2(IsErrorWith, code, text,
           Cat("is ", absl::StatusCodeToString(code), " and mentions \"", text, "\"")) {
  return arg.code() == code && ToStd(arg.message()).find(text) != std::string_view::npos;
}

}  // namespace

Tensor RandomTensor(DType dtype, Shape shape, unsigned seed, double low, double high) {
  std::mt19937 bits(seed);
  std::uniform_real_distribution<double> uniform(low, high);
  Tensor tensor = Tensor::Zeros(dtype, std::move(shape)).value();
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

std::shared_ptr<Session> MakeSession(SessionOptions options) {
  return Session::Create(std::move(options)).value();
}

absl::StatusOr<std::vector<Tensor>> RunRecipe(const Recipe& recipe, const std::vector<Tensor>& args,
                                              SessionOptions options) {
  return Callable(MakeSession(std::move(options)), recipe).Run(args);
}

absl::StatusOr<std::vector<Tensor>> RunOp(std::string_view op, const std::vector<Tensor>& inputs,
                                          const Attrs& attrs, SessionOptions options) {
  const auto recipe = [&](Builder& builder, const Values& args) { return builder.Lower(op, args, attrs); };
  return RunRecipe(recipe, inputs, std::move(options));
}

testing::Matcher<const Tensor&> TensorNear(const Tensor& expected, double tolerance) {
  return IsTensorNear(expected, tolerance);
}

testing::Matcher<const absl::Status&> IsError(absl::StatusCode code, std::string_view text) {
  return IsErrorWith(code, std::string(text));
}

void PrintTo(const Tensor& tensor, std::ostream* out) {
  *out << (tensor.has_value() ? Cat(tensor.dtype(), tensor.shape(), ' ', Summarize(tensor, 12))
                              : "no tensor");
}

void PrintTo(const Shape& shape, std::ostream* out) { *out << shape.ToString(); }

}  // namespace runnel
