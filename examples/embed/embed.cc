// Prints each sentence's MiniLM embedding, one a line. `scripts/pretrained_text DIR` exports the model, which
// holds its own tokenizer:
//
//   embed DIR/embedder "How do I reset my password?"
#include <runnel/runnel.h>

#include <iostream>

absl::Status PrintEmbeddings(const std::string& folder, const std::vector<std::string>& sentences) {
  const absl::StatusOr<runnel::Model> model = runnel::Model::Load(folder);
  if (!model.ok()) return model.status();
  const absl::StatusOr<runnel::Plan> plan = model->Compile({.fetches = {"embedding"}});
  if (!plan.ok()) return plan.status();
  const absl::StatusOr<runnel::NamedTensors> outputs =
      plan->Run({{"text", runnel::Tensor::Vector(sentences)}});
  if (!outputs.ok()) return outputs.status();
  const absl::StatusOr<std::vector<float>> values = outputs->ToVector<float>("embedding");
  if (!values.ok()) return values.status();
  const size_t width = values->size() / sentences.size();
  for (size_t i = 0; i < values->size(); ++i)
    std::cout << (*values)[i] << ((i + 1) % width == 0 ? '\n' : ' ');
  return absl::OkStatus();
}

int main(int argc, char** argv) {
  if (argc < 3) {
    std::cerr << "usage: embed MODEL SENTENCE...\n";
    return 2;
  }
  const absl::Status status = PrintEmbeddings(argv[1], {argv + 2, argv + argc});
  if (!status.ok()) std::cerr << status << '\n';
  return status.ok() ? 0 : 1;
}
