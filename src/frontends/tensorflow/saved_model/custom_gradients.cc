#include "frontends/tensorflow/saved_model/custom_gradients.h"

#include <algorithm>
#include <map>
#include <optional>
#include <set>

#include "core/status.h"
#include "frontends/tensorflow/saved_model/variable_bindings.h"
#include "frontends/tensorflow/source_body.h"
#include "runnel/proto/meta_graph.pb.h"

namespace runnel {
namespace {

using ConcreteFunction = proto::SavedObjectGraph::ConcreteFunction;

proto::AttrValue& MutableAttr(proto::NodeDef& node, const std::string& name) {
  for (proto::AttrEntry& entry : *node.mutable_attr()) {
    if (entry.key() == name) return *entry.mutable_value();
  }
  proto::AttrEntry& added = *node.add_attr();
  added.set_key(name);
  return *added.mutable_value();
}

// The function gives nothing for a None, and two or three tensors for an IndexedSlices.
absl::StatusOr<std::vector<int>> ResultCounts(const ConcreteFunction& saved,
                                              const proto::FunctionDef& gradient) {
  const auto& items = saved.output_signature().list_value().values();
  const auto dense = std::count_if(items.begin(), items.end(),
                                   [](const auto& item) { return item.has_tensor_spec_value(); });
  const auto sparse =
      std::count_if(items.begin(), items.end(), [](const auto& item) { return item.has_type_spec_value(); });
  const int64_t left = gradient.signature().output_arg_size() - dense;
  if (left != 2 * sparse && left != 3 * sparse) return Invalid("its results are not those that it declares");
  std::vector<int> counts;
  for (const proto::StructuredValue& item : items)
    counts.push_back(item.has_type_spec_value() ? static_cast<int>(left / sparse)
                                                : int{item.has_tensor_spec_value()});
  return counts;
}

// Works out new nodes, and leaves the graph alone.
class Attacher {
 public:
  Attacher(const SourceGraph& source, const proto::MetaGraphDef& meta) : source_(source), meta_(meta) {
    for (const auto& entry : source.proto().library().registered_gradients())
      gradients_[entry.registered_op_type()] = entry.gradient_func();
    for (const auto& entry : meta.object_graph_def().concrete_functions())
      saved_[entry.key()] = &entry.value();
    for (const CapturedVariable& captured : CapturedVariables(source, meta))
      variables_[captured.object] = captured.node;
    for (const proto::FunctionDef& function : source.proto().library().function()) {
      for (const proto::NodeDef& node : function.node_def()) {
        for (const proto::AttrEntry& attr : node.attr()) {
          const Caller caller{function.signature().name(), node.name()};
          if (attr.value().has_func()) callers_.emplace(attr.value().func().name(), caller);
          for (const auto& branch : attr.value().list().func()) callers_.emplace(branch.name(), caller);
        }
      }
    }
  }

  // The node's replacement, followed by the nodes to add to its function; or none.
  std::vector<proto::NodeDef> Attach(const std::string& function, const proto::NodeDef& node) const {
    if (node.op() != "IdentityN") return {};
    proto::NodeDef copy = node;
    const auto gradient = gradients_.find(MutableAttr(copy, "_gradient_op_type").s());
    if (gradient == gradients_.end()) return {};
    absl::StatusOr<std::vector<proto::NodeDef>> nodes = Attach(function, copy, std::string(gradient->second));
    if (nodes.ok()) return *std::move(nodes);
    MutableAttr(copy, "_gradient_error").set_s(std::string(nodes.status().message()));
    return {copy};
  }

 private:
  struct Caller {
    std::string_view function;
    std::string_view node;
  };

  absl::StatusOr<std::vector<proto::NodeDef>> Attach(const std::string& function, proto::NodeDef node,
                                                     const std::string& gradient_name) const {
    const proto::FunctionDef* gradient = source_.FindFunction(gradient_name);
    const auto saved = saved_.find(gradient_name);
    if (gradient == nullptr || saved == saved_.end())
      return NotFound("the model has no function ", gradient_name);
    ASSIGN_OR_RETURN(const std::vector<int> counts, ResultCounts(*saved->second, *gradient));
    const auto& captures = saved->second->bound_inputs();
    const int count = MutableAttr(node, "T").list().type_size();
    if (std::ssize(counts) != count || node.input_size() < count ||
        gradient->signature().input_arg_size() != count + captures.size()) {
      return Invalid(gradient_name, " does not fit the node's ", count, " inputs");
    }

    std::vector<proto::NodeDef> nodes(1);
    for (int i = 0; i < captures.size(); ++i) {
      ASSIGN_OR_RETURN(*node.add_input(),
                       Capture(function, captures[i], Cat(node.name(), "/captured_", i), nodes));
      MutableAttr(node, "T").mutable_list()->add_type(gradient->signature().input_arg(count + i).type());
    }
    std::stable_partition(node.mutable_input()->begin(), node.mutable_input()->end(),
                          [](const std::string& input) { return !input.starts_with('^'); });
    MutableAttr(node, "_gradient_function").mutable_func()->set_name(gradient_name);
    MutableAttr(node, "_gradient_counts").mutable_list()->mutable_i()->Add(counts.begin(), counts.end());
    nodes.front() = std::move(node);
    return nodes;
  }

