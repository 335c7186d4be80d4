#include "runnel/inventory.h"

#include <algorithm>
#include <array>

#include "api/plan_impl.h"
#include "core/elements.h"
#include "executor/plugins.h"
#include "executor/session.h"
#include "graph/core_ops.h"
#include "graph/registry.h"
#include "ops/host/signature.h"

namespace runnel {
namespace {

// A lowering is code, so the way to learn which core ops it builds is to run it. A Sample is one guess at a
// node that it accepts. Shapes need not agree, since that fails only when a node runs.
struct Sample {
  static constexpr int64_t kSize = 2;

  bool IsIndex(const OpSignature::Argument& argument) const {
    constexpr std::array<std::string_view, 8> kNames = {"Tindices", "Tidx",   "Index", "Tshape",
                                                        "Tperm",    "Tindex", "Taxis", "Tshift"};
    const auto* preset = signature.defaults.Get<DType>(argument.type_attr);
    if (preset != nullptr) return kIndices.contains(*preset);
    return std::find(kNames.begin(), kNames.end(), argument.type_attr) != kNames.end();
  }

  Attrs MakeAttrs() const {
    const std::vector<int64_t> ones(rank, 1);
    std::vector<Attrs::Entry> entries = {{"strides", ones},
                                         {"ksize", ones},
                                         {"ksizes", ones},
                                         {"rates", ones},
                                         {"padding", "VALID"},
                                         {"block_size", kSize},
                                         {"seq_dim", 1},
                                         {"mode", "REFLECT"},
                                         {"equation", "...,...->..."},
                                         {"message", ""},
                                         {"shape", Shape::UnknownRank()},
                                         {"interpolation", "BILINEAR"},
                                         {"variance_epsilon", 1.0F},
                                         {"scale_after_normalization", true}};
    for (const auto* arguments : {&signature.inputs, &signature.outputs}) {
      for (const OpSignature::Argument& argument : *arguments) {
        if (!argument.count_attr.empty()) entries.emplace_back(argument.count_attr, kSize);
        const DType chosen = IsIndex(argument) ? DType::kInt32 : dtype;
        if (argument.type_attr.empty()) continue;
        entries.emplace_back(argument.type_attr,
                             argument.is_type_list ? Attr(std::vector{chosen}) : Attr(chosen));
      }
    }
    entries.insert(entries.end(), signature.defaults.entries().begin(), signature.defaults.entries().end());
    return Attrs(std::move(entries));
  }

  // Null if the lowering refuses it, or puts its work off.
  std::shared_ptr<const Graph> Build(const std::string& op, Context& context) const {
    const Attrs attrs = MakeAttrs();
    std::vector<TensorType> types;
    for (const OpSignature::Argument& argument : signature.inputs) {
      for (const DType each : Expand(argument, signature, attrs)) {
        types.push_back({argument.is_ref ? DType::kResource : each,
                         Shape(Dims(types.empty() ? rank : later_rank, kSize))});
      }
    }
    const Recipe recipe = [&](Builder& builder, Values args) {
      for (Value& arg : args) {
        if (!kIndices.contains(arg.dtype())) continue;
        arg = builder.Const(IntVector(arg.dtype(), Dims(index_shape.num_elements(), 1)).View(index_shape));
      }
      return builder.Lower(op, args, attrs);
    };
    const std::shared_ptr<const Graph> graph =
        BuildGraph(context, types, recipe, {.optimize = false, .keep_gradient_marks = true})
            .value_or(nullptr);
    const auto is_stand_in = [](const Node& node) {
      return node.op == OpId::kDeferred || node.op == OpId::kFail;
    };
    return graph == nullptr || std::any_of(graph->nodes.begin(), graph->nodes.end(), is_stand_in) ? nullptr
                                                                                                  : graph;
  }

