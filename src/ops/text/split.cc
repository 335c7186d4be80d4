// Splitting strings into tokens, and joining tokens into n-grams.
#include <algorithm>
#include <array>

#include "absl/strings/ascii.h"
#include "ops/array/ragged/splits.h"
#include "ops/text/register.h"
#include "ops/text/text.h"

namespace runnel {
namespace {

// The tokens of a vector of strings, as views into them.
class Tokens {
 public:
  void Add(std::string_view token) { tokens_.push_back(token); }
  void EndRow() { splits_.push_back(std::ssize(tokens_)); }

  // As the indices, values and shape of a sparse matrix with a row for each string.
  absl::Status Emit(Context& context, Outputs sparse) const {
    const int64_t count = std::ssize(tokens_);
    ASSIGN_OR_RETURN(sparse[0], context.Allocate(DType::kInt64, {count, 2}));
    ASSIGN_OR_RETURN(sparse[1], context.Allocate(DType::kString, {count}));
    const int64_t longest =
        FillSparseIndices({splits_.data(), splits_.size()}, sparse[0].mutable_data<int64_t>());
    auto* values = sparse[1].mutable_data<std::string>();
    for (const std::string_view token : tokens_) values++->append(token);
    sparse[2] = IntVector(DType::kInt64, std::array{std::ssize(splits_) - 1, longest});
    return absl::OkStatus();
  }

 private:
  absl::InlinedVector<std::string_view, 128> tokens_;
  absl::InlinedVector<int64_t, 16> splits_ = {0};
};

// Derived::Split(text, separator, tokens) adds the tokens of one string.
template <class Derived>
struct Splitter {
  static constexpr bool kMakesOwnOutputs = true;

  static absl::StatusOr<std::vector<Shape>> Infer(const Shape& /*input*/, const Shape& /*separator*/) {
    return std::vector<Shape>{{Shape::kUnknown, 2}, {Shape::kUnknown}, {2}};
  }
  absl::Status Run(Context& context, const Tensor& input, const Tensor& separators, Outputs sparse) const {
    if (input.rank() != 1) return WithRank(input.shape(), 1, "input").status();
    ASSIGN_OR_RETURN(const std::string_view separator, ScalarString(separators, "the separator"));
    Tokens tokens;
    TextBudget budget(context);
    for (const std::string& text : input.values<std::string>()) {
      RETURN_IF_ERROR(budget.Take(std::ssize(text)));
      static_cast<const Derived*>(this)->Split(text, separator, tokens);
      tokens.EndRow();
    }
    return tokens.Emit(context, sparse);
  }
};

// Splits at any one of the delimiters, or into bytes when there are none.
struct StringSplit : Splitter<StringSplit> {
  bool skip_empty;

  static StringSplit Parse(NodeSpec& node) { return {{}, node.Bool("skip_empty")}; }
  void Split(std::string_view text, std::string_view delimiters, Tokens& tokens) const {
    if (delimiters.empty() || text.empty()) {
      for (const char& byte : text) tokens.Add({&byte, 1});
      return;
    }
    for (size_t begin = 0; begin <= text.size();) {
      const size_t found =
          delimiters.size() == 1 ? text.find(delimiters[0], begin) : text.find_first_of(delimiters, begin);
      const size_t end = std::min(found, text.size());
      if (end > begin || !skip_empty) tokens.Add(text.substr(begin, end - begin));
      begin = end + 1;
    }
  }
};

// Splits as Python's str.split does: at a separator, or at runs of white space when it is empty.
struct StringSplitV2 : Splitter<StringSplitV2> {
  int64_t max_splits;  // Negative for no limit.

  static StringSplitV2 Parse(NodeSpec& node) { return {{}, std::max<int64_t>(node.Int("maxsplit"), -1)}; }
  void Split(std::string_view text, std::string_view separator, Tokens& tokens) const {
    if (separator.empty() && max_splits != 0) return SplitAtSpace(text, tokens);
    for (int64_t splits = 0; splits != max_splits; ++splits) {
      const size_t found = separator.size() == 1 ? text.find(separator[0]) : text.find(separator);
      if (found == std::string_view::npos) break;
      tokens.Add(text.substr(0, found));
      text.remove_prefix(found + separator.size());
    }
    tokens.Add(text);
  }
  void SplitAtSpace(std::string_view text, Tokens& tokens) const {
    const char* at = text.data();
    const char* end = at + text.size();
    for (int64_t splits = 0;; ++splits) {
      while (at != end && absl::ascii_isspace(*at)) ++at;
      if (splits == max_splits) return tokens.Add({at, end});
      if (at == end) return;
      const char* begin = at;
      while (at != end && !absl::ascii_isspace(*at)) ++at;
      tokens.Add({begin, at});
    }
  }
};

struct StringNGrams {
  static constexpr bool kMakesOwnOutputs = true;
  static constexpr int64_t kWidest = INT32_MAX;
  std::string separator;
  std::string left_pad;
  std::string right_pad;
  std::vector<int64_t> widths;
  int64_t pad_width;  // Negative pads as far as any n-gram reaches.
  bool keep_short;

