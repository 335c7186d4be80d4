// Turns the conformance cases into the fuzzers' first inputs.
#include <filesystem>
#include <fstream>
#include <iomanip>
#include <iostream>
#include <sstream>

#include "core/files.h"
#include "core/status.h"
#include "formats/model_file.h"
#include "formats/tensor_proto.h"
#include "fuzz/specimen.h"
#include "fuzz/targets.h"
#include "runnel/feeds.h"

namespace runnel::fuzz {
namespace {

namespace fs = std::filesystem;

std::string Contents(const fs::path& path) { return FileSystem().Read(path).value_or(""); }

class Corpus {
 public:
  explicit Corpus(fs::path folder) : folder_(std::move(folder)) {
    for (const Target& target : Targets()) fs::create_directories(folder_ / target.name);
  }

  void Add(std::string_view target, const std::string& input) const {
    constexpr size_t kLargest = 24 << 10;
    if (input.size() > kLargest) return;
    std::ofstream(folder_ / target / Cat("seed-", std::hash<std::string>()(input)), std::ios::binary)
        << input;
  }

  void AddFile(const fs::path& path) const {
    const std::string bytes = Contents(path), suffix = path.extension();
    const auto checkpoint = [](fs::path index) {
      return Cat(Contents(index), kNextFile, Contents(index.replace_extension(".data-00000-of-00001")));
    };
    if (path.filename() == "saved_model.pb") {
      Add("model", Cat(bytes, kNextFile, checkpoint(path.parent_path() / "variables/variables.index")));
    } else if (suffix == ".pb" || suffix == ".pbtxt" || suffix == ".meta") {
      if (suffix != ".pb" || bytes.size() % 16 == 0) Add("model", bytes);  // A sample of thousands.
    } else if (suffix == ".jax") {
      Add("stablehlo", bytes);
      if (const std::optional<JaxExport> exported = ParseJaxExport(bytes)) Add("stablehlo", exported->module);
    } else if (suffix == ".json") {
      if (bytes.size() < 120) Add("json", bytes);
    } else if (suffix == ".index") {
      Add("checkpoint", checkpoint(path));
    } else if (!suffix.starts_with(".data-")) {
      Add(suffix == ".npy"                                      ? "numpy"
          : bytes.ends_with("\x57\xfb\x80\x8b\x24\x75\x47\xdb") ? "checkpoint"
                                                                : "records",
          bytes);
      if (suffix == ".csv") Add("csv", bytes);
    }
  }

  void AddSpecimen(proto::GraphDef& graph, const fs::path& scratch) const {
    const std::string specimen = graph.SerializeAsString();
    Add("graph", specimen);
    for (proto::NodeDef& node : *graph.mutable_node()) {
      const std::string& op = node.op();
      for (const char* word : {"Parse", "DecodeCSV", "Unicode", "Deserialize", "StringToNumber", "TextFile",
                               "FromGraph", "Base64", "DecodeProto", "JSON"}) {
        if (op.find(word) != std::string::npos) Add("text", specimen);
      }
      if (op == "SentencepieceOp") Add("tokenizers", AttrOf(node, "model").s());
      if (op != "Const") continue;
      const proto::TensorProto& value = AttrOf(node, "value").tensor();
      if (value.dtype() == proto::DT_UINT8 && value.tensor_shape().dim_size() == 1)
        Add("tokenizers", value.tensor_content());
      for (const std::string& text : value.string_val()) {
        for (const char* magic : {"BM", "GIF8", "\x89PNG", "RIFF", "\xff\xd8"}) {
          if (text.starts_with(magic)) Add("media", text);
        }
      }
    }
    if (graph.node(graph.node_size() - 2).op() != "_Retval") return;
    fs::current_path(scratch);
    if (const std::optional<std::string> state = RunSpecimen(specimen)) {
      AttrOf(*graph.mutable_node()->rbegin(), kStateKey).set_s(*state);
      Add("state", graph.SerializeAsString());
    }
  }

 private:
  fs::path folder_;
};

// Makes a fed placeholder a Const, and returns its name.
std::optional<std::string> Embed(const std::string& feed, proto::GraphDef& graph) {
  const std::string name = feed.substr(0, feed.find_first_of(":="));
  for (proto::NodeDef& node : *graph.mutable_node()) {
    if (node.name() != name || node.op() != "Placeholder") continue;
    const DType dtype = DTypeFromProto(AttrOf(node, "dtype").type()).value_or(DType::kInvalid);
    const absl::StatusOr<Tensor> value = FeedReader().Read(feed.substr(feed.find('=') + 1), {.dtype = dtype});
    if (!value.ok() || !TensorToProto(*value, *AttrOf(node, "value").mutable_tensor()).ok()) break;
    node.set_op("Const");
    return name;
  }
  return std::nullopt;
}

}  // namespace

void WriteSeeds(const std::string& folder) {
  const fs::path scratch = fs::current_path();
  const Corpus corpus(folder);
  for (std::string line; std::getline(std::cin, line);) {
    // cd FOLDER && runnel SUBCOMMAND MODEL FLAGS
    std::vector<std::string> words;
    std::istringstream stream(line);
    for (std::string word; stream >> std::quoted(word, '\'');) words.push_back(word);
    fs::current_path(words.at(1));
    proto::NodeDef flags;
    for (const auto& entry : fs::recursive_directory_iterator(".")) {
      const std::string name = entry.path().native().substr(2);
      if (!entry.is_regular_file() || name == "expected.jsonl") continue;
      corpus.AddFile(name);
      if (name != words.at(5) && !name.starts_with("feed"))
        AttrOf(flags, Cat(kFilePrefix, name)).set_s(Contents(name));
    }
    const absl::StatusOr<ModelFile> model = ReadModelFile(words.at(5));
    if (!model.ok() || model->format != ModelFormat::kGraphDef) continue;
    proto::GraphDef graph = *model->graph;
    for (size_t i = 6; i + 1 < words.size(); ++i) {
      if (!words[i].starts_with("--")) continue;
      const std::optional<std::string> name =
          words[i] == "--feed" ? Embed(words[i + 1], graph) : words[i + 1];
      if (name) AttrOf(flags, words[i]).mutable_list()->add_s(*name);
    }
    *graph.add_node() = flags;
    corpus.AddSpecimen(graph, scratch);
  }
  fs::current_path(scratch);
}

}  // namespace runnel::fuzz
