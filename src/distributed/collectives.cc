// Each op here has an effect, so a plan runs them in its graph's order, which is the same on every rank.
#include "distributed/collectives.h"

#include <algorithm>
#include <numeric>

#include "distributed/communicator.h"
#include "graph/define.h"

namespace runnel {
namespace {

constexpr DTypeSet kReducible = kFloating | kIndices;

// One op's exchange with the other ranks. Whatever can fail on one rank alone comes before the handshake, or
// has another handshake after it.
class Exchange {
 public:
  explicit Exchange(Context& context) : context_(context) {}

  Communicator& ranks() { return ranks_; }

  // `keys` are the op's group_size, group_key and instance_key.
  absl::StatusOr<Communicator::Numbers> Begin(std::string_view verb, const Tensor& value, Inputs keys,
                                              int64_t number = 0) {
    ASSIGN_OR_RETURN(const int64_t size, ScalarInt(keys[0], "group_size"));
    ASSIGN_OR_RETURN(const int64_t group, ScalarInt(keys[1], "group_key"));
    ASSIGN_OR_RETURN(const int64_t instance, ScalarInt(keys[2], "instance_key"));
    if (size != ranks_.size()) {
      return FailedPrecondition("the group has ", size, " members, but this job has ", ranks_.size(),
                                "; start that many ranks with mpirun, and have each join the job");
    }
    return ranks_.Handshake(
        context_.run_options(),
        Cat(verb, " a ", value.dtype(), value.shape(), " in group ", group, " as instance ", instance),
        number);
  }

 private:
  Context& context_;
  Communicator& ranks_ = Communicator::OfProcess();
  const std::unique_lock<std::mutex> lock_ = ranks_.Lock();
};

template <class T>
void Scale(Tensor& values, double factor) {
  for (T& value : values.mutable_values<T>()) value *= static_cast<T>(factor);
}

struct CollectiveReduce {
  RankReduction reduction;
  bool divides;
  static constexpr bool kMakesOwnOutputs = true;

