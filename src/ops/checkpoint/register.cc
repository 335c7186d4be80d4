#include <array>
#include <cstdio>
#include <filesystem>

#include "core/environment.h"
#include "formats/checkpoint.h"
#include "graph/define.h"
#include "ops/families.h"
#include "ops/host/attr_proto.h"

namespace runnel {
namespace {

using Strings = std::span<const std::string>;

// The ops of the V1 format take any tensor with one element where those of V2 take a scalar.
absl::StatusOr<std::string> OneString(const Tensor& tensor, std::string_view what) {
  if (tensor.size() != 1) return Invalid(what, " must be one string, but its shape is ", tensor.shape());
  return *tensor.data<std::string>();
}

absl::StatusOr<Strings> OneEach(const Tensor& tensor, size_t count, std::string_view what) {
  if (tensor.size() != count) {
    return Invalid(what, " must have one string for each of ", count, " tensors, but its shape is ",
                   tensor.shape());
  }
  return tensor.values<std::string>();
}

// The inputs of every op that saves or restores start with these.
struct Places {
  static absl::StatusOr<Places> Read(Inputs inputs, bool has_slices, size_t count) {
    Places places;
    ASSIGN_OR_RETURN(places.path, OneString(inputs[0], "the file name"));
    ASSIGN_OR_RETURN(places.keys, OneEach(inputs[1], count, "tensor_names"));
    if (has_slices) {
      ASSIGN_OR_RETURN(places.slices, OneEach(inputs[2], count, "shape_and_slices"));
    }
    return places;
  }
  std::string slice(size_t index) const { return slices.empty() ? "" : slices[index]; }

  std::string path;
  Strings keys;
  Strings slices;
};

// Restore, RestoreSlice and RestoreV2, each of which reads both formats.
struct Restore {
  std::vector<DType> dtypes;

  static Restore Parse(NodeSpec& node) {
    return {node.op() == "RestoreV2" ? node.Get<std::vector<DType>>("dtypes") : std::vector{node.Type("dt")}};
  }

  absl::Status Run(Context& context, Inputs inputs, Outputs outputs) const {
    ASSIGN_OR_RETURN(const Places places, Places::Read(inputs, inputs.size() > 2, dtypes.size()));
    const auto loaded = context.environment().state().Find<LoadedCheckpoint>(places.path);
    ASSIGN_OR_RETURN(const Checkpoint checkpoint,
                     loaded != nullptr ? loaded->checkpoint
                                       : Checkpoint::Open(context.environment().files(), places.path));
    std::vector<CheckpointItem> items(dtypes.size());
    for (size_t i = 0; i < items.size(); ++i) items[i] = {places.keys[i], places.slice(i), dtypes[i]};
    ASSIGN_OR_RETURN(std::vector<Tensor> tensors, checkpoint.ReadAll(context, items));
    std::move(tensors.begin(), tensors.end(), outputs.begin());
    return absl::OkStatus();
  }
};

// Save, SaveSlices and SaveV2.
struct Save {
  bool has_slices;
  bool is_v2;
  std::vector<int64_t> stored_dtypes;

  static Save Parse(NodeSpec& node) {
    node.NoOutputs();
    return {.has_slices = node.op() != "Save",
            .is_v2 = node.op() == "SaveV2",
            .stored_dtypes = node.GetOr<std::vector<int64_t>>(kStoredDTypes, {})};
  }

  absl::Status Run(Context& context, Inputs inputs) const {
    const Inputs values = inputs.subspan(has_slices ? 3 : 2);
    ASSIGN_OR_RETURN(const Places places, Places::Read(inputs, has_slices, values.size()));
    std::vector<SavedTensor> tensors;
    for (size_t i = 0; i < values.size(); ++i) {
      ASSIGN_OR_RETURN(SavedTensor tensor, SavedTensor::Create(places.keys[i], places.slice(i), values[i]));
      if (i < stored_dtypes.size()) tensor.stored_dtype = static_cast<int>(stored_dtypes[i]);
      tensors.push_back(std::move(tensor));
    }
    return (is_v2 ? WriteCheckpointV2 : WriteCheckpointV1)(context.environment().files(), places.path,
                                                           tensors);
  }
};

struct MergeV2Checkpoints {
  bool delete_old_dirs;
  bool allow_missing_files;

  static MergeV2Checkpoints Parse(NodeSpec& node) {
    node.NoOutputs();
    return {node.Bool("delete_old_dirs"), node.Bool("allow_missing_files")};
  }

  absl::Status Run(Context& context, const Tensor& prefixes, const Tensor& destination) const {
    RETURN_IF_ERROR(WithRank(prefixes.shape(), 1, "checkpoint_prefixes").status());
    ASSIGN_OR_RETURN(const std::string_view merged, ScalarString(destination, "destination_prefix"));
    const FileSystem& files = context.environment().files();
    std::vector<std::string> present;
    for (const std::string& prefix : prefixes.values<std::string>()) {
      if (!allow_missing_files || files.Exists(prefix + ".index")) present.push_back(prefix);
    }
    if (present.empty()) return Invalid("there is no checkpoint to merge into ", merged);
    RETURN_IF_ERROR(MergeCheckpointsV2(files, present, std::string(merged)));
    if (delete_old_dirs) {
      // A folder that still holds something stays.
      for (const std::string& prefix : present)
        files.Remove(std::filesystem::path(prefix).parent_path()).IgnoreError();
    }
    return absl::OkStatus();
  }
};

// ShardedFilename gives "base-00002-of-00008", and ShardedFilespec the pattern for all eight.
struct ShardedName {
  static absl::StatusOr<Shape> Infer(Operands inputs) {
    for (const Operand& input : inputs) RETURN_IF_ERROR(WithRank(input.shape, 0, "each input").status());
    return Shape();
  }

  static absl::Status Run(Context& /*context*/, Inputs inputs, Tensor& name) {
    const auto padded = [](const Tensor& number) {
      std::array<char, 16> digits{};
      std::snprintf(digits.data(), digits.size(), "%05d", *number.data<int32_t>());
      return std::string(digits.data());
    };
    *name.mutable_data<std::string>() =
        Cat(*inputs[0].data<std::string>(), "-", inputs.size() == 3 ? padded(inputs[1]) : "?????", "-of-",
            padded(inputs.back()));
    return absl::OkStatus();
  }
};

}  // namespace

void RegisterCheckpointOps(OpRegistry& ops) {
  for (const char* name : {"Restore", "RestoreSlice", "RestoreV2"})
    ops.Host<Restore>(name, {.effect = Effect::kReads});
  for (const char* name : {"Save", "SaveSlices", "SaveV2"}) ops.Host<Save>(name, {.effect = Effect::kWrites});
  ops.Host<MergeV2Checkpoints>("MergeV2Checkpoints", {.effect = Effect::kWrites});
  ops.Host<ShardedName>("ShardedFilename");
  ops.Host<ShardedName>("ShardedFilespec");
}

}  // namespace runnel
