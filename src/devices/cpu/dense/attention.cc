// softmax(q * k) * v with any scaling and masking of the scores, a few rows at a time, so that the scores
// stay in the cache and no operand is transposed in memory.
#include <algorithm>
#include <numeric>

#include "core/status.h"
#include "devices/cpu/dense/dots.h"
#include "devices/cpu/dense/matchers.h"
#include "devices/cpu/dense/operand.h"
#include "devices/cpu/dense/scores.h"
#include "devices/cpu/dense/tasks.h"
#include "devices/cpu/vector/rows.h"

namespace runnel::cpu::dense {
namespace {

constexpr int kMaxSteps = 6;

// An elementwise node that the scores pass through.
struct Step {
  Adjustment adjustment;
  int operand;
  int condition = -1;
};

std::optional<Step> MatchStep(Fusion& fusion, int id, Edge scores) {
  const Node& node = fusion.node(id);
  const auto position = std::find(node.inputs.begin(), node.inputs.end(), scores) - node.inputs.begin();
  std::optional<Adjustment> adjustment;
  if (node.op == "Add") adjustment = Adjustment::kAdd;
  if (node.op == "Mul") adjustment = Adjustment::kMultiply;
  if (node.op == "Sub" && position == 0) adjustment = Adjustment::kSubtract;
  if (node.op == "Div" && position == 0) adjustment = Adjustment::kDivide;
  if (node.op == "Select") adjustment = position == 1 ? Adjustment::kReplaceUnless : Adjustment::kReplaceIf;
  if (!adjustment) return std::nullopt;
  const bool selects = node.op == "Select";
  const Edge operand = node.inputs[(selects ? 3 : 1) - position];
  // An operand that widens the scores would send every run down the slow path.
  const Shape &before = fusion.shape(scores), &after = fusion.shape({id, 0});
  if (before.rank() != after.rank()) return std::nullopt;
  for (int axis = 0; axis < before.rank(); ++axis) {
    if (before[axis] == 1 && Known(after[axis]) && after[axis] != 1) return std::nullopt;
  }
  fusion.Take(id);
  return Step{*adjustment, fusion.AddInput(operand), selects ? fusion.AddInput(node.inputs[0]) : -1};
}

bool SwapsLastAxes(const Fusion& fusion, int transpose) {
  const std::optional<std::vector<int64_t>> order = PermutationOf(fusion, transpose);
  if (!order || order->size() < 2) return false;
  std::vector<int64_t> swap(order->size());
  std::iota(swap.begin(), swap.end(), 0);
  std::swap(swap.end()[-1], swap.end()[-2]);
  return *order == swap;
}

// The scores from their product to the softmax.
struct Scoring {
  int product;
  bool swapped;  // The product is keys times queries, and is transposed.
  std::vector<Step> steps;
};

std::optional<Scoring> MatchScoring(Fusion& fusion, Edge scores, int steps_left) {
  const int id = scores.node;
  const Node& node = fusion.node(id);
  if (!fusion.IsPrivate(scores, node.op)) return std::nullopt;
  if (node.op == "MatMul") {
    if (HasConstantWeights(fusion, id)) return std::nullopt;  // Those are better packed once.
    fusion.Take(id);
    return Scoring{id, false};
  }
  if (node.op == "Transpose") {
    std::optional<Scoring> scoring =
        SwapsLastAxes(fusion, id) ? MatchScoring(fusion, node.inputs[0], 0) : std::nullopt;
    if (!scoring) return std::nullopt;
    fusion.Take(id);
    scoring->swapped = !scoring->swapped;
    return scoring;
  }
  if (steps_left == 0 || node.inputs.size() > 3) return std::nullopt;
  for (const Edge input : node.inputs) {
    if (fusion.claims().graph().type(input).dtype != DType::kFloat32) continue;
    Fusion trial = fusion;
    const std::optional<Step> step = MatchStep(trial, id, input);
    std::optional<Scoring> scoring = step ? MatchScoring(trial, input, steps_left - 1) : std::nullopt;
    if (!scoring) continue;
    scoring->steps.push_back(*step);
    fusion = trial;
    return scoring;
  }
  return std::nullopt;
}

// A step's operand or condition in one run, broadcast over the scores.
class Spread {
 public:
  static std::optional<Spread> Over(const Shape& scores, const Tensor& tensor) {
    const absl::StatusOr<Shape> both = Broadcast(scores, tensor.shape());
    if (!both.ok() || *both != scores) return std::nullopt;
    return Spread(tensor.rank() < 2 ? Shape{1, tensor.size()} : tensor.shape(), tensor);
  }

  template <class T>
  Broadcasted<T> At(const Shape& batch, int64_t index, int64_t row) const {
    const Matrix matrix = layout_.MatrixAt(nullptr);
    return {tensor_->data<T>() + layout_.OffsetOf(batch, index) + row * matrix.row_stride, matrix.row_stride,
            matrix.column_stride == 0};
  }

 private:
  Spread(const Shape& shape, const Tensor& tensor) : layout_(shape, {}), tensor_(&tensor) {}

