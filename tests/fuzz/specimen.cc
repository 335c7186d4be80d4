#include "fuzz/specimen.h"

#include <filesystem>
#include <fstream>

#include "api/model_impl.h"
#include "core/status.h"
#include "formats/sealed_file.h"
#include "formats/tensor_proto.h"
#include "runnel/dataset.h"

namespace runnel::fuzz {
namespace {

std::vector<std::string> NamesOf(proto::NodeDef& request, std::string_view flag) {
  const auto& names = AttrOf(request, flag).list().s();
  return {names.begin(), names.end()};
}

std::optional<std::string> Iterate(const Model& model, const std::string& payload, const RunOptions& run) {
  const absl::StatusOr<Dataset> dataset = Dataset::FromModel(model, run);
  if (!dataset.ok()) return std::nullopt;
  dataset->Describe().IgnoreError();
  absl::StatusOr<Iterator> iterator = dataset->Iterate();
  if (!iterator.ok()) return std::nullopt;
  if (!payload.empty()) iterator->Restore(kIteratorStateFormat.Seal(payload), run).IgnoreError();
  for (int i = 0; i < 2; ++i) iterator->Next(run).IgnoreError();
  const absl::StatusOr<std::string> state = iterator->Save(run);
  if (state.ok()) iterator->Restore(*state, run).IgnoreError();
  for (int i = 0; i < 12; ++i) iterator->Next(run).IgnoreError();
  return state.ok() ? std::optional<std::string>(kIteratorStateFormat.Unseal(*state)->payload) : std::nullopt;
}

void RunRequest(const Model& model, proto::GraphDef& graph, proto::NodeDef& flags, const RunOptions& run) {
  Request request{.feeds = NamesOf(flags, "--feed")};
  std::vector<Tensor> feeds;
  for (const std::string& name : request.feeds) {
    auto& nodes = *graph.mutable_node();
    const auto node =
        std::find_if(nodes.begin(), nodes.end(), [&](const auto& n) { return n.name() == name; });
    if (node == nodes.end()) return;
    const absl::StatusOr<Tensor> value =
        TensorFromProto(AttrOf(*node, "value").tensor(), &model.impl()->session()->environment().allocator());
    if (!value.ok()) return;
    feeds.push_back(*value);
  }
  for (const std::string& target : NamesOf(flags, "--init")) {
    const absl::StatusOr<Plan> plan = model.Compile({.feeds = request.feeds, .targets = {target}}, run);
    if (plan.ok()) plan->RunInOrder(feeds, run).IgnoreError();
  }
  const std::vector<std::string> wrt = NamesOf(flags, "--wrt");
  request.fetches = NamesOf(flags, wrt.empty() ? "--fetch" : "--of");
  request.targets = NamesOf(flags, "--target");
  const absl::StatusOr<Plan> plan =
      wrt.empty() ? model.Compile(request, run) : model.CompileGradient(request, wrt, run);
  if (plan.ok() && plan->RunInOrder(feeds, run).ok()) plan->RunInOrder(feeds, run).IgnoreError();
}

}  // namespace

proto::AttrValue& AttrOf(proto::NodeDef& node, std::string_view key) {
  for (proto::AttrEntry& entry : *node.mutable_attr()) {
    if (entry.key() == key) return *entry.mutable_value();
  }
  proto::AttrEntry& added = *node.add_attr();
  added.set_key(std::string(key));
  return *added.mutable_value();
}

SessionOptions Confined(bool optimize) {
  return {.threads = 1, .optimize = optimize, .max_memory = 8 << 20, .strict = true, .max_nodes = 20'000};
}

RunOptions Briefly() {
  return {.deadline = std::chrono::steady_clock::now() + std::chrono::milliseconds(300)};
}

void WriteFiles(const std::vector<std::pair<std::string, std::string_view>>& files) {
  for (const auto& entry : std::filesystem::directory_iterator(".")) std::filesystem::remove_all(entry);
  for (const auto& [name, bytes] : files) {
    if (name.find("..") != std::string::npos) continue;
    const std::filesystem::path path = "./" + name;
    std::filesystem::create_directories(path.parent_path());
    std::ofstream(path, std::ios::binary) << bytes;
  }
}

std::optional<std::string> RunSpecimen(std::string_view bytes) {
  proto::GraphDef graph;
  if (!graph.ParseFromString(std::string(bytes)) || graph.node().empty()) return std::nullopt;
  proto::NodeDef flags = *graph.node().rbegin();
  graph.mutable_node()->RemoveLast();
  std::vector<std::pair<std::string, std::string_view>> files;
  for (const proto::AttrEntry& attr : flags.attr()) {
    if (attr.key().starts_with(kFilePrefix))
      files.emplace_back(attr.key().substr(kFilePrefix.size()), attr.value().s());
  }
  WriteFiles(files);
  const RunOptions run = Briefly();
  const absl::StatusOr<Model> model = Model::Parse(
      graph.SerializeAsString(), {.session = Confined(!AttrOf(flags, "--no-optimize").b())}, run);
  if (!model.ok()) return std::nullopt;
  if (Dataset::IsPipeline(*model)) return Iterate(*model, AttrOf(flags, kStateKey).s(), run);
  Catching([&] {
    RunRequest(*model, graph, flags, run);
    return absl::OkStatus();
  }).IgnoreError();
  return std::nullopt;
}

}  // namespace runnel::fuzz
