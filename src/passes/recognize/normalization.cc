// Layer and RMS normalisation. The variance has a few spellings, but each library arranges the rest in its
// own way, so the matcher does the algebra: it takes any expression that works out to
// scale * (x - mean) / deviation + offset. The scale and the offset must each be one constant of the graph:
// no two are merged, since one might absorb the other.
#include <algorithm>
#include <array>
#include <cmath>
#include <set>

#include "passes/recognize/patterns.h"

namespace runnel {
namespace {

// A value for each column, or one for all of them. None stands for zero.
using Coefficients = std::vector<float>;

// A sum of products of x, its mean, and the inverse of its deviation, indexed by which of them take part.
using Form = std::array<Coefficients, 8>;
constexpr int kX = 1;
constexpr int kMean = 2;
constexpr int kInverse = 4;

Form Term(int factors, Coefficients coefficients = {1}) {
  Form form;
  form[factors] = std::move(coefficients);
  return form;
}

float At(const Coefficients& values, size_t column) {
  return values.empty() ? 0 : values[values.size() == 1 ? 0 : column];
}

bool AllAre(const Coefficients& values, float magnitude) {
  return std::all_of(values.begin(), values.end(), [&](float value) { return std::abs(value) == magnitude; });
}

// sum += a * b. False unless that is exact, because the sum is empty and one factor is only a sign.
bool Accumulate(Coefficients& sum, const Coefficients& a, const Coefficients& b) {
  if (a.empty() || b.empty()) return true;
  if (!sum.empty() || (!AllAre(a, 1) && !AllAre(b, 1))) return false;
  sum.resize(std::max(a.size(), b.size()));
  for (size_t i = 0; i < sum.size(); ++i) sum[i] = At(a, i) * At(b, i);
  return true;
}

std::optional<Form> Plus(Form a, const Form& b, float sign) {
  for (size_t factors = 0; factors < a.size(); ++factors) {
    if (!Accumulate(a[factors], b[factors], {sign})) return std::nullopt;
  }
  return a;
}

std::optional<Form> Times(const Form& a, const Form& b) {
  const auto is_offset_sum = [](const Form& form) {
    return !form[0].empty() &&
           std::any_of(form.begin() + 1, form.end(), [](const auto& c) { return !c.empty(); });
  };
  if (is_offset_sum(a) || is_offset_sum(b)) return std::nullopt;  // It would be multiplied out.
  Form product;
  for (size_t i = 0; i < a.size(); ++i) {
    for (size_t j = 0; j < b.size(); ++j) {
      if ((i & j) != 0 && !a[i].empty() && !b[j].empty()) return std::nullopt;
      if (!Accumulate(product[i | j], a[i], b[j])) return std::nullopt;
    }
  }
  return product;
}

// One attempt, which starts from a Sqrt or an Rsqrt.
class NormalizationMatcher {
 public:
  NormalizationMatcher(const UseIndex& uses, int root) : uses_(uses), graph_(uses.graph()), root_(root) {}

  std::optional<Match> Run() {
    if (!MatchStatistics()) return std::nullopt;
    // The furthest result within a few nodes of the root takes in the most.
    constexpr size_t kMostCandidates = 10;
    std::set<int> candidates = {root_};
    for (int id : candidates) {
      for (int user : uses_.users({id, 0})) {
        if (candidates.size() == kMostCandidates) break;
        if (user != UseIndex::kResult && IsArithmetic(graph_.nodes[user])) candidates.insert(user);
      }
    }
    for (auto last = candidates.rbegin(); last != candidates.rend(); ++last) {
      if (std::optional<Match> match = MatchResult(*last)) return match;
    }
    return std::nullopt;
  }

 private:
  static bool IsArithmetic(const Node& node) {
    return node.op == OpId::kAdd || node.op == OpId::kSub || node.op == OpId::kMul || node.op == OpId::kDiv ||
           node.op == OpId::kNeg;
  }

  const Node* Producer(Edge edge, OpId op) const {
    const Node& node = graph_.nodes[edge.node];
    return node.op == op && !uses_.is_taken(edge.node) ? &node : nullptr;
  }

  // Keras 2 normalises [1, rows, columns, 1] as a batch with a channel for each row, which arrives here
  // between two transpositions.
  bool IsMeanOfRows(const Node& node) const {
    const int rank = graph_.type(node.inputs[0]).shape.rank();
    const auto& [kind, axes, keeps] = *node.As<op::Reduce>();
    if (kind != ReduceKind::kMean || rank < 1) return false;
    if (transposed_) return axes == Axes{0, 1, 2};
    return keeps && (axes == Axes{-1} || axes == Axes{rank - 1});
  }

