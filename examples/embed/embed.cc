// Prints each sentence's MiniLM embedding, one a line. `scripts/pretrained DIR` exports the model:
//
//   embed DIR/minilm/model DIR/minilm/vocab.txt "How do I reset my password?"
#include <runnel/runnel.h>

#include <fstream>
#include <iostream>

#include "wordpiece.h"

absl::StatusOr<std::vector<float>> Embed(const runnel::Plan& plan, const std::vector<int32_t>& ids) {
  const auto batch_of_one = [](const std::vector<int32_t>& row) {
    return runnel::Tensor::Vector(row).View({1, std::ssize(row)});
  };
  const auto outputs = plan.Run({{"input_ids", batch_of_one(ids)},
                                 {"attention_mask", batch_of_one(std::vector(ids.size(), 1))},
                                 {"token_type_ids", batch_of_one(std::vector(ids.size(), 0))}});
  if (!outputs.ok()) return outputs.status();
  return outputs->ToVector<float>("embedding");
}

absl::Status PrintEmbeddings(const std::string& folder, const std::string& vocabulary,
                             std::span<char*> sentences) {
  constexpr size_t kMostTokens = 256;  // What the model was trained on.
  std::ifstream file(vocabulary);
  const std::optional<WordPiece> tokenizer = WordPiece::Read(file);
  if (!tokenizer) return absl::InvalidArgumentError(vocabulary + " cannot be read as a BERT vocabulary");
  const absl::StatusOr<runnel::Model> model = runnel::Model::Load(folder);
  if (!model.ok()) return model.status();
  const absl::StatusOr<runnel::Plan> plan = model->Compile({.fetches = {"embedding"}});
  if (!plan.ok()) return plan.status();
  for (const char* sentence : sentences) {
    const absl::StatusOr<std::vector<float>> embedding =
        Embed(*plan, tokenizer->Encode(sentence, kMostTokens));
    if (!embedding.ok()) return embedding.status();
    for (const float& value : *embedding) std::cout << value << (&value == &embedding->back() ? '\n' : ' ');
  }
  return absl::OkStatus();
}

int main(int argc, char** argv) {
  if (argc < 4) {
    std::cerr << "usage: embed MODEL VOCABULARY SENTENCE...\n";
    return 2;
  }
  const absl::Status status = PrintEmbeddings(argv[1], argv[2], {argv + 3, argv + argc});
  if (!status.ok()) std::cerr << status << '\n';
  return status.ok() ? 0 : 1;
}
