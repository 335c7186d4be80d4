#include "ops/text/register.h"

#include "ops/families.h"

namespace runnel {

void RegisterTextOps(OpRegistry& ops) {
  RegisterByteOps(ops);
  RegisterCrossOps(ops);
  RegisterCsvOps(ops);
  RegisterFeatureOps(ops);
  RegisterFileOps(ops);
  RegisterFormatOps(ops);
  RegisterHashOps(ops);
  RegisterRegexOps(ops);
  RegisterSplitOps(ops);
  RegisterStringOps(ops);
  RegisterSummaryOps(ops);
  RegisterUnicodeOps(ops);
}

}  // namespace runnel