  static CollectiveReduce Parse(NodeSpec& node) {
    node.Expect(0, kReducible);
    return {static_cast<RankReduction>(node.Choice("merge_op", {"Add", "Mul", "Min", "Max"})),
            node.Choice("final_op", {"Id", "Div"}) == 1};
  }
  static absl::StatusOr<Shape> Infer(const Shape& input, Operands /*keys*/) { return input; }
  absl::Status Run(Context& context, Tensor input, Inputs keys, Tensor& out) const {
    constexpr std::array<std::string_view, 4> kVerbs = {"add", "multiply", "take the minimum of",
                                                        "take the maximum of"};
    ASSIGN_OR_RETURN(out, MakeExclusive(context, std::move(input)));
    Exchange exchange(context);
    RETURN_IF_ERROR(exchange.Begin(kVerbs[static_cast<size_t>(reduction)], out, keys).status());
    RETURN_IF_ERROR(exchange.ranks().Reduce(out.mutable_bytes(), out.dtype(), reduction));
    if (!divides) return absl::OkStatus();
    return Dispatch<kReducible>(out.dtype(), [&]<class T>() {
      for (T& value : out.mutable_values<T>()) value /= static_cast<T>(exchange.ranks().size());
    });
  }
};

struct CollectiveGather {
  static CollectiveGather Parse(NodeSpec& node) {
    node.Expect(0, kPlain);
    return {};
  }
  static absl::StatusOr<Shape> Infer(const Shape& input, Operands /*keys*/) {
    RETURN_IF_ERROR(RequireRankAtLeast(input, 1, "the input"));
    return Concatenate({Shape::kUnknown}, SubShape(input, 1));
  }
  static absl::Status Run(Context& context, const Tensor& input, Inputs keys, Tensor& out) {
    Exchange exchange(context);
    Shape shape = input.shape();
    shape[0] = MultiplyDims(shape[0], exchange.ranks().size());
    ASSIGN_OR_RETURN(out, context.Allocate(input.dtype(), shape));
    ASSIGN_OR_RETURN(const Communicator::Numbers sizes,
                     exchange.Begin("gather", input, keys, std::ssize(input.bytes())));
    return exchange.ranks().Gather(input.bytes(), sizes, out.mutable_bytes().data());
  }
};

absl::Status BroadcastTensor(Context& context, bool sends, Inputs keys, Tensor& value) {
  if (!kPlain.contains(value.dtype())) return Invalid("a ", value.dtype(), " cannot be broadcast");
  Exchange exchange(context);
  ASSIGN_OR_RETURN(const Communicator::Numbers senders,
                   exchange.Begin("broadcast", value, keys, sends ? 1 : 0));
  if (const int64_t count = std::reduce(senders.begin(), senders.end()); count != 1) {
    return Invalid("one rank must send a broadcast, but ", count, " do");
  }
  return exchange.ranks().Broadcast(
      value.mutable_bytes(),
      static_cast<int>(std::find(senders.begin(), senders.end(), 1) - senders.begin()));
}

struct CollectiveSend {
  static constexpr bool kMakesOwnOutputs = true;
  static absl::StatusOr<Shape> Infer(const Shape& input, Operands /*keys*/) { return input; }
  static absl::Status Run(Context& context, const Tensor& input, Inputs keys, Tensor& out) {
    out = input;
    return BroadcastTensor(context, /*sends=*/true, keys, out);
  }
};

struct CollectiveReceive {
  static absl::StatusOr<Shape> Infer(Operands /*keys*/, const Operand& shape) { return shape.AsShape(); }
  static absl::Status Run(Context& context, Inputs keys, const Tensor& /*shape*/, Tensor& out) {
    return BroadcastTensor(context, /*sends=*/false, keys, out);
  }
};

// This rank's part of the sum of all the ranks' `numbers`.
double ShareAmong(const Communicator::Numbers& numbers, int rank) {
  return static_cast<double>(numbers[rank]) /
         static_cast<double>(std::max<int64_t>(std::reduce(numbers.begin(), numbers.end()), 1));
}

// An empty batch's mean is NaN, and must count for nothing.
absl::Status Weigh(Tensor& values, double share) {
  if (share == 0) std::fill(values.mutable_bytes().begin(), values.mutable_bytes().end(), std::byte{0});
  return Dispatch<kFloating>(values.dtype(), [&]<class T>() { Scale<T>(values, share); });
}

// "MeanOverRanks" takes the int64 size of this rank's batch, and floating-point tensors. It gives the mean of
// each over the ranks, weighted by those sizes.
struct MeanOverRanks {
  static constexpr bool kMakesOwnOutputs = true;
  // Smaller tensors travel together, since a message's latency would outweigh copying them.
  static constexpr size_t kSentAlone = 256 << 10;

  static MeanOverRanks Parse(NodeSpec& node) {
    node.Expect(0, DType::kInt64);
    for (int i = 1; i < node.input_count(); ++i) node.Output(node.Expect(i, kFloating));
    return {};
  }
  static absl::StatusOr<std::vector<Shape>> Infer(const Shape& /*rows*/, Operands values) {
    std::vector<Shape> shapes;
    for (const Operand& value : values) shapes.push_back(value.shape);
    return shapes;
  }
  static absl::Status Run(Context& context, const Tensor& rows, Inputs values, Outputs means) {
    std::string task = "average";
    for (const Tensor& value : values) task += Cat(' ', value.dtype(), value.shape());
    ASSIGN_OR_RETURN(std::vector<Tensor> messages, Pack(context, values, means));
    Exchange exchange(context);
    ASSIGN_OR_RETURN(const Communicator::Numbers sizes,
                     exchange.ranks().Handshake(context.run_options(), task, IntAt(rows, 0)));
    for (Tensor& message : messages) {
      RETURN_IF_ERROR(Weigh(message, ShareAmong(sizes, exchange.ranks().rank())));
      RETURN_IF_ERROR(exchange.ranks().Reduce(message.mutable_bytes(), message.dtype(), RankReduction::kSum));
    }
    return absl::OkStatus();
  }

