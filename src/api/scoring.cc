// ScoreRows: reading, running and writing, in one process or in each of a job's.
#include <algorithm>
#include <filesystem>

#include "absl/cleanup/cleanup.h"
#include "api/plan_impl.h"
#include "api/row_runner.h"
#include "api/row_writer.h"
#include "formats/byte_reader.h"
#include "formats/record_file.h"
#include "ops/data/graph_def.h"
#include "rows/stream.h"
#include "runnel/distributed.h"

namespace runnel {
namespace {

// Columns on their way to a file.
struct ScoredPiece {
  enum Kind : int32_t { kRows, kRowsWithJson, kRejects, kEndOfChunk };

  Kind kind;
  std::vector<Tensor> columns = {};
};
using PieceSink = FunctionRef<absl::Status(const ScoredPiece&)>;

bool IsSameFile(const std::string& a, const std::string& b) {
  std::error_code ignored;
  const auto resolved = [&](const std::string& path) {
    return std::filesystem::weakly_canonical(std::filesystem::absolute(path, ignored), ignored);
  };
  return a != "-" && b != "-" && !a.empty() && !b.empty() && resolved(a) == resolved(b);
}

absl::Status CheckPlaces(const std::vector<rows::Input>& files, const ScoreOptions& options) {
  if (!options.rejects.empty() && (!RowWriter::IsText(options.rejects) || options.rejects == "-"))
    return Invalid("the file of rejects must end in .csv, .tsv or .jsonl, but is ", options.rejects);
  if (IsSameFile(options.out, options.rejects))
    return Invalid(options.out, " cannot take both the rows and the rejects");
  for (const rows::Input& file : files) {
    if (IsSameFile(file.path, options.out) || IsSameFile(file.path, options.rejects))
      return Invalid(file.path, " is read, so it cannot be written too");
    if (options.job != nullptr && options.job->size() > 1 && (file.path == "-" || options.out == "-"))
      return Invalid("the ranks of a job cannot share the standard input or output");
  }
  return absl::OkStatus();
}

// The rows' file and the rejects'.
class ScoreFiles {
 public:
  absl::Status Open(const Plan& plan, const ScoreOptions& options) {
    kept_ = options.rows.keep.size();
    ASSIGN_OR_RETURN(rows_,
                     RowWriter::Create(options.out, options.rows.keep, plan.outputs(), options.prints_json));
    if (options.rejects.empty()) return absl::OkStatus();
    ASSIGN_OR_RETURN(rejects_, RowWriter::Create(options.rejects, {"file", "line", "reason", "row"}, {}));
    return absl::OkStatus();
  }

  absl::Status Append(const Context& context, const ScoredPiece& piece) {
    if (piece.kind == ScoredPiece::kEndOfChunk) return absl::OkStatus();
    const bool is_rejected = piece.kind == ScoredPiece::kRejects;
    (is_rejected ? counts_.rejected : counts_.scored) += piece.columns[0].dim(0);
    return (is_rejected ? rejects_ : rows_)
        ->impl()
        .Append(piece.columns, piece.kind == ScoredPiece::kRowsWithJson ? kept_ : 0, &context);
  }

  // The rows come last, so that they never appear without the list of those that they lack.
  absl::StatusOr<ScoreCounts> Commit() {
    RETURN_IF_ERROR(rows_->impl().Finish());
    if (rejects_) RETURN_IF_ERROR(rejects_->Commit());
    RETURN_IF_ERROR(rows_->Commit());
    return counts_;
  }

