// Uniform, normal and categorical samples, and shuffles: TensorFlow's, number for number.
#include <algorithm>
#include <numeric>

#include "ops/array/rules.h"
#include "ops/random/philox_graph.h"
#include "ops/random/register.h"
#include "ops/random/streams.h"

namespace runnel {
namespace {

constexpr int64_t kBlockBytes = sizeof(Philox::Block);

// Fills `out` with groups of as many elements as one block gives. Group g starts g * `stride` blocks into the
// stream, so the result does not depend on the threads. `make` returns a group from its stream.
template <class T, class Make>
void FillGroups(Context& context, const Philox& start, int64_t stride, double nanoseconds_each, Tensor& out,
                const Make& make) {
  constexpr int64_t kGroup = kBlockBytes / sizeof(T);
  T* const elements = static_cast<T*>(static_cast<void*>(out.mutable_bytes().data()));
  context.ParallelFor(CeilDiv(out.size(), kGroup), nanoseconds_each, [&](int64_t begin, int64_t end) {
    for (int64_t group = begin; group < end; ++group) {
      Philox philox = start;
      philox.Skip(group * stride);
      const std::array<T, kGroup> made = make(philox);
      const int64_t count = std::min(kGroup, out.size() - group * kGroup);
      for (int64_t i = 0; i < count; ++i) elements[group * kGroup + i] = made[i];
    }
  });
}

// The words of a block, or its pairs of words.
template <class Word>
auto WordsOf(const Philox::Block& block) {
  return std::bit_cast<std::array<Word, kBlockBytes / sizeof(Word)>>(block);
}

// How many samples the inputs ask for, if that is known.
std::optional<int64_t> SampleCount(const Values& inputs) {
  if (inputs[0].shape() != Shape{3} || inputs[1].constant() == nullptr) return std::nullopt;
  return OrThrow(Operand(*inputs[1].constant()).AsShape()).num_elements();
}

Value FirstAsShape(Value samples, int64_t count, Value shape) {
  return Reshape(SubVector(samples, 0, count), shape);
}

// Inputs: a stream and a shape. Attribute "distribution" is "uniform", "normal" or "truncated". The attribute
// "dtype" is what the samples are meant for: those for a 16-bit float come as float32.
struct RandomReals {
  enum class Distribution : uint8_t { kUniform, kNormal, kTruncated };
  Distribution distribution;
  int mantissa_bits;
  bool is_double;

  static RandomReals Parse(NodeSpec& node) {
    ExpectStream(node);
    node.Expect(1, kIndices);
    const DType dtype = node.Type("dtype");
    Require((kFloating | kHalves).contains(dtype), "dtype must be a floating-point type, not ", dtype);
    node.Output(dtype == DType::kFloat64 ? dtype : DType::kFloat32);
    return {static_cast<Distribution>(node.Choice("distribution", {"uniform", "normal", "truncated"})),
            dtype == DType::kFloat16    ? 10
            : dtype == DType::kBFloat16 ? 7
                                        : 23,
            dtype == DType::kFloat64};
  }
  static absl::StatusOr<Shape> Infer(const Shape& /*stream*/, const Operand& shape) {
    return shape.AsShape();
  }

  // Draws pairs until the group is full of numbers within `bound`.
  template <class T>
  static auto Normals(const Philox& philox, T bound) {
    std::array<T, kBlockBytes / sizeof(T)> group;
    PhiloxWords words(philox);
    for (size_t count = 0; count < group.size();) {
      for (const T x : NextNormalPair<T>(words)) {
        if (std::abs(x) < bound && count < group.size()) group[count++] = x;
      }
    }
    return group;
  }

  template <class T>
  void FillNormal(Context& context, const Philox& start, Tensor& out) const {
    const bool truncated = distribution == Distribution::kTruncated;
    const int64_t stride = truncated ? kBlocksPerOutput * sizeof(uint32_t) / sizeof(T) : 1;
    const T bound = truncated ? 2 : std::numeric_limits<T>::infinity();
    FillGroups<T>(context, start, stride, 60, out,
                  [&](const Philox& philox) { return Normals(philox, bound); });
  }

