// From the records of one file to batches of a model's inputs.
#pragma once

#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "rows/binding.h"
#include "rows/media.h"

namespace runnel::rows {

// Good rows whose values have the same shapes.
struct Batch {
  // With a first axis for the rows. That is an axis more than an input has which takes one row at a time.
  std::vector<Tensor> inputs;
  std::vector<Tensor> kept;      // Vectors of KeptText.
  std::vector<int64_t> records;  // Their positions in the chunk.
};

struct BadRow {
  int64_t record;
  absl::Status cause;
};

// The decoder of each input, made when it is first needed. Thread-safe.
class MediaDecoders {
 public:
  explicit MediaDecoders(MediaOptions options) : options_(std::move(options)) {}
  absl::StatusOr<const MediaDecoder*> For(Context& context, const TensorInfo& input);
  // An error if the options change pictures or sounds, and none has been met.
  absl::Status CheckUsed();

 private:
  const MediaOptions options_;
  std::mutex mutex_;
  std::map<std::string, std::unique_ptr<MediaDecoder>> decoders_;
};

class Decoder {
 public:
  // The reader and `media` must outlive it.
  Decoder(const Reader& reader, ColumnBinding binding, MediaDecoders& media)
      : reader_(reader), binding_(std::move(binding)), media_(media) {}

  // Learns from the file's first records how a row fits each input.
  absl::Status Probe(Context& context, std::span<const Record> records);
  // Fails only for what is no row's fault.
  absl::Status Decode(Context& context, std::span<const Record> records, std::vector<Batch>& batches,
                      std::vector<BadRow>& bad) const;

 private:
  struct Fit {
    bool is_known = false;
    bool is_batched = true;      // Otherwise a row is the whole input.
    std::optional<Shape> fixed;  // Of every row, where each cell holds one value.
  };
  struct Columns;

  absl::StatusOr<Cell> CellOf(const Cells& cells, const BoundColumn& column, DType dtype) const;
  absl::StatusOr<Tensor> ValuesOf(Context& context, const Cells& cells, const BoundValue& target) const;
  absl::StatusOr<std::string> ExampleOf(Context& context, const Cells& cells, const BoundValue& input) const;
  absl::Status DecodeRow(Context& context, const Cells& cells, int64_t row, Columns& columns) const;
  absl::Status AddBatch(Context& context, const Columns& columns, std::vector<int64_t> rows,
                        std::vector<Batch>& batches) const;

  const Reader& reader_;
  const ColumnBinding binding_;
  MediaDecoders& media_;
  std::vector<Fit> fits_ = std::vector<Fit>(binding_.inputs.size());
};

// Whether an error says that the job must stop, and not that a row is bad.
bool EndsJob(const absl::Status& status);

}  // namespace runnel::rows
