// What a SavedModel or a .meta file says about its graph, besides its variables.
#pragma once

#include <string>
#include <vector>

#include "formats/model_file.h"
#include "frontends/tensorflow/request.h"

namespace runnel {

// The graph, its signatures, and the paths of its assets.
absl::StatusOr<Namespace> ReadNamespace(const ModelFile& file);

// The node that a SavedModel runs once its variables are restored, or "".
std::string InitOpOf(const ModelFile& file);

// The nodes that do the work of `node`, which may be a NoOp that groups others. None if there is no such
// node.
std::vector<std::string> GroupedNodes(const SourceGraph& source, const std::string& node);

}  // namespace runnel
