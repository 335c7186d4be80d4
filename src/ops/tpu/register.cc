// TensorFlow's TPU ops. A replicated computation stays in line, once: a value that comes from a
// ReplicatedInput or a collective stands for one value in each replica, up to a ReplicatedOutput. Only the
// TPU device can run those, or start and stop the system.
#include "ops/tpu/register.h"

#include <algorithm>
#include <set>

#include "graph/define.h"

namespace runnel {
namespace {

constexpr int64_t kMostReplicas = 4096;

absl::Status NeedsDevice() { return FailedPrecondition("this op runs only with --device tpu"); }

struct DeviceOnly {
  static constexpr bool kMakesOwnOutputs = true;
  static absl::Status Run(Context& /*context*/, Inputs /*inputs*/, Outputs /*outputs*/) {
    return NeedsDevice();
  }
};

struct ScalarResult : DeviceOnly {
  static absl::StatusOr<Shape> Infer() { return Shape{}; }
};

struct VectorResult : DeviceOnly {
  static absl::StatusOr<Shape> Infer() { return Shape::OfRank(1); }
};

struct Configure : ScalarResult {
  static Configure Parse(NodeSpec& node) {
    Require(node.String("embedding_config").empty(), "embedding_config must be empty");
    if (!node.String("tpu_embedding_config").empty()) Throw(Unimplemented("Runnel has no TPU embeddings"));
    return {};
  }
};

// Holds StableHLO, as text or bytecode, which goes to the device's compiler as it is.
struct CallModule : DeviceOnly {
  std::vector<Shape> shapes;

  static CallModule Parse(NodeSpec& node) {
    using Strings = std::vector<std::string>;
    const auto refuse = [](bool holds, const char* what) {
      if (holds) Throw(Unimplemented("Runnel cannot run a module that ", what));
    };
    for (int i = 0; i < node.input_count(); ++i) node.Expect(i, kPlain);
    for (const DType dtype : node.Get<std::vector<DType>>("Tout"))
      Require(kPlain.contains(dtype), "a module cannot give a ", dtype);
    node.Get<Strings>("platforms");
    node.Get<Strings>("disabled_checks");
    const auto& shapes = node.Get<std::vector<Shape>>("Sout");
    Require(shapes.size() == node.Get<std::vector<DType>>("Tout").size(), "Sout and Tout differ in length");
    refuse(node.Bool("has_token_input_output") ||
               !node.Get<std::vector<SourceFunction>>("function_list").empty(),
           "has effects or calls TensorFlow");
    // An unknown size aborts libtpu. Bytecode spells out the op with which JAX reads one.
    const std::string& module = node.String("module");
    const bool is_bytecode = module.starts_with("ML\xefR");
    refuse(
        !node.Get<Strings>("dim_args_spec").empty() ||
            module.find(is_bytecode ? "get_dimension_size" : "?") != std::string::npos ||
            !std::all_of(shapes.begin(), shapes.end(), [](const Shape& shape) { return shape.is_static(); }),
        "has polymorphic shapes; export it for fixed ones");
    return {{}, shapes};
  }
  absl::StatusOr<std::vector<Shape>> Infer(Operands /*args*/) const { return shapes; }
};

// Input i is replica i's value.
struct ReplicatedInput : DeviceOnly {
  static absl::StatusOr<Shape> Infer(Operands values) {
    Shape shape = Shape::UnknownRank();
    for (const Operand& value : values) {
      ASSIGN_OR_RETURN(shape, Merge(shape, value.shape));
    }
    return shape;
  }
};

// Output i is replica i's value. The host sees only values that every replica shares.
struct ReplicatedOutput {
  static constexpr bool kMakesOwnOutputs = true;
  int64_t replicas;

  static ReplicatedOutput Parse(NodeSpec& node) {
    const int64_t replicas = node.Int("replicas");
    for (int64_t i = 0; i < replicas; ++i) node.Output(node.dtype(0));
    return {replicas};
  }
  absl::StatusOr<std::vector<Shape>> Infer(const Shape& x) const { return std::vector<Shape>(replicas, x); }
  static absl::Status Run(Context& /*context*/, const Tensor& x, Outputs copies) {
    std::fill(copies.begin(), copies.end(), x);
    return absl::OkStatus();
  }
};

// Each collective has the attribute "members": an int64 matrix of replicas, whose rows are groups or
// (source, target) pairs.
struct ReplicaSum : DeviceOnly {
  Attrs attrs;

  static ReplicaSum Parse(NodeSpec& node) {
    node.Expect(0, kReal | kHalves);
    return {{}, node.attrs()};
  }
  static absl::StatusOr<Shape> Infer(const Shape& x) { return x; }
  void Grad(Backward& backward) const { backward.Add(0, Apply("ReplicaSum", {backward.cotangent()}, attrs)); }
};

struct ReplicaExchange : DeviceOnly {
  Attrs attrs;
  int64_t split_axis;
  int64_t concat_axis;
  int64_t group_size;

