// A box within a tensor: how checkpoints store and restore partitioned variables.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "runnel/tensor.h"

namespace runnel {
namespace proto {
class TensorSliceProto;
}

class TensorSlice {
 public:
  explicit TensorSlice(Shape whole);  // All of a tensor, whose shape is static.
  // "4 5 0,2:-" is rows 0 and 1 of a [4,5] tensor: its sizes, then "start,length" or "-" for each axis.
  static absl::StatusOr<TensorSlice> Parse(std::string_view spec);
  static absl::StatusOr<TensorSlice> FromProto(const proto::TensorSliceProto& slice, Shape whole);
  void ToProto(proto::TensorSliceProto& out) const;

  const Shape& whole() const { return whole_; }
  Shape shape() const;
  bool is_unbounded() const;  // Whether every axis is "-".
  // Under which a checkpoint keeps this slice of the tensor `name`.
  std::string Key(std::string_view name) const;

  // The number of elements in both, which are slices of one shape.
  int64_t Overlap(const TensorSlice& other) const;
  // Copies those elements from `values`, which has this slice's, to `out`, which has those of `other`.
  void CopyOverlap(const Tensor& values, const TensorSlice& other, Tensor& out) const;

 private:
  static constexpr int64_t kAll = -1;
  struct Extent {
    int64_t start = 0;
    int64_t length = kAll;
  };

  static absl::StatusOr<TensorSlice> Create(Shape whole, std::vector<Extent> extents);
  int64_t start(int axis) const { return extents_[axis].start; }
  int64_t end(int axis) const;
  Shape OverlapShape(const TensorSlice& other) const;

  Shape whole_;
  std::vector<Extent> extents_;
};

}  // namespace runnel
