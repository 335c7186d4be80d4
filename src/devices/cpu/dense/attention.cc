// softmax(q * k) * v with any scaling and masking of the scores, a few rows at a time, so that the scores
// stay in the cache and no operand is transposed in memory.
#include <algorithm>
#include <numeric>

#include "core/status.h"
#include "devices/cpu/dense/dots.h"
#include "devices/cpu/dense/lazy_masks.h"
#include "devices/cpu/dense/matchers.h"
#include "devices/cpu/dense/operand.h"
#include "devices/cpu/dense/scores.h"
#include "devices/cpu/dense/tasks.h"
#include "devices/cpu/vector/rows.h"

namespace runnel::cpu::dense {
namespace {

using Step = op::Attention::Step;

// A step's operand or condition in one run, broadcast over the scores.
class Spread {
 public:
  // The tensor's rows start at `first_row`.
  static std::optional<Spread> Over(const Shape& scores, const Tensor& tensor, int64_t first_row) {
    const absl::StatusOr<Shape> both = Broadcast(scores, tensor.shape());
    if (!both.ok() || *both != scores) return std::nullopt;
    return Spread(tensor.rank() < 2 ? Shape{1, tensor.size()} : tensor.shape(), tensor, first_row);
  }

  template <class T>
  Broadcasted<T> At(const Shape& batch, int64_t index, int64_t row) const {
    const Matrix matrix = layout_.MatrixAt(nullptr);
    return {tensor_->data<T>() + layout_.OffsetOf(batch, index) + (row - first_row_) * matrix.row_stride,
            matrix.row_stride, matrix.column_stride == 0};
  }

 private:
  Spread(const Shape& shape, const Tensor& tensor, int64_t first_row)
      : layout_(shape, {}), tensor_(&tensor), first_row_(first_row) {}

  Strided layout_;
  const Tensor* tensor_;
  int64_t first_row_;
};

struct BoundStep {
  Adjustment adjustment;
  std::optional<Spread> operand, condition;
};

class Attention final : public FastPath {
 public:
  Attention(const op::Attention& attention, std::unique_ptr<LazyMasks> masks)
      : masks_(std::move(masks)),
        queries_{0, attention.queries},
        keys_{1, attention.keys},
        values_{2, attention.values},
        steps_(attention.before_softmax),
        softmax_position_(steps_.size()),
        output_order_(attention.result_order),
        result_order_(output_order_.size()) {
    steps_.insert(steps_.end(), attention.after_softmax.begin(), attention.after_softmax.end());
    for (size_t axis = 0; axis < output_order_.size(); ++axis)
      result_order_[output_order_[axis]] = static_cast<int64_t>(axis);
  }

  absl::Status Run(Context& context, std::span<Tensor> inputs, Tensor& output) const override {
    if (masks_ == nullptr) return RunRows(context, inputs, 0, INT64_MAX, output);
    // Enough to repay packing the keys and values again.
    constexpr int64_t kMaskRows = 8 * kBlockRows;
    std::vector<Tensor> with_masks(inputs.begin(), inputs.end());
    const std::optional<Strided> q = queries_.Layout(inputs);
    for (int64_t first = 0; q && first < q->shape.end()[-2] && (first == 0 || output.has_value());
         first += kMaskRows)
      RETURN_IF_ERROR(RunRows(context, with_masks, first, kMaskRows, output));
    return absl::OkStatus();
  }

 private:
  // A whole number of tiles of any height, whose scores stay in the cache for some thousands of keys.
  static constexpr int64_t kBlockRows = 48;

