#include "fuzz/targets.h"

#include "api/sessions.h"
#include "executor/session.h"
#include "formats/byte_reader.h"
#include "formats/checkpoint.h"
#include "formats/crc32c.h"
#include "formats/csv_feed.h"
#include "formats/json_feed.h"
#include "formats/npy.h"
#include "formats/npz.h"
#include "formats/record_file.h"
#include "fuzz/specimen.h"
#include "ops/image/codecs.h"
#include "ops/tokenizers/sentencepiece.h"
#include "rows/stream.h"
#include "rows/text.h"
#include "runnel/tensor_io.h"
#include "runnel/testing.h"

namespace runnel::fuzz {
namespace {

constexpr DType kFeedDTypes[] = {DType::kFloat32, DType::kInt64,     DType::kString, DType::kBool,
                                 DType::kUInt8,   DType::kComplex64, DType::kFloat16};

Context NewContext() {
  static const std::shared_ptr<Session> kSession = NewSession(Confined()).value();
  return Context(kSession->environment(), Briefly());
}

std::string_view TakeFile(std::string_view& input) {
  const std::string_view file = input.substr(0, input.find(kNextFile));
  input.remove_prefix(std::min(file.size() + kNextFile.size(), input.size()));
  return file;
}

// Mends the checksums of a table with one block of data, since no mutation would get past them.
std::string Mended(std::string_view bytes) {
  constexpr size_t kFooter = 48, kTrailer = 5;
  std::string table(bytes);
  if (table.size() < kFooter) return table;
  ByteReader footer(bytes.substr(bytes.size() - kFooter));
  const uint64_t data_end = footer.Varint();
  footer.Varint();
  const uint64_t index = footer.Varint(), index_size = footer.Varint();
  for (const auto& [start, size] :
       {std::pair(uint64_t{0}, data_end - kTrailer), std::pair(index, index_size)}) {
    if (std::max(start, size) > table.size() || start + size + kTrailer > table.size()) continue;
    const uint32_t crc = MaskCrc(Crc32c(bytes.substr(start, size + 1)));
    std::memcpy(&table[start + size + 1], &crc, sizeof crc);
  }
  return table;
}

void FuzzCheckpoint(std::string_view input) {
  const std::string table = Mended(TakeFile(input));
  WriteFiles({{input.empty() ? "c" : "c.index", table}, {"c.data-00000-of-00001", input}});
  const absl::StatusOr<Checkpoint> checkpoint = Checkpoint::Open(FileSystem(), "c");
  if (!checkpoint.ok()) return;
  Context context = NewContext();
  for (const auto& [key, entry] : checkpoint->entries()) {
    if (entry.dtype.ok()) checkpoint->Read(context, {.key = key, .dtype = *entry.dtype}).IgnoreError();
  }
}

void FuzzModel(std::string_view input) {
  const std::string_view graph = TakeFile(input);
  const std::string index = Mended(TakeFile(input));
  WriteFiles({{"saved_model.pb", graph},
              {"variables/variables.index", index},
              {"variables/variables.data-00000-of-00001", input}});
  const RunOptions run = Briefly();
  const absl::StatusOr<Model> model = Model::Load(".", {.session = Confined()}, run);
  if (!model.ok()) return;
  model->Describe();
  const absl::StatusOr<Plan> plan = model->Compile({}, run);
  if (plan.ok()) plan->Explain({}, run).IgnoreError();
}

void FuzzStableHlo(std::string_view input) {
  WriteFiles({{"module", input}});
  const RunOptions run = Briefly();
  const absl::StatusOr<Model> model = Model::Load("module", {.session = Confined()}, run);
  if (!model.ok()) return;
  model->Describe();
  const absl::StatusOr<Plan> plan = model->Compile({}, run);
  if (!plan.ok()) return;
  NamedTensors feeds;
  for (const TensorInfo& spec : plan->inputs()) {
    Shape shape = spec.shape.has_rank() ? spec.shape : Shape();
    for (int axis = 0; axis < shape.rank(); ++axis) shape[axis] = shape[axis] < 0 ? 4 : shape[axis];
    constexpr int64_t kLargestFeed = 1 << 16;
    if (shape.num_elements() < 0 || shape.num_elements() > kLargestFeed) return;
    const absl::StatusOr<Tensor> zeros = Tensor::Zeros(spec.dtype, shape);
    if (!zeros.ok()) return;
    feeds.Add(spec.name, *zeros);
  }
  plan->Run(feeds, run).IgnoreError();
}

// Gives one input to every op that reads a tokenizer's model.
void FuzzTokenizers(std::string_view input) {
  const std::string file(TakeFile(input));
  Context context = NewContext();
  const auto recipe = [&](int which) -> Recipe {
    return [&, which](Builder& builder, const Values& /*args*/) {
      const Value texts = builder.Const(Tensor::Vector<std::string>(
          {std::string(input), "The cats  sat, unaffable!", "## ##s café 東京\xff", ""}));
      const Value model = builder.Const(Tensor::Vector(std::vector<uint8_t>(file.begin(), file.end())));
      const Value ids = IntsConst(builder, {0, 3, 5, 2, 1}, DType::kInt32),
                  splits = IntsConst(builder, {0, 2, 5});
      const Value yes = builder.Const(Tensor::Scalar(true)), no = Not(yes),
                  alpha = builder.Const(Tensor::Scalar(0.5F));
      const Value counts = IntsConst(builder, {0, 1, -1, 3}, DType::kInt32);
      if (which == 0) return builder.Lower("FastWordpieceTokenizeWithOffsets", {texts, model});
      if (which == 1) return builder.Lower("TFText>FastWordpieceDetokenize", {ids, splits, model});
      if (which == 2) return builder.Lower("FastBertNormalize", {texts, model}, {{"get_offsets", true}});
      if (which == 3)
        return builder.Lower("TFText>FastSentencepieceTokenize", {model, texts, counts, alpha, yes, yes, no});
      if (which == 4) return builder.Lower("TFText>FastSentencepieceDetokenize", {model, ids, splits});
      const Value handle = builder.Const(ResourceTensor(OrThrow(tokenizers::SentencePieceModel::Read(file))));
      if (which == 5) return builder.Lower("SentencepieceDetokenizeOp", {handle, ids, splits, no, no, yes});
      return builder.Lower("SentencepieceTokenizeWithOffsetsOp", {handle, texts, counts, alpha, no, no, no},
                           {{"out_type", DType::kString}});
    };
  };
  constexpr int kOps = 7;
  for (int which = 0; which < kOps; ++which) {
    const auto graph = BuildGraph(context, {}, recipe(which), {.optimize = false});
    const auto kernel = graph.ok() ? context.Compile(**graph) : graph.status();
    std::vector<Tensor> results(graph.ok() ? (*graph)->results.size() : 0);
    if (kernel.ok()) (*kernel)->Run(context, {}, results).IgnoreError();
  }
}

void FuzzNumPy(std::string_view input) {
  const Allocator::Owner allocator = Allocator::Create(Confined().max_memory);
  TensorFromNpy(input, *allocator).IgnoreError();
  TensorFromNpz(input, "x", /*or_only=*/true, *allocator).IgnoreError();
}

void FuzzJson(std::string_view input) {
  for (const DType dtype : kFeedDTypes) {
    std::string printed;
    if (const absl::StatusOr<Tensor> tensor = TensorFromJson(input, dtype);
        tensor.ok() && tensor->size() <= std::ssize(input)) {
      AppendJson(*tensor, printed).IgnoreError();
    }
  }
}

void FuzzCsv(std::string_view input) {
  for (const DType dtype : kFeedDTypes) {
    const CsvInput column{"x", dtype};
    for (const CsvOptions& options : {CsvOptions(), CsvOptions{.has_header = false}})
      TensorsFromCsv(input, options, {&column, 1}, *Allocator::Create(0)).IgnoreError();
  }
}

// Reads the input as rows of that format, for several kinds of model, and writes them out again.
void FuzzRows(std::string_view input, const char* format) {
  const int64_t open = Shape::kUnknown;
  const TensorInfo examples{
      "e", "", DType::kString, {open}, {{"x", "", DType::kFloat32, {}}, {"id", "", DType::kString, {open}}}};
  const TensorInfo inputs[] = {
      {"x", "", DType::kFloat32, {open}},     {"x", "", DType::kString, {open}},
      {"x", "", DType::kInt64, {open, open}}, {"x", "", DType::kUInt8, {open, 1, 1, 3}},
      {"v", "", DType::kFloat16, {2}},        examples};
  const auto contents = std::make_shared<std::string>(input);
  Context context = NewContext();
  for (const TensorInfo& info : inputs) {
    RowOptions options{.format = format};
    if (input.find("id") != std::string_view::npos) options.keep = {"id"};
    if (input.size() % 2 == 1) options.empty = {{"", "0"}};
    rows::RowStream stream({{{.path = "rows", .contents = contents}}, {info}, options});
    while (stream.Advance(context).value_or(false)) {
      std::vector<rows::Batch> batches;
      std::vector<rows::BadRow> bad;
      if (!Catching([&] { return stream.Decode(context, batches, bad); }).ok()) break;
      for (const rows::BadRow& row : bad) stream.reader().TextOf(stream.record(row.record));
      for (rows::Batch& batch : batches) {
        const size_t json_columns = stream.reader().traits().is_typed ? batch.kept.size() : 0;
        batch.kept.push_back(batch.inputs[0]);
        std::string text;
        for (const char separator : {',', rows::RowFormat::kJson})
          rows::RowFormat(separator, {"a", "b"})
              .Append(batch.kept, json_columns, 0, std::ssize(batch.records), text);
      }
    }
  }
}

// Each "file" of the input becomes a record, since no mutation would get past the checksums.
void FuzzExampleRows(std::string_view input) {
  FuzzRows(input, "tfrecord");
  std::string file;
  while (!input.empty()) {
    const std::string_view record = TakeFile(input);
    AppendFixed<uint64_t>(file, record.size());
    AppendFixed(file, RecordChecksum(std::string_view(file).substr(file.size() - sizeof(uint64_t))));
    AppendFixed(file += record, RecordChecksum(record));
  }
  FuzzRows(file, "tfrecord");
}

void FuzzRecords(std::string_view input) {
  using enum Compression;
  WriteFiles({{"records", input}});
  for (const Compression compression : {kNone, kZlib, kGzip, kSnappy}) {
    const auto read_all = [&](const auto& read) {
      constexpr int kMostRecords = 200;
      InputStream stream(FileSystem().Open("records").value(), compression, 1 << 20);
      for (int i = 0; i < kMostRecords; ++i) {
        if (!read(stream).value_or(false)) break;
      }
    };
    std::string_view record;
    CsvReader csv(',', /*use_quotes=*/true);
    read_all([&](InputStream& stream) { return ReadTfRecord(stream, record); });
    read_all([&](InputStream& stream) { return ReadLine(stream, record); });
    read_all([&](InputStream& stream) { return csv.Read(stream); });
  }
}

void FuzzMedia(std::string_view input) {
  Context context = NewContext();
  const auto channels = static_cast<int>(input.size() % 5);
  if (input.starts_with("BM")) {
    DecodeBmp(context, input, channels).IgnoreError();
  } else if (input.starts_with("GIF")) {
    DecodeGif(context, input, channels == 0).IgnoreError();
  } else if (input.starts_with("\x89PNG")) {
    DecodePng(context, input, channels, channels == 1 ? DType::kUInt16 : DType::kUInt8).IgnoreError();
  } else if (input.find("WEBP") == 8) {
    DecodeWebp(context, input).IgnoreError();
  } else if (input.starts_with("RIFF")) {
    RunOp("DecodeWav", {Tensor::Scalar(std::string(input))}, {}, Confined()).IgnoreError();
  } else {
    DecodeJpeg(context, input, {.channels = channels, .recover_truncated = channels == 3}).IgnoreError();
  }
}

void FuzzSpecimen(std::string_view input) { RunSpecimen(input); }

}  // namespace

std::span<const Target> Targets() {
  static constexpr Target kTargets[] = {
      {"graph", FuzzSpecimen, MutateGraph},
      {"text", FuzzSpecimen, MutateStrings},
      {"state", FuzzSpecimen, MutateState},
      {"model", FuzzModel},
      {"stablehlo", FuzzStableHlo},
      {"tokenizers", FuzzTokenizers},
      {"checkpoint", FuzzCheckpoint},
      {"records", FuzzRecords},
      {"media", FuzzMedia},
      {"numpy", FuzzNumPy},
      {"json", FuzzJson},
      {"csv", FuzzCsv},
      {"table_rows", [](std::string_view input) { FuzzRows(input, input.size() % 8 == 0 ? "text" : ""); }},
      {"json_rows", [](std::string_view input) { FuzzRows(input, "jsonl"); }},
      {"example_rows", FuzzExampleRows},
      {"array_rows", [](std::string_view input) { FuzzRows(input, "npy"); }}};
  return kTargets;
}

}  // namespace runnel::fuzz
