#include "runnel/graph_def.h"

#include <google/protobuf/util/message_differencer.h>

#include "api/model_impl.h"
#include "api/sessions.h"
#include "formats/tensor_proto.h"
#include "frontends/tensorflow/source_body.h"
#include "ops/host/attr_proto.h"
#include "ops/host/signature.h"
#include "runnel/proto/graph.pb.h"
#include "runnel/proto/meta_graph.pb.h"

namespace runnel {

GraphDef::GraphDef(const Model& model) : source_(model.impl()->source()) {}

absl::StatusOr<GraphDef> GraphDef::Import(std::string_view bytes, const ImportOptions& options) const {
  auto whole = std::make_shared<proto::GraphDef>();
  if (bytes.size() > INT32_MAX || !whole->ParseFromArray(bytes.data(), static_cast<int>(bytes.size()))) {
    return Invalid("the buffer does not hold a GraphDef");
  }
  const std::string prefix =
      options.prefix.empty() || options.prefix.ends_with('/') ? options.prefix : options.prefix + "/";
  for (proto::NodeDef& node : *whole->mutable_node()) {
    node.mutable_name()->insert(0, prefix);
    for (std::string& input : *node.mutable_input()) {
      const auto mapped = options.input_map.empty() ? options.input_map.end()
                                                    : options.input_map.find(WithOutputIndex(input));
      mapped != options.input_map.end() ? input = mapped->second
                                        : input.insert(input.starts_with('^') ? 1 : 0, prefix);
    }
    if (node.device().empty()) node.set_device(options.default_device);
  }
  if (source_ != nullptr) {
    auto& functions = *whole->mutable_library()->mutable_function();
    const auto is_known = [&](const proto::FunctionDef& function) {
      const proto::FunctionDef* known = source_->FindFunction(function.signature().name());
      return known != nullptr && google::protobuf::util::MessageDifferencer::Equals(*known, function);
    };
    functions.erase(std::remove_if(functions.begin(), functions.end(), is_known), functions.end());
    for (const proto::FunctionDef& function : functions) {
      if (source_->FindFunction(function.signature().name()) == nullptr) continue;
      return Invalid("the graph has another function named ", function.signature().name());
    }
    const auto added = std::exchange(whole, std::make_shared<proto::GraphDef>(source_->proto()));
    whole->MergeFrom(*added);
    // The nodes so far were written under the rules of their own version.
    if (source_->proto().node_size() > 0) *whole->mutable_versions() = source_->proto().versions();
  }
  GraphDef joined;
  ASSIGN_OR_RETURN(joined.source_, SourceGraph::Create(whole));
  return joined;
}

Model GraphDef::Extending(const Model& base) const {
  return empty() ? base : Model(Model::Impl::Extend(base.impl(), source_));
}

int GraphDef::node_count() const { return empty() ? 0 : source_->proto().node_size(); }

GraphDefNode GraphDef::node(int position) const {
  const BodyNode& source = source_->main_body().nodes().at(position);
  GraphDefNode node{.name = source.def->name(),
                    .op = source.def->op(),
                    .device = source.def->device(),
                    .control_inputs = {source.controls.begin(), source.controls.end()}};
  for (const Edge input : source.inputs) node.inputs.push_back({input.node, input.index});
  const OpSignature* signature = FindSignature(node.op);
  for (const DType dtype : DeclaredOutputs(*source.def, *source_).value_or(std::vector<DType>())) {
    const size_t i = node.outputs.size();
    node.outputs.push_back(
        {dtype, signature != nullptr && i < signature->outputs.size() && signature->outputs[i].is_ref});
  }
  return node;
}

absl::StatusOr<Attrs> GraphDef::AttrsOf(int position) const {
  const proto::NodeDef& node = source_->proto().node().at(position);
  ASSIGN_OR_RETURN(const std::shared_ptr<Session> session, NewSession({.threads = 1}));
  Context context(session->environment());
  ASSIGN_OR_RETURN(const Attrs given, AttrsFromProto(node, source_, {}, context));
  const OpSignature* signature = FindSignature(node.op());
  std::vector<Attrs::Entry> entries =
      signature != nullptr ? signature->defaults.entries() : std::vector<Attrs::Entry>();
  entries.insert(entries.end(), given.entries().begin(), given.entries().end());
  return Attrs(std::move(entries));
}

absl::StatusOr<Shape> GraphDef::ShapeOf(const std::string& tensor) const {
  const Namespace names{.source = source_};
  if (names.source == nullptr) return Invalid("the graph is empty");
  ASSIGN_OR_RETURN(const TensorType declared, DeclaredType(*names.source, tensor));
  if (declared.shape.has_rank()) return declared.shape;
  ASSIGN_OR_RETURN(const ResolvedRequest request, names.Resolve({.fetches = {tensor}}, ProcessOps()));
  std::vector<TensorType> types;
  for (const TensorInfo& input : request.inputs) types.push_back({input.dtype, input.shape});
  ASSIGN_OR_RETURN(const std::shared_ptr<Session> session, NewSession({.threads = 1}));
  Context context(session->environment());
  const auto built = BuildGraph(context, types, RecipeOf(names.source, request), {.optimize = false});
  return built.ok() ? (*built)->type((*built)->results[0]).shape : Shape::UnknownRank();
}

std::string GraphDef::Serialize() const { return empty() ? "" : source_->proto().SerializeAsString(); }

std::string SerializeMetaGraph(const Model& model) { return model.impl()->file().meta->SerializeAsString(); }

absl::StatusOr<DType> DTypeFromTensorFlow(int number) { return DTypeFromProto(number); }

}  // namespace runnel