  static ReplicaExchange Parse(NodeSpec& node) {
    return {{},
            node.attrs(),
            node.Int("split_axis"),
            node.Int("concat_axis"),
            node.Get<Tensor>("members").dim(1)};
  }
  absl::StatusOr<Shape> Infer(const Shape& x) const {
    if (!x.has_rank()) return x;
    ASSIGN_OR_RETURN(const int split, ResolveAxis(split_axis, x.rank()));
    ASSIGN_OR_RETURN(const int concat, ResolveAxis(concat_axis, x.rank()));
    Shape shape = x;
    if (Known(x[split])) {
      if (x[split] % group_size != 0)
        return Invalid("axis ", split_axis, " of shape ", x, " does not divide into ", group_size, " parts");
      shape[split] /= group_size;
    }
    if (Known(shape[concat])) shape[concat] = Shape{shape[concat], group_size}.num_elements();
    return shape;
  }
  void Grad(Backward& backward) const {
    backward.Add(0, Apply("ReplicaExchange", {backward.cotangent()},
                          attrs.With("split_axis", concat_axis).With("concat_axis", split_axis)));
  }
};

struct ReplicaPermute : DeviceOnly {
  Tensor pairs;

  static ReplicaPermute Parse(NodeSpec& node) { return {{}, node.Get<Tensor>("members")}; }
  static absl::StatusOr<Shape> Infer(const Shape& x) { return x; }
  void Grad(Backward& backward) const {
    std::vector<int64_t> reversed(pairs.values<int64_t>().rbegin(), pairs.values<int64_t>().rend());
    backward.Add(0, Apply("ReplicaPermute", {backward.cotangent()},
                          {{"members", Tensor::Vector(reversed).View(pairs.shape())}}));
  }
};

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
  return groups.dim(1) == 1 ? node.input(0) : Apply("ReplicaSum", {node.input(0)}, {{"members", groups}});
}

Value LowerAllToAll(SourceNode& node) {
  const Tensor groups = Groups(node);
  Require(node.Int("split_count") == groups.dim(1), "split_count is ", node.Int("split_count"),
          ", but a group has ", groups.dim(1), " replicas");
  if (groups.dim(1) == 1) return node.input(0);
  return Apply("ReplicaExchange", {node.input(0)},
               {{"members", groups},
                {"split_axis", node.Int("split_dimension")},
                {"concat_axis", node.Int("concat_dimension")}});
}

Value LowerCollectivePermute(SourceNode& node) {
  const Tensor pairs = Members(node);
  Require(pairs.dim(1) == 2, "source_target_pairs must have 2 columns, but has shape ", pairs.shape());
  std::set<std::pair<int64_t, int64_t>> seen;
  for (int64_t i = 0; i < pairs.size(); ++i) {
    Require(seen.emplace(i % 2, IntAt(pairs, i)).second, "replica ", IntAt(pairs, i), " is a ",
            i % 2 == 0 ? "source" : "target", " twice");
  }
  return Apply("ReplicaPermute", {node.input(0)}, {{"members", pairs}});
}

Values LowerMetadata(SourceNode& node) {
  if (node.Int("num_cores_per_replica") != 1)
    Throw(Unimplemented("a replica cannot span ", node.Int("num_cores_per_replica"), " cores"));
  return {};
}

Value LowerReplicatedInput(SourceNode& node) {
  const Value first = node.input(0);
  if (std::count(node.inputs().begin(), node.inputs().end(), first) == std::ssize(node.inputs()))
    return first;
  if (!kPlain.contains(first.dtype()))
    Throw(Unimplemented("replicas cannot each have a ", first.dtype(), " of their own; share one"));
  return Apply("ReplicatedInput", node.inputs());
}

Values LowerReplicatedOutput(SourceNode& node) {
  const int64_t replicas = node.Int("num_replicas");
  Require(replicas >= 1 && replicas <= kMostReplicas, "there cannot be ", replicas, " replicas");
  if (replicas == 1) return node.inputs();
  return node.builder().Add("ReplicatedOutput", node.inputs(), {{"replicas", replicas}});
}

}  // namespace

void RegisterTpuOps(OpRegistry& ops) {
  constexpr OpTraits kWrites = {.effect = Effect::kWrites};
  ops.Host<Configure>("ConfigureDistributedTPU", kWrites);
  ops.Host<VectorResult>("ConfigureAndInitializeGlobalTPU", kWrites);
  ops.Host<DeviceOnly>("ShutdownDistributedTPU", kWrites);
  ops.Host<ScalarResult>("ShutdownTPUSystem", kWrites);

  ops.Core<ReplicatedInput>("ReplicatedInput");
  ops.Core<ReplicatedOutput>("ReplicatedOutput");
  ops.Core<ReplicaSum>("ReplicaSum");
  ops.Core<ReplicaExchange>("ReplicaExchange");
  ops.Core<ReplicaPermute>("ReplicaPermute");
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
  ops.Host<CallModule>("XlaCallModule");
}

}  // namespace runnel
