#include "core/shapes.h"

#include <algorithm>
#include <limits>

#include "core/status.h"

namespace runnel {
namespace {

constexpr int64_t kOverflow = std::numeric_limits<int64_t>::max();

}  // namespace

Shape::Shape(std::span<const int64_t> dims) : rank_(static_cast<int>(dims.size())) {
  if (rank_ > kNearRank) {
    far_ = std::make_unique<std::vector<int64_t>>(dims.begin(), dims.end());
  } else {
    for (int i = 0; i < rank_; ++i) near_[i] = dims[i];
  }
}

Shape Shape::UnknownRank() {
  Shape shape;
  shape.rank_ = -1;
  return shape;
}

Shape Shape::OfRank(int rank) { return rank < 0 ? UnknownRank() : Shape(Dims(rank, kUnknown)); }

void Shape::CopyFar(const Shape& other) { far_ = std::make_unique<std::vector<int64_t>>(*other.far_); }

int64_t Shape::num_elements() const { return has_rank() ? SizeOfAxes(*this, 0, rank_) : kUnknown; }

void Shape::push_back(int64_t size) {
  if (!has_rank()) return;
  if (rank_ == kNearRank) far_ = std::make_unique<std::vector<int64_t>>(near_.begin(), near_.end());
  if (far_) {
    far_->push_back(size);
  } else {
    near_[rank_] = size;
  }
  ++rank_;
}

bool Shape::operator==(const Shape& other) const {
  return rank_ == other.rank_ && std::equal(begin(), end(), other.begin());
}

std::string Shape::ToString() const {
  if (!has_rank()) return "[...]";
  std::string text = "[";
  for (int64_t size : *this) {
    if (text.size() > 1) text += ',';
    text += size == kUnknown ? "?" : std::to_string(size);
  }
  return text + ']';
}

int64_t AddDims(int64_t a, int64_t b) {
  if (!Known(a) || !Known(b)) return Shape::kUnknown;
  int64_t sum = 0;
  return __builtin_add_overflow(a, b, &sum) ? kOverflow : sum;
}

int64_t MultiplyDims(int64_t a, int64_t b) {
  if (!Known(a) || !Known(b)) return Shape::kUnknown;
  int64_t product = 0;
  return __builtin_mul_overflow(a, b, &product) ? kOverflow : product;
}

bool Compatible(const Shape& a, const Shape& b) {
  if (!a.has_rank() || !b.has_rank()) return true;
  return std::equal(a.begin(), a.end(), b.begin(), b.end(),
                    [](int64_t x, int64_t y) { return Compatible(x, y); });
}

bool Refines(const Shape& specific, const Shape& general) {
  if (!general.has_rank()) return true;
  return specific.rank() == general.rank() &&
         std::equal(specific.begin(), specific.end(), general.begin(),
                    [](int64_t x, int64_t y) { return x == y || !Known(y); });
}

absl::StatusOr<Shape> Merge(const Shape& a, const Shape& b) {
  if (!Compatible(a, b)) return Invalid("shapes ", a, " and ", b, " differ");
  if (!a.has_rank()) return b;
  Shape merged = a;
  for (int i = 0; i < b.rank(); ++i) merged[i] = MergeDims(a[i], b[i]);
  return merged;
}

Shape Relax(const Shape& a, const Shape& b) {
  if (a.rank() != b.rank()) return Shape::UnknownRank();
  Shape relaxed = a;
  for (int i = 0; i < a.rank(); ++i) {
    if (a[i] != b[i]) relaxed[i] = Shape::kUnknown;
  }
  return relaxed;
}

bool Absorbs(const Shape& x, const Shape& other) {
  if (other.rank() == 0) return true;
  if (!other.is_static() || x.rank() < other.rank()) return false;
  return std::equal(other.begin(), other.end(), x.end() - other.rank(),
                    [](int64_t size, int64_t x_size) { return size == 1 || size == x_size; });
}

absl::StatusOr<Shape> Broadcast(const Shape& a, const Shape& b) {
  if (!a.has_rank() || !b.has_rank()) return Shape::UnknownRank();
  const Shape& shorter = a.rank() < b.rank() ? a : b;
  Shape result = a.rank() < b.rank() ? b : a;
  const int skipped = result.rank() - shorter.rank();
  for (int i = 0; i < shorter.rank(); ++i) {
    int64_t& size = result[skipped + i];
    if (shorter[i] == 1) continue;
    if (size != 1 && !Compatible(size, shorter[i])) {
      return Invalid("shapes ", a, " and ", b, " do not broadcast together");
    }
    if (size == 1 || !Known(size)) size = shorter[i];
  }
  return result;
}

absl::StatusOr<Shape> WithRank(const Shape& shape, int rank, std::string_view what) {
  if (!shape.has_rank()) return Shape::OfRank(rank);
  if (shape.rank() == rank) return shape;
  if (rank == 0) return Invalid(what, " must be a scalar, but its shape is ", shape);
  return Invalid(what, " must have rank ", rank, ", but its shape is ", shape);
}

absl::Status RequireRankAtLeast(const Shape& shape, int rank, std::string_view what) {
  if (!shape.has_rank() || shape.rank() >= rank) return absl::OkStatus();
  return Invalid(what, " must have rank ", rank, " or more, but its shape is ", shape);
}

absl::StatusOr<int> ResolveAxis(int64_t axis, int rank) {
  if (axis < -rank || axis >= rank) return Invalid("axis ", axis, " is not in [", -rank, ", ", rank, ")");
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

int64_t DimOrUnknown(const Shape& shape, int64_t axis) {
  const int rank = shape.rank();
  if (rank < 0 || axis < -rank || axis >= rank) return Shape::kUnknown;
  return shape[static_cast<int>(axis < 0 ? axis + rank : axis)];
}

Shape SubShape(const Shape& shape, int begin, int end) {
  return shape.has_rank() ? Shape(shape.dims().subspan(begin, end - begin)) : shape;
}

Shape SubShape(const Shape& shape, int begin) { return SubShape(shape, begin, shape.rank()); }

Shape Concatenate(const Shape& a, const Shape& b) {
  if (!b.has_rank()) return b;
  Shape joined = a;
  for (int64_t size : b) joined.push_back(size);
  return joined;
}

int64_t SizeOfAxes(const Shape& shape, int begin, int end) {
  int64_t product = 1;
  for (int i = begin; i < end; ++i) product = MultiplyDims(product, shape[i]);
  return product;
}

Dims RowMajorStrides(const Shape& shape) {
  Dims strides(shape.rank(), 1);
  for (int i = shape.rank() - 1; i > 0; --i) strides[i - 1] = MultiplyDims(strides[i], shape[i]);
  return strides;
}

}  // namespace runnel
