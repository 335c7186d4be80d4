// Ops on rows of tokens: n-grams, and trimming several segments to one length.
#include <algorithm>
#include <bit>
#include <numeric>

#include "ops/array/ragged/splits.h"
#include "ops/tokenizers/register.h"
#include "ops/tokenizers/tokens.h"

namespace runnel::tokenizers {
namespace {

// Along the last axis, which is ragged if there are splits.
struct JoinNgrams {
  static constexpr bool kMakesOwnOutputs = true;
  int64_t width;
  std::string separator;

  static JoinNgrams Parse(NodeSpec& node) {
    Require(node.Int("axis") == -1 && node.Int("width") > 0, "axis must be -1, and width positive");
    return {node.Int("width"), node.String("string_separator")};
  }
  int64_t CountIn(int64_t words) const { return std::max<int64_t>(words - width + 1, 0); }
  absl::StatusOr<std::vector<Shape>> Infer(const Shape& words, Operands splits) const {
    RETURN_IF_ERROR(RequireRankAtLeast(words, 1, "the words"));
    std::vector<Shape> shapes = {splits.empty() ? words : Shape::OfRank(1)};
    if (const int64_t length = DimOrUnknown(shapes[0], -1); Known(length))
      shapes[0][words.rank() - 1] = CountIn(length);
    for (const Operand& level : splits) shapes.push_back(level.shape);
    return shapes;
  }
  absl::Status Join(TextBudget& budget, const std::string* words, int64_t count, std::string* out) const {
    for (int64_t i = 0; i < count; ++i) {
      for (int64_t k = 0; k < width; ++k) {
        RETURN_IF_ERROR(budget.Take(1 + std::ssize(separator) + std::ssize(words[i + k])));
        if (k > 0) out[i] += separator;
        out[i] += words[i + k];
      }
    }
    return absl::OkStatus();
  }
  absl::Status Run(Context& context, const Tensor& words, Inputs splits, Tensor& out,
                   Outputs new_splits) const {
    TextBudget budget(context);
    if (splits.empty()) {
      ASSIGN_OR_RETURN(const std::vector<Shape> shapes, Infer(words.shape(), {}));
      ASSIGN_OR_RETURN(out, context.Allocate(DType::kString, shapes[0]));
      const int64_t length = words.dim(words.rank() - 1), count = CountIn(length);
      for (int64_t row = 0; row * count < out.size(); ++row)
        RETURN_IF_ERROR(Join(budget, words.data<std::string>() + row * length, count,
                             out.mutable_data<std::string>() + row * count));
      return absl::OkStatus();
    }
    ASSIGN_OR_RETURN(const std::vector<Tensor> checked, CheckedSplits(context, splits, {words.size()}));
    std::copy(splits.begin(), splits.end(), new_splits.begin());
    ASSIGN_OR_RETURN(Tensor inner, context.Zeros(DType::kInt64, splits.back().shape()));
    const std::span<const int64_t> from = checked.back().values<int64_t>();
    const std::span<int64_t> to = inner.mutable_values<int64_t>();
    for (size_t row = 1; row < to.size(); ++row) to[row] = to[row - 1] + CountIn(from[row] - from[row - 1]);
    ASSIGN_OR_RETURN(out, context.Allocate(DType::kString, {to.back()}));
    for (size_t row = 0; row + 1 < to.size(); ++row)
      RETURN_IF_ERROR(Join(budget, words.data<std::string>() + from[row], to[row + 1] - to[row],
                           out.mutable_data<std::string>() + to[row]));
    ASSIGN_OR_RETURN(new_splits.back(), NarrowSplits(context, std::move(inner), splits.back().dtype()));
    return absl::OkStatus();
  }
};

// Cuts `lengths` to what they would get if `room` were dealt out among them, one at a time.
void DealOut(int64_t room, std::vector<int64_t>& lengths) {
  const auto total_at = [&](int64_t level) {
    return std::accumulate(lengths.begin(), lengths.end(), int64_t{0},
                           [&](int64_t sum, int64_t length) { return sum + std::min(length, level); });
  };
  if (total_at(INT64_MAX) <= room) return;
  int64_t level = 0;  // The number of whole rounds.
  for (auto step = static_cast<int64_t>(std::bit_floor<uint64_t>(room)); step > 0; step /= 2)
    level += total_at(level + step) <= room ? step : 0;
  int64_t left = room - total_at(level);
  for (int64_t& length : lengths) length = length <= level ? length : level + (left-- > 0 ? 1 : 0);
}

// The inputs after the limit are each segment's values, and then each one's splits. It gives the same, or a
// mask for each segment.
struct RoundRobin {
  static constexpr bool kMakesOwnOutputs = true;
  bool gives_masks;