  // At most that many queries. The first call makes the output, unless the inputs do not fit.
  absl::Status RunRows(Context& context, std::span<Tensor> inputs, int64_t first_query, int64_t most,
                       Tensor& output) const {
    const std::optional<Strided> q = queries_.Layout(inputs), k = keys_.Layout(inputs),
                                 v = values_.Layout(inputs);
    if (!q || !k || !v) return absl::OkStatus();
    const Matrix queries = q->MatrixAt(queries_.data(inputs)), keys = k->MatrixAt(keys_.data(inputs)),
                 values = v->MatrixAt(values_.data(inputs));
    absl::StatusOr<Shape> batch = Broadcast(q->batch(), k->batch());
    if (batch.ok()) batch = Broadcast(*batch, v->batch());
    if (!batch.ok() || queries.columns != keys.rows || keys.columns != values.rows) return absl::OkStatus();
    const int64_t query_count = std::min(most, queries.rows - first_query);
    if (masks_ != nullptr) RETURN_IF_ERROR(masks_->Compute(context, first_query, query_count, inputs));
    const std::optional<std::vector<BoundStep>> steps =
        BindSteps(inputs, Concatenate(*batch, {queries.rows, keys.columns}), first_query, query_count);
    if (!steps) {
      output = Tensor();
      return absl::OkStatus();
    }
    const Strided stored(Concatenate(*batch, {queries.rows, values.columns}), output_order_);
    if (first_query == 0) {
      ASSIGN_OR_RETURN(output, context.Allocate(DType::kFloat32, stored.shape));
    }
    const Strided result(stored.shape, result_order_);

    constexpr int64_t kRowsPerPack = 16;  // Packing the keys and values costs as much as so many queries.
    const int64_t count = batch->num_elements(), blocks = CeilDiv(query_count, kBlockRows);
    const int64_t keys_size = Panels::Layout(keys.rows, keys.columns).size();
    const int64_t values_size = Panels::Layout(values.rows, values.columns).size();
    const double flops = 2.0 * static_cast<double>(count) * static_cast<double>(query_count + kRowsPerPack) *
                         static_cast<double>(keys_size + values_size);
    // A task is a block of queries of one head. Its scratch has the packed keys, the packed values and the
    // scores.
    const auto run = [&](int64_t task, Scratch scratch) {
      const int64_t index = task / blocks,
                    first = first_query + PartStart(query_count, blocks, task % blocks);
      const int64_t rows = first_query + PartStart(query_count, blocks, task % blocks + 1) - first;
      const bool packed = scratch.previous_task >= 0 && scratch.previous_task / blocks == index;
      const Matrix block = queries.Moved(q->OffsetOf(*batch, index)).Rows(first, rows);
      const Matrix own_keys = keys.Moved(k->OffsetOf(*batch, index));
      float* const scores = scratch.memory + keys_size + values_size;
      if (SuitsDots(queries, keys)) {
        MultiplyByDots(block, own_keys, scores, keys.columns);
      } else {
        const Panels panels = Panels::ViewOrPack(own_keys, queries.rows, scratch.memory, packed);
        Multiply(Product::Of(block, panels, scores, keys.columns));
      }
      for (size_t position = 0; position <= steps->size(); ++position) {
        if (position == softmax_position_) SoftmaxRows({rows, keys.columns}, scores, scores);
        if (position == steps->size()) break;
        const BoundStep& step = (*steps)[position];
        AdjustScores(step.adjustment, step.operand->At<float>(*batch, index, first),
                     step.condition ? step.condition->At<bool>(*batch, index, first) : Broadcasted<bool>(),
                     rows, keys.columns, scores);
      }
      const Panels panels = Panels::ViewOrPack(values.Moved(v->OffsetOf(*batch, index)), queries.rows,
                                               scratch.memory + keys_size, packed);
      const int64_t out_stride = result.MatrixAt(nullptr).row_stride;
      Multiply(Product::Of(Matrix::RowMajor(scores, rows, keys.columns), panels,
                           output.mutable_data<float>() + result.OffsetOf(*batch, index) + first * out_stride,
                           out_stride));
    };
    return RunTasks(context, ThreadsFor(context, flops), count * blocks,
                    keys_size + values_size + CeilDiv(query_count, blocks) * keys.columns, run);
  }

  std::optional<std::vector<BoundStep>> BindSteps(std::span<const Tensor> inputs, const Shape& scores,
                                                  int64_t first, int64_t count) const {
    const auto spread = [&](int input) {
      if (masks_ == nullptr || !masks_->Has(input)) return Spread::Over(scores, inputs[input], 0);
      Shape part = scores;
      part[scores.rank() - 2] = count;
      return Spread::Over(part, inputs[input], first);
    };
    std::vector<BoundStep> bound;
    bound.reserve(steps_.size());
    for (const Step& step : steps_) {
      bound.push_back({step.kind, spread(step.operand)});
      if (step.condition >= 0) bound.back().condition = spread(step.condition);
      if (!bound.back().operand || (step.condition >= 0 && !bound.back().condition)) return std::nullopt;
    }
    return bound;
  }

  std::unique_ptr<LazyMasks> masks_;  // May be null.
  Operand queries_, keys_, values_;
  std::vector<Step> steps_;
  size_t softmax_position_;
  std::vector<int64_t> output_order_, result_order_;  // A Transpose of the result, and its inverse.
};

}  // namespace

void ClaimAttention(Fusion fusion, int id) {
  const Node& node = fusion.node(id);
  fusion.Take(id);
  fusion.AddLabel("attention");
  std::unique_ptr<LazyMasks> masks = LazyMasks::Match(fusion, node);
  const Graph& body = *node.bodies[0];
  for (const Node& part : body.nodes) {
    if (part.op == OpId::kMatMul) fusion.AddProducts(part.outputs[0].shape, DepthOf(body, part));
  }
  fusion.Commit({id, 0}, std::make_unique<Attention>(*node.As<op::Attention>(), std::move(masks)));
}

}  // namespace runnel::cpu::dense