  // These look through a node of the statistics, and give its operand.
  std::optional<Edge> Squared(Edge edge) {
    const Node* square = Producer(edge, OpId::kMul);
    if (square == nullptr || square->inputs[0] != square->inputs[1]) return std::nullopt;
    statistics_.insert(edge.node);
    return square->inputs[0];
  }

  std::optional<Edge> Averaged(Edge edge) {
    const Node* mean = Producer(edge, OpId::kReduce);
    if (mean == nullptr) return std::nullopt;
    statistics_.insert(edge.node);
    return mean->inputs[0];
  }

  // `edge` is op(operand, constant), in either order.
  std::optional<Edge> WithScalar(Edge edge, OpId op, float& scalar) {
    const Node* node = Producer(edge, op);
    if (node == nullptr) return std::nullopt;
    const int side = graph_.constant(node->inputs[0]) != nullptr ? 0 : 1;
    const Tensor* constant = graph_.constant(node->inputs[side]);
    const Edge operand = node->inputs[1 - side];
    if (constant == nullptr || constant->size() != 1 ||
        constant->rank() > graph_.type(operand).shape.rank()) {
      return std::nullopt;
    }
    scalar = *constant->data<float>();
    statistics_.insert(edge.node);
    return operand;
  }

  // mean(d * d), or mean(d * d) - mean(d) * mean(d), perhaps kept from falling below zero. d is x or x -
  // mean(x).
  bool MatchVariance(Edge variance) {
    float floor = 0;
    variance = WithScalar(variance, OpId::kMaximum, floor).value_or(variance);
    std::optional<Edge> drift;
    if (const Node* difference = Producer(variance, OpId::kSub)) {
      statistics_.insert(variance.node);
      variance = difference->inputs[0];
      drift = Squared(difference->inputs[1]);
      if (!drift) return false;
    }
    const std::optional<Edge> squares = Averaged(variance);
    const std::optional<Edge> distance = squares ? Squared(*squares) : std::nullopt;
    if (floor != 0 || !distance || (drift && Averaged(*drift) != distance)) return false;
    x_ = *distance;
    mean_ = drift;
    const Node* difference = Producer(x_, OpId::kSub);
    const Node* mean = difference != nullptr ? Producer(difference->inputs[1], OpId::kReduce) : nullptr;
    if (mean != nullptr && mean->inputs[0] == difference->inputs[0]) {
      statistics_.insert({x_.node, difference->inputs[1].node});
      x_ = difference->inputs[0];
      mean_ = difference->inputs[1];
    }
    return true;
  }

  bool AveragesRows() const {
    return std::all_of(statistics_.begin(), statistics_.end(), [&](int id) {
      return graph_.nodes[id].op != OpId::kReduce || IsMeanOfRows(graph_.nodes[id]);
    });
  }

  bool MatchStatistics() {
    statistics_ = {root_};
    const std::optional<Edge> variance = WithScalar(graph_.nodes[root_].inputs[0], OpId::kAdd, epsilon_);
    if (!variance || !MatchVariance(*variance)) return false;
    input_ = x_;
    if (const Node* transpose = Producer(x_, OpId::kTranspose); transpose != nullptr && !AveragesRows()) {
      input_ = transpose->inputs[0];
      const Shape& shape = graph_.type(input_).shape;
      transposed_ = transpose->As<op::Transpose>()->perm == Axes{0, 2, 3, 1} && shape.rank() == 4 &&
                    shape[0] == 1 && shape[3] == 1;
      statistics_.insert(x_.node);
    }
    if (!AveragesRows()) return false;
    const Shape& shape = graph_.type(input_).shape;
    constexpr int64_t kMostColumns = int64_t{1} << 20;
    columns_ = transposed_ ? shape[2] : shape.back();
    return columns_ > 0 && columns_ <= kMostColumns;
  }

  std::optional<Form> FormOfConstant(const Tensor& constant) const {
    const Shape& shape = graph_.type(x_).shape;
    if (constant.rank() > shape.rank() || constant.size() == 0) return std::nullopt;
    const std::span<const float> values = constant.values<float>();
    if (!std::all_of(values.begin(), values.end(), [](float value) { return std::isfinite(value); }))
      return std::nullopt;
    // The offset of Keras 2's batch is zero, and its real scale and offset follow.
    if (transposed_ && AllAre({values.begin(), values.end()}, 0)) return Form();
    if (constant.size() == 1) return Term(0, {values[0]});
    if (constant.size() != shape.back() || constant.shape().back() != shape.back()) return std::nullopt;
    if (!transposed_) return Term(0, {values.begin(), values.end()});
    // There the last axis counts the rows, which must all be treated alike.
    const bool is_uniform = std::equal(values.begin() + 1, values.end(), values.begin());
    return is_uniform ? std::optional(Term(0, {values[0]})) : std::nullopt;
  }

