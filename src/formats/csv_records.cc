#include "formats/csv_records.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "core/status.h"

namespace runnel {

std::string_view CsvCell::trimmed() const { return ToStd(absl::StripAsciiWhitespace(ToAbsl(text))); }

std::string CsvCell::Unescaped() const {
  return is_quoted ? absl::StrReplaceAll(ToAbsl(text), {{"\"\"", "\""}}) : std::string(text);
}

size_t CsvRecords::filled_width() const {
  return cells_.rend() -
         std::find_if(cells_.rbegin(), cells_.rend(), [](const CsvCell& cell) { return !cell.is_blank(); });
}

bool CsvRecords::is_empty_row() const {
  return std::all_of(cells_.begin(), cells_.end(),
                     [](const CsvCell& cell) { return !cell.is_quoted && cell.is_blank(); });
}

size_t CsvRecords::SkipPadding(size_t at) const {
  while (at < rest_.size() && (rest_[at] == ' ' || (rest_[at] == '\t' && separator_ != '\t'))) ++at;
  return at;
}

void CsvRecords::EndLine() {
  rest_.remove_prefix(rest_.starts_with("\r\n") ? 2 : std::min<size_t>(rest_.size(), 1));
  ++next_line_;
}

bool CsvRecords::Next() {
  cells_.clear();
  fault_ = absl::OkStatus();
  const auto ends_line = [&](size_t at) {
    return at == rest_.size() || rest_[at] == '\n' || rest_[at] == '\r';
  };
  for (follows_blank_line_ = false; ends_line(SkipPadding(0)); follows_blank_line_ = true) {
    rest_.remove_prefix(SkipPadding(0));
    if (rest_.empty()) return false;
    EndLine();
  }
  line_ = next_line_;
  start_ = rest_.data();
  for (;; rest_.remove_prefix(1)) {
    if (separator_ == ' ') rest_.remove_prefix(SkipPadding(0));
    if (cells_.size() == max_cells_) {
      fault_.Update(Exhausted("line ", line_, " has more cells than fit the memory limit"));
      cells_.pop_back();
    }
    if (separator_ != ' ' || !ends_line(0)) ReadCell();
    if (ends_line(0)) break;
  }
  EndLine();
  return true;
}

void CsvRecords::ReadCell() {
  size_t end = 0;
  if (const size_t open = SkipPadding(0); rest_.substr(open).starts_with('"')) {
    size_t close = rest_.find('"', open + 1);
    while (close != std::string_view::npos && rest_.substr(close + 1).starts_with('"'))
      close = rest_.find('"', close + 2);
    if (close == std::string_view::npos) {
      fault_.Update(Invalid("line ", next_line_, ": a quote is not closed"));
      close = rest_.size() - 1;
    }
    const std::string_view text = rest_.substr(open + 1, close - open - 1);
    end = separator_ == ' ' ? close + 1 : SkipPadding(close + 1);
    if (!EndsCell(end))
      fault_.Update(
          Invalid("line ", next_line_,
                  ": text follows a closing quote; quote the whole cell, and double the quotes in it"));
    next_line_ += std::count(text.begin(), text.end(), '\n');
    if (fault_.ok()) {
      cells_.push_back({text, true});
      return rest_.remove_prefix(end);
    }
  }
  while (!EndsCell(end)) ++end;
  cells_.push_back({rest_.substr(0, end)});
  rest_.remove_prefix(end);
}

}  // namespace runnel
