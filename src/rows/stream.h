// One pass over the rows of some files, a chunk at a time, in level memory.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "rows/decoder.h"
#include "rows/inputs.h"

namespace runnel::rows {

struct RowSpec {
  std::vector<Input> files;
  std::vector<TensorInfo> inputs;
  RowOptions options;
};

// For one thread at a time.
class RowStream {
 public:
  explicit RowStream(RowSpec spec);

  // Moves to the next chunk of records, all from one file, and says whether there is one. Every pass has the
  // same chunks. An error gives up the rest of its file.
  absl::StatusOr<bool> Advance(Context& context);
  absl::Status Decode(Context& context, std::vector<Batch>& batches, std::vector<BadRow>& bad) const {
    return decoder_->Decode(context, records_, batches, bad);
  }

  // These are of the present chunk.
  const Reader& reader() const { return *reader_; }
  const Record& record(int64_t position) const { return records_[position]; }
  std::string FileOf(const BadRow& row) const;
  absl::Status ErrorOf(const BadRow& row) const;  // With its file and line.
  double share() const;                           // Of all the files, or negative.

  // The file, and the chunks of it that have been read.
  std::pair<int64_t, int64_t> position() const { return {file_, chunks_}; }
  // From a new stream, goes to just before that chunk.
  absl::Status Seek(Context& context, int64_t file, int64_t chunks);

 private:
  absl::Status Open(Context& context);
  absl::Status Read(Context& context);
  std::string PathName() const;

  RowSpec spec_;
  MediaDecoders media_;
  std::vector<double> ends_;  // The share of the bytes up to each file's end.
  int64_t file_ = 0;
  int64_t chunks_ = 0;
  std::unique_ptr<Reader> reader_;
  std::unique_ptr<Decoder> decoder_;
  std::vector<Record> records_;
};

}  // namespace runnel::rows
