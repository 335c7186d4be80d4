// Writing a model's variables back, under the keys that they were loaded from.
#include <filesystem>
#include <map>
#include <random>

#include "absl/cleanup/cleanup.h"
#include "api/model_impl.h"
#include "api/plan_impl.h"
#include "core/elements.h"
#include "core/variable.h"
#include "runnel/proto/meta_graph.pb.h"
#include "runnel/training.h"

namespace runnel {
namespace {

namespace fs = std::filesystem;

// The session's value of a variable; none if no request has needed it.
Tensor ValueOf(const VariableNode& node, Context& context) {
  return Variable::Named(context.environment().state(), node.name, node.dtype, node.shape)
      ->Read()
      .value_or(Tensor());
}

// The model's own bindings, and their nodes' names for the variables that it has none for, as TF1 saves them.
absl::StatusOr<VariableBindings> BindingsToSave(const Model& model, Context& context) {
  const Model::Impl& impl = *model.impl();
  VariableBindings bindings = impl.bindings();
  const bool has_keys = impl.checkpoint().ok() || !bindings.empty();
  for (const proto::NodeDef& node : impl.source()->proto().node()) {
    const std::optional<VariableNode> variable = VariableNode::From(node);
    if (!variable || !ValueOf(*variable, context).has_value()) continue;
    if (!has_keys || (impl.checkpoint().ok() && impl.checkpoint()->Has(node.name())))
      bindings.emplace(variable->name,
                       VariableBinding{*variable, {.key = node.name(), .dtype = variable->dtype}});
  }
  for (const TensorInfo& trainable : TrainableVariables(model)) {
    if (bindings.contains(trainable.name) ||
        !ValueOf({trainable.name, trainable.dtype, trainable.shape}, context).has_value())
      continue;
    return Unimplemented("the model does not say under which key to save variable ", trainable.name);
  }
  return bindings;
}

absl::StatusOr<std::vector<SavedTensor>> TensorsToSave(const Model& model, Context& context) {
  const absl::StatusOr<Checkpoint>& old = model.impl()->checkpoint();
  const auto stored = [&](const CheckpointItem& item) -> absl::StatusOr<Tensor> {
    if (!old.ok()) return FailedPrecondition("the variable for ", item.key, " has no value");
    return old->Read(context, item);
  };
  ASSIGN_OR_RETURN(const VariableBindings bindings, BindingsToSave(model, context));
  std::map<std::pair<std::string, std::string>, std::pair<CheckpointItem, Tensor>>
      parts;                                 // By key and slice.
  std::map<std::string, int> stored_dtypes;  // By key.
  for (const auto& [name, binding] : bindings) {
    stored_dtypes[binding.item.key] = binding.variable.stored_dtype;
    auto& [item, kept] = parts[{binding.item.key, binding.item.slice}];
    item = binding.item;
    const Tensor value = ValueOf(binding.variable, context);
    if (!value.has_value()) continue;
    // Keras 3 restores two variables from one key. The one that counts is the one that has changed.
    if (!kept.has_value() || !Identical(value, stored(item).value_or(Tensor()))) kept = value;
  }
  static const Checkpoint::Entries kNone;
  for (const auto& [key, entry] : old.ok() ? old->entries() : kNone) {
    if (!stored_dtypes.emplace(key, entry.stored_dtype).second) continue;
    RETURN_IF_ERROR(Within(key, entry.dtype.status()));
    parts[{key, ""}].first = {.key = key, .dtype = *entry.dtype};
  }

  std::vector<SavedTensor> tensors;
  for (const auto& entry : parts) {
    const auto& [item, kept] = entry.second;
    ASSIGN_OR_RETURN(Tensor value, kept.has_value() ? absl::StatusOr<Tensor>(kept) : stored(item));
    ASSIGN_OR_RETURN(SavedTensor saved, SavedTensor::Create(item.key, item.slice, std::move(value)));
    saved.stored_dtype = stored_dtypes[item.key];
    tensors.push_back(std::move(saved));
  }
  return tensors;
}

}  // namespace

absl::Status SaveCheckpoint(const Model& model, const std::string& prefix, const RunOptions& run) {
  return Catching([&]() -> absl::Status {
    // The index is written last, and is what makes a checkpoint; an old one would describe the new data
    // meanwhile.
    const FileSystem files;
    if (files.Exists(prefix + ".index"))
      return absl::AlreadyExistsError(Cat("there is already a checkpoint ", prefix));
    Context context(model.impl()->session()->environment(), run);
    ASSIGN_OR_RETURN(const std::vector<SavedTensor> tensors, TensorsToSave(model, context));
    return WriteCheckpointV2(files, prefix, tensors);
  });
}

absl::Status SaveModel(const Model& model, const std::string& folder, const RunOptions& run) {
  return Catching([&]() -> absl::Status {
    const ModelFile& file = model.impl()->file();
    if (file.format != ModelFormat::kSavedModel || file.path.empty())
      return FailedPrecondition(
          "the model was not loaded from a SavedModel's folder; save a checkpoint instead");
    ASSIGN_OR_RETURN(const std::string local, LocalPath(folder));
    const fs::path place = (fs::path(local) / "").parent_path();
    std::error_code error;
    if (fs::exists(place, error) && !(fs::is_directory(place, error) && fs::is_empty(place, error)))
      return absl::AlreadyExistsError(Cat(folder, " already exists"));

    const fs::path draft = Cat(place.string(), ".draft-", std::random_device()());
    const absl::Cleanup discard = [&] { fs::remove_all(draft, error); };
    // The fingerprint is left out, as it covers the variables.
    RETURN_IF_ERROR(model.impl()->side_files().WriteTo(draft));
    const char* graph_name = file.path.ends_with(".pbtxt") ? "saved_model.pbtxt" : "saved_model.pb";
    RETURN_IF_ERROR(FileSystem().Write(draft / graph_name, file.saved_model_bytes()));
    RETURN_IF_ERROR(SaveCheckpoint(model, draft / "variables/variables", run));
    return FileSystem().Rename(draft, place);
  });
}

}  // namespace runnel