  const OpSignature& signature;
  DType dtype;  // Of each type attribute that is not an index's.
  int rank;
  int later_rank;  // Of the inputs after the first.
  Shape index_shape;
};

std::shared_ptr<const Graph> LowerSample(const std::string& op, Context& context) {
  const OpSignature* signature = FindSignature(op);
  if (signature == nullptr) return nullptr;
  for (const DType dtype : {DType::kFloat32, DType::kComplex64, DType::kInt32, DType::kBool}) {
    for (const int rank : {4, 5, 2, 3, 1, 0}) {
      for (const Shape& index_shape : {Shape{}, Shape{1}, Shape{2}, Shape{rank}, Shape{rank, 2}}) {
        for (const int later_rank : {rank, 1}) {
          if (auto graph = Sample{*signature, dtype, rank, later_rank, index_shape}.Build(op, context))
            return graph;
        }
      }
    }
  }
  return nullptr;
}

// Whether some result depends on an argument through real values, and each node on the way has a rule.
bool IsDifferentiable(const Graph& graph) {
  enum Path : uint8_t { kNone, kOpen, kBlocked };
  std::vector<Path> paths;
  const auto worst = [&](const std::vector<Edge>& edges) {
    Path path = kNone;
    for (const Edge edge : edges) {
      if ((kDifferentiable | kHandles).contains(graph.type(edge).dtype))
        path = std::max(path, paths[edge.node]);
    }
    return path;
  };
  for (const Node& node : graph.nodes) {
    const Path path = node.op == OpId::kArg ? kOpen : worst(node.inputs);
    const bool has_rule =
        KernelOf(node) == nullptr || KernelOf(node)->has_gradient || node.op == OpId::kReadVariable;
    paths.push_back(path == kOpen && !has_rule ? kBlocked : path);
  }
  return worst(graph.results) == kOpen;
}

// These only route values, so they have whatever gradient and device the nodes around or inside them have.
bool IsStructural(std::string_view op) {
  for (const std::string_view prefix : {"_", "Ref", "Stateless", "Stateful"}) {
    if (op.starts_with(prefix)) op.remove_prefix(prefix.size());
  }
  constexpr std::array<std::string_view, 11> kOps = {"If",     "Case",    "While", "For",   "PartitionedCall",
                                                     "Switch", "SwitchN", "Merge", "Enter", "NextIteration",
                                                     "Exit"};
  return std::find(kOps.begin(), kOps.end(), op) != kOps.end();
}

using Devices = std::vector<std::unique_ptr<Device>>;

std::vector<const Device*> AllOf(const Session& session, const Devices& others) {
  std::vector<const Device*> all;
  for (const Devices* devices : {&session.devices(), &others}) {
    for (const std::unique_ptr<Device>& device : *devices) all.push_back(device.get());
  }
  return all;
}

OpInfo Examine(const std::string& op, const std::vector<const Device*>& devices, Context& context) {
  const HostDef* def = context.environment().ops().FindHost(op);
  OpInfo info{.name = op};
  std::vector<OpId> parts = {OpId::kHost};
  if (IsStructural(op)) {
    info.has_gradient = true;
    parts = {OpId::kIf, OpId::kWhile};
  } else if (def != nullptr && def->has_signature) {
    info.has_gradient = def->def.has_gradient;
  } else if (const std::shared_ptr<const Graph> graph = LowerSample(op, context)) {
    info.has_gradient = IsDifferentiable(*graph);
    parts.clear();
    for (const Node& node : graph->nodes) {
      if (node.op != OpId::kArg && node.op != OpId::kConst && node.op != OpId::kCustomGradient)
        parts.push_back(node.op.id());
    }
  }
  for (const Device* device : devices) {
    if (std::all_of(parts.begin(), parts.end(), [&](OpId part) { return device->Supports(part); })) {
      info.devices.emplace_back(device->name());
    }
  }
  std::sort(info.devices.begin(), info.devices.end());
  return info;
}

}  // namespace

absl::StatusOr<std::vector<OpInfo>> ListOps(const SessionOptions& options) {
  return CatchingBadAlloc([&]() -> absl::StatusOr<std::vector<OpInfo>> {
    ASSIGN_OR_RETURN(const std::shared_ptr<Session> session, Session::Create(options));
    Context context(session->environment());
    ASSIGN_OR_RETURN(const Devices others, MakeOtherDevices(options));
    std::vector<OpInfo> ops;
    for (const std::string& op : context.environment().ops().lowered_names()) {
      ops.push_back(Examine(op, AllOf(*session, others), context));
    }
    return ops;
  });
}

absl::StatusOr<std::vector<DeviceInfo>> ListDevices(const SessionOptions& options) {
  ASSIGN_OR_RETURN(const std::shared_ptr<Session> session, Session::Create(options));
  ASSIGN_OR_RETURN(const Devices others, MakeOtherDevices(options));
  std::vector<DeviceInfo> devices;
  for (const Device* device : AllOf(*session, others)) {
    devices.push_back({std::string(device->name()), device->Description()});
  }
  return devices;
}

}  // namespace runnel
