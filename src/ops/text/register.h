// The files of the text family.
#pragma once

namespace runnel {

class OpRegistry;

void RegisterByteOps(OpRegistry& ops);
void RegisterCrossOps(OpRegistry& ops);
void RegisterCsvOps(OpRegistry& ops);
void RegisterFeatureOps(OpRegistry& ops);
void RegisterFileOps(OpRegistry& ops);
void RegisterFormatOps(OpRegistry& ops);
void RegisterHashOps(OpRegistry& ops);
void RegisterRegexOps(OpRegistry& ops);
void RegisterSplitOps(OpRegistry& ops);
void RegisterStringOps(OpRegistry& ops);
void RegisterSummaryOps(OpRegistry& ops);
void RegisterUnicodeOps(OpRegistry& ops);

}  // namespace runnel