  // The object as an input in `function`. A variable or a constant is copied there, under the name `fresh`.
  absl::StatusOr<std::string> Capture(const std::string& function, int id, const std::string& fresh,
                                      std::vector<proto::NodeDef>& added) const {
    if (id < 0 || id >= meta_.object_graph_def().nodes_size()) return Invalid("there is no object ", id);
    const proto::SavedObject& object = meta_.object_graph_def().nodes(id);
    if (object.has_captured_tensor()) {
      std::set<std::string_view> visited;
      const std::optional<Edge> edge = Locate(function, object.captured_tensor(), visited);
      if (!edge)
        return NotFound("it reads ", object.captured_tensor().name(), ", which is not at hand in ", function);
      const BodyNode& found = (*source_.FunctionBody(function))->nodes()[edge->node];
      return Cat(found.name, ":", edge->index);
    }
    const proto::NodeDef* original = NodeOfObject(id, object);
    if (original == nullptr) return NotFound("it reads object ", id, ", which is no tensor or variable");
    proto::NodeDef& copy = added.emplace_back(*original);
    copy.set_name(fresh);
    if (object.has_variable() && MutableAttr(copy, "shared_name").s().empty())
      MutableAttr(copy, "shared_name").set_s(original->name());
    return fresh + ":0";
  }

  const proto::NodeDef* NodeOfObject(int id, const proto::SavedObject& object) const {
    const auto known = variables_.find(id);
    const proto::NodeDef* node = known != variables_.end() ? known->second
                                 : object.has_variable()   ? source_.FindNode(object.variable().name())
                                                           : source_.FindNode(object.constant().operation());
    return node != nullptr && node->input().empty() && (node->op() == "VarHandleOp" || node->op() == "Const")
               ? node
               : nullptr;
  }

  // A tensor is recorded in the outermost function that has it, and reaches an inner one as an argument.
  std::optional<Edge> Locate(std::string_view function, const proto::SavedObject::CapturedTensor& tensor,
                             std::set<std::string_view>& visited) const {
    constexpr size_t kMostFunctions = 200;
    const absl::StatusOr<const SourceBody*> body = source_.FunctionBody(function);
    if (!body.ok() || visited.size() == kMostFunctions || !visited.insert(function).second)
      return std::nullopt;
    if (function == tensor.concrete_function()) {
      const absl::StatusOr<Edge> edge = (*body)->FindTensor(tensor.name());
      return edge.ok() ? std::optional(*edge) : std::nullopt;
    }
    const auto [first, last] = callers_.equal_range(function);
    for (auto caller = first; caller != last; ++caller) {
      const std::optional<Edge> outer = Locate(caller->second.function, tensor, visited);
      if (!outer) continue;
      const SourceBody& around = **source_.FunctionBody(caller->second.function);
      const std::vector<Edge>& passed = around.nodes()[*around.FindNode(caller->second.node)].inputs;
      const std::vector<Edge>& arguments = (*body)->call().feeds;
      // Whatever else a call takes, such as a condition, comes before its function's arguments.
      const auto from_end = std::find(passed.rbegin(), passed.rend(), *outer) - passed.rbegin();
      if (from_end < std::min(std::ssize(passed), std::ssize(arguments))) return arguments.rbegin()[from_end];
    }
    return std::nullopt;
  }

  const SourceGraph& source_;
  const proto::MetaGraphDef& meta_;
  std::map<std::string_view, std::string_view> gradients_;  // By the value of _gradient_op_type.
  std::map<std::string_view, const ConcreteFunction*> saved_;
  std::map<int, const proto::NodeDef*> variables_;
  std::multimap<std::string_view, Caller> callers_;
};

}  // namespace

absl::Status AttachCustomGradients(ModelFile& file) {
  if (file.graph->library().registered_gradients().empty()) return absl::OkStatus();
  struct Edit {
    proto::FunctionDef* function;
    proto::NodeDef* node;
    std::vector<proto::NodeDef> nodes;
  };
  std::vector<Edit> edits;
  {
    ASSIGN_OR_RETURN(const std::shared_ptr<const SourceGraph> source, SourceGraph::Create(file.graph));
    const Attacher attacher(*source, *file.meta);
    // A copy of the whole graph would cost as much as parsing it did.
    proto::FunctionDefLibrary& library =
        *std::const_pointer_cast<proto::GraphDef>(file.graph)->mutable_library();
    for (proto::FunctionDef& function : *library.mutable_function()) {
      for (proto::NodeDef& node : *function.mutable_node_def()) {
        std::vector<proto::NodeDef> nodes = attacher.Attach(function.signature().name(), node);
        if (!nodes.empty()) edits.push_back({&function, &node, std::move(nodes)});
      }
    }
  }
  for (const Edit& edit : edits) {
    *edit.node = edit.nodes.front();
    for (size_t i = 1; i < edit.nodes.size(); ++i) *edit.function->add_node_def() = edit.nodes[i];
  }
  return absl::OkStatus();
}

}  // namespace runnel
