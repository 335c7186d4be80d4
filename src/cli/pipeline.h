// What `show` and `bench` do for a pipeline.
#pragma once

#include <string>

#include "cli/command.h"
#include "cli/profile_flags.h"
#include "runnel/model.h"

namespace runnel::cli {

// Prints its stages as a tree, each with its element's type and its cardinality.
absl::Status ShowPipeline(const Model& model, const Settings& settings);

// Times whole passes, for about `seconds`.
absl::Status BenchPipeline(const std::string& path, double seconds, const ProfileFlags& profile,
                           const Settings& settings);

}  // namespace runnel::cli
