#include "ops/random/streams.h"

#include "core/environment.h"
#include "ops/array/rules.h"
#include "ops/random/counter.h"
#include "ops/random/philox_graph.h"
#include "ops/random/register.h"
#include "ops/state/resources.h"

namespace runnel {
namespace {

constexpr int64_t kStreamSize = 3;

absl::Status CheckAlgorithm(const Tensor& algorithm) {
  ASSIGN_OR_RETURN(const int64_t id, ScalarInt(algorithm, "the algorithm"));
  if (id == kPhilox || id == kAnyAlgorithm) return absl::OkStatus();
  return Invalid("the random algorithm must be Philox, which is ", kPhilox, ", not ", id,
                 "; Threefry must be a constant, and serves only uniform and normal samples");
}

bool IsKnownPhilox(Value algorithm) {
  return algorithm.constant() != nullptr && CheckAlgorithm(*algorithm.constant()).ok();
}

// The tensor has 64-bit elements.
Philox ReadStream(const Tensor& stream) {
  return {static_cast<uint64_t>(IntAt(stream, 2)), static_cast<uint64_t>(IntAt(stream, 0)),
          static_cast<uint64_t>(IntAt(stream, 1))};
}

template <class T>
void WriteStream(const Philox& philox, T* stream) {
  stream[0] = philox.counter_low();
  stream[1] = philox.counter_high();
  stream[2] = philox.key();
}

uint64_t Join(uint32_t low, uint32_t high) { return uint64_t{high} << 32 | low; }

struct StreamSource {
  static absl::StatusOr<Shape> Infer(Operands /*inputs*/) { return Shape{kStreamSize}; }
};

struct NodeStream : StreamSource {
  std::string name;
  int64_t seed;
  int64_t seed2;

  static NodeStream Parse(NodeSpec& node) {
    node.Expect(0, DType::kInt64);
    node.Output(DType::kUInt64);
    const int64_t seed = node.Int("seed");
    const int64_t seed2 = node.Int("seed2");
    return {{}, Cat(node.name(), ' ', seed, ' ', seed2), seed, seed2};
  }
  absl::Status Run(Context& context, const Tensor& blocks, Tensor& stream) const {
    ASSIGN_OR_RETURN(const int64_t count, ScalarInt(blocks, "the number of samples"));
    const auto counter = RandomCounter::Named(context.environment().state(), name, seed, seed2);
    WriteStream(counter->Reserve(std::max<int64_t>(count, 0)), stream.mutable_data<uint64_t>());
    return absl::OkStatus();
  }
};

// Scrambles the two seeds, so that similar ones give unrelated streams.
struct SeedStream : StreamSource {
  static constexpr uint64_t kKey = 0x02461E293EC8F720;

