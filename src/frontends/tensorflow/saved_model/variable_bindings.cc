#include "frontends/tensorflow/saved_model/variable_bindings.h"

#include <algorithm>
#include <array>
#include <vector>

#include "absl/strings/numbers.h"
#include "core/hash_map.h"
#include "core/status.h"
#include "formats/tensor_proto.h"
#include "frontends/tensorflow/request.h"
#include "frontends/tensorflow/source_body.h"
#include "runnel/proto/checkpoint.pb.h"

namespace runnel {
namespace {

bool IsCall(const proto::NodeDef& node) {
  return node.op() == "StatefulPartitionedCall" || node.op() == "PartitionedCall";
}

int DataInputCount(const proto::NodeDef& node) {
  return static_cast<int>(std::count_if(node.input().begin(), node.input().end(),
                                        [](const std::string& input) { return !input.starts_with('^'); }));
}

// Reads a restore op as a list of copies. TF1 builds it in the graph, and TF2 in a function that it calls.
class RestoreReader {
 public:
  RestoreReader(const SourceGraph& source, const Saver& saver)
      : source_(source), prefix_(source.FindNode(NodeOf(saver.prefix_tensor))) {}

  std::optional<VariableBindings> Read(const proto::NodeDef& restore) {
    std::vector<const proto::NodeDef*> pending = {&restore};
    HashSet<const proto::NodeDef*> seen = {&restore, prefix_};
    while (!pending.empty()) {
      const proto::NodeDef& node = *pending.back();
      pending.pop_back();
      if (!(IsCall(node) ? TakeCall(node) : Take(node, /*in_function=*/false))) return std::nullopt;
      for (const std::string& input : node.input()) {
        const proto::NodeDef* producer = source_.FindNode(NodeOf(input));
        if (producer != nullptr && seen.insert(producer).second) pending.push_back(producer);
      }
    }
    return std::move(bindings_);
  }

 private:
  struct Output {
    const proto::NodeDef* node = nullptr;
    int index = 0;
    bool in_function = false;
  };

  bool TakeCall(const proto::NodeDef& call) {
    const proto::FunctionDef* function = source_.FindFunction(AttrOf(call, "f").func().name());
    if (function == nullptr || function->signature().input_arg_size() != DataInputCount(call)) return false;
    arguments_.clear();
    body_.clear();
    for (int i = 0; i < function->signature().input_arg_size(); ++i) {
      arguments_[function->signature().input_arg(i).name()] = call.input(i);
    }
    for (const proto::NodeDef& node : function->node_def()) body_[node.name()] = &node;
    return std::all_of(function->node_def().begin(), function->node_def().end(),
                       [&](const proto::NodeDef& node) { return Take(node, /*in_function=*/true); });
  }

  // False for a node that does anything but restore a variable.
  bool Take(const proto::NodeDef& node, bool in_function) {
    constexpr std::array<std::string_view, 9> kInert = {"Identity",    "Const",        "NoOp",
                                                        "VarHandleOp", "VariableV2",   "Variable",
                                                        "RestoreV2",   "RestoreSlice", "Restore"};
    if (node.op() != "Assign" && node.op() != "AssignVariableOp") {
      return std::find(kInert.begin(), kInert.end(), node.op()) != kInert.end();
    }
    const Output assign{&node, 0, in_function};
    const Output target = InputOf(assign, 0);
    if (target.node == nullptr || target.in_function) return false;
    // Only a request that reads such a variable fails.
    if (absl::IsUnimplemented(DTypeFromProto(AttrOf(*target.node, "dtype").type()).status())) return true;
    const std::optional<VariableNode> variable = VariableNode::From(*target.node);
    const std::optional<CheckpointItem> item = ItemOf(InputOf(assign, 1));
    if (!variable || !item || item->dtype != variable->dtype) return false;
    const proto::AttrValue& validate = AttrOf(node, "validate_shape");
    const bool must_fit = validate.has_b() ? validate.b() : node.op() == "Assign";
    return bindings_.emplace(variable->name, VariableBinding{*variable, *item, must_fit}).second;
  }

