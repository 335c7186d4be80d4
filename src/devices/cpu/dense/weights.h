// Weights in the layouts that the kernels read.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <string_view>
#include <vector>

#include "devices/cpu/dense/fusion.h"

namespace runnel::cpu::dense {

// Weights are round if this makes them whole numbers. Their sums with round inputs are exact, as in counting
// the pixels of a mask, so nothing may scale or transform them.
inline constexpr float kRoundWeightScale = 256;

struct PackedForms;

// Lets all the plans of a session share packed constants, for as long as one of them lives. Thread-safe.
class WeightCache {
 public:
  // `layout` tells apart the ways in which kernels pack one constant.
  std::shared_ptr<PackedForms> Find(const Tensor& constant, const std::vector<float>& scale,
                                    std::string_view layout);
  absl::StatusOr<Tensor> Allocate(Context& context, int64_t floats);

 private:
  std::mutex mutex_;
  std::multimap<const void*, std::weak_ptr<PackedForms>> entries_;  // By the constant's address.
  size_t swept_size_ = 0;
  std::multimap<int64_t, Tensor> ends_;  // What is left of each slab, by its size.
  int64_t allocated_ = 0;
};

// The right operand of a product, or a filter. A constant is packed at the first run that needs it, and
// anything else at every run.
class Weights {
 public:
  // Form 0 is the plain one, and forms 1 and 2 are Winograd's transforms.
  static constexpr int kPairedForm = 3;
  static constexpr int kSurveyForm = 4;
  static constexpr int kFlippedForm = 5;
  static constexpr int kMomentsForm = 6;
  static constexpr int kGridForm = 7;
  static constexpr int kErrorsForm = 8;
  static constexpr int kByteWinogradForm = 9;
  static constexpr int kShortWinogradForm = 10;
  static constexpr int kLinesForm = 11;
  static constexpr int kFactorsForm = 12;  // These two have no means.
  static constexpr int kCorrectedForm = 13;
  static constexpr int kFirstCodedForm = 14;  // One for each Coding.
  static constexpr int kForms = 18;
  using Packer = FunctionRef<absl::Status(float* packed)>;

  Weights(WeightCache& cache, Tensor constant, std::vector<float> scale, std::string_view layout);
  // From a constant if `edge` is one, and otherwise from a new input of the group.
  static Weights Match(NodeGroup& group, WeightCache& cache, Edge edge, std::vector<float> scale,
                       std::string_view layout);

  bool is_constant() const { return forms_ != nullptr; }
  const Tensor& source(std::span<const Tensor> inputs) const {
    return is_constant() ? constant_ : inputs[input_];
  }
  // A factor for each column, or null.
  const float* scale() const { return scale_.empty() ? nullptr : scale_.data(); }

  // One of kForms forms, of that many floats, which `pack` writes. Valid while `holder` lives.
  absl::StatusOr<const float*> Packed(Context& context, int form, int64_t floats, Tensor& holder,
                                      Packer pack) const;

 private:
  explicit Weights(int input) : input_(input) {}

  WeightCache* cache_ = nullptr;
  Tensor constant_;
  int input_ = -1;
  std::vector<float> scale_;
  std::shared_ptr<PackedForms> forms_;
};

}  // namespace runnel::cpu::dense
