// How far an output lies from its float32 form, over any number of runs.
#pragma once

#include <cstdint>
#include <optional>

#include "runnel/tensor.h"

namespace runnel::cli {

// A row is a line along the last axis.
class Difference {
 public:
  void Add(const Tensor& exact, const Tensor& rounded);

  // These three are for real numbers. They are NaN if only one of the two is finite somewhere.
  std::optional<double> largest_error() const;
  std::optional<double> relative_error() const;  // The difference's length over the exact values'.
  std::optional<double> least_cosine() const;    // Of rows of two or more.
  // The share of such rows whose largest value is in the same place; or, for other dtypes, of equal elements.
  std::optional<double> agreement() const;
  int64_t runs_of_another_shape() const { return runs_of_another_shape_; }

 private:
  template <class T>
  void AddReals(const Tensor& exact, const Tensor& rounded);

  bool has_reals_ = false;
  double largest_error_ = 0, squared_error_ = 0, squared_length_ = 0, least_cosine_ = 1;
  int64_t compared_ = 0, agreeing_ = 0, runs_of_another_shape_ = 0;
};

}  // namespace runnel::cli
