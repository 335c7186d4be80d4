// Normal samples between any two bounds, after Robert, "Simulation of truncated normal variables" (1995).
//
// The numbers are those that TensorFlow gives on one thread; on several, its own depend on how it divides
// the work.
#include "ops/random/register.h"
#include "ops/random/streams.h"

namespace runnel {
namespace {

constexpr int kMaxTries = 1000;

// Draws standard normal numbers within [low, high], where high >= 0, a block of candidates at a time.
template <class T>
class BoundedNormals {
 public:
  BoundedNormals(Philox& philox, T low, T high) : philox_(philox), low_(low), high_(high) {
    constexpr T kWideBound = 1.3;
    const T root = std::sqrt(low * low + 4);
    rate_ = (low + root) / 2;
    wide_ = (low < -kWideBound && high >= 0) || (high > kWideBound && low <= 0);
    narrow_ = high - low < std::exp(T(0.5) + low * (low - root) / 4) / rate_;
  }

  absl::StatusOr<T> Next() {
    for (int tries = 0; next_ == accepted_.size(); ++tries) {
      if (tries == kMaxTries) return Invalid("no sample falls between ", low_, " and ", high_, " deviations");
      accepted_.clear();
      next_ = 0;
      Propose();
    }
    return accepted_[next_++];
  }

 private:
  using Block = std::array<T, sizeof(Philox::Block) / sizeof(T)>;

  Block Uniforms() {
    PhiloxWords words(philox_);
    philox_.Skip(1);
    Block block;
    for (T& number : block) number = NextUniform<T>(words);
    return block;
  }

  // Candidates are normal for a wide range, uniform for a narrow one, and exponential in a tail.
  void Propose() {
    const Block first = Uniforms();
    if (!wide_ && narrow_) {
      const Block second = Uniforms();
      const T nearest = std::max<T>(low_, 0);
      for (size_t i = 0; i < first.size(); ++i) {
        const T z = first[i] * (high_ - low_) + low_;
        if (second[i] <= std::exp((nearest * nearest - z * z) / 2)) accepted_.push_back(z);
      }
      return;
    }
    for (size_t i = 0; i < first.size(); i += 2) {
      if (wide_) {
        for (const T z : NormalPair(first[i], first[i + 1])) {
          if (z >= low_ && z <= high_) accepted_.push_back(z);
        }
        continue;
      }
      const T z = low_ - std::log(first[i]) / rate_;
      const T gap = low_ < rate_ ? rate_ - z : low_ - rate_;
      if (z < high_ && first[i + 1] <= std::exp(-gap * gap / 2)) accepted_.push_back(z);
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
    node.Output(node.Expect(3, kFloating));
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
      if (!(deviation > 0 && low < high) || (std::isinf(low) && std::isinf(high))) {
        return Invalid("cannot sample with deviation ", deviation, " between ", low, " and ", high);
      }
      if (std::isinf(low) || high < mean) {  // Mirrored, so that a tail is always the upper one.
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
    return Dispatch<kFloating>(out.dtype(), [&]<class T>() {
      return Fill<T>(philox, length, CeilDiv(out.size(), length), parameters, out);
    });
  }
};

Value CountOf(Value shape) { return ReduceAll("prod", Cast(shape, DType::kInt64)); }

// The parameters go with the first axis.
Value LowerStateful(SourceNode& node) {
  const Value shape = node.input(0);
  const Value size = CountOf(shape);
  const Value rows = Cast(Gather(shape, IntScalar(node.builder(), 0)), DType::kInt64);
  Value length = size / Maximum(rows, 1);
  if (node.input("minvals").rank() == 0 && node.input("maxvals").rank() == 0) {
    constexpr int kSharedRunLength = 100;  // When all the rows have the same parameters.
    const Value sets = CountOf(ShapeOf(node.input("means") + node.input("stdevs")));
    length = Select(Equal(sets, ScalarLike(sets, 1)), ScalarLike(length, kSharedRunLength), length);
  }
  const Value stream = StreamOf(node, Source::kNode, [&] {
    const Value runs = (size + length - 1) / Maximum(length, 1);
    return runs * (length + 3) * (2 * kMaxTries) / 4;
  });
  Values inputs = {stream, shape, length};
  inputs.insert(inputs.end(), node.inputs().begin() + 1, node.inputs().end());
  return Apply("RandomBoundedNormal", inputs, {{"interleaved", false}});
}

// The parameters broadcast to the last axes.
Value LowerStateless(SourceNode& node) {
  const Value shape = node.input(0);
  const Value sets = ShapeOf(node.input(2) + node.input(3) + node.input(4) + node.input(5));
  Values inputs = {Apply("SeedRandomStream", {node.input("seed")}), shape,
                   CountOf(shape) / Maximum(CountOf(sets), 1)};
  for (int i = 2; i < std::ssize(node.inputs()); ++i) inputs.push_back(BroadcastTo(node.input(i), sets));
  return Apply("RandomBoundedNormal", inputs, {{"interleaved", true}});
}

}  // namespace

void RegisterBoundedNormalOps(OpRegistry& ops) {
  ops.Core<RandomBoundedNormal>("RandomBoundedNormal");
  ops.Lower("ParameterizedTruncatedNormal", LowerStateful,
            {.needs = {.ranks = true}, .widens = true, .effect = Effect::kReads});
  ops.Lower("StatelessParameterizedTruncatedNormal", LowerStateless, {.widens = true});
}

}  // namespace runnel
