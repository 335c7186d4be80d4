// The candidate samplers of sampled softmax and noise-contrastive losses.
#include <algorithm>
#include <cfloat>
#include <numeric>

#include "core/hash_map.h"
#include "ops/random/register.h"
#include "ops/random/streams.h"

namespace runnel {
namespace {

absl::Status CheckTrueClasses(const Shape& classes, int64_t per_row) {
  if (Compatible(classes, Shape{Shape::kUnknown, per_row})) return absl::OkStatus();
  return Invalid("true_classes must be a matrix of ", per_row, " columns, but has shape ", classes);
}

// Draws in proportion to weights, by Walker's alias method: a class either stands, or gives way to its alias.
class WeightedClasses {
 public:
  explicit WeightedClasses(const std::vector<float>& weights) : weights_(weights), aliases_(weights.size()) {
    const double sum = std::accumulate(weights.begin(), weights.end(), 0.0);
    Require(sum > 0 && std::isfinite(sum) && *std::min_element(weights.begin(), weights.end()) >= 0,
            "the weights must be finite, none negative and one positive");
    std::vector<size_t> below, above;
    for (size_t i = 0; i < weights.size(); ++i) {
      shares_.push_back(weights[i] * static_cast<float>(weights.size()) / sum);
      (shares_[i] < 1 ? below : above).push_back(aliases_[i] = i);
    }
    while (!below.empty() && !above.empty()) {
      const size_t small = below.back(), large = above.back();
      below.pop_back(), above.pop_back();
      shares_[aliases_[small] = large] -= 1 - shares_[small];
      (shares_[large] < 1 ? below : above).push_back(large);
    }
  }

  int64_t Draw(PhiloxWords& words) const {
    const auto chance = NextUniform<float>(words);
    const size_t id = words() % weights_.size();
    return static_cast<int64_t>(chance < static_cast<float>(shares_[id]) ? id : aliases_[id]);
  }
  float ChanceOf(int64_t id) const { return weights_[id] / total_; }

 private:
  const std::vector<float> weights_;
  const float total_ = std::accumulate(weights_.begin(), weights_.end(), 0.0F);
  std::vector<double> shares_;
  std::vector<size_t> aliases_;
};

// Inputs: a stream and the true classes. The attribute "log_uniform" makes small classes the likelier, and
// "weights" gives each its own odds.
struct RandomCandidates {
  bool log_uniform;
  bool unique;
  int64_t range;
  int64_t true_count;
  int64_t sampled_count;
  std::shared_ptr<const WeightedClasses> weighted = nullptr;

  static RandomCandidates Parse(NodeSpec& node) {
    ExpectStream(node);
    node.Expect(1, DType::kInt64);
    for (const DType dtype : {DType::kInt64, DType::kFloat32, DType::kFloat32}) node.Output(dtype);
    RandomCandidates op = {node.Bool("log_uniform"), node.Bool("unique"), node.Int("range_max"),
                           node.Int("num_true"), node.Int("num_sampled")};
    Require(std::min({op.range, op.true_count, op.sampled_count}) >= 1,
            "range_max, num_true and num_sampled must be positive");
    Require(!op.unique || op.sampled_count <= op.range, "there are no ", op.sampled_count,
            " different classes below ", op.range);
    if (const auto* weights = node.attrs().Get<std::vector<float>>("weights")) {
      Require(std::ssize(*weights) == op.range, "range_max is ", op.range, ", but there are ",
              weights->size(), " weights");
      Require(!op.unique || op.sampled_count <= op.range - std::count(weights->begin(), weights->end(), 0),
              "fewer than ", op.sampled_count, " classes have any weight");
      op.weighted = std::make_shared<WeightedClasses>(*weights);
    }
    return op;
  }
  absl::StatusOr<std::vector<Shape>> Infer(const Shape& /*stream*/, const Shape& classes) const {
    RETURN_IF_ERROR(CheckTrueClasses(classes, true_count));
    return std::vector<Shape>{{sampled_count}, {DimOrUnknown(classes, 0), true_count}, {sampled_count}};
  }

