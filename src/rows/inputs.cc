#include "rows/inputs.h"

#include <re2/re2.h>

#include <algorithm>
#include <filesystem>

#include "core/files.h"
#include "core/status.h"
#include "formats/npy.h"
#include "formats/npz.h"
#include "formats/record_file.h"
#include "formats/sniff.h"
#include "runnel/rows.h"

namespace runnel {
namespace rows {
namespace {

constexpr size_t kSniffedBytes = 4096;

bool IsPipe(const std::string& path) {
  std::error_code ignored;
  return path == "-" || std::filesystem::is_fifo(path, ignored);
}

bool IsPattern(const std::string& path) {
  return path.find_first_of("*?[") != std::string::npos && !FileSystem().Exists(path);
}

Input ParsePath(const std::string& path) {
  static const LazyRE2 kWithPart = {R"((?i)(.*\.(?:csv|tsv|txt|npz)):(.*)|(.*):(header=(?:yes|no)))"};
  Input input{path};
  std::string file, part, any_file, header;
  if (FileSystem().Exists(path) || !RE2::FullMatch(path, *kWithPart, &file, &part, &any_file, &header))
    return input;
  input.path = file + any_file;
  input.column = part + header;
  if (input.column == "header=yes" || input.column == "header=no")
    input.has_header = std::exchange(input.column, "") == "header=yes";
  return input;
}

// All below a folder, in order, but for what is hidden.
absl::Status ListFolder(const std::string& folder, int depth, std::vector<std::string>& files) {
  constexpr int kDeepest = 32;
  if (depth > kDeepest)
    return Invalid(folder, ": folders nest more than ", kDeepest, " deep; does a link lead back up?");
  ASSIGN_OR_RETURN(const std::vector<std::string> names, FileSystem().List(folder));
  for (const std::string& name : names) {
    if (name.starts_with('.') || name == "__MACOSX" || name == "Thumbs.db" || name == "desktop.ini" ||
        name == "_SUCCESS")
      continue;
    const std::string path = Cat(folder, folder.ends_with('/') ? "" : "/", name);
    if (FileSystem().IsFolder(path)) {
      RETURN_IF_ERROR(ListFolder(path, depth + 1, files));
    } else {
      files.push_back(path);
    }
  }
  return absl::OkStatus();
}

bool IsMedia(const std::string& path) { return FormatOfName(path) == "files"; }

absl::StatusOr<Source> OpenSource(const std::string& path, int64_t max_buffer) {
  ASSIGN_OR_RETURN(std::unique_ptr<InputFile> file,
                   IsPipe(path) ? InputFile::OpenPipe(path) : FileSystem().Open(path));
  return Source::Open(std::move(file), max_buffer);
}

// The format that the first bytes prove, or "".
std::string_view FormatOfBytes(std::string_view start) {
  return start.starts_with(kNpyMagic)   ? "npy"
         : start.starts_with(kZipMagic) ? "npz"
         : RecordLength(start)          ? "tfrecord"
                                        : "";
}

ReaderOr OpenFormat(Source source, const Input& input, std::string_view format,
                    std::span<const CsvInput> wanted, Allocator& allocator) {
  ASSIGN_OR_RETURN(const std::string_view start, source.stream().Peek(kSniffedBytes));
  if (format.empty()) format = FormatOfBytes(start);
  const bool is_guessed = format.empty();
  if (is_guessed) format = FormatOfName(input.path);
  if (format == "tfrecord") return OpenRecords(std::move(source));
  if (format == "npy" || format == "npz") return OpenArrays(std::move(source), allocator);
  const std::optional<std::string_view> other =
      start.empty() ? std::nullopt : DescribeForeignFile(start.substr(0, kSniffedBytes));
  if (other && is_guessed) return Invalid("it holds no rows, but is ", *other);
  if (is_guessed && !LooksLikeText(start) &&
      (format.empty() || start.substr(0, kSniffedBytes).find('\0') != std::string_view::npos))
    return Invalid("it is not text in UTF-8, a TFRecord file or a NumPy file");
  const size_t first = start.find_first_not_of(" \t\r\n");
  const bool takes_lines = wanted[0].dtype == DType::kString && !input.has_header && input.column.empty();
  if (is_guessed && (format.empty() || (format == "text" && !takes_lines)))
    format =
        first != std::string_view::npos && (start[first] == '{' || start[first] == '[') ? "jsonl" : "csv";
  if (format == "jsonl") return OpenJson(std::move(source));
  if (format == "text") return OpenText(std::move(source));
  return OpenTable(std::move(source), {format == "tsv" ? '\t' : ',', input.has_header}, wanted);
}

}  // namespace

std::string_view FormatOfName(std::string_view path) {
  // Pictures and sounds that Runnel cannot decode are here too, so that they are reported and not passed
  // over.
  struct Suffix {
    LazyRE2 pattern;
    std::string_view format;
  };
  static const Suffix kFormats[] = {
      {{R"((?i)\.csv(\.gz)?$)"}, "csv"},
      {{R"((?i)\.(tsv|tab)(\.gz)?$)"}, "tsv"},
      {{R"((?i)\.(jsonl?|ndjson)(\.gz)?$)"}, "jsonl"},
      {{R"((?i)\.(txt|text)(\.gz)?$)"}, "text"},
      {{R"((?i)\.np[yz]$)"}, "npy"},
      {{R"((?i)\.(tfrecords?|tfrec)(-\d+-of-\d+)?(\.gz|\.z|\.zlib)?$)"}, "tfrecord"},
      {{R"((?i)\.(jpe?g|jfif|png|gif|bmp|webp|tiff?|hei[cf]|avif|wav|mp3|flac|ogg|opus|m4a)$)"}, "files"}};
  for (const auto& [pattern, format] : kFormats) {
    if (RE2::PartialMatch({path.data(), path.size()}, *pattern)) return format;
  }
  return "";
}

bool StartsWithRecord(const std::string& path) {
  if (IsPipe(path)) return false;
  const absl::StatusOr<Source> source = OpenSource(path, INT32_MAX);
  return source.ok() && RecordLength(source->stream().Peek(kRecordHeaderSize).value_or("")).has_value();
}

absl::StatusOr<std::vector<Input>> ListInputs(const std::vector<std::string>& paths,
                                              const std::string& format) {
  constexpr std::string_view kNames[] = {"",    "csv", "tsv",  "jsonl", "tfrecord",
                                         "npy", "npz", "text", "files"};
  if (std::count(std::begin(kNames), std::end(kNames), format) == 0)
    return Invalid("the format must be csv, tsv, jsonl, tfrecord, npy, npz, text or files, but is ", format);
  if (paths.empty()) return Invalid("no file of rows is named");
  std::vector<Input> inputs;
  for (const std::string& given : paths) {
    Input input = ParsePath(given);
    std::vector<std::string> matches = {input.path}, files;
    const bool is_pattern = IsPattern(input.path);
    if (is_pattern) {
      ASSIGN_OR_RETURN(matches, FileSystem().Match(input.path));
      // As in a shell.
      if (!std::filesystem::path(input.path).filename().native().starts_with('.'))
        std::erase_if(matches, [](const std::string& path) {
          return std::filesystem::path(path).filename().native().starts_with('.');
        });
    }
    bool has_folder = false;
    for (const std::string& match : matches) {
      if (!FileSystem().IsFolder(match)) {
        files.push_back(match);
        continue;
      }
      has_folder = true;
      RETURN_IF_ERROR(ListFolder(match, 0, files));
    }
    // Labels and notes often lie among pictures.
    if (has_folder && format.empty() && std::any_of(files.begin(), files.end(), IsMedia))
      std::erase_if(files, [](const std::string& path) { return !IsMedia(path); });
    if (files.empty()) return NotFound(given, is_pattern ? ": no file matches" : ": the folder has no files");
    for (std::string& file : files) {
      if (format == "files" || (format.empty() && IsMedia(file))) {
        if (inputs.empty() || inputs.back().files.empty()) inputs.push_back({given});
        inputs.back().files.push_back(std::move(file));
      } else {
        input.path = std::move(file);
        inputs.push_back(input);
      }
    }
  }
  return inputs;
}

ReaderOr OpenInput(const Input& input, const std::string& format, std::span<const CsvInput> wanted,
                   Allocator& allocator) {
  if (!input.files.empty()) return OpenFiles(input.files, allocator);
  const int64_t max_buffer = std::max<int64_t>(allocator.budget() / 4, 4 << 20);
  ASSIGN_OR_RETURN(
      Source source,
      input.contents
          ? Source::Open(InputFile::InMemory(input.path, *input.contents, input.contents), max_buffer)
          : OpenSource(input.path, max_buffer));
  return OpenFormat(std::move(source), input, format, wanted, allocator);
}

}  // namespace rows

bool HoldsRows(const std::string& path) {
  static const LazyRE2 kGraphText = {R"(^\s*(#.*\s+)*(node|library|versions)\s*:?\s*[{<])"};
  const std::string file = rows::ParsePath(path).path;
  if (file == "-" || rows::IsPattern(file)) return true;
  if (FileSystem().IsFolder(file))
    return !FileSystem().Exists(file + "/saved_model.pb") &&
           !FileSystem().Exists(file + "/saved_model.pbtxt");
  const std::string_view format = rows::FormatOfName(file);
  if (!format.empty() && format != "text") return true;
  if (rows::IsPipe(file) || file.ends_with(".pb") || file.ends_with(".pbtxt")) return !format.empty();
  const absl::StatusOr<rows::Source> source = rows::OpenSource(file, INT32_MAX);
  if (!source.ok()) return !format.empty();
  const std::string_view start =
      source->stream().Peek(rows::kSniffedBytes).value_or("").substr(0, rows::kSniffedBytes);
  return !rows::FormatOfBytes(start).empty() ||
         ((!format.empty() || LooksLikeText(start)) && !RE2::PartialMatch(std::string(start), *kGraphText));
}

}  // namespace runnel