  static RoundRobin Parse(NodeSpec& node) {
    Require(node.Int("N") > 0, "there must be a segment");
    return {node.op().ends_with("Masks")};
  }
  absl::StatusOr<std::vector<Shape>> Infer(const Shape& /*limit*/, Operands segments) const {
    std::vector<Shape> shapes(segments.size() / 2, Shape::OfRank(1));
    for (const Operand& splits : segments.last(gives_masks ? 0 : shapes.size()))
      shapes.push_back(splits.shape);
    return shapes;
  }
  absl::Status Emit(Context& context, const Tensor& values, std::span<const int64_t> from,
                    std::span<const int64_t> to, Tensor& out) const {
    ASSIGN_OR_RETURN(out, gives_masks ? context.Zeros(DType::kBool, {values.size()})
                                      : context.Allocate(values.dtype(), {to.back()}));
    for (size_t row = 0; row + 1 < to.size(); ++row) {
      const int64_t kept = to[row + 1] - to[row];
      gives_masks ? void(std::fill_n(out.mutable_data<bool>() + from[row], kept, true))
                  : CopyElements(values, from[row], out, to[row], kept);
    }
    return absl::OkStatus();
  }
  absl::Status Run(Context& context, const Tensor& limit, Inputs segments, Outputs outputs) const {
    ASSIGN_OR_RETURN(const int64_t room, ScalarInt(limit, "max_sequence_length"));
    const size_t count = segments.size() / 2;
    std::vector<Tensor> from, to(count);
    for (size_t i = 0; i < count; ++i) {
      ASSIGN_OR_RETURN(const std::vector<Tensor> checked,
                       CheckedSplits(context, segments.subspan(count + i, 1), {segments[i].size()}));
      from.push_back(checked[0]);
      if (from[i].size() != from[0].size())
        return Invalid("the segments have ", from[0].size() - 1, " and ", from[i].size() - 1, " rows");
      ASSIGN_OR_RETURN(to[i], context.Zeros(DType::kInt64, from[i].shape()));
    }
    std::vector<int64_t> lengths(count);
    for (int64_t row = 0; row + 1 < from[0].size(); ++row) {
      for (size_t i = 0; i < count; ++i)
        lengths[i] = from[i].data<int64_t>()[row + 1] - from[i].data<int64_t>()[row];
      DealOut(std::max<int64_t>(room, 0), lengths);
      for (size_t i = 0; i < count; ++i)
        to[i].mutable_data<int64_t>()[row + 1] = to[i].data<int64_t>()[row] + lengths[i];
    }
    for (size_t i = 0; i < count; ++i) {
      RETURN_IF_ERROR(
          Emit(context, segments[i], from[i].values<int64_t>(), to[i].values<int64_t>(), outputs[i]));
      if (gives_masks) continue;
      ASSIGN_OR_RETURN(outputs[count + i], NarrowSplits(context, to[i], segments[count + i].dtype()));
    }
    return absl::OkStatus();
  }
};

}  // namespace

void RegisterSequenceOps(OpRegistry& ops) {
  ops.Host<JoinNgrams>("TFText>NgramsStringJoin");
  ops.Host<RoundRobin>("TFText>RoundRobinTrim");
  ops.Host<RoundRobin>("TFText>RoundRobinGenerateMasks");
}

}  // namespace runnel::tokenizers
