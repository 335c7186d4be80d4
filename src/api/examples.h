// Inputs that take serialized tf.Examples.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "graph/builder.h"
#include "runnel/model.h"

namespace runnel {

// Sets the features of each input that `recipe` hands to a parser of Examples.
void FindFeatures(Context& context, const Recipe& recipe, std::vector<TensorInfo>& inputs);

// A feed of named columns, JSON objects or a TFRecord file as Examples. Nothing for any other.
absl::StatusOr<std::optional<Tensor>> ReadExampleFeed(std::string_view value, const TensorInfo& input,
                                                      int64_t max_memory);

}  // namespace runnel
