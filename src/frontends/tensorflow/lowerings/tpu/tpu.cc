// The short lowerings onto the ops of ops/tpu/.
#include <algorithm>
#include <set>

#include "frontends/tensorflow/lowerings/families.h"
#include "frontends/tensorflow/replication.h"
#include "ops/tpu/register.h"

namespace runnel {
namespace {

Tensor Members(const SourceNode& node) {
  const Shape& shape = node.constant(1).shape();
  Require(shape.rank() == 2 && shape.num_elements() > 0, "the replicas must be a matrix, but have shape ",
          shape);
  const std::vector<int64_t> members = node.ConstantInts(1);
  for (const int64_t member : members)
    Require(member >= 0 && member < kMostReplicas, "there is no replica ", member);
  return Tensor::Vector(members).View(shape);
}

Tensor Groups(const SourceNode& node) {
  Tensor groups = Members(node);
  const std::span<const int64_t> members = groups.values<int64_t>();
  const std::set<int64_t> distinct(members.begin(), members.end());
  Require(distinct.size() == members.size() && *distinct.rbegin() == groups.size() - 1,
          "the groups must name each replica once, but are ", members);
  return groups;
}

Value LowerCrossReplicaSum(SourceNode& node) {
  const Tensor groups = Groups(node);
  return groups.dim(1) == 1 ? node.input(0) : Apply(op::ReplicaSum{groups}, {node.input(0)});
}

Value LowerAllToAll(SourceNode& node) {
  const Tensor groups = Groups(node);
  Require(node.Int("split_count") == groups.dim(1), "split_count is ", node.Int("split_count"),
          ", but a group has ", groups.dim(1), " replicas");
  if (groups.dim(1) == 1) return node.input(0);
  return Apply(op::ReplicaExchange{groups, node.Int("split_dimension"), node.Int("concat_dimension")},
               {node.input(0)});
}

Value LowerCollectivePermute(SourceNode& node) {
  const Tensor pairs = Members(node);
  Require(pairs.dim(1) == 2, "source_target_pairs must have 2 columns, but has shape ", pairs.shape());
  std::set<std::pair<int64_t, int64_t>> seen;
  for (int64_t i = 0; i < pairs.size(); ++i) {
    Require(seen.emplace(i % 2, IntAt(pairs, i)).second, "replica ", IntAt(pairs, i), " is a ",
            i % 2 == 0 ? "source" : "target", " twice");
  }
  return Apply(op::ReplicaPermute{pairs}, {node.input(0)});
}

Values LowerConfigure(SourceNode& node) {
  Require(node.String("embedding_config").empty(), "embedding_config must be empty");
  if (!node.String("tpu_embedding_config").empty()) Throw(Unimplemented("Runnel has no TPU embeddings"));
  return node.builder().Add(op::ConfigureSystem{.gives_topology = true}, {});
}

Values LowerMetadata(SourceNode& node) {
  if (node.Int("num_cores_per_replica") != 1)
    Throw(Unimplemented("a replica cannot span ", node.Int("num_cores_per_replica"), " cores"));
  const auto cores = node.GetOr("device_assignment", std::vector<int64_t>());
  if (node.GetOr("num_replicas", int64_t{1}) == 1 && std::any_of(cores.begin(), cores.end(), std::identity()))
    Throw(Unimplemented("a single replica runs on the session's first core, not at ", cores,
                        "; choose a chip with the device tpu:NUMBER"));
  return {};
}

Value LowerReplicatedInput(SourceNode& node) {
  const Value first = node.input(0);
  if (std::count(node.inputs().begin(), node.inputs().end(), first) == std::ssize(node.inputs()))
    return first;
  if (!(kPlain | DType::kResource).contains(first.dtype()))
    Throw(Unimplemented("replicas cannot each have a ", first.dtype(), " of their own; share one"));
  return Apply(OpId::kReplicatedInput, node.inputs());
}

Values LowerReplicatedOutput(SourceNode& node) {
  const int64_t replicas = node.Int("num_replicas");
  Require(replicas >= 1 && replicas <= kMostReplicas, "there cannot be ", replicas, " replicas");
  if (replicas == 1) return node.inputs();
  const auto cores = node.GetOr(kReplicaCores, std::vector<int64_t>());
  Require(cores.empty() || std::ssize(cores) == 4 * replicas,
          "device_assignment must have four numbers for each replica");
  return node.builder().Add(op::ReplicatedOutput{replicas, cores}, node.inputs());
}

}  // namespace

void AddTpuLowerings(Lowerings& ops) {
  ops.Lower("ConfigureDistributedTPU", LowerConfigure);
  ops.Lower("ConfigureAndInitializeGlobalTPU",
            [](SourceNode& node) { return node.builder().Add(op::ConfigureSystem{}, {}); });
  ops.Lower("ShutdownDistributedTPU",
            [](SourceNode& node) { return node.builder().Add(op::ShutdownSystem{}, {}); });
  ops.Lower("ShutdownTPUSystem", [](SourceNode& node) {
    return node.builder().Add(op::ShutdownSystem{.gives_outcome = true}, {});
  });
  ops.Lower("TPUReplicateMetadata", LowerMetadata);
  ops.Lower("TPUReplicatedInput", LowerReplicatedInput);
  ops.Lower("TPUReplicatedOutput", LowerReplicatedOutput);
  const LowerOptions members = {.needs = {.constants = {1}}};
  ops.Lower("CrossReplicaSum", LowerCrossReplicaSum, members);
  ops.Lower("AllToAll", LowerAllToAll, members);
  ops.Lower("CollectivePermute", LowerCollectivePermute, members);

  // A failed compilation fails the step itself, so the result is always the empty message, which means OK.
  ops.Lower("TPUCompilationResult",
            [](SourceNode& node) { return node.builder().Const(Tensor::Scalar(std::string())); });
  ops.Lower("TPUOrdinalSelector", [](SourceNode& node) {
    constexpr int64_t kAnyCore = -8193;
    return IntScalar(node.builder(), kAnyCore, DType::kInt32);
  });
  ops.Lower("TPUPartitionedCall", [](SourceNode& node) {
    return node.builder().Lower("PartitionedCall", node.list("args"), node.attrs());
  });
}

}  // namespace runnel