  static StringNGrams Parse(NodeSpec& node) {
    node.Expect(1, kIndices);
    StringNGrams op = {node.String("separator"), node.String("left_pad"),
                       node.String("right_pad"), node.Ints("ngram_widths"),
                       node.Int("pad_width"),    node.Bool("preserve_short_sequences")};
    for (const int64_t width : op.widths) {
      Require(width > 0 && width <= kWidest, "ngram_widths must be positive int32s, but are ", op.widths);
    }
    Require(op.pad_width <= kWidest, "pad_width is too large: ", op.pad_width);
    return op;
  }
  static absl::StatusOr<std::vector<Shape>> Infer(const Shape& /*data*/, const Shape& splits) {
    return std::vector<Shape>{{Shape::kUnknown}, splits};
  }

  int64_t Padding(int64_t width) const { return pad_width < 0 ? width - 1 : std::min(pad_width, width - 1); }
  int64_t Count(int64_t length, int64_t width) const {
    return std::max<int64_t>(0, length + 2 * Padding(width) - width + 1);
  }

  // Joins positions [begin, end) of a row, which has padding on either side.
  absl::Status Join(std::span<const std::string> row, int64_t begin, int64_t end, TextBudget& budget,
                    std::string& gram) const {
    for (int64_t i = begin; i < end; ++i) {
      const std::string& token = i < 0 ? left_pad : i < std::ssize(row) ? row[i] : right_pad;
      RETURN_IF_ERROR(budget.Take(std::ssize(token) + std::ssize(separator) + 1));
      if (i > begin) gram += separator;
      gram += token;
    }
    return absl::OkStatus();
  }

  absl::Status Run(Context& context, const Tensor& data, const Tensor& data_splits, Tensor& ngrams,
                   Tensor& ngram_splits) const {
    RETURN_IF_ERROR(WithRank(data.shape(), 1, "data").status());
    if (data.size() == 0) {  // Not even padding makes n-grams then.
      ngrams = data;
      ASSIGN_OR_RETURN(ngram_splits, context.Zeros(data_splits.dtype(), data_splits.shape()));
      return absl::OkStatus();
    }
    ASSIGN_OR_RETURN(const auto checked, CheckedSplits(context, {&data_splits, 1}, data.shape()));
    ASSIGN_OR_RETURN(Tensor counted, context.Zeros(DType::kInt64, checked[0].shape()));
    const auto* splits = checked[0].data<int64_t>();
    auto* starts = counted.mutable_data<int64_t>();
    const int64_t rows = checked[0].size() - 1;
    for (int64_t row = 0; row < rows; ++row) {
      const int64_t length = splits[row + 1] - splits[row];
      const int64_t least = keep_short && length > 0 ? 1 : 0;
      int64_t whole = 0;
      for (const int64_t width : widths) whole = AddDims(whole, Count(length, width));
      starts[row + 1] = AddDims(starts[row], std::max(least, whole));
    }
    ASSIGN_OR_RETURN(ngrams, context.Allocate(DType::kString, {starts[rows]}));
    TextBudget budget(context);
    auto* grams = ngrams.mutable_data<std::string>();
    for (int64_t row = 0; row < rows; ++row) {
      const auto tokens = data.values<std::string>().subspan(splits[row], splits[row + 1] - splits[row]);
      int64_t next = starts[row];
      for (const int64_t width : widths) {
        const int64_t first = -Padding(width);
        for (int64_t begin = first; begin < first + Count(std::ssize(tokens), width); ++begin) {
          RETURN_IF_ERROR(Join(tokens, begin, begin + width, budget, grams[next++]));
        }
      }
      if (next == starts[row + 1]) continue;
      if (pad_width < 0) return Invalid("a short sequence is kept whole, so pad_width must not be negative");
      RETURN_IF_ERROR(Join(tokens, -pad_width, std::ssize(tokens) + pad_width, budget, grams[next]));
    }
    ASSIGN_OR_RETURN(ngram_splits, NarrowSplits(context, std::move(counted), data_splits.dtype()));
    return absl::OkStatus();
  }
};

}  // namespace

void RegisterSplitOps(OpRegistry& ops) {
  ops.Host<StringSplit>("StringSplit");
  ops.Host<StringSplitV2>("StringSplitV2");
  ops.Host<StringNGrams>("StringNGrams");
}

}  // namespace runnel