  std::optional<CheckpointItem> ItemOf(const Output& value) const {
    if (value.node == nullptr || !value.node->op().starts_with("Restore") ||
        InputOf(value, 0).node != prefix_) {
      return std::nullopt;
    }
    const std::optional<std::string> key = StringAt(InputOf(value, 1), value.index);
    const std::optional<std::string> slice =
        value.node->op() == "Restore" ? "" : StringAt(InputOf(value, 2), value.index);
    const auto& listed = AttrOf(*value.node, "dtypes").list().type();
    const absl::StatusOr<DType> dtype =
        DTypeFromProto(value.index < listed.size() ? listed[value.index] : AttrOf(*value.node, "dt").type());
    if (!key || !slice || !dtype.ok()) return std::nullopt;
    return CheckpointItem{*key, *slice, *dtype};
  }

  std::optional<std::string> StringAt(const Output& constant, int index) const {
    if (constant.node == nullptr || constant.node == prefix_ || constant.node->op() != "Const")
      return std::nullopt;
    const proto::TensorProto& tensor = AttrOf(*constant.node, "value").tensor();
    if (!tensor.tensor_content().empty()) return std::nullopt;
    return tensor.string_val().empty() ? ""
                                       : tensor.string_val(std::min(index, tensor.string_val_size() - 1));
  }

  // What computes an input, looking through Identity. Its node is null when that is not plain.
  Output InputOf(Output at, int position) const {
    constexpr int kMaxHops = 8;
    for (int hop = 0; hop < kMaxHops && position < at.node->input_size(); ++hop, position = 0) {
      at = Find(at.node->input(position), at.in_function);
      if (at.node == nullptr || at.node == prefix_ || at.node->op() != "Identity") return at;
    }
    return {};
  }

  Output Find(std::string_view tensor, bool in_function) const {
    if (const auto argument = arguments_.find(tensor); in_function && argument != arguments_.end()) {
      tensor = argument->second;
      in_function = false;
    }
    const std::string_view name = tensor.substr(0, tensor.find(':'));
    Output output{.in_function = in_function};
    if (name != tensor && (!absl::SimpleAtoi(ToAbsl(tensor.substr(tensor.rfind(':') + 1)), &output.index) ||
                           output.index < 0)) {
      return {};
    }
    if (!in_function) {
      output.node = source_.FindNode(name);
    } else if (const auto found = body_.find(name); found != body_.end()) {
      output.node = found->second;
    }
    return output;
  }