  absl::Status Run(Context& context, const Tensor& stream, const Tensor& /*shape*/, Tensor& out) const {
    ASSIGN_OR_RETURN(const Philox start, PhiloxOf(stream));
    if (distribution != Distribution::kUniform) {
      return Dispatch<kFloating>(out.dtype(), [&]<class T>() { FillNormal<T>(context, start, out); });
    }
    if (out.dtype() == DType::kFloat64) {
      FillGroups<double>(context, start, 1, 10, out, [](Philox& philox) {
        const Philox::Block words = philox();
        return std::array{UniformDouble(words[0], words[1]), UniformDouble(words[2], words[3])};
      });
      return absl::OkStatus();
    }
    FillGroups<float>(context, start, 1, 10, out, [shift = 23 - mantissa_bits](Philox& philox) {
      const Philox::Block words = philox();
      std::array<float, 4> group;
      for (size_t i = 0; i < group.size(); ++i) group[i] = UniformFloat(words[i] << shift);
      return group;
    });
    return absl::OkStatus();
  }

  std::optional<Values> Decompose(const Values& inputs) const {
    const std::optional<int64_t> count = SampleCount(inputs);
    if (!count || is_double || distribution == Distribution::kTruncated) return std::nullopt;
    const bool is_uniform = distribution == Distribution::kUniform;
    const Value words = StreamWords(inputs[0], *count) * (1 << (is_uniform ? 23 - mantissa_bits : 0));
    const Value bits = Or(And(words, ScalarLike(words, 0x7FFFFF)), ScalarLike(words, 0x3F800000));
    Value samples = Apply(op::Bitcast{DType::kFloat32}, {bits}) - 1;
    if (!is_uniform) {
      const Values pair = Split(Reshape(samples, {-1, 2}), 1, 2);
      const Value radius = Sqrt(-2 * Log(Maximum(pair[0], 1e-7))), angle = 2 * std::numbers::pi * pair[1];
      samples = Flatten(Concat({Sin(angle) * radius, Cos(angle) * radius}, 1));
    }
    return Values{FirstAsShape(samples, *count, inputs[1])};
  }
  static void Grad(Backward& /*backward*/) {}
};

// Inputs: a stream, a shape and, unless every value of the attribute "dtype" is wanted, a half-open range.
struct RandomIntegers {
  DType dtype;

  static RandomIntegers Parse(NodeSpec& node) {
    ExpectStream(node);
    node.Expect(1, kIndices);
    const DType dtype = node.Type("dtype");
    Require((kIndices | DType::kUInt32 | DType::kUInt64).contains(dtype),
            "dtype must be an integer type of 32 or 64 bits, not ", dtype);
    Require(node.input_count() == 2 || node.input_count() == 4, "a range needs both its ends");
    for (int i = 2; i < node.input_count(); ++i) node.Expect(i, dtype);
    node.Output(dtype);
    return {dtype};
  }
  static absl::StatusOr<Shape> Infer(const Shape& /*stream*/, const Operand& shape, Operands /*range*/) {
    return shape.AsShape();
  }

  // A `width` of 0 stands for the whole type.
  template <class Word>
  static void FillRange(Context& context, const Philox& start, Word low, Word width, Tensor& out) {
    FillGroups<Word>(context, start, 1, 20, out, [&](Philox& philox) {
      auto group = WordsOf<Word>(philox());
      if (width == 0) return group;
      for (Word& word : group) word = low + word % width;
      return group;
    });
  }

  static absl::Status Run(Context& context, const Tensor& stream, const Tensor& /*shape*/, Inputs range,
                          Tensor& out) {
    ASSIGN_OR_RETURN(const Philox start, PhiloxOf(stream));
    int64_t low = 0;
    int64_t high = 0;
    if (!range.empty()) {
      ASSIGN_OR_RETURN(low, ScalarInt(range[0], "minval"));
      ASSIGN_OR_RETURN(high, ScalarInt(range[1], "maxval"));
      const bool rises = out.dtype() == DType::kUInt64 ? uint64_t(low) < uint64_t(high) : low < high;
      if (!rises && out.size() > 0) return Invalid("minval ", low, " must be less than maxval ", high);
    }
    const uint64_t width = uint64_t(high) - uint64_t(low);
    if (ElementSize(out.dtype()) == sizeof(uint32_t)) {
      FillRange<uint32_t>(context, start, low, width, out);
    } else {
      FillRange<uint64_t>(context, start, low, width, out);
    }
    return absl::OkStatus();
  }