  int64_t Draw(PhiloxWords& words) const {
    if (weighted != nullptr) return weighted->Draw(words);
    if (log_uniform) {
      const double drawn = std::exp(NextUniform<double>(words) * std::log1p(double(range)));
      return static_cast<int64_t>((static_cast<uint64_t>(drawn) - 1) % range);
    }
    // The lowest values are drawn again, so that the others divide evenly among the classes.
    const auto count = static_cast<uint64_t>(range);
    while (true) {
      const uint64_t low = words();
      const uint64_t bits = low | uint64_t{words()} << 32;
      if ((count & (count - 1)) == 0 || bits >= UINT64_MAX % count + 1)
        return static_cast<int64_t>(bits % count);
    }
  }

  // How often a class appears, on average, among the samples that came of that many draws.
  float ExpectedCount(int64_t id, int64_t draws) const {
    const auto chance = static_cast<float>(weighted != nullptr ? weighted->ChanceOf(id)
                                           : log_uniform ? std::log((double(id) + 2) / (double(id) + 1)) /
                                                               std::log1p(double(range))
                                                         : 1 / double(range));
    return draws == sampled_count ? chance * float(draws) : -std::expm1(float(draws) * std::log1p(-chance));
  }

  absl::Status Run(Context& context, const Tensor& stream, const Tensor& classes, Tensor& sampled,
                   Tensor& true_expected, Tensor& sampled_expected) const {
    ASSIGN_OR_RETURN(const Philox start, PhiloxOf(stream));
    PhiloxWords words(start);
    HashSet<int64_t> seen;
    int64_t draws = 0;
    for (int64_t& id : sampled.mutable_values<int64_t>()) {
      do {
        RETURN_IF_ERROR(context.CheckInterrupt());
        id = Draw(words);
        ++draws;
      } while (unique && !seen.insert(id).second);
    }
    for (int64_t i = 0; i < classes.size(); ++i) {
      const int64_t id = classes.data<int64_t>()[i];
      if (id < 0 || id >= range) return Invalid("class ", id, " is not in [0, ", range, ")");
      true_expected.mutable_data<float>()[i] = ExpectedCount(id, draws);
    }
    for (int64_t i = 0; i < sampled_count; ++i) {
      sampled_expected.mutable_data<float>()[i] = ExpectedCount(sampled.data<int64_t>()[i], draws);
    }
    return absl::OkStatus();
  }
  static void Grad(Backward& /*backward*/) {}
};

// The rows of true classes and the positions of sampled ones that are equal, with a logit that rules them
// out.
struct AccidentalHits {
  int64_t true_count;

  static AccidentalHits Parse(NodeSpec& node) {
    Require(node.Int("num_true") >= 0, "num_true must not be negative");
    return {node.Int("num_true")};
  }
  absl::StatusOr<std::vector<Shape>> Infer(const Shape& classes, const Shape& sampled) const {
    RETURN_IF_ERROR(CheckTrueClasses(classes, true_count));
    RETURN_IF_ERROR(WithRank(sampled, 1, "sampled_candidates").status());
    return std::vector<Shape>(3, Shape::OfRank(1));
  }
  absl::Status Run(Context& context, const Tensor& classes, const Tensor& sampled, Tensor& rows,
                   Tensor& positions, Tensor& weights) const {
    HashMap<int64_t, int64_t> position_of;
    for (int64_t i = 0; i < sampled.size(); ++i) position_of[sampled.data<int64_t>()[i]] = i;
    const std::span<const int64_t> ids = classes.values<int64_t>();
    const int64_t count =
        std::count_if(ids.begin(), ids.end(), [&](int64_t id) { return position_of.contains(id); });
    ASSIGN_OR_RETURN(rows, context.Allocate(DType::kInt32, {count}));
    ASSIGN_OR_RETURN(positions, context.Allocate(DType::kInt64, {count}));
    ASSIGN_OR_RETURN(weights, context.Allocate(DType::kFloat32, {count}));
    for (int64_t i = 0, hit = 0; i < classes.size(); ++i) {
      const auto found = position_of.find(ids[i]);
      if (found == position_of.end()) continue;
      rows.mutable_data<int32_t>()[hit] = static_cast<int32_t>(i / true_count);
      positions.mutable_data<int64_t>()[hit] = found->second;
      weights.mutable_data<float>()[hit++] = -FLT_MAX;
    }
    return absl::OkStatus();
  }
  static void Grad(Backward& /*backward*/) {}
};

}  // namespace

void RegisterCandidateOps(OpRegistry& ops) {
  ops.Private<RandomCandidates>("RandomCandidates");
  ops.Host<AccidentalHits>("ComputeAccidentalHits");
}

}  // namespace runnel