  const SourceGraph& source_;
  const proto::NodeDef* const prefix_;
  HashMap<std::string_view, std::string_view> arguments_;  // Of the function being read.
  HashMap<std::string_view, const proto::NodeDef*> body_;
  VariableBindings bindings_;
};

// The checkpoint's object for each of the model's that the same path of names leads to.
HashMap<int, const proto::TrackableObjectGraph::Object*> MatchObjects(
    const proto::SavedObjectGraph& model, const proto::TrackableObjectGraph& saved) {
  HashMap<int, const proto::TrackableObjectGraph::Object*> matches;
  std::vector<std::pair<int, int>> pairs = {{0, 0}};
  for (size_t next = 0; next < pairs.size(); ++next) {
    const auto [own, other] = pairs[next];
    if (own < 0 || own >= model.nodes_size() || other < 0 || other >= saved.nodes_size()) continue;
    if (!matches.emplace(own, &saved.nodes(other)).second) continue;
    HashMap<std::string_view, int> children;
    for (const auto& child : saved.nodes(other).children()) children[child.local_name()] = child.node_id();
    for (const auto& child : model.nodes(own).children()) {
      if (const auto match = children.find(child.local_name()); match != children.end()) {
        pairs.emplace_back(child.node_id(), match->second);
      }
    }
  }
  return matches;
}

}  // namespace

std::optional<VariableNode> VariableNode::From(const proto::NodeDef& node) {
  if (node.op() != "VarHandleOp" && node.op() != "VariableV2" && node.op() != "Variable") return std::nullopt;
  const absl::StatusOr<DType> dtype = DTypeFromProto(AttrOf(node, "dtype").type());
  absl::StatusOr<Shape> shape = ShapeFromProto(AttrOf(node, "shape").shape());
  if (!dtype.ok() || !shape.ok()) return std::nullopt;
  // The first version of the op could not tell a scalar from an unknown shape.
  if (node.op() == "Variable" && shape->rank() == 0) shape = Shape::UnknownRank();
  const std::string& shared_name = AttrOf(node, "shared_name").s();
  const std::string& name = shared_name.empty() ? node.name() : shared_name;
  const std::string& container = AttrOf(node, "container").s();
  return VariableNode{container.empty() || container == "localhost" ? name : Cat(container, "::", name),
                      *dtype, *shape, AttrOf(node, "dtype").type()};
}

std::optional<Saver> Saver::Find(const SourceGraph& source, const proto::MetaGraphDef& meta) {
  const proto::SaverDef& named = meta.saver_def();
  const Saver saver = named.restore_op_name().empty()
                          ? Saver{"save/Const", "save/restore_all"}
                          : Saver{named.filename_tensor_name(), std::string(NodeOf(named.restore_op_name()))};
  if (source.FindNode(NodeOf(saver.prefix_tensor)) == nullptr ||
      source.FindNode(saver.restore_op) == nullptr) {
    return std::nullopt;
  }
  return saver;
}

std::optional<VariableBindings> BindBySaver(const SourceGraph& source, const Saver& saver) {
  return RestoreReader(source, saver).Read(*source.FindNode(saver.restore_op));
}

VariableBindings BindByName(const SourceGraph& source, const Checkpoint& checkpoint) {
  VariableBindings bindings;
  for (const proto::NodeDef& node : source.proto().node()) {
    const std::optional<VariableNode> variable = VariableNode::From(node);
    if (!variable || !checkpoint.Has(node.name())) continue;
    bindings[variable->name] = {*variable, {.key = node.name(), .dtype = variable->dtype}, /*must_fit=*/true};
  }
  return bindings;
}

std::vector<CapturedVariable> CapturedVariables(const SourceGraph& source, const proto::MetaGraphDef& meta) {
  HashMap<std::string_view, const proto::SavedObjectGraph::ConcreteFunction*> functions;
  for (const auto& entry : meta.object_graph_def().concrete_functions())
    functions[entry.key()] = &entry.value();
  std::vector<CapturedVariable> captured;
  for (const proto::NodeDef& call : source.proto().node()) {
    const auto function = IsCall(call) ? functions.find(AttrOf(call, "f").func().name()) : functions.end();
    if (function == functions.end()) continue;
    const auto& captures = function->second->bound_inputs();
    const int first = DataInputCount(call) - captures.size();
    for (int i = 0; first >= 0 && i < captures.size(); ++i) {
      const proto::NodeDef* input = source.FindNode(NodeOf(call.input(first + i)));
      const std::optional<VariableNode> variable =
          input == nullptr ? std::nullopt : VariableNode::From(*input);
      if (variable) captured.push_back({*variable, input, captures[i]});
    }
  }
  return captured;
}

absl::Status BindByObjectGraph(const SourceGraph& source, const proto::MetaGraphDef& meta,
                               const Checkpoint& checkpoint, Context& context, VariableBindings& bindings) {
  const CheckpointItem item{.key = "_CHECKPOINTABLE_OBJECT_GRAPH", .dtype = DType::kString};
  std::vector<CapturedVariable> unbound = CapturedVariables(source, meta);
  std::erase_if(unbound, [&](const CapturedVariable& each) { return bindings.contains(each.variable.name); });
  if (unbound.empty() || !checkpoint.Has(item.key)) return absl::OkStatus();
  ASSIGN_OR_RETURN(const Tensor bytes, checkpoint.Read(context, item));
  proto::TrackableObjectGraph saved;
  if (bytes.size() != 1 || !saved.ParseFromString(*bytes.data<std::string>())) {
    return DataLoss("the object graph of checkpoint ", checkpoint.prefix(), " is damaged");
  }
  const auto matches = MatchObjects(meta.object_graph_def(), saved);
  for (const auto& [variable, node, object] : unbound) {
    const auto match = matches.find(object);
    if (match == matches.end()) continue;
    for (const auto& attribute : match->second->attributes()) {
      if (attribute.name() != "VARIABLE_VALUE") continue;
      bindings[variable.name] = {
          variable, {.key = attribute.checkpoint_key(), .dtype = variable.dtype}, true};
    }
  }
  return absl::OkStatus();
}

}  // namespace runnel
