// TensorFlow's TPU ops. A replicated computation stays in line, once: a value that comes from a
// ReplicatedInput or a collective stands for one value in each replica, up to a ReplicatedOutput. Only the
// TPU device can run those, or start and stop the system.
#include "ops/tpu/register.h"

#include <algorithm>

#include "graph/define.h"

namespace runnel {
namespace {

absl::Status NeedsDevice() { return FailedPrecondition("this op runs only on the device tpu"); }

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

struct ReplicatedInput : DeviceOnly {
  static absl::StatusOr<TensorType> Infer(Operands values) {
    TensorType type{values[0].dtype};
    const TensorType* contents = values[0].contents;
    for (const Operand& value : values) {
      ASSIGN_OR_RETURN(type.shape, Merge(type.shape, value.shape));
      if (contents != nullptr && (value.contents == nullptr || *value.contents != *contents))
        contents = nullptr;
    }
    if (contents != nullptr) type.contents = std::make_shared<TensorType>(*contents);
    return type;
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

}  // namespace

void RegisterTpuOps(OpRegistry& ops) {
  ops.Core<ConfigureSystem>(OpId::kConfigureSystem);
  ops.Core<ShutdownSystem>(OpId::kShutdownSystem);
  ops.Core<ReplicatedInput>(OpId::kReplicatedInput);
  ops.Core<ReplicatedOutput>(OpId::kReplicatedOutput);
  ops.Core<ReplicaSum>(OpId::kReplicaSum);
  ops.Core<ReplicaExchange>(OpId::kReplicaExchange);
  ops.Core<ReplicaPermute>(OpId::kReplicaPermute);
}

}  // namespace runnel
