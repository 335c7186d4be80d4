#include "formats/model_file.h"

#include <google/protobuf/arena.h>
#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <google/protobuf/text_format.h>

#include <algorithm>
#include <climits>
#include <filesystem>
#include <optional>
#include <set>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "core/files.h"
#include "core/status.h"
#include "formats/byte_reader.h"
#include "formats/sniff.h"
#include "runnel/proto/meta_graph.pb.h"

namespace runnel {
namespace {

namespace pb = google::protobuf;

absl::Status TooLarge() { return Exhausted("the file is above Protobuf's limit of 2 GB"); }

// The first string or message with that number in a binary message; what there is of it, if it is cut short.
std::optional<std::string_view> FirstField(std::string_view message, uint64_t wanted) {
  constexpr int kVarint = 0;
  constexpr int kDelimited = 2;
  ByteReader reader(message);
  while (!reader.empty()) {
    const uint64_t tag = reader.Varint();
    const uint64_t number = reader.Varint();
    if (!reader.ok() || (tag % 8 != kVarint && tag % 8 != kDelimited)) break;
    if (tag % 8 == kVarint) continue;
    const std::string_view field = reader.Bytes(std::min<uint64_t>(number, reader.rest().size()));
    if (tag / 8 == wanted) return field;
  }
  return std::nullopt;
}

// A node's field 2 is the name of its op, which no other message that could stand in its place has there.
bool IsGraph(std::optional<std::string_view> message) {
  const std::string_view node = FirstField(message.value_or(""), 1).value_or("");
  const std::string_view op = FirstField(node, 2).value_or("");
  return !op.empty() && std::all_of(op.begin(), op.end(), absl::ascii_isgraph);
}

std::optional<ModelFormat> BinaryFormat(std::string_view bytes) {
  if (IsGraph(bytes)) return ModelFormat::kGraphDef;
  const std::optional<std::string_view> second = FirstField(bytes, 2);
  if (IsGraph(second)) return ModelFormat::kMetaGraph;
  if (IsGraph(FirstField(second.value_or(""), 2))) return ModelFormat::kSavedModel;
  // A SavedModel that is cut short of its first node still starts with its schema's version.
  if (bytes.starts_with("\x08\x01\x12")) return ModelFormat::kSavedModel;
  return std::nullopt;
}

std::optional<ModelFormat> TextFormat(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  size_t start = text.find_first_not_of(kSpace);
  while (start != std::string_view::npos && text[start] == '#') {
    start = text.find_first_not_of(kSpace, text.find_first_of("\r\n", start));
  }
  if (start == std::string_view::npos) return std::nullopt;
  if (DescribeForeignFile(text)) return std::nullopt;  // A Git LFS pointer starts with a field's name.
  const std::string field(text.substr(start, text.find_first_of(" \t\r\n:{<", start) - start));
  if (proto::GraphDef::descriptor()->FindFieldByName(field) != nullptr) return ModelFormat::kGraphDef;
  if (proto::MetaGraphDef::descriptor()->FindFieldByName(field) != nullptr) return ModelFormat::kMetaGraph;
  if (proto::SavedModel::descriptor()->FindFieldByName(field) != nullptr) return ModelFormat::kSavedModel;
  return std::nullopt;
}

// Keeps the first error, and keeps the warnings about unknown fields off the standard error stream.
class FirstError : public pb::io::ErrorCollector {
 public:
#if defined(GOOGLE_PROTOBUF_VERSION) && GOOGLE_PROTOBUF_VERSION < 4022000
  void AddError(int line, int column, const std::string& message) override {
#else
  void RecordError(int line, int column, absl::string_view message) override {
#endif
    if (text.empty()) text = Cat("line ", line + 1, ", column ", column + 1, ": ", message);
  }
  std::string text;
};

absl::Status ParseText(std::string_view text, pb::Message& message) {
  constexpr int kMaxDepth = 100;  // The binary parser's.
  // Protobuf ends a comment at a line feed alone, and would silently drop the lines that follow a bare CR.
  std::string mended;
  if (text.find('\r') != std::string_view::npos)
    text = mended = absl::StrReplaceAll(ToAbsl(text), {{"\r\n", "\n"}, {"\r", "\n"}});
  FirstError error;
  pb::TextFormat::Parser parser;
  parser.RecordErrorsTo(&error);
  parser.AllowUnknownField(true);
  parser.SetRecursionLimit(kMaxDepth);
  pb::io::ArrayInputStream stream(text.data(), static_cast<int>(text.size()));
  return parser.Parse(&stream, &message) ? absl::OkStatus() : Invalid(error.text);
}

template <class Message>
absl::StatusOr<std::shared_ptr<const Message>> Parse(std::string_view bytes, bool is_text,
                                                     ModelFormat format) {
  pb::ArenaOptions blocks;
  blocks.max_block_size = 1 << 20;
  auto arena = std::make_shared<pb::Arena>(blocks);
  Message* message = Message::default_instance().New(arena.get());
  if (is_text) {
    RETURN_IF_ERROR(ParseText(bytes, *message));
  } else if (!message->ParseFromArray(bytes.data(), static_cast<int>(bytes.size()))) {
    return DataLoss("the ", FormatName(format), " is cut short or damaged");
  }
  return std::shared_ptr<const Message>(arena, message);
}

absl::StatusOr<const proto::MetaGraphDef*> ChooseGraph(const proto::SavedModel& model,
                                                       std::span<const std::string> tags) {
  if (model.meta_graphs().empty()) return Invalid("the SavedModel holds no graph");
  if (tags.empty() && model.meta_graphs_size() == 1) return &model.meta_graphs(0);
  std::set<std::string> wanted(tags.begin(), tags.end());
  if (wanted.empty()) wanted.insert("serve");
  std::vector<std::string> offered;
  for (const proto::MetaGraphDef& meta : model.meta_graphs()) {
    const auto& own = meta.meta_info_def().tags();
    if (std::set<std::string>(own.begin(), own.end()) == wanted) return &meta;
    offered.push_back(absl::StrJoin(own, ","));
  }
  return NotFound("no graph has the tags ", absl::StrJoin(wanted, ","),
                  "; the choices for the option tags are ", absl::StrJoin(offered, " or "));
}

std::optional<std::string> SavedModelIn(const std::filesystem::path& folder) {
  for (const char* name : {"saved_model.pb", "saved_model.pbtxt"}) {
    if (FileSystem().Exists(folder / name)) return folder / name;
  }
  return std::nullopt;
}

// A few models in or not far below a folder, the nearest and then the latest version first.
std::vector<std::string> ModelsBelow(const std::string& folder) {
  constexpr size_t kMaxFolders = 500;
  constexpr size_t kMaxFound = 4;
  const FileSystem files;
  std::vector<std::filesystem::path> folders = {folder};
  std::vector<std::string> found;
  for (size_t i = 0; i < std::min(folders.size(), kMaxFolders) && found.size() < kMaxFound; ++i) {
    if (SavedModelIn(folders[i])) {
      found.push_back(folders[i]);
      continue;
    }
    std::vector<std::string> names = files.List(folders[i]).value_or(std::vector<std::string>());
    std::sort(names.begin(), names.end(), [](const std::string& a, const std::string& b) {
      return a.size() != b.size() ? a.size() > b.size() : a > b;
    });
    for (const std::string& name : names) {
      const std::filesystem::path path = folders[i] / name;
      if (name.ends_with(".pb") || name.ends_with(".pbtxt") || name.ends_with(".meta")) {
        found.push_back(path);
      } else if (!name.starts_with('.') && files.IsFolder(path)) {
        folders.push_back(path);
      }
    }
  }
  found.resize(std::min(found.size(), kMaxFound));
  return found;
}

absl::StatusOr<std::string> FileToRead(const std::string& path) {
  const FileSystem files;
  if (!files.IsFolder(path)) {
    if (files.Exists(path) || !files.Exists(path + ".meta")) return path;
    return NotFound(path, ": no such file; did you mean ", path, ".meta?");
  }
  if (std::optional<std::string> file = SavedModelIn(path)) return *file;
  const std::vector<std::string> near = ModelsBelow(path);
  return NotFound(path, ": the folder holds no saved_model.pb",
                  near.empty() ? "" : Cat("; did you mean ", absl::StrJoin(near, " or "), "?"));
}

}  // namespace

std::string_view FormatName(ModelFormat format) {
  return format == ModelFormat::kGraphDef    ? "GraphDef"
         : format == ModelFormat::kStableHlo ? "StableHLO"
         : format == ModelFormat::kMetaGraph ? "MetaGraph"
                                             : "SavedModel";
}

absl::StatusOr<ModelFile> ParseModelFile(std::string bytes, std::span<const std::string> tags) {
  RETURN_IF_ERROR(DecodeMarkedText(bytes));
  if (bytes.size() > INT_MAX) return TooLarge();
  if (std::optional<JaxExport> exported = ParseJaxExport(bytes))
    return ModelFile{.format = ModelFormat::kStableHlo,
                     .module = std::make_shared<JaxExport>(*std::move(exported))};
  const bool is_text = LooksLikeText(bytes);
  const std::optional<ModelFormat> format = is_text ? TextFormat(bytes) : BinaryFormat(bytes);
  if (!format) {
    const std::optional<std::string_view> other = DescribeForeignFile(bytes);
    return other ? Invalid("not a model: the file is ", *other)
                 : Invalid("not a GraphDef, SavedModel, .meta file or export from JAX, or one cut short");
  }

  ModelFile file{.format = *format};
  if (*format == ModelFormat::kGraphDef) {
    ASSIGN_OR_RETURN(file.graph, Parse<proto::GraphDef>(bytes, is_text, *format));
    file.meta = std::make_shared<proto::MetaGraphDef>();
  } else if (*format == ModelFormat::kMetaGraph) {
    ASSIGN_OR_RETURN(file.meta, Parse<proto::MetaGraphDef>(bytes, is_text, *format));
  } else {
    ASSIGN_OR_RETURN(const auto model, Parse<proto::SavedModel>(bytes, is_text, *format));
    ASSIGN_OR_RETURN(const proto::MetaGraphDef* chosen, ChooseGraph(*model, tags));
    file.meta = {model, chosen};
    // Text loses its unknown fields in parsing, and loading edits the nodes that have custom gradients.
    if (is_text || !chosen->graph_def().library().registered_gradients().empty()) {
      file.saved_model_bytes = [kept = std::make_shared<std::string>(std::move(bytes))] { return *kept; };
    } else {
      file.saved_model_bytes = [model] { return model->SerializeAsString(); };
    }
  }
  if (file.graph == nullptr) file.graph = {file.meta, &file.meta->graph_def()};
  if (file.graph->node().empty()) return Invalid("the graph has no nodes");
  return file;
}

absl::StatusOr<ModelFile> ReadModelFile(const std::string& path, std::span<const std::string> tags) {
  namespace fs = std::filesystem;
  ASSIGN_OR_RETURN(const std::string local, LocalPath(path));
  ASSIGN_OR_RETURN(const std::string name, FileToRead(local));
  std::error_code error;
  if (fs::file_size(name, error) > INT_MAX && !error) return Within(name, TooLarge());
  const fs::path folder = fs::canonical((fs::path(".") / name).parent_path(), error);
  std::shared_ptr<const InputFile> source;
  std::string bytes;
  if (fs::is_regular_file(name, error)) {
    ASSIGN_OR_RETURN(source, FileSystem().OpenDetached(folder / fs::path(name).filename()));
  }
  ASSIGN_OR_RETURN(bytes, source != nullptr ? source->ReadAll() : FileSystem().Read(name));
  absl::StatusOr<ModelFile> file = ParseModelFile(std::move(bytes), tags);
  if (!file.ok()) return Within(name, file.status());
  file->path = name;
  file->folder = folder;
  file->source = std::move(source);
  return file;
}

}  // namespace runnel
