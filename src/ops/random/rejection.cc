// Distributions that are sampled by rejection: gamma, Poisson and binomial. Each output has a stretch of the
// stream to itself, and reads it as TensorFlow does.
#include <limits>

#include "ops/random/register.h"
#include "ops/random/streams.h"

namespace runnel {
namespace {

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
// A try succeeds more often than not, so only parameters that are not finite use these up.
constexpr int kMaxRejections = 1000;

// Gives the two uniform or normal numbers of each block, the second first.
class Draws {
 public:
  Draws(Philox& philox, bool normal) : philox_(philox), normal_(normal) {}

  double operator()() {
    if (left_ == 0) {
      const Philox::Block words = philox_();
      numbers_ = {UniformDouble(words[0], words[1]), UniformDouble(words[2], words[3])};
      if (normal_) numbers_ = NormalPair(numbers_[0], numbers_[1]);
      left_ = numbers_.size();
    }
    return numbers_[--left_];
  }

 private:
  Philox& philox_;
  const bool normal_;
  std::array<double, 2> numbers_ = {};
  size_t left_ = 0;
};

// Marsaglia and Tsang, "A simple method for generating gamma variables" (2000).
double SampleGamma(Philox philox, double alpha) {
  Draws uniform(philox, false);
  Draws normal(philox, true);
  if (std::abs(alpha - 1) < std::numeric_limits<double>::epsilon()) return -std::log(1 - uniform());
  const double d = alpha + (alpha < 1 ? 2.0 / 3 : -1.0 / 3);
  const double c = 1.0 / 3 / std::sqrt(d);
  for (int tries = 0; tries < kMaxRejections; ++tries) {
    const double x = normal();
    const double root = 1 + c * x;
    if (root <= 0) continue;
    const double v = root * root * root;
    const double u = uniform();
    if (u < 1 - 0.0331 * (x * x) * (x * x) || std::log(u) < 0.5 * x * x + d * (1 - v + std::log(v))) {
      return alpha < 1 ? d * v * std::pow(uniform(), 1 / alpha) : d * v;
    }
  }
  return kNan;
}

// Knuth's product for small rates; for others Hörmann, "The transformed rejection method for generating
// Poisson random variables" (1993).
double SamplePoisson(Philox philox, double rate) {
  Draws uniform(philox, false);
  if (rate < 10) {
    const double floor = std::exp(-rate);
    int count = 0;
    for (double product = uniform(); product > floor; product *= uniform()) ++count;
    return count;
  }
  if (std::isinf(rate)) return rate;
  const double b = 0.931 + 2.53 * std::sqrt(rate);
  const double a = -0.059 + 0.02483 * b;
  const double scale = 1.1239 + 1.1328 / (b - 3.4);
  for (int tries = 0; tries < kMaxRejections; ++tries) {
    const double u = uniform() - 0.5;
    const double v = uniform();
    const double edge = 0.5 - std::abs(u);
    const double k = std::floor((2 * a / edge + b) * u + rate + 0.43);
    if (edge >= 0.07 && v <= 0.9277 - 3.6224 / (b - 2)) return k;
    if (k < 0 || (edge < 0.013 && v > edge)) continue;
    int sign = 0;  // The plain lgamma writes to a global.
    const double log_factorial = lgamma_r(k + 1, &sign);
    if (std::log(v * scale / (a / (edge * edge) + b)) <= -rate + k * std::log(rate) - log_factorial) return k;
  }
  return kNan;
}

// What Stirling's formula leaves of log(k!).
double StirlingTail(double k) {
  const double n = k + 1;
  if (k > 9) return (1.0 / 12 - (1.0 / 360 - 1.0 / 1260 / (n * n)) / (n * n)) / n;
  return std::log(std::tgamma(n) / std::sqrt(2 * std::numbers::pi)) - (k + 0.5) * std::log(n) + n;
}

// Hörmann, "The generation of binomial random variates" (1993), for p <= 0.5 and count * p >= 10.
double SampleLargeBinomial(Draws& uniform, double count, double p) {
  const double deviation = std::sqrt(count * p * (1 - p));
  const double b = 1.15 + 2.53 * deviation;
  const double a = -0.0873 + 0.0248 * b + 0.01 * p;
  const double odds = p / (1 - p);
  const double alpha = (2.83 + 5.1 / b) * deviation;
  const double mode = std::floor((count + 1) * p);
  for (int tries = 0; tries < kMaxRejections; ++tries) {
    const double u = uniform() - 0.5;
    const double v = uniform();
    const double edge = 0.5 - std::abs(u);
    const double k = std::floor((2 * a / edge + b) * u + count * p + 0.5);
    if (edge >= 0.07 && v <= 0.92 - 4.2 / b) return k;
    if (k < 0 || k > count) continue;
    const double bound = (mode + 0.5) * std::log((mode + 1) / (odds * (count - mode + 1))) +
                         (count + 1) * std::log((count - mode + 1) / (count - k + 1)) +
                         (k + 0.5) * std::log(odds * (count - k + 1) / (k + 1)) + StirlingTail(mode) +
                         StirlingTail(count - mode) - StirlingTail(k) - StirlingTail(count - k);
    if (std::log(v * alpha / (a / (edge * edge) + b)) <= bound) return k;
  }
  return kNan;
}

double SampleBinomial(Philox philox, int64_t output, double count, double p) {
  if (count <= 0 || p <= 0) return 0;
  if (p >= 1) return count;
  if (p > 0.5) return count - SampleBinomial(philox, output, count, 1 - p);
  if (std::isnan(count * p)) return kNan;
  constexpr int64_t kBlocksPerSmallOutput = 42;
  const bool large = count * p >= 10;
  philox.Skip(output * (large ? kBlocksPerOutput : kBlocksPerSmallOutput));
  Draws uniform(philox, false);
  if (large) return SampleLargeBinomial(uniform, count, p);
  // Counts the geometric gaps between successes that fit.
  int successes = -1;
  for (double trials = 0; trials <= count && successes < kMaxRejections; ++successes) {
    trials += std::ceil(std::log(uniform()) / std::log1p(-p));
  }
  return successes;
}

// Inputs: a stream, the output's shape, and the parameters of the attribute "distribution", which have one
// shape that ends the output's. The output is float64.
struct RandomByRejection {
  enum class Distribution : uint8_t { kGamma, kPoisson, kBinomial };
  Distribution distribution;