  static SeedStream Parse(NodeSpec& node) {
    node.Expect(0, kIndices);
    node.Output(DType::kUInt64);
    return {};
  }
  static absl::Status Run(Context& /*context*/, const Tensor& seed, Tensor& stream) {
    if (seed.shape() != Shape{2}) return Invalid("seed must have shape [2], but has ", seed.shape());
    const Philox::Block mixed = Philox(kKey, IntAt(seed, 0), IntAt(seed, 1))();
    WriteStream(Philox(Join(mixed[0], mixed[1]), Join(mixed[2], mixed[3])), stream.mutable_data<uint64_t>());
    return absl::OkStatus();
  }
  static std::optional<Values> Decompose(const Values& inputs) {
    if (inputs[0].shape() != Shape{2}) return std::nullopt;
    const Values seeds = Split(Cast(Int64(inputs[0]), DType::kUInt64), 0, 2);
    const Values mixed = PhiloxBlocks(inputs[0].builder().Const(Tensor::Scalar(kKey)), seeds[0], seeds[1]);
    return Values{
        Concat({ZerosLike(seeds[0]), JoinWords(mixed[2], mixed[3]), JoinWords(mixed[0], mixed[1])}, 0)};
  }
};

struct KeyStream : StreamSource {
  static KeyStream Parse(NodeSpec& node) {
    node.Expect(0, DType::kUInt64);
    node.Expect(1, DType::kUInt64);
    return {};
  }
  static absl::Status Run(Context& /*context*/, const Tensor& key, const Tensor& counter,
                          const Tensor& algorithm, Tensor& stream) {
    RETURN_IF_ERROR(CheckAlgorithm(algorithm));
    if (key.shape() != Shape{1} || counter.rank() != 1 || counter.size() < 2) {
      return Invalid("key and counter must have shapes [1] and [2], but have ", key.shape(), " and ",
                     counter.shape());
    }
    WriteStream(Philox(IntAt(key, 0), IntAt(counter, 0), IntAt(counter, 1)), stream.mutable_data<uint64_t>());
    return absl::OkStatus();
  }
  static std::optional<Values> Decompose(const Values& inputs) {
    if (inputs[0].shape() != Shape{1} || inputs[1].shape() != Shape{2} || !IsKnownPhilox(inputs[2]))
      return std::nullopt;
    return Values{Concat({inputs[1], inputs[0]}, 0)};
  }
};

// The generator's variable holds a stream as int64.
struct GeneratorStream : StreamSource {
  static GeneratorStream Parse(NodeSpec& node) {
    node.Expect(2, DType::kInt64);
    node.Output(DType::kUInt64);
    return {};
  }
  static absl::Status Run(Context& context, const Tensor& handle, const Tensor& algorithm,
                          const Tensor& blocks, Tensor& stream) {
    RETURN_IF_ERROR(CheckAlgorithm(algorithm));
    ASSIGN_OR_RETURN(const int64_t count, ScalarInt(blocks, "delta"));
    return UpdateInPlace(context, handle, DType::kInt64, [&](Tensor& state) {
      if (state.rank() != 1 || state.size() < kStreamSize) {
        return Invalid("a generator's state must be a vector of ", kStreamSize, ", but has shape ",
                       state.shape());
      }
      Philox philox = ReadStream(state);
      WriteStream(philox, stream.mutable_data<uint64_t>());
      philox.Skip(count);
      WriteStream(philox, state.mutable_data<int64_t>());
      return absl::OkStatus();
    });
  }
  static std::optional<Values> Decompose(const Values& inputs) {
    const Value state = ReadIfHolds(inputs[0], DType::kInt64);
    if (!state || state.shape() != Shape{kStreamSize} || !IsKnownPhilox(inputs[1]) || inputs[2].rank() != 0)
      return std::nullopt;
    const Value stream = Cast(state, DType::kUInt64);
    const Values parts = Split(stream, 0, kStreamSize);
    const Value low = parts[0] + Cast(inputs[2], DType::kUInt64);
    AssignVariable(inputs[0],
                   Int64(Concat({low, parts[1] + Cast(Less(low, parts[0]), DType::kUInt64), parts[2]}, 0)));
    return Values{stream};
  }
};

}  // namespace

Value BlocksFor(Value shape) {
  return ReduceAll(ReduceKind::kProd, Cast(shape, DType::kInt64)) * kBlocksPerOutput;
}

absl::StatusOr<Philox> PhiloxOf(const Tensor& stream) {
  if (stream.size() != kStreamSize) return Invalid("a random stream cannot have shape ", stream.shape());
  return ReadStream(stream);
}

void RegisterStreamOps(OpRegistry& ops) {
  ops.Private<NodeStream>("NodeRandomStream", {.effect = Effect::kReads});
  ops.Private<SeedStream>("SeedRandomStream");
  ops.Private<KeyStream>("KeyRandomStream");
  ops.Private<GeneratorStream>("GeneratorRandomStream", {.effect = Effect::kWrites});
}

}  // namespace runnel