  // Keras 2 gives its batch one scale and one offset, repeated for a number of rows that may be unknown.
  const Tensor* FillValue(const Node& node) const {
    if (!transposed_ || node.op != OpId::kBroadcastTo || node.outputs[0].shape.rank() != 1) return nullptr;
    return graph_.constant(node.inputs[0]);
  }

  // Adds the nodes that it looks through to `nodes`.
  std::optional<Form> FormOf(Edge edge, int depth, std::set<int>& nodes) const {
    const Node& node = graph_.nodes[edge.node];
    if (edge == x_) return Term(kX);
    if (edge == mean_) return Term(kMean);
    if (edge.node == root_ && node.op == OpId::kRsqrt) return Term(kInverse);
    if (const Tensor* constant = graph_.constant(edge)) return FormOfConstant(*constant);
    if (const Tensor* value = FillValue(node)) return FormOfConstant(*value);
    if (depth == 0 || !IsArithmetic(node) || uses_.is_taken(edge.node)) return std::nullopt;
    nodes.insert(edge.node);
    const std::optional<Form> a = FormOf(node.inputs[0], depth - 1, nodes);
    if (!a) return std::nullopt;
    if (node.op == OpId::kNeg) return Plus({}, *a, -1);
    if (node.op == OpId::kDiv) {
      if (node.inputs[1].node != root_ || graph_.nodes[root_].op != OpId::kSqrt) return std::nullopt;
      return Times(*a, Term(kInverse));
    }
    const std::optional<Form> b = FormOf(node.inputs[1], depth - 1, nodes);
    if (!b) return std::nullopt;
    return node.op == OpId::kMul ? Times(*a, *b) : Plus(*a, *b, node.op == OpId::kAdd ? 1 : -1);
  }

  bool IsNormalized(Form form) const {
    const Coefficients scale = std::exchange(form[kX | kInverse], {});
    if (mean_) {
      const Coefficients of_mean = std::exchange(form[kMean | kInverse], {});
      for (size_t i = 0; i < std::max(scale.size(), of_mean.size()); ++i) {
        if (At(of_mean, i) != -At(scale, i)) return false;
      }
    }
    return !scale.empty() &&
           std::all_of(form.begin() + 1, form.end(), [](const Coefficients& rest) { return rest.empty(); });
  }

  // The shape of a transposition is found without it.
  bool IsOnlyMeasured(Edge edge, const std::set<int>& nodes) const {
    const std::vector<int>& users = uses_.users(edge);
    return transposed_ && edge == x_ && std::all_of(users.begin(), users.end(), [&](int user) {
             return user != UseIndex::kResult &&
                    (nodes.contains(user) || graph_.nodes[user].op == OpId::kShape);
           });
  }

  std::optional<Match> MatchResult(int last) const {
    constexpr int kDeepest = 5;
    std::set<int> nodes = statistics_;
    const std::optional<Form> form = FormOf({last, 0}, kDeepest, nodes);
    if (!form || !IsNormalized(*form)) return std::nullopt;
    if (transposed_) {
      last = uses_.users({last, 0}).front();
      const Node* back = last == UseIndex::kResult ? nullptr : Producer({last, 0}, OpId::kTranspose);
      if (back == nullptr || back->As<op::Transpose>()->perm != Axes{0, 3, 1, 2}) return std::nullopt;
      nodes.insert(last);
    }
    Match match{ParametersOf(*form), {nodes.begin(), nodes.end()}, {input_}, {{last, 0}}};
    for (Edge output : uses_.OutputsOf(match.nodes)) {
      if (output.node != last && !IsOnlyMeasured(output, nodes)) return std::nullopt;
    }
    for (int id : nodes) {
      for (Edge input : graph_.nodes[id].inputs) {
        if (input != input_ && FillValue(graph_.nodes[input.node]) != nullptr) match.inputs.push_back(input);
      }
    }
    return match;
  }

  op::Normalization ParametersOf(const Form& form) const {
    std::vector<float> scale(columns_), offset(columns_);
    for (int64_t column = 0; column < columns_; ++column) {
      scale[column] = At(form[kX | kInverse], column);
      offset[column] = form[0].empty() ? -0.0F : At(form[0], column);  // Adding -0 changes nothing.
    }
    return {mean_.has_value(), epsilon_, Tensor::Vector(scale), Tensor::Vector(offset)};
  }

  const UseIndex& uses_;
  const Graph& graph_;
  const int root_;
  std::set<int> statistics_;
  Edge input_;
  Edge x_;  // The input, or its transposition.
  std::optional<Edge> mean_;
  bool transposed_ = false;
  float epsilon_ = 0;
  int64_t columns_ = 0;
};

}  // namespace

std::optional<Match> MatchNormalization(const UseIndex& uses, int root) {
  return uses.is_taken(root) ? std::nullopt : NormalizationMatcher(uses, root).Run();
}

}  // namespace runnel
