// `run --data --out --distributed`: each rank writes the outputs for its share of a pipeline.
#pragma once

#include <string>

#include "cli/model_flags.h"
#include "runnel/distributed.h"

namespace runnel::cli {

absl::Status WriteShards(const Job& job, const RunFlags& flags, const std::vector<std::string>& binds,
                         const std::string& pipeline, const std::string& folder, const Settings& settings);

}  // namespace runnel::cli
