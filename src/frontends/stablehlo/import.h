// From a StableHLO module to core ops.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "frontends/stablehlo/module.h"
#include "graph/builder.h"

namespace runnel::stablehlo {

struct CallOptions {
  // Those that the module was exported for. With several, `main` first takes the index of one. Runnel takes
  // the CPU's branches if there are any, on every device, and otherwise the first platform's.
  std::vector<std::string> platforms;
  bool checks_shapes = true;
  // For the custom call tf.call_tf_function, which gives a position in its caller's list of functions.
  std::function<Values(int64_t function, const Values& args)> call_function;

  // None if `main` takes no index.
  std::optional<int64_t> PlatformIndex() const;
};

// Builds the function `main`. Tokens are among neither the arguments nor the results. Throws.
Values Import(Builder& builder, const Module& module, const Values& args, const CallOptions& options);

// The ops, custom calls and types that `main` needs and Runnel lacks, sorted.
absl::StatusOr<std::vector<std::string>> FindUnsupported(const Module& module, const CallOptions& options);

}  // namespace runnel::stablehlo
