// Spectrograms and mel-frequency cepstral coefficients. Both are computed in float64, as TensorFlow does: the
// logarithm of a quiet band would magnify float32's rounding.
#include "ops/audio/features.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

#include "graph/define.h"
#include "ops/audio/register.h"
#include "ops/nn/loops.h"

namespace runnel {
namespace {

constexpr int64_t kMaxSize = 1 << 30;

double Mel(double hertz) { return 1127 * std::log1p(hertz / 700); }

class Mfcc {
 public:
  static Mfcc Parse(NodeSpec& node) { return Mfcc(node); }

  absl::StatusOr<Shape> Infer(const Shape& any_spectrogram, const Shape& sample_rate) const {
    ASSIGN_OR_RETURN(Shape shape, WithRank(any_spectrogram, 3, "the spectrogram"));
    RETURN_IF_ERROR(WithRank(sample_rate, 0, "the sample rate").status());
    if (Known(shape[2]) && shape[2] < 2) return Invalid("the spectrogram ", shape, " needs 2 or more bins");
    shape[2] = coefficients_;
    return shape;
  }

  absl::Status Run(Context& context, const Tensor& spectrogram, const Tensor& sample_rate,
                   Tensor& out) const {
    const int32_t rate = *sample_rate.data<int32_t>();
    if (rate <= 0) return Invalid("the sample rate must be positive, but is ", rate);
    if (out.size() == 0) return absl::OkStatus();
    const int64_t bins = spectrogram.dim(2);
    const double hertz_per_bin = 0.5 * rate / static_cast<double>(bins - 1);
    if (upper_hertz_ / hertz_per_bin >= static_cast<double>(bins)) {
      // TensorFlow gives zeros when the bands reach beyond the spectrum.
      std::fill_n(out.mutable_data<float>(), out.size(), 0.0F);
      return absl::OkStatus();
    }
    RETURN_IF_ERROR(CheckScratch(context, 2.0 * sizeof(Share) * static_cast<double>(bins)));
    const std::vector<Share> shares = ShareBins(hertz_per_bin);
    ASSIGN_OR_RETURN(const Tensor cosines, MakeCosines(context));
    const double frame_cost = 4 * static_cast<double>(bins) + static_cast<double>(cosines.size());
    return ParallelRanges(
        context, out.size() / coefficients_, frame_cost, [&](int64_t begin, int64_t end) -> absl::Status {
          ASSIGN_OR_RETURN(Tensor energies, context.Allocate(DType::kFloat64, {bands_ + 2}));
          for (int64_t frame = begin; frame < end; ++frame) {
            RETURN_IF_ERROR(context.CheckInterrupt());
            Transform(spectrogram.data<float>() + frame * bins, shares, cosines.data<double>(),
                      energies.mutable_data<double>(), out.mutable_data<float>() + frame * coefficients_);
          }
          return absl::OkStatus();
        });
  }

 private:
  // The bands are triangles that peak at points 1 to bands_ of an even mel scale, whose points 0 and bands_ +
  // 1 are the frequency limits. A bin is shared between the points on either side of it.
  struct Share {
    int64_t bin;
    int64_t point_below;
    double weight_below;
  };

  explicit Mfcc(const NodeSpec& node)
      : lower_hertz_(node.Float("lower_frequency_limit")),
        upper_hertz_(node.Float("upper_frequency_limit")),
        bands_(SizeAttr(node, "filterbank_channel_count", 1)),
        coefficients_(SizeAttr(node, "dct_coefficient_count", 1)) {
    Require(lower_hertz_ >= 0 && upper_hertz_ > lower_hertz_, "the frequency limits cannot be ", lower_hertz_,
            " and ", upper_hertz_);
    Require(coefficients_ <= bands_, bands_, " filterbank channels cannot give ", coefficients_,
            " coefficients");
  }

  std::vector<Share> ShareBins(double hertz_per_bin) const {
    const double lowest = Mel(lower_hertz_),
                 spacing = (Mel(upper_hertz_) - lowest) / static_cast<double>(bands_ + 1);
    const auto last = static_cast<int64_t>(upper_hertz_ / hertz_per_bin);
    std::vector<Share> shares;
    // The first bin follows HTK, which never uses the constant term.
    for (auto bin = static_cast<int64_t>(1.5 + lower_hertz_ / hertz_per_bin); bin <= last; ++bin) {
      const double point = (Mel(static_cast<double>(bin) * hertz_per_bin) - lowest) / spacing;
      const double below = point > 1 ? std::min(std::ceil(point) - 1, static_cast<double>(bands_)) : 0;
      shares.push_back({bin, static_cast<int64_t>(below), below + 1 - point});
    }
    return shares;
  }

  // The matrix of a DCT-II.
  absl::StatusOr<Tensor> MakeCosines(Context& context) const {
    ASSIGN_OR_RETURN(Tensor cosines, context.Allocate(DType::kFloat64, {coefficients_, bands_}));
    const double step = std::numbers::pi / static_cast<double>(bands_),
                 norm = std::sqrt(2 / static_cast<double>(bands_));
    RETURN_IF_ERROR(ParallelEach(context, coefficients_, 20 * static_cast<double>(bands_), [&](int64_t k) {
      double* row = cosines.mutable_data<double>() + k * bands_;
      for (int64_t band = 0; band < bands_; ++band) {
        row[band] = norm * std::cos(static_cast<double>(k) * step * (static_cast<double>(band) + 0.5));
      }
    }));
    return cosines;
  }

  void Transform(const float* power, std::span<const Share> shares, const double* cosines, double* energies,
                 float* to) const {
    constexpr double kFloor = 1e-12;
    std::fill_n(energies, bands_ + 2, 0.0);
    for (const Share& share : shares) {
      const double magnitude = std::sqrt(double{power[share.bin]});
      energies[share.point_below] += magnitude * share.weight_below;
      energies[share.point_below + 1] += magnitude * (1 - share.weight_below);
    }
    double* logs = energies + 1;
    std::transform(logs, logs + bands_, logs,
                   [&](double energy) { return std::log(std::max(energy, kFloor)); });
    for (int64_t k = 0; k < coefficients_; ++k) {
      to[k] = static_cast<float>(std::inner_product(logs, logs + bands_, cosines + k * bands_, 0.0));
    }
  }

  double lower_hertz_;
  double upper_hertz_;
  int64_t bands_;
  int64_t coefficients_;
};

}  // namespace

int64_t SizeAttr(const AttrReader& node, std::string_view name, int64_t least) {
  const int64_t value = node.Int(name);
  Require(value >= least && value <= kMaxSize, name, " must lie between ", least, " and ", kMaxSize,
          ", but is ", value);
  return value;
}

void RegisterSpectralFeatureOps(OpRegistry& ops) { ops.Host<Mfcc>("Mfcc"); }

}  // namespace runnel
