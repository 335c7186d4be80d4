// Layer and RMS normalisation. The variance has a few spellings, but each library arranges the rest in its
// own way, so the matcher does the algebra: it takes any expression that works out to
// scale * (x - mean) / deviation + offset. The scale and the offset must each be one constant of the graph:
// no two are merged, since one might absorb the other.
#include <algorithm>
#include <array>
#include <cmath>
#include <optional>
#include <set>

#include "core/shapes.h"
#include "core/status.h"
#include "devices/cpu/vector/groups.h"
#include "devices/cpu/vector/matchers.h"
#include "devices/cpu/vector/rows.h"
#include "devices/cpu/vector/singles.h"
#include "devices/cpu/vector/unfused.h"

namespace runnel::cpu {
namespace {

using Axes = std::vector<int64_t>;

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

class NormalizationKernel final : public Kernel {
 public:
  // The inputs are x, and then the fills that the form stands for.
  NormalizationKernel(bool centered, float epsilon, const Form& form, int64_t columns, Unfused unfused)
      : centered_(centered),
        epsilon_(epsilon),
        scale_(columns),
        offset_(columns),
        unfused_(std::move(unfused)) {
    for (int64_t column = 0; column < columns; ++column) {
      scale_[column] = At(form[kX | kInverse], column);
      offset_[column] = form[0].empty() ? -0.0F : At(form[0], column);  // Adding -0 changes nothing.
    }
  }

  absl::Status Run(Context& context, std::span<Tensor> inputs, std::span<Tensor> outputs) const override {
    const Tensor& x = inputs[0];
    for (const Tensor& fill : inputs.subspan(1)) {
      if (fill.size() != x.dim(1)) return unfused_.Run(context, inputs, outputs);
    }
    ASSIGN_OR_RETURN(outputs[0], ReuseOrAllocate(context, x));
    float* y = outputs[0].mutable_data<float>();
    const int64_t columns = std::ssize(scale_);
    const RowNormalization how{centered_, epsilon_, scale_.data(), offset_.data()};
    context.ParallelFor(
        x.size() / columns, 15 + 0.15 * static_cast<double>(columns), [&](int64_t begin, int64_t end) {
          NormalizeRows(how, x.data<float>() + begin * columns, end - begin, columns, y + begin * columns);
        });
    return absl::OkStatus();
  }

 private:
  bool centered_;
  float epsilon_;
  std::vector<float> scale_;
  std::vector<float> offset_;
  Unfused unfused_;
};

// One attempt, which starts from a Sqrt or an Rsqrt.
class Matcher {
 public:
  Matcher(const Claims& claims, int root) : claims_(claims), graph_(claims.graph()), root_(root) {}

  std::optional<Cluster> Match() {
    if (!MatchStatistics()) return std::nullopt;
    // The furthest result within a few nodes of the root takes in the most.
    constexpr size_t kMostCandidates = 10;
    std::set<int> candidates = {root_};
    for (int id : candidates) {
      for (int user : claims_.users({id, 0})) {
        if (candidates.size() == kMostCandidates) break;
        if (user != Claims::kResult && IsArithmetic(graph_.nodes[user])) candidates.insert(user);
      }
    }
    for (auto last = candidates.rbegin(); last != candidates.rend(); ++last) {
      if (std::optional<Cluster> cluster = MatchResult(*last)) return cluster;
    }
    return std::nullopt;
  }

 private:
  static bool IsArithmetic(const Node& node) {
    return node.op == "Add" || node.op == "Sub" || node.op == "Mul" || node.op == "Div" || node.op == "Neg";
  }

  const Node* Producer(Edge edge, std::string_view op) const {
    const Node& node = graph_.nodes[edge.node];
    return node.op == op && !claims_.is_taken(edge.node) ? &node : nullptr;
  }

  // Keras 2 normalises [1, rows, columns, 1] as a batch with a channel for each row, which reaches the device
  // between two transpositions.
  bool IsMeanOfRows(const Node& node) const {
    const int rank = graph_.type(node.inputs[0]).shape.rank();
    const Axes& axes = *node.attrs.Get<Axes>("axes");
    const bool keeps = *node.attrs.Get<bool>("keep_dims");
    if (*node.attrs.Get<std::string>("kind") != "mean" || rank < 1) return false;
    if (transposed_) return axes == Axes{0, 1, 2};
    return keeps && (axes == Axes{-1} || axes == Axes{rank - 1});
  }

  // These look through a node of the statistics, and give its operand.
  std::optional<Edge> Squared(Edge edge) {
    const Node* square = Producer(edge, "Mul");
    if (square == nullptr || square->inputs[0] != square->inputs[1]) return std::nullopt;
    statistics_.insert(edge.node);
    return square->inputs[0];
  }

  std::optional<Edge> Averaged(Edge edge) {
    const Node* mean = Producer(edge, "Reduce");
    if (mean == nullptr) return std::nullopt;
    statistics_.insert(edge.node);
    return mean->inputs[0];
  }

