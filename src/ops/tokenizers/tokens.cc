#include "ops/tokenizers/tokens.h"

#include <map>
#include <mutex>

#include "core/parallel.h"
#include "ops/array/ragged/splits.h"

namespace runnel::tokenizers {

void TokenList::Add(Token token, std::string_view text, std::string_view prefix) {
  if (!status_.ok()) return;
  if (absl::Status room =
          budget_.Take(static_cast<int64_t>(sizeof(std::string) + prefix.size() + text.size()));
      !room.ok())
    return Fail(room);
  tokens_.push_back(token);
  if (!prefix.empty()) letters_ += prefix;
  if (!text.empty()) letters_ += text;
  letter_ends_.push_back(letters_.size());
}

void TokenList::Truncate(size_t size) {
  if (size >= tokens_.size()) return;
  tokens_.resize(size);
  letter_ends_.resize(size);
  letters_.resize(size == 0 ? 0 : letter_ends_.back());
}

absl::StatusOr<TokenRows> TokenRows::Of(Context& context, const Tensor& texts, double nanoseconds_a_byte,
                                        Splitter split) {
  constexpr size_t kLongestText = 1 << 26;  // Offsets have 32 bits, and normalising may lengthen a text.
  const std::span<const std::string> all = texts.values<std::string>();
  size_t bytes = 0;
  for (const std::string& text : all) {
    if (text.size() > kLongestText)
      return Exhausted("a text of ", text.size(), " bytes is above the limit of ", kLongestText);
    bytes += text.size() + 1;
  }
  std::mutex mutex;
  std::map<int64_t, TokenList> parts;
  const double nanoseconds_each =
      nanoseconds_a_byte * static_cast<double>(bytes) / static_cast<double>(std::max<size_t>(all.size(), 1));
  RETURN_IF_ERROR(TryParallelFor(context, texts.size(), nanoseconds_each, [&](int64_t begin, int64_t end) {
    TokenList tokens(context);
    for (int64_t i = begin; i < end; ++i) {
      RETURN_IF_ERROR(context.CheckInterrupt());
      split(i, all[i], tokens);
      RETURN_IF_ERROR(tokens.status());
      tokens.EndRow();
    }
    const std::lock_guard lock(mutex);
    parts.emplace(begin, std::move(tokens));
    return absl::OkStatus();
  }));
  TokenRows rows(context);
  for (auto& [begin, tokens] : parts) {
    rows.starts_.push_back(rows.starts_.back() + static_cast<int64_t>(tokens.size()));
    rows.lists_.push_back(std::move(tokens));
  }
  return rows;
}

void TokenRows::ForEachList(FunctionRef<void(const TokenList&, int64_t)> fill) const {
  if (lists_.size() == 1) return fill(lists_[0], 0);
  context_->ParallelTasks(std::ssize(lists_), [&](int64_t i) { fill(lists_[i], starts_[i]); });
}

absl::StatusOr<Tensor> TokenRows::Texts() const {
  ASSIGN_OR_RETURN(Tensor texts, context_->Allocate(DType::kString, {starts_.back()}));
  ForEachList([out = texts.mutable_data<std::string>()](const TokenList& list, int64_t first) {
    size_t begin = 0;
    for (const size_t end : list.letter_ends_)
      out[first++].assign(list.letters_.data() + begin, end - begin), begin = end;
  });
  return texts;
}

absl::StatusOr<Tensor> TokenRows::Column(int32_t Token::*field, DType dtype) const {
  ASSIGN_OR_RETURN(Tensor column, context_->Allocate(dtype, {starts_.back()}));
  RETURN_IF_ERROR(Dispatch<kIndices | DType::kUInt8>(dtype, [&]<class T>() {
    ForEachList([field, out = column.mutable_data<T>()](const TokenList& list, int64_t first) {
      for (const Token& token : list.tokens_) out[first++] = static_cast<T>(token.*field);
    });
  }));
  return column;
}

absl::Status TokenRows::Offsets(DType dtype, Tensor& begins, Tensor& ends) const {
  ASSIGN_OR_RETURN(begins, Column(&Token::begin, dtype));
  ASSIGN_OR_RETURN(ends, Column(&Token::end, dtype));
  return absl::OkStatus();
}

absl::StatusOr<Tensor> TokenRows::Splits(DType dtype) const {
  int64_t rows = 0;
  for (const TokenList& list : lists_) rows += std::ssize(list.row_ends_);
  ASSIGN_OR_RETURN(Tensor splits, context_->Allocate(DType::kInt64, {rows + 1}));
  auto* next = splits.mutable_data<int64_t>();
  *next++ = 0;
  for (size_t i = 0; i < lists_.size(); ++i) {
    for (const size_t end : lists_[i].row_ends_) *next++ = starts_[i] + static_cast<int64_t>(end);
  }
  return NarrowSplits(*context_, std::move(splits), dtype);
}

std::vector<Shape> TokenShapes(const Shape& texts, int outputs, int splits) {
  std::vector<Shape> shapes(outputs, Shape::OfRank(1));
  shapes[splits] = {AddDims(texts.num_elements(), 1)};
  return shapes;
}

absl::StatusOr<Shape> RowsOfSplits(const Shape& splits) {
  RETURN_IF_ERROR(WithRank(splits, 1, "the row splits").status());
  const int64_t bounds = DimOrUnknown(splits, 0);
  if (bounds == 0) return Invalid("the row splits are empty");
  return Shape{Known(bounds) ? bounds - 1 : bounds};
}

absl::Status JoinRows(Context& context, const Tensor& values, const Tensor& splits, Tensor& out,
                      FunctionRef<absl::Status(int64_t, int64_t, TextBudget&, std::string&)> join) {
  constexpr double kNanosecondsAValue = 30;
  ASSIGN_OR_RETURN(const std::vector<Tensor> checked, CheckedSplits(context, {&splits, 1}, {values.size()}));
  const auto* bounds = checked[0].data<int64_t>();
  const double nanoseconds_each =
      kNanosecondsAValue * (1 + static_cast<double>(values.size()) / static_cast<double>(splits.size()));
  return TryParallelFor(context, out.size(), nanoseconds_each, [&](int64_t begin, int64_t end) {
    TextBudget budget(context);
    for (int64_t row = begin; row < end; ++row)
      RETURN_IF_ERROR(join(bounds[row], bounds[row + 1], budget, out.mutable_data<std::string>()[row]));
    return absl::OkStatus();
  });
}

}  // namespace runnel::tokenizers
