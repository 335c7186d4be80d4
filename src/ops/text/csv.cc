// Parsing records of comma-separated values.
#include <algorithm>

#include "absl/strings/str_replace.h"
#include "core/parallel.h"
#include "ops/text/numbers.h"
#include "ops/text/register.h"
#include "ops/text/text.h"

namespace runnel {
namespace {

// Walks the fields of one record.
class Fields {
 public:
  Fields(std::string_view record, char delimiter, bool quotes)
      : at_(record.data()), end_(at_ + record.size()), delimiter_(delimiter), quotes_(quotes) {}

  // False after the last field, and on an error. The field lasts until the next call.
  bool Next(std::string_view& field) {
    if (at_ == end_ && std::exchange(after_delimiter_, false)) {
      field = {};
      return true;
    }
    while (at_ != end_ && IsLineEnd(*at_)) ++at_;
    if (at_ == end_) return false;
    if (!(quotes_ && *at_ == '"' ? ReadQuoted(field) : ReadPlain(field))) return false;
    after_delimiter_ = at_ != end_;
    if (after_delimiter_) ++at_;
    return true;
  }
  const char* error() const { return error_; }  // Null if there is none.

 private:
  static bool IsLineEnd(char byte) { return byte == '\n' || byte == '\r'; }

  bool ReadPlain(std::string_view& field) {
    const char* stop = at_;
    for (; stop != end_ && *stop != delimiter_; ++stop) {
      if (*stop <= '"' && (IsLineEnd(*stop) || (quotes_ && *stop == '"'))) {
        return Fail("a field without quotes holds a quote or a line end");
      }
    }
    field = {std::exchange(at_, stop), stop};
    return true;
  }

  bool ReadQuoted(std::string_view& field) {
    const char* begin = ++at_;
    bool has_quotes = false;
    while (true) {
      at_ = std::find(at_, end_, '"');
      if (at_ == end_) return Fail("a quote is not closed");
      if (++at_ == end_ || *at_ == delimiter_) break;
      if (*at_++ != '"') return Fail("a quote inside a field is not doubled");
      has_quotes = true;
    }
    field = {begin, at_ - 1};
    if (has_quotes) {
      unescaped_ = absl::StrReplaceAll(ToAbsl(field), {{"\"\"", "\""}});
      field = unescaped_;
    }
    return true;
  }

  bool Fail(const char* error) {
    error_ = error;
    return false;
  }

  const char* at_;
  const char* const end_;
  const char delimiter_;
  const bool quotes_;
  bool after_delimiter_ = false;
  const char* error_ = nullptr;
  std::string unescaped_;
};

struct DecodeCsv {
  static constexpr bool kMakesOwnOutputs = true;
  char delimiter;
  bool quotes;
  std::string missing;
  std::vector<int64_t> selected;  // Empty for all the columns.

  static DecodeCsv Parse(NodeSpec& node) {
    for (int i = 1; i < node.input_count(); ++i) node.Expect(i, kFloating | kIndices | DType::kString);
    const std::string& delimiter = node.String("field_delim");
    Require(delimiter.size() == 1, "field_delim must be one byte, not ", Quoted(delimiter));
    const std::vector<int64_t>& selected = node.Ints("select_cols");
    if (!selected.empty()) {
      Require(std::ssize(selected) == node.input_count() - 1, "select_cols names ", selected.size(),
              " columns, but there are ", node.input_count() - 1, " defaults");
      Require(selected[0] >= 0 && std::adjacent_find(selected.begin(), selected.end(),
                                                     std::greater_equal()) == selected.end(),
              "select_cols must rise from 0 or more, but is ", selected);
    }
    return {delimiter[0], node.Bool("use_quote_delim"), node.String("na_value"), selected};
  }
  static absl::StatusOr<std::vector<Shape>> Infer(const Shape& records, Operands defaults) {
    return std::vector<Shape>(defaults.size(), records);
  }

  absl::Status ParseRecord(std::string_view record, int64_t row, Inputs defaults, Outputs columns) const {
    Fields fields(record, delimiter, quotes);
    size_t count = 0;
    std::string_view field;
    for (int64_t position = 0; (selected.empty() || count < selected.size()) && fields.Next(field);
         ++position) {
      if (!selected.empty() && selected[count] != position) continue;
      const size_t column = count++;
      if (column >= columns.size()) continue;
      if (field.empty() || field == missing) {
        if (defaults[column].size() == 0) return Invalid("field ", position, " is required, but missing");
        CopyElements(defaults[column], 0, columns[column], row, 1);
      } else if (!ParseElement(field, columns[column], row)) {
        return Invalid("field ", position, ", ", Quoted(field), ", is not a valid ", columns[column].dtype());
      }
    }
    if (fields.error() != nullptr) return Invalid(fields.error());
    if (count != columns.size())
      return Invalid("expected ", columns.size(), " fields, but there are ", count);
    return absl::OkStatus();
  }

  absl::Status Run(Context& context, const Tensor& records, Inputs defaults, Outputs columns) const {
    for (size_t i = 0; i < defaults.size(); ++i) {
      if (defaults[i].rank() > 1 || defaults[i].size() > 1) {
        return Invalid("default ", i, " must be one value or none, but has shape ", defaults[i].shape());
      }
      ASSIGN_OR_RETURN(columns[i], context.Allocate(defaults[i].dtype(), records.shape()));
    }
    const double nanoseconds_each = 25.0 * static_cast<double>(columns.size());
    return TryParallelFor(context, records.size(), nanoseconds_each, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        const std::string& record = records.data<std::string>()[row];
        const absl::Status status = ParseRecord(record, row, defaults, columns);
        if (!status.ok()) return Within(Cat("record ", row, ", ", Quoted(record)), status);
      }
      return absl::OkStatus();
    });
  }
};

}  // namespace

void RegisterCsvOps(OpRegistry& ops) { ops.Host<DecodeCsv>("DecodeCSV"); }

}  // namespace runnel
