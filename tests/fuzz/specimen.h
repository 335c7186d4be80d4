// What the fuzzers of graphs work on: a GraphDef whose last node holds a command's request and its files.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runnel/options.h"
#include "runnel/proto/graph.pb.h"

namespace runnel::fuzz {

// The last node's attributes. Those named after the command's flags are lists of names. Feeds are Const
// nodes.
inline constexpr std::string_view kFilePrefix = "file:";
inline constexpr std::string_view kStateKey = "state";  // The payload of an iterator's state.

proto::AttrValue& AttrOf(proto::NodeDef& node, std::string_view key);  // Adds it if need be.

// Small limits, one thread, and no file outside the working folder.
SessionOptions Confined(bool optimize = true);
RunOptions Briefly();

// These two empty the working folder first.
void WriteFiles(const std::vector<std::pair<std::string, std::string_view>>& files);
// Returns the last state that a pipeline saved.
std::optional<std::string> RunSpecimen(std::string_view bytes);

}  // namespace runnel::fuzz
