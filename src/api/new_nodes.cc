#include "api/new_nodes.h"

#include <algorithm>

#include "core/status.h"
#include "ops/host/attr_proto.h"
#include "ops/host/signature.h"
#include "runnel/graph_def.h"
#include "runnel/proto/graph.pb.h"

namespace runnel {
namespace {

const OpSignature& KnownSignature(const std::string& op) {
  const OpSignature* signature = FindSignature(op);
  if (signature == nullptr) Throw(Invalid("TensorFlow has no op ", op));
  return *signature;
}

// What the program has set counts most, and then what the inputs show.
Attrs InferAttrs(const NewNode& node, const OpSignature& signature, const std::vector<NewNode::Input>& flat) {
  Attrs attrs(node.attrs);
  const auto infer = [&](std::string_view name, const Attr& value) {
    if (!name.empty() && attrs.Find(name) == nullptr) attrs = attrs.With(std::string(name), value);
  };
  size_t next = 0;
  for (size_t i = 0; i < signature.inputs.size(); ++i) {
    const OpSignature::Argument& argument = signature.inputs[i];
    // A list may also be given an item at a time, once its length is set.
    const auto* length = attrs.Get<int64_t>(argument.count_attr);
    const auto* listed = argument.is_type_list ? attrs.Get<std::vector<DType>>(argument.type_attr) : nullptr;
    const size_t count = node.inputs.size() == signature.inputs.size() ? node.inputs[i].size()
                         : length != nullptr                           ? *length
                         : listed != nullptr                           ? listed->size()
                                                                       : 1;
    std::vector<DType> dtypes;
    for (; dtypes.size() < count && next < flat.size(); ++next) dtypes.push_back(flat[next].type.dtype);
    infer(argument.count_attr, std::ssize(dtypes));
    if (const auto* given = attrs.Get<DType>(argument.type_attr);
        node.is_eager && given != nullptr && !dtypes.empty() && *given != dtypes[0])
      attrs = attrs.With(std::string(argument.type_attr), dtypes[0]);
    if (argument.is_type_list || !dtypes.empty())
      infer(argument.type_attr, argument.is_type_list ? Attr(dtypes) : Attr(dtypes[0]));
  }
  for (const auto& [name, value] : signature.defaults.entries()) infer(name, value);
  return attrs;
}

CheckedNode Check(const NewNode& node) {
  const OpSignature& signature = KnownSignature(node.op);
  std::vector<NewNode::Input> flat;
  for (const std::vector<NewNode::Input>& group : node.inputs)
    flat.insert(flat.end(), group.begin(), group.end());
  CheckedNode checked{.attrs = InferAttrs(node, signature, flat)};
  size_t next = 0;
  for (const OpSignature::Argument& argument : signature.inputs) {
    for (const DType dtype : Expand(argument, signature, checked.attrs)) {
      Require(next < flat.size(), "it lacks the input ", argument.name);
      const GraphDefNode::Output& given = flat[next++].type;
      Require(given.dtype == dtype, "input ", argument.name, " must be ", dtype, ", but is ", given.dtype);
      Require(given.is_reference || !argument.is_ref, "input ", argument.name, " must be a variable");
    }
  }
  Require(next == flat.size(), "it takes ", next, " inputs, but has ", flat.size());
  for (const OpSignature::Argument& argument : signature.outputs) {
    for (const DType dtype : Expand(argument, signature, checked.attrs))
      checked.outputs.push_back({dtype, argument.is_ref});
  }

  proto::GraphDef graph;
  graph.mutable_versions()->set_producer(kProducerVersion);
  proto::NodeDef& written = *graph.add_node();
  written.set_name(node.name);
  written.set_op(node.op);
  written.set_device(node.device);
  for (const NewNode::Input& input : flat) written.add_input(input.tensor);
  for (const std::string& control : node.control_inputs) written.add_input("^" + control);
  AddAttrs(checked.attrs, written);
  checked.graph_def = graph.SerializeAsString();
  return checked;
}

}  // namespace

void AddAttrs(const Attrs& attrs, proto::NodeDef& node) {
  for (const auto& [key, value] : attrs.entries()) {
    proto::AttrEntry& entry = *node.add_attr();
    entry.set_key(key);
    OrThrow(AttrToProto(value, *entry.mutable_value()));
  }
}

bool IsTensorFlowOp(std::string_view op) { return FindSignature(op) != nullptr; }

absl::StatusOr<CheckedNode> CheckNode(const NewNode& node) {
  absl::StatusOr<CheckedNode> checked =
      Catching([&]() -> absl::StatusOr<CheckedNode> { return Check(node); });
  return checked.ok() ? checked : Within(Cat("node ", node.name, " (", node.op, ")"), checked.status());
}

absl::StatusOr<int> CountOutputs(const std::string& op, const Attrs& attrs, std::string_view output) {
  return Catching([&]() -> absl::StatusOr<int> {
    const OpSignature& signature = KnownSignature(op);
    for (const OpSignature::Argument& argument : signature.outputs) {
      if (argument.name == output) return static_cast<int>(Expand(argument, signature, attrs).size());
    }
    return Invalid(op, " has no output ", output);
  });
}

}  // namespace runnel
