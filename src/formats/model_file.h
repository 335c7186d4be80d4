// The three kinds of file that hold a graph, each binary or text, told apart by content.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace runnel {
namespace proto {
class GraphDef;
class MetaGraphDef;
}  // namespace proto

enum class ModelFormat { kGraphDef, kMetaGraph, kSavedModel };
std::string_view FormatName(ModelFormat format);

struct ModelFile {
  ModelFormat format = ModelFormat::kGraphDef;
  std::shared_ptr<const proto::GraphDef> graph;
  std::shared_ptr<const proto::MetaGraphDef> meta;  // Never null: a GraphDef's is empty.
  std::string path;                                 // Of the file itself, if it came from one.
};

// `tags` choose among a SavedModel's graphs. Empty means the one tagged "serve", or else the only one.
absl::StatusOr<ModelFile> ParseModelFile(std::string_view bytes, std::span<const std::string> tags = {});
// `path` may also be a SavedModel's folder. Errors name the file.
absl::StatusOr<ModelFile> ReadModelFile(const std::string& path, std::span<const std::string> tags = {});

}  // namespace runnel
