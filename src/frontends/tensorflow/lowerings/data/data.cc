// The short lowerings onto the ops of ops/data/.
#include <thread>

#include "frontends/tensorflow/lowerings/families.h"

namespace runnel {

void AddDataLowerings(Lowerings& ops) {
  for (const char* name : {"WrapDatasetVariant", "UnwrapDatasetVariant"})
    ops.Lower(name, [](Value x) { return x; });

  // These live as long as something uses them.
  for (const char* name : {"DeleteSeedGenerator", "DeleteRandomSeedGenerator", "DeleteMemoryCache"}) {
    ops.Lower(name, [](SourceNode& /*node*/) { return Values(); });
  }

  ops.Refuse("GeneratorDataset", "Dataset.from_generator calls back into Python");
  for (const char* op :
       {"DataServiceDataset", "DataServiceDatasetV2", "DataServiceDatasetV3", "DataServiceDatasetV4"}) {
    ops.Refuse(op, "it reads from a tf.data service; export the pipeline that the service runs");
  }
}

}  // namespace runnel
