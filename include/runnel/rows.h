// Running a model over tables, records and folders, with a row out for each row in:
//
//   runnel::ScoreRows(plan, {"orders.csv"}, {.rows = {.keep = {"order_id"}}, .out = "scores.csv"});
//
// docs/scoring.md has the formats and the rules of binding. Dataset::Rows reads the same rows as a pipeline.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "runnel/export.h"
#include "runnel/model.h"

namespace runnel {

class Job;

// What is done to a picture or a sound that a numeric input takes, once it is decoded. By default, nothing:
// pixels are from 0 to 255, and samples from -1 to 1.
struct MediaOptions {
  int64_t height = 0;  // With `width`, the size that pictures are stretched to.
  int64_t width = 0;
  std::string resize_method = "bilinear";  // Or "nearest", "bicubic" or "area", as tf.image.resize does them.
  // Each value becomes value * scale + offset. Both have one number, one for each channel, or none.
  std::vector<float> scale = {};
  std::vector<float> offset = {};
  int64_t sample_rate = 0;  // A sound of another is a bad row. 0 stands for that of the first sound.
};

struct RowOptions {
  // "csv", "tsv", "jsonl", "tfrecord", "npy", "npz", "text", or "files" for a row for each file. Without it,
  // a file's suffix and first bytes tell.
  std::string format = {};
  // The columns that fill an input, or a feature of its Examples: by name, or by number from 0.
  std::map<std::string, std::vector<std::string>> bindings = {};
  std::vector<std::string> keep = {};  // Columns to carry along as they were typed.
  // What an empty cell means, by its column's name, or under "" for every column. A column that is named here
  // need not be in the file. A feature of an Example is left out if the meaning is "".
  std::map<std::string, std::string> empty = {};
  int64_t batch_size = 0;  // 0 lets Runnel choose.
  MediaOptions media = {};
};

// Whether `path` names rows, rather than the graph of a pipeline.
RUNNEL_API bool HoldsRows(const std::string& path);

// Writes outputs a batch at a time. Files appear whole at Commit, or not at all.
class RUNNEL_API RowWriter {
 public:
  class Impl;

  // Whether `out` is "-", for the standard output, or ends in .csv, .tsv or .jsonl. Any other is a folder,
  // which gets NAME.npy for each column.
  static bool IsText(const std::string& out);
  // The standard output gets CSV, or JSON Lines if `prints_json`.
  static absl::StatusOr<RowWriter> Create(const std::string& out, std::vector<std::string> kept,
                                          std::vector<TensorInfo> outputs, bool prints_json = false);
  RowWriter(RowWriter&& other) noexcept;
  RowWriter& operator=(RowWriter&& other) noexcept;
  ~RowWriter();

  // A tensor for each kept column and then for each output. A first axis that they all share counts the rows;
  // without one, they make a single row.
  absl::Status Append(std::span<const Tensor> columns);
  absl::Status Commit();

  Impl& impl() const { return *impl_; }  // Runnel's own.

 private:
  explicit RowWriter(std::unique_ptr<Impl> impl);
  std::unique_ptr<Impl> impl_;
};

struct ScoreOptions {
  RowOptions rows = {};
  NamedTensors feeds = {};  // The inputs that are the same for every row.
  std::string out = "-";    // These two are as for RowWriter.
  bool prints_json = false;
  // A .csv or .jsonl file for the rows that cannot be read or scored, with the reasons. Without it, the first
  // of them is the job's error.
  std::string rejects = {};
  // With a job, each rank scores a share, and rank 0 joins them. All must see the same files and folders.
  const Job* job = nullptr;
  // Is told the rows so far, and the share of the input that they are, which is negative if that is unknown.
  std::function<void(int64_t rows, double share)> on_progress = {};
};

struct ScoreCounts {
  int64_t scored = 0;
  int64_t rejected = 0;
};

// Each path is a file, a folder, a pattern such as "day-*.csv", or "-" for the standard input. In a job, only
// rank 0 gets the counts.
RUNNEL_API absl::StatusOr<ScoreCounts> ScoreRows(const Plan& plan, const std::vector<std::string>& paths,
                                                 const ScoreOptions& options = {},
                                                 const RunOptions& run = {});

struct RecordSummary {
  struct Feature {
    std::string name;
    std::vector<DType> dtypes = {};  // One, unless records disagree or none has a value.
    int64_t records = 0;             // That have it.
    int64_t fewest_values = INT64_MAX;
    int64_t most_values = 0;
  };

  int64_t records = 0;  // That were read.
  bool is_whole = false;
  std::vector<Feature> features;   // Sorted by name.
  std::vector<std::string> first;  // As JSON objects, or as strings if they are not Examples.
};

// Looks into a TFRecord file, plain or compressed: at up to `most_read` records, of which it shows
// `most_shown`.
RUNNEL_API absl::StatusOr<RecordSummary> SummarizeRecords(const std::string& path, int64_t most_shown,
                                                          int64_t most_read, const RunOptions& run = {});

}  // namespace runnel