 private:
  std::optional<RowWriter> rows_, rejects_;
  size_t kept_ = 0;
  ScoreCounts counts_;
};

ScoredPiece RejectsOf(const rows::RowStream& stream, const std::vector<rows::BadRow>& bad) {
  std::vector<std::string> files, reasons, texts;
  std::vector<int64_t> lines;
  for (const rows::BadRow& row : bad) {
    files.push_back(stream.FileOf(row));
    lines.push_back(stream.record(row.record).place);
    reasons.push_back(Printable(ToStd(row.cause.message())));
    texts.push_back(stream.reader().TextOf(stream.record(row.record)));
  }
  return {ScoredPiece::kRejects,
          {Tensor::Vector(files), Tensor::Vector(lines), Tensor::Vector(reasons), Tensor::Vector(texts)}};
}

// Scores this rank's chunks. `advance` is told the rows so far and their share.
absl::Status ScoreShare(Context& context, const Plan& plan, std::vector<rows::Input> files,
                        const ScoreOptions& options, PieceSink sink,
                        FunctionRef<absl::Status(int64_t, double)> advance) {
  std::vector<Tensor> feeds;
  rows::RowSpec spec{std::move(files), {}, options.rows};
  for (const TensorInfo& input : plan.inputs()) {
    const Tensor* feed = options.feeds.Find(input.name);
    feeds.push_back(feed != nullptr ? *feed : Tensor());
    if (feed == nullptr) spec.inputs.push_back(input);
  }
  if (feeds.size() != spec.inputs.size() + options.feeds.size())
    return NotFound("a feed names no input of the plan");
  rows::RowStream stream(std::move(spec));
  RowRunner runner(plan, std::move(feeds), options.rows.batch_size);
  const bool goes_on = !options.rejects.empty();
  for (int64_t chunk = 0, done = 0;; ++chunk) {
    ASSIGN_OR_RETURN(const bool more, stream.Advance(context));
    if (!more) return absl::OkStatus();
    if (options.job != nullptr && chunk % options.job->size() != options.job->rank()) continue;
    std::vector<rows::Batch> batches;
    std::vector<rows::BadRow> bad;
    RETURN_IF_ERROR(stream.Decode(context, batches, bad));
    const auto kind = stream.reader().traits().is_typed ? ScoredPiece::kRowsWithJson : ScoredPiece::kRows;
    for (size_t i = 0; i < batches.size() && (goes_on || bad.empty()); ++i) {
      RETURN_IF_ERROR(runner.Run(context, batches[i], goes_on, bad, [&](std::vector<Tensor> columns) {
        RETURN_IF_ERROR(advance(done += columns[0].dim(0), stream.share()));
        return sink({kind, std::move(columns)});
      }));
    }
    std::sort(bad.begin(), bad.end(),
              [](const rows::BadRow& a, const rows::BadRow& b) { return a.record < b.record; });
    if (!bad.empty()) RETURN_IF_ERROR(goes_on ? sink(RejectsOf(stream, bad)) : stream.ErrorOf(bad[0]));
    RETURN_IF_ERROR(sink({ScoredPiece::kEndOfChunk}));
  }
}

// A rank's part is a TFRecord file. Each piece is a record of its kind and size, and then one for each
// column.
std::string PartPath(const std::string& out, int rank) {
  const std::filesystem::path path = std::filesystem::path(out + "/").parent_path();
  return path.parent_path() / Cat('.', path.filename().native(), ".part-", rank);
}

absl::Status WritePiece(OutputStream& part, const ScoredPiece& piece) {
  std::string header;
  AppendFixed<int32_t>(header, piece.kind);
  AppendFixed<uint64_t>(header, piece.columns.size());
  RETURN_IF_ERROR(WriteTfRecord(part, header));
  for (const Tensor& column : piece.columns) {
    ASSIGN_OR_RETURN(const std::string bytes, data::EncodeTensor(column));
    RETURN_IF_ERROR(WriteTfRecord(part, bytes));
  }
  return absl::OkStatus();
}

absl::Status JoinParts(Context& context, const ScoreOptions& options, ScoreFiles& files) {
  std::vector<std::unique_ptr<InputStream>> parts;
  for (int rank = 0; rank < options.job->size(); ++rank) {
    ASSIGN_OR_RETURN(std::unique_ptr<InputFile> file, FileSystem().OpenDetached(PartPath(options.out, rank)));
    parts.push_back(std::make_unique<InputStream>(std::move(file), Compression::kNone, INT64_MAX));
  }
  for (size_t rank = 0;;) {
    RETURN_IF_ERROR(context.CheckInterrupt());
    std::string_view record;
    ASSIGN_OR_RETURN(const bool more, ReadTfRecord(*parts[rank], record));
    if (!more) break;
    ByteReader header(record);
    ScoredPiece piece{static_cast<ScoredPiece::Kind>(header.Fixed<int32_t>())};
    for (const auto count = header.Fixed<uint64_t>(); piece.columns.size() < count;) {
      RETURN_IF_ERROR(ReadTfRecord(*parts[rank], record).status());
      ASSIGN_OR_RETURN(piece.columns.emplace_back(), data::DecodeTensor(context, record));
    }
    RETURN_IF_ERROR(files.Append(context, piece));
    if (piece.kind == ScoredPiece::kEndOfChunk) rank = (rank + 1) % parts.size();
  }
  const auto has_more = [](const std::unique_ptr<InputStream>& part) {
    return !part->Peek(1).value_or("").empty();
  };
  return std::any_of(parts.begin(), parts.end(), has_more)
             ? FailedPrecondition("the ranks did not all read the same rows")
             : absl::OkStatus();
}

absl::StatusOr<ScoreCounts> ScoreInJob(Context& context, const Plan& plan, std::vector<rows::Input> inputs,
                                       const ScoreOptions& options) {
  const Job& job = *options.job;
  ScoreFiles files;
  if (job.rank() == 0) RETURN_IF_ERROR(files.Open(plan, options));
  const std::string path = PartPath(options.out, job.rank());
  ASSIGN_OR_RETURN(std::unique_ptr<OutputFile> file, FileSystem().Create(path));
  OutputStream part(std::move(file), Compression::kNone);
  const absl::Cleanup remove = [&] { FileSystem().Remove(path).IgnoreError(); };
  int64_t scored = 0;
  auto reported_at = std::chrono::steady_clock::now();
  const auto advance = [&](int64_t done, double share) -> absl::Status {
    scored = done;
    if (std::chrono::steady_clock::now() < reported_at + std::chrono::milliseconds(20))
      return absl::OkStatus();
    reported_at = std::chrono::steady_clock::now();
    ASSIGN_OR_RETURN(const std::optional<int64_t> sum, job.Report(done));
    if (sum && options.on_progress) options.on_progress(*sum, share);
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(ScoreShare(
      context, plan, std::move(inputs), options,
      [&](const ScoredPiece& piece) { return WritePiece(part, piece); }, advance));
  RETURN_IF_ERROR(part.Commit());
  RETURN_IF_ERROR(job.Finish(
      scored, [](int64_t /*sum*/) {}, context.run_options()));
  absl::StatusOr<ScoreCounts> counts = ScoreCounts();
  if (job.rank() == 0) {
    const absl::Status joined = JoinParts(context, options, files);
    counts = joined.ok() ? files.Commit() : joined;
  }
  RETURN_IF_ERROR(job.Agree(counts.status(), context.run_options()));
  return counts;
}

absl::StatusOr<ScoreCounts> Score(const Plan& plan, const std::vector<std::string>& paths,
                                  ScoreOptions options, const RunOptions& run) {
  if (plan.outputs().empty()) return Invalid("the plan has no outputs to write");
  ASSIGN_OR_RETURN(std::vector<rows::Input> inputs, rows::ListInputs(paths, options.rows.format));
  RETURN_IF_ERROR(CheckPlaces(inputs, options));
  // Nothing else would tell which row is whose.
  if (options.rows.keep.empty() && std::all_of(inputs.begin(), inputs.end(),
                                               [](const rows::Input& input) { return !input.files.empty(); }))
    options.rows.keep = {"file"};
  Context context(plan.impl().session->environment(), run);
  if (options.job != nullptr && options.job->size() > 1)
    return ScoreInJob(context, plan, std::move(inputs), options);
  ScoreFiles files;
  RETURN_IF_ERROR(files.Open(plan, options));
  const auto advance = [&](int64_t done, double share) {
    if (options.on_progress) options.on_progress(done, share);
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(ScoreShare(
      context, plan, std::move(inputs), options,
      [&](const ScoredPiece& piece) { return files.Append(context, piece); }, advance));
  return files.Commit();
}

}  // namespace

absl::StatusOr<ScoreCounts> ScoreRows(const Plan& plan, const std::vector<std::string>& paths,
                                      const ScoreOptions& options, const RunOptions& run) {
  absl::StatusOr<ScoreCounts> counts = Catching([&] { return Score(plan, paths, options, run); });
  if (!counts.ok() && options.job != nullptr) return options.job->Agree(counts.status(), run);
  return counts;
}

}  // namespace runnel