  Strided layout_;
  const Tensor* tensor_;
};

struct BoundStep {
  Adjustment adjustment;
  std::optional<Spread> operand, condition;
};

class Attention final : public FastPath {
 public:
  Attention(Fusion& fusion, const Scoring& scoring, const std::vector<Step>& later_steps, int product)
      : queries_(OperandOf(fusion, scoring, scoring.swapped ? 1 : 0)),
        keys_(OperandOf(fusion, scoring, scoring.swapped ? 0 : 1)),
        values_(fusion, fusion.node(product).inputs[1], Transposes(fusion.node(product), 1)),
        steps_(scoring.steps),
        softmax_position_(steps_.size()),
        output_{product, 0} {
    steps_.insert(steps_.end(), later_steps.begin(), later_steps.end());
    const int user = fusion.SoleUser(output_);
    if (user < 0 || fusion.node(user).op != "Transpose") return;
    const std::optional<std::vector<int64_t>> order = PermutationOf(fusion, user);
    if (!order || order->empty() || order->back() != std::ssize(*order) - 1) return;
    fusion.Take(user);
    output_ = {user, 0};
    output_order_ = *order;
    result_order_.resize(order->size());
    for (size_t axis = 0; axis < order->size(); ++axis)
      result_order_[(*order)[axis]] = static_cast<int64_t>(axis);
  }

  Edge output() const override { return output_; }

  absl::Status Run(Context& context, std::span<Tensor> inputs, Tensor& output) const override {
    const std::optional<Strided> q = queries_.Layout(inputs), k = keys_.Layout(inputs),
                                 v = values_.Layout(inputs);
    if (!q || !k || !v) return absl::OkStatus();
    const Matrix queries = q->MatrixAt(queries_.data(inputs)), keys = k->MatrixAt(keys_.data(inputs)),
                 values = v->MatrixAt(values_.data(inputs));
    absl::StatusOr<Shape> batch = Broadcast(q->batch(), k->batch());
    if (batch.ok()) batch = Broadcast(*batch, v->batch());
    if (!batch.ok() || queries.columns != keys.rows || keys.columns != values.rows) return absl::OkStatus();
    const std::optional<std::vector<BoundStep>> steps =
        BindSteps(inputs, Concatenate(*batch, {queries.rows, keys.columns}));
    if (!steps) return absl::OkStatus();
    const Strided stored(Concatenate(*batch, {queries.rows, values.columns}), output_order_);
    ASSIGN_OR_RETURN(output, context.Allocate(DType::kFloat32, stored.shape));
    const Strided result(stored.shape, result_order_);

    constexpr int64_t kBlockRows = 48;
    const int64_t count = batch->num_elements(), blocks = CeilDiv(queries.rows, kBlockRows);
    const int64_t keys_size = Panels::Layout(keys.rows, keys.columns).size();
    const int64_t values_size = Panels::Layout(values.rows, values.columns).size();
    const double flops = 2.0 * static_cast<double>(count) * static_cast<double>(queries.rows + 16) *
                         static_cast<double>(keys_size + values_size);
    const auto run = [&](int64_t task, Scratch scratch) {
      const int64_t index = task / blocks, first = PartStart(queries.rows, blocks, task % blocks);
      const int64_t rows = PartStart(queries.rows, blocks, task % blocks + 1) - first;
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
        if (position == softmax_position_) SoftmaxRows(scores, rows, keys.columns, scores);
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
                    keys_size + values_size + CeilDiv(queries.rows, blocks) * keys.columns, run);
  }

 private:
  static Operand OperandOf(Fusion& fusion, const Scoring& scoring, int input) {
    const Node& product = fusion.node(scoring.product);
    return {fusion, product.inputs[input], Transposes(product, input) != scoring.swapped};
  }

  std::optional<std::vector<BoundStep>> BindSteps(std::span<const Tensor> inputs, const Shape& scores) const {
    std::vector<BoundStep> bound;
    bound.reserve(steps_.size());
    for (const Step& step : steps_) {
      bound.push_back({step.adjustment, Spread::Over(scores, inputs[step.operand])});
      if (step.condition >= 0) bound.back().condition = Spread::Over(scores, inputs[step.condition]);
      if (!bound.back().operand || (step.condition >= 0 && !bound.back().condition)) return std::nullopt;
    }
    return bound;
  }

  Operand queries_, keys_, values_;
  std::vector<Step> steps_;
  size_t softmax_position_;
  Edge output_;
  std::vector<int64_t> output_order_, result_order_;  // A Transpose of the result, and its inverse.
};

}  // namespace

void ClaimAttention(Fusion fusion, int softmax) {
  fusion.DeriveShapes();
  fusion.Take(softmax);
  const std::optional<Scoring> scoring = MatchScoring(fusion, fusion.node(softmax).inputs[0], kMaxSteps);
  if (!scoring) return;
  std::vector<Step> later_steps;
  Edge weights = {softmax, 0};
  int user = fusion.SoleUser(weights);
  for (; user >= 0 && fusion.node(user).op != "MatMul"; user = fusion.SoleUser(weights)) {
    const std::optional<Step> step = MatchStep(fusion, user, weights);
    if (!step || later_steps.size() == kMaxSteps) return;
    later_steps.push_back(*step);
    weights = {user, 0};
  }
  if (user < 0 || fusion.node(user).inputs[0] != weights || Transposes(fusion.node(user), 0)) return;
  fusion.Take(user);
  fusion.AddLabel("attention");
  fusion.AddProducts({scoring->product, 0}, DepthOf(fusion, scoring->product));
  fusion.AddProducts({user, 0}, DepthOf(fusion, user));
  fusion.Commit(std::make_unique<Attention>(fusion, *scoring, later_steps, user));
}

}  // namespace runnel::cpu::dense