  // `edge` is op(operand, constant), in either order.
  std::optional<Edge> WithScalar(Edge edge, std::string_view op, float& scalar) {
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
    variance = WithScalar(variance, "Maximum", floor).value_or(variance);
    std::optional<Edge> drift;
    if (const Node* difference = Producer(variance, "Sub")) {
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
    const Node* difference = Producer(x_, "Sub");
    const Node* mean = difference != nullptr ? Producer(difference->inputs[1], "Reduce") : nullptr;
    if (mean != nullptr && mean->inputs[0] == difference->inputs[0]) {
      statistics_.insert({x_.node, difference->inputs[1].node});
      x_ = difference->inputs[0];
      mean_ = difference->inputs[1];
    }
    return true;
  }

  bool AveragesRows() const {
    return std::all_of(statistics_.begin(), statistics_.end(), [&](int id) {
      return graph_.nodes[id].op != "Reduce" || IsMeanOfRows(graph_.nodes[id]);
    });
  }

  bool MatchStatistics() {
    statistics_ = {root_};
    const std::optional<Edge> variance = WithScalar(graph_.nodes[root_].inputs[0], "Add", epsilon_);
    if (!variance || !MatchVariance(*variance)) return false;
    input_ = x_;
    if (const Node* transpose = Producer(x_, "Transpose"); transpose != nullptr && !AveragesRows()) {
      input_ = transpose->inputs[0];
      const Shape& shape = graph_.type(input_).shape;
      transposed_ = *transpose->attrs.Get<Axes>("perm") == Axes{0, 2, 3, 1} && shape.rank() == 4 &&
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
    if (!transposed_ || node.op != "BroadcastTo" || node.outputs[0].shape.rank() != 1) return nullptr;
    return graph_.constant(node.inputs[0]);
  }

  // Adds the nodes that it looks through to `nodes`.
  std::optional<Form> FormOf(Edge edge, int depth, std::set<int>& nodes) const {
    const Node& node = graph_.nodes[edge.node];
    if (edge == x_) return Term(kX);
    if (edge == mean_) return Term(kMean);
    if (edge.node == root_ && node.op == "Rsqrt") return Term(kInverse);
    if (const Tensor* constant = graph_.constant(edge)) return FormOfConstant(*constant);
    if (const Tensor* value = FillValue(node)) return FormOfConstant(*value);
    if (depth == 0 || !IsArithmetic(node) || claims_.is_taken(edge.node)) return std::nullopt;
    nodes.insert(edge.node);
    const std::optional<Form> a = FormOf(node.inputs[0], depth - 1, nodes);
    if (!a) return std::nullopt;
    if (node.op == "Neg") return Plus({}, *a, -1);
    if (node.op == "Div") {
      if (node.inputs[1].node != root_ || graph_.nodes[root_].op != "Sqrt") return std::nullopt;
      return Times(*a, Term(kInverse));
    }
    const std::optional<Form> b = FormOf(node.inputs[1], depth - 1, nodes);
    if (!b) return std::nullopt;
    return node.op == "Mul" ? Times(*a, *b) : Plus(*a, *b, node.op == "Add" ? 1 : -1);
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
    const std::vector<int>& users = claims_.users(edge);
    return transposed_ && edge == x_ && std::all_of(users.begin(), users.end(), [&](int user) {
             return user != Claims::kResult && (nodes.contains(user) || graph_.nodes[user].op == "Shape");
           });
  }

  std::optional<Cluster> MatchResult(int last) const {
    constexpr int kDeepest = 5;
    std::set<int> nodes = statistics_;
    const std::optional<Form> form = FormOf({last, 0}, kDeepest, nodes);
    if (!form || !IsNormalized(*form)) return std::nullopt;
    if (transposed_) {
      last = claims_.users({last, 0}).front();
      const Node* back = last == Claims::kResult ? nullptr : Producer({last, 0}, "Transpose");
      if (back == nullptr || *back->attrs.Get<Axes>("perm") != Axes{0, 3, 1, 2}) return std::nullopt;
      nodes.insert(last);
    }
    Cluster cluster{.nodes = {nodes.begin(), nodes.end()}, .inputs = {input_}};
    for (Edge output : OutputsOf(claims_, cluster.nodes)) {
      if (output.node != last && !IsOnlyMeasured(output, nodes)) return std::nullopt;
    }
    cluster.outputs = {{last, 0}};
    for (int id : nodes) {
      for (Edge input : graph_.nodes[id].inputs) {
        if (input != input_ && FillValue(graph_.nodes[input.node]) != nullptr)
          cluster.inputs.push_back(input);
      }
    }
    cluster.kernel = std::make_shared<NormalizationKernel>(mean_.has_value(), epsilon_, *form, columns_,
                                                           Unfused(graph_, cluster));
    cluster.label = mean_ ? "layer-norm" : "rms-norm";
    cluster.flops = 8.0 * static_cast<double>(std::max<int64_t>(graph_.type(x_).shape.num_elements(), 0));
    return cluster;
  }

  const Claims& claims_;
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

void ClaimNormalizations(Claims& claims) {
  for (int id = 0; id < std::ssize(claims.graph().nodes); ++id) {
    const Node& node = claims.node(id);
    if (claims.is_taken(id) || (node.op != "Rsqrt" && node.op != "Sqrt")) continue;
    if (node.outputs[0].dtype != DType::kFloat32) continue;
    if (std::optional<Cluster> cluster = Matcher(claims, id).Match()) claims.Add(*std::move(cluster));
  }
}

}  // namespace runnel::cpu
