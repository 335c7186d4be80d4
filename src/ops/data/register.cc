#include "graph/registry.h"
#include "ops/data/stages.h"
#include "ops/families.h"

namespace runnel {

const data::StageTable& data::Stages() {
  static const StageTable table = [] {
    StageTable stages;
    for (auto add : {AddBatchStages, AddCacheStages, AddCombiningStages, AddFileStages, AddInterleaveStages,
                     AddMapStages, AddRandomStages, AddRebatchStages, AddSelectingStages, AddShardStages,
                     AddSnapshotStages, AddSourceStages, AddWindowStages}) {
      add(stages);
    }
    return stages;
  }();
  return table;
}

void RegisterDataOps(OpRegistry& ops) {
  data::Stages().Register(ops);
  data::RegisterConsumerOps(ops);
  data::RegisterGraphDefOps(ops);
  data::RegisterIteratorOps(ops);
  data::RegisterSeedOps(ops);
  data::RegisterShardOps(ops);
  data::RegisterSnapshotOps(ops);
}

}  // namespace runnel
