// What every tokenizer gives: for each text, a row of tokens with their ids and byte offsets.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "ops/text/text.h"

namespace runnel::tokenizers {

struct Token {
  int32_t id = 0;
  int32_t begin = 0;
  int32_t end = 0;
};

// The rows that one thread makes. Once it has failed, or outgrown the session's memory, it takes no more.
class TokenList {
 public:
  explicit TokenList(Context& context) : budget_(context) {}

  // Its text is `prefix` and then `text`.
  void Add(Token token, std::string_view text = {}, std::string_view prefix = {});
  void EndRow() { row_ends_.push_back(size()); }
  size_t size() const { return tokens_.size(); }
  void Truncate(size_t size);

  void Fail(const absl::Status& error) { status_.Update(error); }
  const absl::Status& status() const { return status_; }

 private:
  friend class TokenRows;

  std::vector<Token> tokens_;
  std::string letters_;
  std::vector<size_t> letter_ends_;
  std::vector<size_t> row_ends_;
  TextBudget budget_;
  absl::Status status_;
};

// Each method makes a vector, of an integer dtype where it takes one.
class TokenRows {
 public:
  // Calls `split` on each string of `texts`, in parallel, and then ends its row.
  using Splitter = FunctionRef<void(int64_t index, std::string_view text, TokenList& tokens)>;
  static absl::StatusOr<TokenRows> Of(Context& context, const Tensor& texts, double nanoseconds_a_byte,
                                      Splitter split);

  absl::StatusOr<Tensor> Texts() const;
  absl::StatusOr<Tensor> Column(int32_t Token::*field, DType dtype) const;
  absl::StatusOr<Tensor> Splits(DType dtype) const;
  // Makes both, as `dtype`.
  absl::Status Offsets(DType dtype, Tensor& begins, Tensor& ends) const;

 private:
  explicit TokenRows(Context& context) : context_(&context) {}
  // Calls `fill` with each list, and the number of tokens before it.
  void ForEachList(FunctionRef<void(const TokenList&, int64_t first)> fill) const;

  Context* context_;
  std::vector<TokenList> lists_;
  std::vector<int64_t> starts_ = {0};
};

// The shapes of a tokenizer's outputs, which are all vectors. That of `splits` follows from the texts'.
std::vector<Shape> TokenShapes(const Shape& texts, int outputs, int splits);

// Joins each row of a ragged tensor's `values` into a string of `out`, in parallel.
absl::Status JoinRows(
    Context& context, const Tensor& values, const Tensor& splits, Tensor& out,
    FunctionRef<absl::Status(int64_t begin, int64_t end, TextBudget&, std::string& joined)> join);
// The shape of that `out`.
absl::StatusOr<Shape> RowsOfSplits(const Shape& splits);

// A uint8 tensor as the file that it holds.
inline std::string_view BytesOf(const Tensor& model) {
  return {model.data<char>(), static_cast<size_t>(model.size())};
}

}  // namespace runnel::tokenizers
