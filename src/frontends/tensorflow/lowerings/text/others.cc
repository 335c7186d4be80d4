// The short lowerings onto the ops of ops/messages/, ops/text/ and ops/tokenizers/.
#include "core/environment.h"
#include "frontends/tensorflow/lowerings/families.h"
#include "ops/messages/register.h"
#include "ops/text/hashes.h"
#include "ops/tokenizers/sentencepiece.h"

namespace runnel {
namespace {

// A model never changes, so its contents name it.
Value LowerSentencePiece(SourceNode& node) {
  using tokenizers::SentencePieceModel;
  const std::string& file = node.String("model");
  const std::string key = Cat(file.size(), ":", Fingerprint64(file));
  State& state = node.builder().context().environment().state();
  std::shared_ptr<SentencePieceModel> model = state.Find<SentencePieceModel>(key);
  if (model == nullptr) model = OrThrow(SentencePieceModel::Read(file));
  return node.builder().Const(
      ResourceTensor(state.FindOrCreate<SentencePieceModel>(key, [&] { return model; })));
}

// Descriptors in a file are read now, under the session's rules for files.
Values LowerMessageOp(SourceNode& node) {
  std::string source = node.String("descriptor_source");
  if (!source.empty() && source != kOwnDescriptors && !source.starts_with(kInlineDescriptors))
    source = Cat(kInlineDescriptors, OrThrow(ReadWithinBudget(node.builder().context(), source)));
  return node.builder().AddHost(node.op() == "EncodeProto" ? "EncodeMessages" : "DecodeMessages",
                                node.inputs(), node.attrs().With("descriptor_source", source));
}

}  // namespace

void AddOtherTextLowerings(Lowerings& ops) {
  ops.Lower("TensorSummaryV2", [](Value tag, Value tensor, Value metadata) {
    return ApplyHost("SummarizeTensor", {tag, ApplyHost("SerializeTensor", {tensor}), metadata});
  });
  for (const char* name : {"DecodeProtoV2", "EncodeProto"}) ops.Lower(name, LowerMessageOp);
  ops.Lower("SentencepieceOp", LowerSentencePiece);
}

}  // namespace runnel
