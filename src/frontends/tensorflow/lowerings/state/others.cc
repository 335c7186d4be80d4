// The short lowerings onto the ops of ops/state/.
#include "core/environment.h"
#include "core/object.h"
#include "frontends/tensorflow/lowerings/families.h"
#include "frontends/tensorflow/lowerings/state/resources.h"
#include "ops/state/mutex.h"
#include "ops/state/resources.h"
#include "ops/state/table.h"
#include "ops/state/table_ops.h"

namespace runnel {
namespace {

Value LowerMutex(SourceNode& node) {
  State& state = node.builder().context().environment().state();
  return node.builder().Const(
      ResourceTensor(state.FindOrCreate<Mutex>(SharedName(node), [] { return std::make_shared<Mutex>(); })));
}

Value LowerTable(SourceNode& node) {
  std::vector<Tensor> reserved;
  for (const Value key : node.inputs()) reserved.push_back(*key.constant());
  if (node.op().starts_with("Anonymous") || node.String("shared_name") == kAnonymousName) {
    return node.builder().AddHost("NewTable", {},
                                  node.attrs().With("source_op", node.op()).With("reserved", reserved))[0];
  }
  const Table::Spec spec = ReadSpec(node, node.op(), SharedName(node), reserved);
  const TablePointer table = node.builder().context().environment().state().FindOrCreate<Table>(
      spec.name, [&] { return std::make_shared<Table>(spec); });
  const Table::Spec& held = table->spec();
  Require(held.key_dtype == spec.key_dtype && held.value_dtype == spec.value_dtype, "table ", spec.name,
          " already maps ", held.key_dtype, " to ", held.value_dtype);
  return node.builder().Const(ResourceTensor(table));
}

}  // namespace

void AddOtherStateLowerings(Lowerings& ops) {
  ops.Lower("MutexV2", LowerMutex);

  for (const std::string name : {"QueueDequeue", "QueueDequeueMany", "QueueDequeueUpTo"}) {
    for (const std::string& version : {name, name + "V2"}) {
      ops.Refuse(version, "its queue is filled by threads of the Python program; feed its outputs instead");
    }
  }

  for (const std::string name : {"HashTable", "MutableHashTable", "MutableHashTableOfTensors"}) {
    for (const std::string& version : {name, name + "V2", "Anonymous" + name}) ops.Lower(version, LowerTable);
  }
  ops.Lower("MutableDenseHashTable", LowerTable, {.needs = {.constants = {0}}});
  for (const char* name : {"MutableDenseHashTableV2", "AnonymousMutableDenseHashTable"}) {
    ops.Lower(name, LowerTable, {.needs = {.constants = {0, 1}}, .effect = Effect::kReads});
  }
}

}  // namespace runnel
