// TensorFlow Text's ops.
#include "ops/tokenizers/register.h"

#include "ops/families.h"

namespace runnel {

void RegisterTokenizerOps(OpRegistry& ops) {
  tokenizers::RegisterFastSentencePieceOps(ops);
  tokenizers::RegisterFastWordPieceOps(ops);
  tokenizers::RegisterNormalizeOps(ops);
  tokenizers::RegisterSentencePieceOps(ops);
  tokenizers::RegisterSequenceOps(ops);
  tokenizers::RegisterSplitterOps(ops);
  tokenizers::RegisterWordPieceOps(ops);
}

}  // namespace runnel
