#include "frontends/tensorflow/saved_model/weights.h"

#include <filesystem>

#include "core/environment.h"
#include "core/shapes.h"
#include "core/variable.h"
#include "runnel/proto/meta_graph.pb.h"

namespace runnel {
namespace {

std::string OwnPrefix(const ModelFile& file) {
  const std::filesystem::path path = file.path;
  if (file.format == ModelFormat::kMetaGraph && path.extension() == ".meta") return file.folder / path.stem();
  return file.format == ModelFormat::kSavedModel && !path.empty() ? file.folder + "/variables/variables" : "";
}

std::shared_ptr<Variable> VariableOf(const VariableBinding& binding, Context& context) {
  const VariableNode& node = binding.variable;
  return Variable::Named(context.environment().state(), node.name, node.dtype, node.shape);
}

absl::Status CheckFit(const VariableBinding& binding, const Checkpoint& checkpoint) {
  const absl::StatusOr<Shape> found = checkpoint.ShapeOf(binding.item);
  // A tensor that Runnel cannot read fails only the requests that need it.
  if (absl::IsUnimplemented(found.status())) return absl::OkStatus();
  ASSIGN_OR_RETURN(const Shape saved, found);
  if (!binding.must_fit || Compatible(saved, binding.variable.shape)) return absl::OkStatus();
  return Invalid("variable ", binding.variable.name, " has shape ", binding.variable.shape,
                 ", but checkpoint ", checkpoint.prefix(), " has ", saved, " for it");
}

Checkpoint::Storage StorageFor(const LoadOptions& options) {
  const SessionOptions& session = options.session;
  // Under a limit, weights must count.
  if (session.max_memory > 0 || (session.resources && session.resources->impl().has_limit))
    return Checkpoint::Storage::kMemory;
  if (options.map_weights) return Checkpoint::Storage::kOwnFiles;
  // Runs read the codes, and the originals would be most of the memory.
  const bool has_codes = session.precision == Precision::kInt8 || session.precision == Precision::kInt4;
  return has_codes ? Checkpoint::Storage::kTemporaryFiles : Checkpoint::Storage::kMemory;
}

}  // namespace

absl::StatusOr<Weights> Weights::Open(const ModelFile& file, const SourceGraph& source,
                                      const LoadOptions& options, Context& context) {
  Weights weights;
  weights.prefix_ = options.checkpoint.empty() ? OwnPrefix(file) : options.checkpoint;
  if (weights.prefix_.empty()) return weights;
  weights.damage_ = weights.Bind(file, source, options, context);
  if (options.read_on_demand) return weights;
  RETURN_IF_ERROR(weights.damage_);
  if (weights.checkpoint_.ok()) RETURN_IF_ERROR(weights.checkpoint_->Load(context));
  return weights;
}

absl::Status Weights::Bind(const ModelFile& file, const SourceGraph& source, const LoadOptions& options,
                           Context& context) {
  const std::optional<Saver> saver = Saver::Find(source, *file.meta);
  const std::optional<VariableBindings> copies = saver ? BindBySaver(source, *saver) : std::nullopt;
  if (copies) bindings_ = *copies;

  checkpoint_ = Checkpoint::Open(FileSystem(), prefix_, StorageFor(options));
  // Models do ship without a checkpoint, and some need none.
  if (options.checkpoint.empty() && absl::IsNotFound(checkpoint_.status())) return absl::OkStatus();
  RETURN_IF_ERROR(checkpoint_.status());
  const Checkpoint& checkpoint = *checkpoint_;
  if (!saver) bindings_ = BindByName(source, checkpoint);
  if (!copies) saver_to_run_ = saver;
  RETURN_IF_ERROR(BindByObjectGraph(source, *file.meta, checkpoint, context, bindings_));
  for (const auto& [name, binding] : bindings_) RETURN_IF_ERROR(CheckFit(binding, checkpoint));

  for (const proto::FunctionDef& function : source.proto().library().function()) {
    for (const proto::NodeDef& node : function.node_def()) {
      if (std::optional<VariableNode> variable = VariableNode::From(node))
        named_in_functions_.insert(variable->name);
    }
  }
  return absl::OkStatus();
}

std::vector<const VariableBinding*> Weights::Unset(const SourceGraph& source, std::span<const int> nodes,
                                                   Context& context) const {
  std::vector<const VariableBinding*> unset;
  std::set<std::string> names = named_in_functions_;
  for (const int node : nodes) {
    if (std::optional<VariableNode> variable = VariableNode::From(source.proto().node(node)))
      names.insert(variable->name);
  }
  for (const std::string& name : names) {
    const auto found = bindings_.find(name);
    if (found == bindings_.end()) continue;
    if (!VariableOf(found->second, context)->initialized()) unset.push_back(&found->second);
  }
  return unset;
}

absl::Status Weights::Restore(const SourceGraph& source, std::span<const int> nodes, Context& context) {
  if (!checkpoint_.ok()) return absl::OkStatus();
  if (restored_.size() == bindings_.size()) return absl::OkStatus();
  std::vector<const VariableBinding*> unset = Unset(source, nodes, context);
  std::erase_if(unset,
                [&](const VariableBinding* binding) { return restored_.contains(binding->variable.name); });
  std::vector<CheckpointItem> items;
  items.reserve(unset.size());
  for (const VariableBinding* binding : unset) items.push_back(binding->item);
  ASSIGN_OR_RETURN(std::vector<Tensor> values, checkpoint_->ReadAll(context, items));
  for (size_t i = 0; i < unset.size(); ++i) {
    RETURN_IF_ERROR(VariableOf(*unset[i], context)->Assign(std::move(values[i])));
    restored_.insert(unset[i]->variable.name);
  }
  return absl::OkStatus();
}

absl::Status Weights::RequireValues(const SourceGraph& source, std::span<const int> nodes,
                                    Context& context) const {
  if (checkpoint_.ok()) return absl::OkStatus();
  const std::vector<const VariableBinding*> unset = Unset(source, nodes, context);
  return unset.empty() ? absl::OkStatus()
                       : Within(Cat("variable ", unset[0]->variable.name), checkpoint_.status());
}

}  // namespace runnel
