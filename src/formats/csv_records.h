// The records of a table that a user gives as a feed. A graph's CSV ops follow TensorFlow's rules instead.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"

namespace runnel {

struct CsvCell {
  std::string_view trimmed() const;
  bool is_blank() const { return trimmed().empty(); }
  std::string Unescaped() const;

  std::string_view text;  // Without the quotes around it. Those within are still doubled.
  bool is_quoted = false;
};

// A cursor over RFC 4180 text with any line ending, which passes over blank lines. A copy reads on by itself.
class CsvRecords {
 public:
  static constexpr char kNoSeparator = '\n';  // Each record is one cell.

  // A run of spaces is one separator. A record of more than `max_cells` is cut there, with a fault.
  CsvRecords(std::string_view text, char separator, size_t max_cells)
      : rest_(text), separator_(separator), max_cells_(max_cells) {}

  // Starts again, on other text.
  void Reset(std::string_view text) { rest_ = text, next_line_ = 1; }
  // Moves to the next record. False at the end, where there are no cells.
  bool Next();

  const std::vector<CsvCell>& cells() const { return cells_; }
  size_t size() const { return cells_.size(); }
  size_t filled_width() const;  // Up to the last cell that is not blank.
  bool is_empty_row() const;    // Nothing but separators.
  int64_t line() const { return line_; }
  bool follows_blank_line() const { return follows_blank_line_; }
  char separator() const { return separator_; }
  const char* start() const { return start_; }     // Of this record's line.
  std::string_view rest() const { return rest_; }  // After it.
  int64_t next_line() const { return next_line_; }
  const absl::Status& fault() const { return fault_; }  // Of this record.

 private:
  bool EndsCell(size_t at) const {
    return at == rest_.size() || rest_[at] == separator_ || rest_[at] == '\n' || rest_[at] == '\r';
  }
  size_t SkipPadding(size_t at) const;
  void ReadCell();
  void EndLine();

  std::string_view rest_;
  const char* start_ = nullptr;
  char separator_;
  size_t max_cells_;
  int64_t next_line_ = 1;
  int64_t line_ = 0;
  bool follows_blank_line_ = false;
  std::vector<CsvCell> cells_;
  absl::Status fault_;
};

}  // namespace runnel