  static RandomByRejection Parse(NodeSpec& node) {
    const auto distribution =
        static_cast<Distribution>(node.Choice("distribution", {"gamma", "poisson", "binomial"}));
    Require(node.input_count() == (distribution == Distribution::kBinomial ? 4 : 3),
            "wrong number of parameters");
    ExpectStream(node);
    node.Expect(1, kIndices);
    for (int i = 2; i < node.input_count(); ++i) node.Expect(i, kReal | kHalves);
    node.Output(DType::kFloat64);
    return {distribution};
  }
  static absl::StatusOr<Shape> Infer(const Shape& /*stream*/, const Operand& sizes, Operands parameters) {
    ASSIGN_OR_RETURN(const Shape shape, sizes.AsShape());
    for (const Operand& parameter : parameters) {
      if (!shape.has_rank() || !parameter.shape.has_rank()) continue;
      const int outer = shape.rank() - parameter.shape.rank();
      if (outer < 0 || !Compatible(SubShape(shape, outer), parameter.shape) ||
          !Compatible(parameter.shape, parameters[0].shape)) {
        return Invalid("the shape ", shape, " must end in that of the parameters, ", parameter.shape);
      }
    }
    return shape;
  }

  double Sample(Philox philox, int64_t output, Inputs parameters, int64_t which) const {
    const double first = RealAt(parameters[0], which);
    if (distribution == Distribution::kBinomial) {
      return SampleBinomial(philox, output, first, RealAt(parameters[1], which));
    }
    philox.Skip(output * kBlocksPerOutput);
    if (distribution == Distribution::kGamma) return SampleGamma(philox, first);
    return SamplePoisson(philox, first);
  }

  absl::Status Run(Context& context, const Tensor& stream, const Tensor& /*shape*/, Inputs parameters,
                   Tensor& out) const {
    if (out.size() == 0) return absl::OkStatus();
    ASSIGN_OR_RETURN(const Philox start, PhiloxOf(stream));
    const int64_t sets = parameters[0].size();
    const int64_t samples = out.size() / sets;
    context.ParallelFor(out.size(), 200, [&](int64_t begin, int64_t end) {
      // The stream runs through all the samples of one set of parameters before the next.
      for (int64_t i = begin; i < end; ++i) {
        out.mutable_data<double>()[i] = Sample(start, i % sets * samples + i / sets, parameters, i % sets);
      }
    });
    return absl::OkStatus();
  }
};

}  // namespace

void RegisterRejectionOps(OpRegistry& ops) { ops.Private<RandomByRejection>("RandomByRejection"); }

}  // namespace runnel
