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

struct ConfigureSystem : DeviceOnly {
  bool gives_topology;

  static ConfigureSystem Parse(NodeSpec& node) {
    const bool gives_topology = node.As<op::ConfigureSystem>().gives_topology;
    node.Output(gives_topology ? DType::kString : DType::kInt32);
    return {{}, gives_topology};
  }
  absl::StatusOr<Shape> Infer() const { return Shape::OfRank(gives_topology ? 0 : 1); }
};

struct ShutdownSystem : DeviceOnly {
  bool gives_outcome;

  static ShutdownSystem Parse(NodeSpec& node) {
    const bool gives_outcome = node.As<op::ShutdownSystem>().gives_outcome;
    gives_outcome ? node.Output(DType::kBool) : node.NoOutputs();
    return {{}, gives_outcome};
  }
  absl::StatusOr<std::vector<Shape>> Infer() const { return std::vector<Shape>(gives_outcome ? 1 : 0); }
};

struct CallModule : DeviceOnly {
  std::vector<Shape> shapes;

  static CallModule Parse(NodeSpec& node) {
    const op::CallModule& call = node.As<op::CallModule>();
    for (int i = 0; i < node.input_count(); ++i) node.Expect(i, kPlain);
    node.NoOutputs();
    for (const DType dtype : call.dtypes) {
      Require(kPlain.contains(dtype), "a module cannot give a ", dtype);
      node.Output(dtype);
    }
    Require(call.shapes.size() == call.dtypes.size(), "a module needs a shape for each output");
    return {{}, call.shapes};
  }
  absl::StatusOr<std::vector<Shape>> Infer(Operands /*args*/) const { return shapes; }
};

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
    const int64_t replicas = node.As<op::ReplicatedOutput>().replicas;
    for (int64_t i = 0; i < replicas; ++i) node.Output(node.dtype(0));
    return {replicas};
  }
  absl::StatusOr<std::vector<Shape>> Infer(const Shape& x) const { return std::vector<Shape>(replicas, x); }
  static absl::Status Run(Context& /*context*/, const Tensor& x, Outputs copies) {
    std::fill(copies.begin(), copies.end(), x);
    return absl::OkStatus();
  }
};

struct ReplicaSum : DeviceOnly {
  op::ReplicaSum sum;

  static ReplicaSum Parse(NodeSpec& node) {
    node.Expect(0, kReal | kHalves);
    return {{}, node.As<op::ReplicaSum>()};
  }
  static absl::StatusOr<Shape> Infer(const Shape& x) { return x; }
  void Grad(Backward& backward) const { backward.Add(0, Apply(sum, {backward.cotangent()})); }
};

struct ReplicaExchange : DeviceOnly, op::ReplicaExchange {
  static ReplicaExchange Parse(NodeSpec& node) { return {{}, node.As<op::ReplicaExchange>()}; }
  absl::StatusOr<Shape> Infer(const Shape& x) const {
    if (!x.has_rank()) return x;
    ASSIGN_OR_RETURN(const int split, ResolveAxis(split_axis, x.rank()));
    ASSIGN_OR_RETURN(const int concat, ResolveAxis(concat_axis, x.rank()));
    const int64_t group_size = groups.dim(1);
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
    backward.Add(0, Apply(op::ReplicaExchange{groups, concat_axis, split_axis}, {backward.cotangent()}));
  }
};

struct ReplicaPermute : DeviceOnly {
  Tensor pairs;

  static ReplicaPermute Parse(NodeSpec& node) { return {{}, node.As<op::ReplicaPermute>().pairs}; }
  static absl::StatusOr<Shape> Infer(const Shape& x) { return x; }
  void Grad(Backward& backward) const {
    std::vector<int64_t> reversed(pairs.values<int64_t>().rbegin(), pairs.values<int64_t>().rend());
    backward.Add(
        0, Apply(op::ReplicaPermute{Tensor::Vector(reversed).View(pairs.shape())}, {backward.cotangent()}));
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

Values LowerCallModule(SourceNode& node) {
  using Strings = std::vector<std::string>;
  const auto refuse = [](bool holds, const char* what) {
    if (holds) Throw(Unimplemented("Runnel cannot run a module that ", what));
  };
  refuse(
      node.Bool("has_token_input_output") || !node.Get<std::vector<SourceFunction>>("function_list").empty(),
      "has effects or calls TensorFlow");
  // An unknown size aborts libtpu. Bytecode spells out the op with which JAX reads one.
  const std::string& module = node.String("module");
  const auto& shapes = node.Get<std::vector<Shape>>("Sout");
  const bool is_bytecode = module.starts_with("ML\xefR");
  refuse(!node.Get<Strings>("dim_args_spec").empty() ||
             module.find(is_bytecode ? "get_dimension_size" : "?") != std::string::npos ||
             !std::all_of(shapes.begin(), shapes.end(), [](const Shape& shape) { return shape.is_static(); }),
         "has polymorphic shapes; export it for fixed ones");
  const auto& disabled = node.Get<Strings>("disabled_checks");
  const bool checks_platform = std::count(disabled.begin(), disabled.end(), "platform") == 0;
  return node.builder().Add(
      op::CallModule{module, node.Get<Strings>("platforms"), checks_platform, node.output_dtypes(), shapes},
      node.inputs());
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
  return Apply(OpId::kReplicatedInput, node.inputs());
}

Values LowerReplicatedOutput(SourceNode& node) {
  const int64_t replicas = node.Int("num_replicas");
  Require(replicas >= 1 && replicas <= kMostReplicas, "there cannot be ", replicas, " replicas");
  if (replicas == 1) return node.inputs();
  return node.builder().Add(op::ReplicatedOutput{replicas}, node.inputs());
}

}  // namespace

void RegisterTpuOps(OpRegistry& ops) {
  ops.Core<ConfigureSystem>(OpId::kConfigureSystem);
  ops.Core<ShutdownSystem>(OpId::kShutdownSystem);
  ops.Lower("ConfigureDistributedTPU", LowerConfigure);
  ops.Lower("ConfigureAndInitializeGlobalTPU",
            [](SourceNode& node) { return node.builder().Add(op::ConfigureSystem{}, {}); });
  ops.Lower("ShutdownDistributedTPU",
            [](SourceNode& node) { return node.builder().Add(op::ShutdownSystem{}, {}); });
  ops.Lower("ShutdownTPUSystem", [](SourceNode& node) {
    return node.builder().Add(op::ShutdownSystem{.gives_outcome = true}, {});
  });
  ops.Lower("XlaCallModule", LowerCallModule);
  ops.Core<ReplicatedInput>(OpId::kReplicatedInput);
  ops.Core<ReplicatedOutput>(OpId::kReplicatedOutput);
  ops.Core<ReplicaSum>(OpId::kReplicaSum);
  ops.Core<ReplicaExchange>(OpId::kReplicaExchange);
  ops.Core<ReplicaPermute>(OpId::kReplicaPermute);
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
  ops.Core<CallModule>(OpId::kCallModule);
}

}  // namespace runnel
