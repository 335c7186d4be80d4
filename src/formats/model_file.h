// The files that hold a model, told apart by content: TensorFlow's three, each binary or text, and JAX's.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "core/input_file.h"
#include "formats/jax_export.h"

namespace runnel {
namespace proto {
class GraphDef;
class MetaGraphDef;
}  // namespace proto

enum class ModelFormat { kGraphDef, kMetaGraph, kSavedModel, kStableHlo };
std::string_view FormatName(ModelFormat format);

struct ModelFile {
  ModelFormat format = ModelFormat::kGraphDef;
  std::shared_ptr<const proto::GraphDef> graph;
  std::shared_ptr<const proto::MetaGraphDef> meta;  // Never null: a GraphDef's is empty.
  std::function<std::string()> saved_model_bytes;   // Of a whole SavedModel, to write it again.

  // In place of those, until a front end has built a graph around it.
  std::shared_ptr<const JaxExport> module;

  // The rest is for one that came from a file.
  std::string path;
  std::string folder;                       // Free of links, so that moving one cannot mix two models' files.
  std::shared_ptr<const InputFile> source;  // Null for a pipe.
};

// `tags` choose among a SavedModel's graphs. Empty means the one tagged "serve", or else the only one.
absl::StatusOr<ModelFile> ParseModelFile(std::string bytes, std::span<const std::string> tags = {});
// `path` may also be a SavedModel's folder. Errors name the file.
absl::StatusOr<ModelFile> ReadModelFile(const std::string& path, std::span<const std::string> tags = {});

}  // namespace runnel