  std::optional<Values> Decompose(const Values& inputs) const {
    const std::optional<int64_t> count = SampleCount(inputs);
    const bool has_range = inputs.size() > 2, is_wide = ElementSize(dtype) == sizeof(uint64_t);
    if (!count || (has_range && (inputs[2].rank() != 0 || inputs[3].rank() != 0))) return std::nullopt;
    Value words = StreamWords(inputs[0], is_wide ? 2 * *count : *count);
    if (is_wide) {
      const Values pair = Split(Reshape(words, {-1, 2}), 1, 2);
      words = Flatten(JoinWords(pair[0], pair[1]));
    }
    if (has_range) {
      Check(Less(inputs[2], inputs[3]), "minval must be less than maxval");
      const Value low = Cast(inputs[2], words.dtype());
      words = low + Rem(words, Cast(inputs[3], words.dtype()) - low);
    }
    return Values{FirstAsShape(Cast(words, dtype), *count, inputs[1])};
  }
};

// Inputs: a stream, float64 logits of shape [batch, classes], and how many classes to draw for each row.
struct RandomClasses {
  static RandomClasses Parse(NodeSpec& node) {
    ExpectStream(node);
    node.Expect(1, DType::kFloat64);
    node.Expect(2, kIndices);
    node.Output(DType::kInt64);
    return {};
  }
  static absl::StatusOr<Shape> Infer(const Shape& /*stream*/, const Shape& logits, const Operand& samples) {
    ASSIGN_OR_RETURN(const Shape matrix, WithRank(logits, 2, "logits"));
    if (samples.value == nullptr) return Shape{matrix[0], Shape::kUnknown};
    ASSIGN_OR_RETURN(const int64_t count, ScalarInt(*samples.value, "num_samples"));
    if (count < 0) return Invalid("num_samples must not be negative, but is ", count);
    return Shape{matrix[0], count};
  }

  // Turns logits into running totals of their weights. Those that are not finite weigh nothing.
  static void Accumulate(std::span<double> row) {
    double peak = std::numeric_limits<double>::lowest();
    for (const double logit : row) peak = std::isfinite(logit) ? std::max(peak, logit) : peak;
    double total = 0;
    for (double& logit : row) logit = total += std::isfinite(logit) ? std::exp(logit - peak) : 0;
  }

  static absl::Status Run(Context& context, const Tensor& stream, Tensor logits, const Tensor& /*samples*/,
                          Tensor& out) {
    if (out.size() == 0) return absl::OkStatus();
    const int64_t classes = logits.dim(1);
    const int64_t samples = out.dim(1);
    if (classes == 0) return Invalid("there are no classes to draw from");
    ASSIGN_OR_RETURN(const Philox start, PhiloxOf(stream));
    ASSIGN_OR_RETURN(Tensor totals, MakeExclusive(context, std::move(logits)));
    context.ParallelFor(out.dim(0), double(10 * classes + 40 * samples), [&](int64_t begin, int64_t end) {
      PhiloxWords words(start, 2 * begin * samples);
      for (int64_t row = begin; row < end; ++row) {
        const std::span<double> weights = totals.mutable_values<double>().subspan(row * classes, classes);
        Accumulate(weights);
        for (int64_t& drawn : out.mutable_values<int64_t>().subspan(row * samples, samples)) {
          const double point = NextUniform<double>(words) * weights.back();
          drawn = std::upper_bound(weights.begin(), weights.end(), point) - weights.begin();
        }
      }
    });
    return absl::OkStatus();
  }
};

// Inputs: a stream and a tensor, whose rows it shuffles.
struct RandomOrder {
  static constexpr bool kMakesOwnOutputs = true;

  static RandomOrder Parse(NodeSpec& node) {
    ExpectStream(node);
    node.Output(node.dtype(1));
    return {};
  }
  static absl::StatusOr<Shape> Infer(const Shape& /*stream*/, const Shape& value) { return value; }
  static absl::Status Run(Context& context, const Tensor& stream, const Tensor& value, Tensor& out) {
    ASSIGN_OR_RETURN(const Philox start, PhiloxOf(stream));
    if (value.size() <= 1) {
      out = value;
      return absl::OkStatus();
    }
    const int64_t rows = value.dim(0);
    const int64_t width = value.size() / rows;
    ASSIGN_OR_RETURN(out, context.Allocate(value.dtype(), value.shape()));
    ASSIGN_OR_RETURN(Tensor permutation, context.Allocate(DType::kInt64, {rows}));
    auto* order = permutation.mutable_data<int64_t>();
    std::iota(order, order + rows, 0);
    PhiloxWords words(start);
    for (int64_t row = 0; row < rows; ++row) {
      std::swap(order[row], order[row + words() % (rows - row)]);
      CopyElements(value, order[row] * width, out, row * width, width);
    }
    return absl::OkStatus();
  }
  static void Grad(Backward& /*backward*/) {}
};

}  // namespace

void RegisterSamplerOps(OpRegistry& ops) {
  ops.Private<RandomReals>("RandomReals");
  ops.Private<RandomIntegers>("RandomIntegers");
  ops.Private<RandomClasses>("RandomClasses");
  ops.Private<RandomOrder>("RandomOrder");
}

}  // namespace runnel
