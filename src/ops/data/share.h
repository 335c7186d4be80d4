// Dividing a pipeline among ranks so that together they see each element once. AutoShardDataset, which does
// what TensorFlow does, does not promise that.
#pragma once

#include "ops/data/dataset.h"

namespace runnel::data {

struct Share {
  int64_t rank;
  int64_t ranks;
  bool splits_batches;
};

// Throws StatusError.
DatasetPtr ShareOf(Context& context, const Dataset& whole, const Share& share);

}  // namespace runnel::data
