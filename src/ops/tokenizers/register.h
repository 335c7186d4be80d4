#pragma once

#include "graph/registry.h"

namespace runnel::tokenizers {

void RegisterFastSentencePieceOps(OpRegistry& ops);
void RegisterFastWordPieceOps(OpRegistry& ops);
void RegisterNormalizeOps(OpRegistry& ops);
void RegisterSentencePieceOps(OpRegistry& ops);
void RegisterSequenceOps(OpRegistry& ops);
void RegisterSplitterOps(OpRegistry& ops);
void RegisterWordPieceOps(OpRegistry& ops);

}  // namespace runnel::tokenizers
