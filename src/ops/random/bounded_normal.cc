// Normal samples between any two bounds, after Robert, "Simulation of truncated normal variables" (1995).
//
// The numbers are those that TensorFlow gives on one thread; on several, its own depend on how it divides
// the work.
#include "ops/random/bounded_normal.h"

#include <Eigen/Core>

#include "ops/random/register.h"
#include "ops/random/streams.h"

namespace runnel {
namespace {

// Which candidates are accepted depends on each operation's rounding, so float16 is not widened.
using Half = Eigen::half;
using Eigen::numext::exp, Eigen::numext::log, Eigen::numext::sqrt, Eigen::numext::isinf;

// Draws standard normal numbers within [low, high], where high >= 0, a block of candidates at a time.
template <class T>
class BoundedNormals {
 public:
  BoundedNormals(Philox& philox, T low, T high) : philox_(philox), low_(low), high_(high) {
    const T wide_bound(1.3), zero(0);
    const T root = sqrt(low * low + T(4));
    rate_ = (low + root) / T(2);
    wide_ = (low < -wide_bound && high >= zero) || (high > wide_bound && low <= zero);
    narrow_ = high - low < exp(T(0.5) + low * (low - root) / T(4)) / rate_;
  }

  absl::StatusOr<T> Next() {
    for (int tries = 0; next_ == accepted_.size(); ++tries) {
      if (tries == kMaxTries)
        return Invalid("no sample falls between ", static_cast<double>(low_), " and ",
                       static_cast<double>(high_), " deviations");
      accepted_.clear();
      next_ = 0;
      Propose();
    }
    return accepted_[next_++];
  }

 private:
  // A float16 takes a whole word of the stream too.
  using Drawn = std::conditional_t<std::is_same_v<T, Half>, float, T>;
  static constexpr size_t kBlockSize = sizeof(Philox::Block) / sizeof(Drawn);

  template <class U = T>
  std::array<U, kBlockSize> Uniforms() {
    PhiloxWords words(philox_);
    philox_.Skip(1);
    std::array<U, kBlockSize> block;
    for (U& number : block) {
      if constexpr (std::is_same_v<U, Half>) {
        number = Half(static_cast<float>(words() % 1024) / 1024);
      } else {
        number = NextUniform<U>(words);
      }
    }
    return block;
  }

  // Candidates are normal for a wide range, uniform for a narrow one, and exponential in a tail.
  void Propose() {
    if (wide_) {
      const auto uniforms = Uniforms<Drawn>();
      for (size_t i = 0; i < kBlockSize; i += 2) {
        for (const Drawn normal : NormalPair(uniforms[i], uniforms[i + 1])) {
          if (const T z(normal); z >= low_ && z <= high_) accepted_.push_back(z);
        }
      }
      return;
    }
    const auto first = Uniforms();
    if (narrow_) {
      const auto second = Uniforms();
      const T nearest = std::max(low_, T(0));
      for (size_t i = 0; i < kBlockSize; ++i) {
        const T z = first[i] * (high_ - low_) + low_;
        if (second[i] <= exp((nearest * nearest - z * z) / T(2))) accepted_.push_back(z);
      }
      return;
    }
    for (size_t i = 0; i < kBlockSize; i += 2) {
      const T z = low_ - log(first[i]) / rate_;
      const T gap = low_ < rate_ ? rate_ - z : low_ - rate_;
      if (z < high_ && first[i + 1] <= exp(-gap * gap / T(2))) accepted_.push_back(z);
    }
  }

  Philox& philox_;
  const T low_;
  const T high_;
  T rate_;
  bool wide_;
  bool narrow_;
  absl::InlinedVector<T, 4> accepted_;
  size_t next_ = 0;
};

// Inputs: a stream, a shape, the number of samples in a run, and the mean, deviation and two bounds. Each of
// those four has one value, or one for each run. Runs follow each other unless "interleaved".
struct RandomBoundedNormal {
  bool interleaved;

  static RandomBoundedNormal Parse(NodeSpec& node) {
    Require(node.input_count() == 7, "a bounded normal distribution has four parameters");
    ExpectStream(node);
    node.Expect(1, kIndices);
    node.Output(node.Expect(3, kFloating | DType::kFloat16));
    for (int i = 4; i < node.input_count(); ++i) node.ExpectSame(i, 3);
    return {node.Bool("interleaved")};
  }
  static absl::StatusOr<Shape> Infer(const Shape& /*stream*/, const Operand& shape, Operands /*rest*/) {
    return shape.AsShape();
  }

  template <class T>
  absl::Status Fill(Philox philox, int64_t length, int64_t runs, Inputs parameters, Tensor& out) const {
    for (int64_t run = 0; run < runs; ++run) {
      const auto parameter = [&](int i) {
        return parameters[i].data<T>()[parameters[i].size() == 1 ? 0 : run];
      };
      const T mean = parameter(0);
      T deviation = parameter(1);
      T low = parameter(2);
      T high = parameter(3);
      if (!(deviation > T(0) && low < high) || (isinf(low) && isinf(high))) {
        return Invalid("cannot sample with deviation ", static_cast<double>(deviation), " between ",
                       static_cast<double>(low), " and ", static_cast<double>(high));
      }
      if (isinf(low) || high < mean) {  // Mirrored, so that a tail is always the upper one.
        std::swap(low, high);
        deviation = -deviation;
      }
      BoundedNormals<T> normals(philox, (low - mean) / deviation, (high - mean) / deviation);
      for (int64_t i = 0; i < std::min(length, out.size() - run * length); ++i) {
        ASSIGN_OR_RETURN(const T z, normals.Next());
        out.mutable_data<T>()[interleaved ? i * runs + run : run * length + i] = z * deviation + mean;
      }
    }
    return absl::OkStatus();
  }

  absl::Status Run(Context& /*context*/, const Tensor& stream, const Tensor& /*shape*/,
                   const Tensor& run_length, Inputs parameters, Tensor& out) const {
    if (out.size() == 0) return absl::OkStatus();
    ASSIGN_OR_RETURN(const Philox philox, PhiloxOf(stream));
    ASSIGN_OR_RETURN(const int64_t length, ScalarInt(run_length, "the length of a run"));
    for (const Tensor& parameter : parameters) {
      if (length <= 0 || (interleaved && out.size() % length != 0) ||
          (parameter.size() != 1 && parameter.size() != CeilDiv(out.size(), length))) {
        return Invalid("a parameter of shape ", parameter.shape(), " does not fit samples of shape ",
                       out.shape());
      }
    }
    if (out.dtype() == DType::kFloat16)
      return Fill<Half>(philox, length, CeilDiv(out.size(), length), parameters, out);
    return Dispatch<kFloating>(out.dtype(), [&]<class T>() {
      return Fill<T>(philox, length, CeilDiv(out.size(), length), parameters, out);
    });
  }
};

}  // namespace

void RegisterBoundedNormalOps(OpRegistry& ops) { ops.Private<RandomBoundedNormal>("RandomBoundedNormal"); }

}  // namespace runnel
