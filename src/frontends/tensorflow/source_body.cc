#include "frontends/tensorflow/source_body.h"

#include <algorithm>
#include <charconv>

#include "core/hash_map.h"
#include "formats/tensor_proto.h"
#include "frontends/tensorflow/import.h"
#include "graph/attr_reader.h"
#include "ops/host/attr_proto.h"
#include "ops/host/signature.h"
#include "runnel/proto/graph.pb.h"

namespace runnel {
namespace {

// Splits "name:3". Without a number at the end, the index is 0.
std::pair<std::string_view, int> SplitIndex(std::string_view name) {
  const size_t colon = name.rfind(':');
  if (colon == std::string_view::npos) return {name, 0};
  int index = 0;
  const char* end = name.data() + name.size();
  const std::from_chars_result parsed = std::from_chars(name.data() + colon + 1, end, index);
  if (parsed.ec != std::errc() || parsed.ptr != end || index < 0) return {name, 0};
  return {name.substr(0, colon), index};
}

// Where the outputs of that name start among all of a node's.
absl::StatusOr<int> OutputOffset(const proto::NodeDef& node, std::string_view output,
                                 const SourceGraph& source) {
  int offset = 0;
  if (const proto::FunctionDef* function = source.FindFunction(node.op())) {
    for (const auto& argument : function->signature().output_arg()) {
      if (argument.name() == output) return offset;
      ++offset;
    }
  } else if (const OpSignature* signature = FindSignature(node.op())) {
    try {
      for (const OpSignature::Argument& argument : signature->outputs) {
        if (argument.name == output) return offset;
        offset += static_cast<int>(Expand(argument, *signature, TypeAttrs(node)).size());
      }
    } catch (const StatusError& error) {
      return error.status();
    }
  } else {
    return 0;  // An unknown op never runs, so any position serves to report it.
  }
  return Invalid("node ", node.name(), " (", node.op(), ") has no output ", output);
}

bool IsStateful(const proto::NodeDef& node, const SourceGraph& source) {
  if (const proto::FunctionDef* function = source.FindFunction(node.op()))
    return function->signature().is_stateful();
  const OpSignature* signature = FindSignature(node.op());
  return signature != nullptr && signature->is_stateful;
}

}  // namespace

absl::Status SourceBody::AddNode(BodyNode node) {
  if (!positions_.try_emplace(node.name, static_cast<int>(nodes_.size())).second) {
    return Invalid("two nodes are named ", node.name);
  }
  nodes_.push_back(std::move(node));
  return absl::OkStatus();
}

template <class FindEdge>
absl::Status SourceBody::Connect(const FindEdge& find_edge) {
  for (BodyNode& node : nodes_) {
    if (node.def == nullptr) continue;
    for (std::string_view input : node.def->input()) {
      const bool is_control = input.starts_with('^');
      const absl::StatusOr<Edge> edge = is_control ? FindTensor(input.substr(1)) : find_edge(input);
      if (!edge.ok())
        return Invalid("node ", node.name, " has the input ", input, ", but ", edge.status().message());
      if (is_control) {
        node.controls.push_back(edge->node);
      } else {
        node.inputs.push_back(*edge);
      }
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<SourceBody> SourceBody::OfGraph(const proto::GraphDef& graph) {
  SourceBody body;
  body.nodes_.reserve(graph.node_size());
  for (const proto::NodeDef& node : graph.node())
    RETURN_IF_ERROR(body.AddNode({&node, node.name(), node.op()}));
  RETURN_IF_ERROR(body.Connect([&](std::string_view name) { return body.FindTensor(name); }));
  return body;
}

absl::StatusOr<SourceBody> SourceBody::OfFunction(const proto::FunctionDef& function,
                                                  const SourceGraph& source) {
  SourceBody body;
  for (const auto& argument : function.signature().input_arg()) {
    if (!argument.number_attr().empty() || !argument.type_list_attr().empty()) {
      return Unimplemented("argument ", argument.name(), " is a list");
    }
    body.call_.feeds.push_back({static_cast<int>(body.nodes_.size()), 0});
    RETURN_IF_ERROR(body.AddNode({nullptr, argument.name(), "Placeholder"}));
  }
  for (const proto::NodeDef& node : function.node_def()) {
    if (IsStateful(node, source)) body.call_.targets.push_back(static_cast<int>(body.nodes_.size()));
    // A node may have the name of an argument, as an input tells the two apart by its form.
    body.positions_.try_emplace(node.name(), static_cast<int>(body.nodes_.size()));
    body.nodes_.push_back({&node, node.name(), node.op()});
  }
  RETURN_IF_ERROR(body.Connect([&](std::string_view name) { return body.FindFunctionTensor(name, source); }));

  for (const auto& result : function.signature().output_arg()) {
    const auto found = function.ret().find(result.name());
    if (found == function.ret().end()) return Invalid("nothing gives the result ", result.name());
    ASSIGN_OR_RETURN(body.call_.fetches.emplace_back(), body.FindFunctionTensor(found->second, source));
  }
  for (const auto& entry : function.control_ret()) {
    ASSIGN_OR_RETURN(body.call_.targets.emplace_back(), body.FindNode(entry.second));
  }
  return body;
}

absl::StatusOr<int> SourceBody::FindNode(std::string_view name) const {
  const auto found = positions_.find(name);
  if (found == positions_.end()) return NotFound("the graph has no node ", name);
  return found->second;
}

absl::StatusOr<Edge> SourceBody::FindTensor(std::string_view name) const {
  const auto [node_name, index] = SplitIndex(name);
  ASSIGN_OR_RETURN(const int node, FindNode(node_name));
  return Edge{node, index};
}

// In a function, a tensor is "argument" or "node:output:index".
absl::StatusOr<Edge> SourceBody::FindFunctionTensor(std::string_view name, const SourceGraph& source) const {
  const auto [path, index] = SplitIndex(name);
  const size_t colon = path.find(':');
  ASSIGN_OR_RETURN(int node, FindNode(path.substr(0, colon)));
  if (colon == std::string_view::npos) return Edge{node, index};
  if (nodes_[node].def == nullptr) {
    const auto namesake = std::find_if(nodes_.begin(), nodes_.end(), [&](const BodyNode& other) {
      return other.def != nullptr && other.name == nodes_[node].name;
    });
    if (namesake == nodes_.end()) return NotFound("the function has no tensor ", name);
    node = static_cast<int>(namesake - nodes_.begin());
  }
  ASSIGN_OR_RETURN(const int offset, OutputOffset(*nodes_[node].def, path.substr(colon + 1), source));
  return Edge{node, static_cast<int>(std::min<int64_t>(int64_t{offset} + index, INT32_MAX))};
}

absl::StatusOr<BodyCut> SourceBody::Resolve(const Cut& cut) const {
  BodyCut resolved;
  for (const std::string& name : cut.feeds) {
    ASSIGN_OR_RETURN(resolved.feeds.emplace_back(), FindTensor(name));
  }
  for (const std::string& name : cut.fetches) {
    ASSIGN_OR_RETURN(resolved.fetches.emplace_back(), FindTensor(name));
  }
  for (const std::string& name : cut.watched) {
    ASSIGN_OR_RETURN(resolved.watched.emplace_back(), FindTensor(name));
  }
  for (std::string_view name : cut.targets) {
    ASSIGN_OR_RETURN(const Edge edge, FindTensor(name.starts_with('^') ? name.substr(1) : name));
    resolved.targets.push_back(edge.node);
  }
  return resolved;
}

std::vector<int> SourceBody::NeededNodes(const BodyCut& cut) const {
  HashSet<std::pair<int, int>> fed;
  for (Edge feed : cut.feeds) fed.emplace(feed.node, feed.index);
  std::vector<bool> seen(nodes_.size());
  std::vector<int> needed;
  const auto need = [&](int node) {
    if (seen[node] || (IsPlaceholder(nodes_[node].op) && fed.contains({node, 0}))) return;
    seen[node] = true;
    needed.push_back(node);
  };
  const auto need_tensor = [&](Edge edge) {
    if (!fed.contains({edge.node, edge.index})) need(edge.node);
  };
  for (Edge fetch : cut.fetches) need_tensor(fetch);
  for (int target : cut.targets) need(target);
  for (size_t next = 0; next < needed.size(); ++next) {  // NOLINT(modernize-loop-convert): the list grows.
    const BodyNode& node = nodes_[needed[next]];
    for (Edge input : node.inputs) need_tensor(input);
    for (int control : node.controls) need(control);
  }
  std::sort(needed.begin(), needed.end());
  return needed;
}

const proto::AttrValue& AttrOf(const proto::NodeDef& node, std::string_view name) {
  for (const proto::AttrEntry& entry : node.attr()) {
    if (entry.key() == name) return entry.value();
  }
  return proto::AttrValue::default_instance();
}

Attrs TypeAttrs(const proto::NodeDef& node) {
  const auto dtype_of = [&](int number) { return DTypeWithin(node.op(), number).value_or(DType::kInvalid); };
  std::vector<Attrs::Entry> entries;
  for (const proto::AttrEntry& entry : node.attr()) {
    const proto::AttrValue& value = entry.value();
    if (value.value_case() == proto::AttrValue::kI) {
      entries.emplace_back(entry.key(), int64_t{value.i()});
    } else if (value.value_case() == proto::AttrValue::kType) {
      entries.emplace_back(entry.key(), dtype_of(value.type()));
    } else if (value.has_shape()) {
      entries.emplace_back(entry.key(), ShapeFromProto(value.shape()).value_or(Shape::UnknownRank()));
    } else if (value.has_list()) {
      std::vector<DType> dtypes;
      for (int number : value.list().type()) dtypes.push_back(dtype_of(number));
      entries.emplace_back(entry.key(), std::move(dtypes));
    }
  }
  return Attrs(std::move(entries));
}

absl::StatusOr<std::vector<DType>> DeclaredOutputs(const proto::NodeDef& node, const SourceGraph& source) {
  try {
    const AttrReader attrs(TypeAttrs(node));
    const proto::FunctionDef* function = source.FindFunction(node.op());
    if (function == nullptr) return OutputDTypes(SignatureOf(node.op()), attrs.attrs());
    std::vector<DType> dtypes;
    for (const auto& result : function->signature().output_arg()) {
      dtypes.push_back(result.type_attr().empty() ? OrThrow(DTypeFromProto(result.type()))
                                                  : attrs.Type(result.type_attr()));
    }
    return dtypes;
  } catch (const StatusError& error) {
    return AtNode(node.name(), node.op(), error.status());
  }
}

}  // namespace runnel