  // Each of `means` becomes a view of one message.
  static absl::StatusOr<std::vector<Tensor>> Pack(Context& context, Inputs values, Outputs means) {
    std::vector<Tensor> messages;
    for (const DType dtype : {DType::kFloat32, DType::kFloat64}) {
      std::vector<size_t> small;
      int64_t size = 0;
      for (size_t i = 0; i < values.size(); ++i) {
        if (values[i].dtype() != dtype) continue;
        if (values[i].bytes().size() < kSentAlone) {
          small.push_back(i);
          size += values[i].size();
        } else {
          ASSIGN_OR_RETURN(means[i],
                           values[i].is_exclusive() ? values[i] : MakeExclusive(context, values[i]));
          messages.push_back(means[i]);
        }
      }
      if (small.empty()) continue;
      ASSIGN_OR_RETURN(Tensor& together = messages.emplace_back(), context.Allocate(dtype, {size}));
      int64_t offset = 0;
      for (const size_t i : small) {
        CopyElements(values[i], 0, together, offset, values[i].size());
        means[i] = together.View(values[i].shape(), offset);
        offset += values[i].size();
      }
    }
    return messages;
  }
};

// "RowsOverRanks" is the same for a sparse gradient. It takes that size, int64 indices and their rows, and
// gives every rank's indices and weighted rows.
struct RowsOverRanks {
  static RowsOverRanks Parse(NodeSpec& node) {
    node.Expect(0, DType::kInt64);
    node.Output(node.Expect(1, DType::kInt64));
    node.Output(node.Expect(2, kFloating));
    return {};
  }
  static absl::StatusOr<std::vector<Shape>> Infer(const Shape& /*batch*/, const Shape& /*indices*/,
                                                  const Shape& rows) {
    return std::vector{Shape{Shape::kUnknown}, Concatenate({Shape::kUnknown}, SubShape(rows, 1))};
  }
  static absl::Status Run(Context& context, const Tensor& batch, const Tensor& indices, Tensor rows,
                          Tensor& all_indices, Tensor& all_rows) {
    const Shape row = SubShape(rows.shape(), 1);
    const std::string task = Cat("share rows of ", rows.dtype(), row);
    ASSIGN_OR_RETURN(rows, MakeExclusive(context, std::move(rows)));
    Exchange exchange(context);
    Communicator& ranks = exchange.ranks();
    ASSIGN_OR_RETURN(const Communicator::Numbers counts,
                     ranks.Handshake(context.run_options(), task, indices.size()));
    const int64_t total = std::reduce(counts.begin(), counts.end());
    ASSIGN_OR_RETURN(all_indices, context.Allocate(DType::kInt64, {total}));
    ASSIGN_OR_RETURN(all_rows, context.Allocate(rows.dtype(), Concatenate({total}, row)));
    ASSIGN_OR_RETURN(const Communicator::Numbers sizes,
                     ranks.Handshake(context.run_options(), task, IntAt(batch, 0)));
    RETURN_IF_ERROR(Weigh(rows, ShareAmong(sizes, ranks.rank())));
    const auto gather = [&](const Tensor& mine, int64_t width, Tensor& all) {
      Communicator::Numbers bytes = counts;
      for (int64_t& size : bytes) size *= width * static_cast<int64_t>(ElementSize(mine.dtype()));
      return ranks.Gather(mine.bytes(), bytes, all.mutable_bytes().data());
    };
    RETURN_IF_ERROR(gather(indices, 1, all_indices));
    return gather(rows, row.num_elements(), all_rows);
  }
};

}  // namespace

void RegisterCollectiveOps(OpRegistry& ops) {
  const OpTraits exchanges = {.effect = Effect::kWrites};
  ops.Host<CollectiveReduce>("CollectiveReduceV2", {.effect = Effect::kWrites, .widens = true});
  ops.Host<CollectiveGather>("CollectiveGatherV2", exchanges);
  ops.Host<CollectiveSend>("CollectiveBcastSendV2", exchanges);
  ops.Host<CollectiveReceive>("CollectiveBcastRecvV2", exchanges);
  ops.Private<MeanOverRanks>("MeanOverRanks", exchanges);
  ops.Private<RowsOverRanks>("RowsOverRanks", exchanges);
}

}  // namespace runnel
