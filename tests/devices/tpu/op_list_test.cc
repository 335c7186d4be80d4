#include <gtest/gtest.h>

#include "devices/tpu/documented_ops.h"
#include "graph/registry.h"
#include "ops/families.h"

namespace runnel {
namespace {

// through_pjrt.cc holds the same two lists against the plugin.
TEST(TpuOpList, NamesEveryCoreOp) {
  std::set<std::string> listed = DocumentedOps("Ops on the device");
  listed.merge(DocumentedOps("Ops on the host"));
  for (const OpDef* def : BuiltinOps().defs()) {
    EXPECT_TRUE(def->is_host || listed.contains(def->name))
        << "docs/tpu.md does not say where " << def->name << " runs";
  }
}

}  // namespace
}  // namespace runnel
