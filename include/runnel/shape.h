// The sizes of a tensor's dimensions.
#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "runnel/export.h"

namespace runnel {

// A tensor's shape is always static. A shape that a model declares may have unknown sizes, or no rank.
class RUNNEL_API Shape {
 public:
  static constexpr int64_t kUnknown = -1;

  Shape() = default;  // A scalar's.
  Shape(std::initializer_list<int64_t> dims) : Shape(std::span(dims.begin(), dims.size())) {}
  explicit Shape(std::span<const int64_t> dims);
  static Shape UnknownRank();
  static Shape OfRank(int rank);  // Every size unknown; a negative rank gives UnknownRank().

  Shape(const Shape& other) : rank_(other.rank_), near_(other.near_) {
    if (other.far_) CopyFar(other);
  }
  Shape(Shape&& other) noexcept : rank_(other.rank_), near_(other.near_), far_(std::move(other.far_)) {
    other.rank_ = 0;
  }
  Shape& operator=(const Shape& other) { return *this = Shape(other); }
  Shape& operator=(Shape&& other) noexcept {
    const int rank = other.rank_;
    other.rank_ = 0;
    rank_ = rank;
    near_ = other.near_;
    far_ = std::move(other.far_);
    return *this;
  }
  ~Shape() = default;

  bool has_rank() const { return rank_ >= 0; }
  int rank() const { return rank_; }  // -1 when unknown.
  bool is_static() const { return num_elements() != kUnknown; }
  // kUnknown unless every size is known. A product too large for the type gives INT64_MAX.
  int64_t num_elements() const;

  // `axis` must lie in [0, rank).
  int64_t operator[](int axis) const { return begin()[axis]; }
  int64_t& operator[](int axis) { return (far_ ? far_->data() : near_.data())[axis]; }
  int64_t back() const { return end()[-1]; }
  const int64_t* begin() const { return far_ ? far_->data() : near_.data(); }
  const int64_t* end() const { return begin() + (has_rank() ? rank_ : 0); }
  std::span<const int64_t> dims() const { return {begin(), end()}; }

  void push_back(int64_t size);  // Leaves an unknown rank unknown.

  // Equal in what is known and in what is not.
  bool operator==(const Shape& other) const;
  std::string ToString() const;  // "[2,?,3]", or "[...]" for an unknown rank.

 private:
  static constexpr int kNearRank = 5;
  void CopyFar(const Shape& other);

  int rank_ = 0;
  std::array<int64_t, kNearRank> near_{};
  std::unique_ptr<std::vector<int64_t>> far_;  // Holds the sizes of a rank above kNearRank.
};

}  // namespace runnel
