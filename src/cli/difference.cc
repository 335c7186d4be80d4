#include "cli/difference.h"

#include <algorithm>
#include <cmath>

namespace runnel::cli {

template <class T>
void Difference::AddReals(const Tensor& exact, const Tensor& rounded) {
  has_reals_ = true;
  const int64_t width = exact.rank() > 0 ? exact.shape().back() : 1;
  const auto at = [](const Tensor& tensor, int64_t i) -> double {
    return static_cast<std::conditional_t<std::is_same_v<T, double>, double, float>>(tensor.data<T>()[i]);
  };
  for (int64_t first = 0; first < exact.size(); first += width) {
    double dot = 0, exact_squares = 0, rounded_squares = 0;
    int64_t exact_top = first, rounded_top = first;
    for (int64_t i = first; i < first + width; ++i) {
      const double x = at(exact, i), y = at(rounded, i);
      if (x > at(exact, exact_top)) exact_top = i;
      if (y > at(rounded, rounded_top)) rounded_top = i;
      if (!std::isfinite(x) && !std::isfinite(y)) continue;
      largest_error_ = std::max(largest_error_, std::abs(x - y));
      squared_error_ += (x - y) * (x - y);
      dot += x * y;
      exact_squares += x * x;
      rounded_squares += y * y;
    }
    squared_length_ += exact_squares;
    if (width == 1) continue;
    const double lengths = std::sqrt(exact_squares * rounded_squares);
    if (exact_squares + rounded_squares > 0)
      least_cosine_ = std::min(least_cosine_, lengths > 0 ? dot / lengths : 0);
    ++compared_;
    if (exact_top == rounded_top) ++agreeing_;
  }
}

void Difference::Add(const Tensor& exact, const Tensor& rounded) {
  if (exact.shape() != rounded.shape()) {
    ++runs_of_another_shape_;
    return;
  }
  const DType dtype = exact.dtype();
  if (dtype == DType::kFloat32) return AddReals<float>(exact, rounded);
  if (dtype == DType::kFloat64) return AddReals<double>(exact, rounded);
  if (dtype == DType::kFloat16) return AddReals<Float16>(exact, rounded);
  if (dtype == DType::kBFloat16) return AddReals<BFloat16>(exact, rounded);
  if (dtype == DType::kResource || dtype == DType::kVariant) return;
  const size_t size = ElementSize(dtype);
  for (int64_t i = 0; i < exact.size(); ++i, ++compared_) {
    const bool is_equal = dtype == DType::kString
                              ? exact.data<std::string>()[i] == rounded.data<std::string>()[i]
                              : std::ranges::equal(exact.bytes().subspan(i * size, size),
                                                   rounded.bytes().subspan(i * size, size));
    if (is_equal) ++agreeing_;
  }
}

std::optional<double> Difference::largest_error() const {
  if (!has_reals_) return std::nullopt;
  return std::isfinite(squared_error_) ? largest_error_ : NAN;
}

std::optional<double> Difference::relative_error() const {
  if (!has_reals_) return std::nullopt;
  if (squared_error_ == 0) return 0;
  return std::isfinite(squared_error_) ? std::sqrt(squared_error_ / squared_length_) : NAN;
}

std::optional<double> Difference::least_cosine() const {
  if (!has_reals_ || compared_ == 0) return std::nullopt;
  return std::isfinite(squared_error_) ? least_cosine_ : NAN;
}

std::optional<double> Difference::agreement() const {
  if (compared_ == 0) return std::nullopt;
  return static_cast<double>(agreeing_) / static_cast<double>(compared_);
}

}  // namespace runnel::cli
