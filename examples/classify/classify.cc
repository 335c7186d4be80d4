// Prints the label of a picture: classify examples/fashion/model examples/fashion/sneaker.png
#include <runnel/runnel.h>

#include <fstream>
#include <iostream>
#include <sstream>

absl::StatusOr<std::vector<std::string>> Classify(const std::string& folder, std::string picture) {
  const absl::StatusOr<runnel::Model> model = runnel::Model::Load(folder);
  if (!model.ok()) return model.status();
  // A server keeps the plan: any number of threads may run it.
  const absl::StatusOr<runnel::Plan> plan = model->Compile();
  if (!plan.ok()) return plan.status();
  const auto outputs = plan->Run({{"picture", runnel::Tensor::Scalar(std::move(picture))}});
  if (!outputs.ok()) return outputs.status();
  return outputs->ToVector<std::string>("label");
}

int main(int argc, char** argv) {
  std::ostringstream picture;
  if (argc != 3 || !(picture << std::ifstream(argv[2], std::ios::binary).rdbuf())) {
    std::cerr << "usage: classify MODEL PICTURE, where PICTURE is a readable file\n";
    return 2;
  }
  const absl::StatusOr<std::vector<std::string>> labels = Classify(argv[1], picture.str());
  if (!labels.ok()) {
    std::cerr << labels.status() << '\n';
    return 1;
  }
  for (const std::string& label : *labels) std::cout << label << '\n';
}
