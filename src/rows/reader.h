// The records of one file, and the cells of a record, whatever the format.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "runnel/tensor.h"

namespace runnel::rows {

// What a record holds under one column. It points into its reader or its record's Cells.
struct Cell {
  enum class Kind : uint8_t {
    kEmpty,
    kTable,    // Text of a table, in which a number may have a decimal comma.
    kQuoted,   // The same with its quotes still doubled.
    kText,     // UTF-8.
    kBytes,    // A file's or a record's.
    kJson,     // A value.
    kFeature,  // A serialized tf.train.Feature.
    kArray,    // Row `row` of `array`.
  };

  Kind kind = Kind::kEmpty;
  std::string_view bytes = {};
  const Tensor* array = nullptr;
  int64_t row = 0;
};

// One thread's room for taking records apart.
struct Cells {
  std::vector<Cell> cells;  // One for each column.
  std::string storage;
};

struct Record {
  std::string_view bytes;
  int64_t place = 0;  // Its line, or its number from 1.
  bool has_quotes = false;
};

struct ReadLimits {
  int64_t records;
  int64_t bytes;  // Reading stops once it has passed these.
};

class Reader {
 public:
  struct Traits {
    std::string_view unit = "line";  // What a record's place counts. Empty where each is a file.
    bool is_ordered = false;         // The columns have an order, which may be that of an input's values.
    bool is_typed = false;           // Cells are not all text.
    bool is_open = false;            // Later records may have columns that the first ones lack.
    bool is_empty = false;           // It is open and has no records, so any columns will do.
    int whole = -1;                  // The column that is the record itself.
    int first_data = 0;              // Columns before it only label the rows.
  };

  virtual ~Reader() = default;

  const Traits& traits() const { return traits_; }
  const std::vector<std::string>& columns() const { return columns_; }  // A name may be empty.
  bool has_decimal_commas() const { return has_decimal_commas_; }

  // Only for an open format. Returns the new column.
  int AddColumn(std::string name) {
    columns_.push_back(std::move(name));
    return static_cast<int>(columns_.size()) - 1;
  }
  // Comes before the first read, with the columns that will be used, and those of them that are numbers.
  virtual absl::Status Select(const std::vector<int>& used, const std::vector<int>& numeric) = 0;
  // Gives the next records, which last until the next call, and none at the end. An error ends the file.
  virtual absl::Status Read(ReadLimits limits, std::vector<Record>& records) = 0;
  // Sets the cells of the used columns at least. An error is that record's alone. Thread-safe.
  virtual absl::Status Split(const Record& record, Cells& out) const = 0;
  // For the list of bad rows.
  virtual std::string TextOf(const Record& record) const { return std::string(record.bytes); }
  // Of the file that has been read, or negative.
  virtual double share() const = 0;

 protected:
  Traits traits_;
  std::vector<std::string> columns_;
  bool has_decimal_commas_ = false;
};

}  // namespace runnel::rows
