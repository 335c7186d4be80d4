// The short lowerings onto the ops of ops/text/.
#include <cfloat>

#include "frontends/tensorflow/lowerings/families.h"

namespace runnel {

void AddOtherTextLowerings(Lowerings& ops) {
  ops.Lower("TensorSummaryV2", [](Value tag, Value tensor, Value metadata) {
    return ApplyHost("SummarizeTensor", {tag, ApplyHost("SerializeTensor", {tensor}), metadata});
  });
}

}  // namespace runnel
