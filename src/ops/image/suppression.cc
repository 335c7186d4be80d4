// Non-maximum suppression. A box is two opposite corners, [y, x, y, x], in either order.
#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <queue>

#include "graph/define.h"
#include "ops/image/register.h"
#include "ops/image/shape_rules.h"
#include "ops/nn/loops.h"

namespace runnel {
namespace {

float IntersectionOverUnion(const float* a, const float* b) {
  float area_a = 1, area_b = 1, shared = 1;
  for (int axis = 0; axis < 2; ++axis) {
    const auto [a_begin, a_end] = std::minmax(a[axis], a[axis + 2]);
    const auto [b_begin, b_end] = std::minmax(b[axis], b[axis + 2]);
    area_a *= a_end - a_begin;
    area_b *= b_end - b_begin;
    shared *= std::max(std::min(a_end, b_end) - std::max(a_begin, b_begin), 0.0F);
  }
  return area_a <= 0 || area_b <= 0 ? 0 : shared / (area_a + area_b - shared);
}

struct Criteria {
  int64_t limit = 0;
  float max_overlap = 0;
  float min_score = std::numeric_limits<float>::lowest();  // Exclusive.
  float soft_sigma = 0;  // If positive, an overlap lowers a box's score instead of ruling it out.
};

struct Candidate {
  float score = 0;
  int32_t index = 0;
  int32_t compared = 0;  // How many of the chosen boxes have had their effect on the score.

  bool operator<(const Candidate& other) const {
    return score < other.score || (score == other.score && index > other.index);
  }
};

using Overlap = FunctionRef<float(int64_t, int64_t)>;

// Applies the boxes chosen since the candidate was last looked at, and says whether it survives them.
bool Survives(Candidate& candidate, std::span<const Candidate> chosen, const Criteria& criteria,
              Overlap overlap) {
  const auto count = static_cast<int32_t>(chosen.size());
  // The latest first: boxes that overlap tend to have close scores.
  for (int32_t i = count - 1; i >= candidate.compared; --i) {
    const float shared = overlap(candidate.index, chosen[i].index);
    if (criteria.soft_sigma > 0) {
      candidate.score *= std::exp(-0.5F / criteria.soft_sigma * shared * shared);
      if (!(candidate.score > criteria.min_score)) return false;
    } else if (!(shared <= criteria.max_overlap)) {
      return false;
    }
  }
  candidate.compared = count;
  return true;
}

// The chosen among `count` boxes, best first.
absl::StatusOr<std::vector<Candidate>> Suppress(Context& context, const float* scores, int64_t count,
                                                const Criteria& criteria, Overlap overlap) {
  if (count > std::numeric_limits<int32_t>::max()) return Invalid(count, " boxes are too many");
  RETURN_IF_ERROR(CheckScratch(context, 2.0 * sizeof(Candidate) * static_cast<double>(count)));
  std::vector<Candidate> passing, chosen;
  for (int32_t i = 0; i < count; ++i) {
    if (scores[i] > criteria.min_score) passing.push_back({scores[i], i});
  }
  std::priority_queue<Candidate> queue({}, std::move(passing));
  while (!queue.empty() && chosen.size() < criteria.limit) {
    RETURN_IF_ERROR(context.CheckInterrupt());
    Candidate next = queue.top();
    queue.pop();
    const float queued_score = next.score;
    if (!Survives(next, chosen, criteria, overlap)) continue;
    next.score == queued_score ? chosen.push_back(next) : queue.push(next);
  }
  return chosen;
}

absl::StatusOr<float> ScalarFloat(const Tensor& tensor, std::string_view what) {
  ASSIGN_OR_RETURN(const double value, ScalarReal(tensor, what));
  return static_cast<float>(value);
}

absl::Status CheckOverlapThreshold(float threshold) {
  if (threshold >= 0 && threshold <= 1) return absl::OkStatus();
  return Invalid("iou_threshold must lie between 0 and 1, but is ", threshold);
}

// Each version adds inputs and outputs to the one before.
class NonMaxSuppression {
 public:
  static constexpr bool kMakesOwnOutputs = true;
  static NonMaxSuppression Parse(NodeSpec& node) { return NonMaxSuppression(node); }

  absl::StatusOr<std::vector<Shape>> Infer(const Shape& boxes, const Shape& scores, const Operand& limit,
                                           Operands /*thresholds*/) const {
    RETURN_IF_ERROR(CheckShapes(boxes, scores));
    const bool is_known = pads_ && limit.value != nullptr && limit.value->size() == 1;
    std::vector<Shape> shapes(
        has_scores_ ? 2 : 1,
        Shape{is_known ? std::max(IntAt(*limit.value, 0), Shape::kUnknown) : Shape::kUnknown});
    if (has_count_) shapes.emplace_back();
    return shapes;
  }

  absl::Status Run(Context& context, const Tensor& boxes, const Tensor& scores, const Tensor& limit,
                   Inputs thresholds, Tensor& indices, Outputs more) const {
    RETURN_IF_ERROR(CheckShapes(boxes.shape(), scores.shape()));
    ASSIGN_OR_RETURN(const Criteria criteria, ReadCriteria(limit, thresholds));
    const float* table = boxes.data<float>();
    const auto overlap = [&](int64_t a, int64_t b) {
      return given_overlaps_ ? table[a * scores.size() + b]
                             : IntersectionOverUnion(table + 4 * a, table + 4 * b);
    };
    ASSIGN_OR_RETURN(const std::vector<Candidate> chosen,
                     Suppress(context, scores.data<float>(), scores.size(), criteria, overlap));

    const Shape shape = {pads_ ? criteria.limit : std::ssize(chosen)};
    ASSIGN_OR_RETURN(indices, context.Zeros(DType::kInt32, shape));
    for (size_t i = 0; i < chosen.size(); ++i) indices.mutable_data<int32_t>()[i] = chosen[i].index;
    if (has_scores_) {
      ASSIGN_OR_RETURN(more[0], context.Zeros(DType::kFloat32, shape));
      for (size_t i = 0; i < chosen.size(); ++i) more[0].mutable_data<float>()[i] = chosen[i].score;
    }
    if (has_count_) more.back() = Tensor::Scalar(static_cast<int32_t>(chosen.size()));
    return absl::OkStatus();
  }

 private:
  explicit NonMaxSuppression(const NodeSpec& node)
      : given_overlaps_(node.op() == "NonMaxSuppressionWithOverlaps"),
        has_scores_(node.op() == "NonMaxSuppressionV5"),
        has_count_(has_scores_ || node.op() == "NonMaxSuppressionV4"),
        pads_(has_count_ && node.Bool("pad_to_max_output_size")),
        iou_threshold_(node.GetOr("iou_threshold", 0.0F)) {
    for (int input = 0; input < node.input_count(); ++input) {
      node.Expect(input, input == 2 ? DType::kInt32 : DType::kFloat32);
    }
  }

  absl::Status CheckShapes(const Shape& boxes, const Shape& scores) const {
    const int64_t count = DimOrUnknown(boxes, 0);
    RETURN_IF_ERROR(given_overlaps_ ? WithShape(boxes, {count, count}, "the overlaps").status()
                                    : WithShape(boxes, {Shape::kUnknown, 4}, "the boxes").status());
    return WithShape(scores, {count}, "the scores").status();
  }

  absl::StatusOr<Criteria> ReadCriteria(const Tensor& limit, Inputs thresholds) const {
    Criteria criteria{.max_overlap = iou_threshold_};
    ASSIGN_OR_RETURN(criteria.limit, ScalarInt(limit, "max_output_size"));
    const std::array fields = {&criteria.max_overlap, &criteria.min_score, &criteria.soft_sigma};
    for (size_t i = 0; i < thresholds.size(); ++i) {
      ASSIGN_OR_RETURN(*fields[i], ScalarFloat(thresholds[i], "a threshold"));
    }
    if (criteria.limit < 0) return Invalid("max_output_size cannot be ", criteria.limit);
    if (!(criteria.soft_sigma >= 0)) return Invalid("soft_nms_sigma cannot be ", criteria.soft_sigma);
    if (!given_overlaps_) RETURN_IF_ERROR(CheckOverlapThreshold(criteria.max_overlap));
    return criteria;
  }

  bool given_overlaps_;
  bool has_scores_;
  bool has_count_;
  bool pads_;
  float iou_threshold_;
};

// Suppresses within each class of each image, then keeps each image's best.
struct CombinedNonMaxSuppression {
  bool pad_per_class;
  bool clip_boxes;

  static CombinedNonMaxSuppression Parse(NodeSpec& node) {
    return {node.Bool("pad_per_class"), node.Bool("clip_boxes")};
  }

  static absl::StatusOr<int64_t> PositiveSize(const Operand& size, std::string_view what) {
    if (size.value == nullptr) return Shape::kUnknown;
    ASSIGN_OR_RETURN(const int64_t value, ScalarInt(*size.value, what));
    if (value <= 0) return Invalid(what, " must be positive, but is ", value);
    return value;
  }

  absl::StatusOr<std::vector<Shape>> Infer(const Shape& any_boxes, const Shape& any_scores,
                                           const Operand& per_class, const Operand& total,
                                           Operands /*thresholds*/) const {
    ASSIGN_OR_RETURN(
        const Shape boxes,
        WithShape(any_boxes, {Shape::kUnknown, Shape::kUnknown, Shape::kUnknown, 4}, "the boxes"));
    ASSIGN_OR_RETURN(const Shape scores,
                     WithShape(any_scores, {boxes[0], boxes[1], Shape::kUnknown}, "the scores"));
    if (boxes[2] != 1 && !Compatible(boxes[2], scores[2])) {
      return Invalid("the boxes ", boxes, " must be shared by the ", scores[2],
                     " classes, or given for each");
    }
    ASSIGN_OR_RETURN(const int64_t class_limit, PositiveSize(per_class, "max_output_size_per_class"));
    ASSIGN_OR_RETURN(int64_t kept, PositiveSize(total, "max_total_size"));
    // Unknown sizes are negative, so the lesser is unknown if either is.
    if (pad_per_class) kept = std::min(kept, MultiplyDims(class_limit, scores[2]));
    return std::vector<Shape>{{scores[0], kept, 4}, {scores[0], kept}, {scores[0], kept}, {scores[0]}};
  }

  absl::Status Run(Context& context, const Tensor& boxes, const Tensor& scores, const Tensor& per_class,
                   const Tensor& /*total*/, Inputs thresholds, Outputs outputs) const {
    Criteria criteria{.limit = IntAt(per_class, 0)};
    ASSIGN_OR_RETURN(criteria.max_overlap, ScalarFloat(thresholds[0], "iou_threshold"));
    ASSIGN_OR_RETURN(criteria.min_score, ScalarFloat(thresholds[1], "score_threshold"));
    RETURN_IF_ERROR(CheckOverlapThreshold(criteria.max_overlap));
    for (Tensor& output : outputs)
      std::fill_n(output.mutable_bytes().data(), output.bytes().size(), std::byte{0});
    if (scores.size() == 0) return absl::OkStatus();
    const int64_t images = scores.dim(0);
    constexpr double kNanosecondsAScore = 2;
    const auto detect = [&](int64_t begin, int64_t end) -> absl::Status {
      for (int64_t image = begin; image < end; ++image) {
        ASSIGN_OR_RETURN(
            const std::vector<Detection> found,
            Detect(context, RowOf(boxes, image), RowOf(scores, image), criteria, outputs[0].dim(1)));
        Write(found, image, outputs);
      }
      return absl::OkStatus();
    };
    return ParallelRanges(context, images, kNanosecondsAScore * static_cast<double>(RowOf(scores, 0).size()),
                          detect);
  }

  struct Detection {
    float score = 0;
    int64_t label = 0;
    const float* box = nullptr;

    // Boxes lie in memory in the order of their indices.
    bool Precedes(const Detection& other) const {
      return score != other.score ? score > other.score
                                  : std::pair(label, box) < std::pair(other.label, other.box);
    }
  };

  // The `count` first candidates that come after `last`, in order.
  static std::vector<Detection> NextCandidates(const Tensor& boxes, const Tensor& scores, float min_score,
                                               const Detection* last, int64_t count,
                                               FunctionRef<bool(int64_t label)> is_open) {
    const int64_t classes = scores.dim(1), variants = boxes.dim(1);
    const auto precedes = [](const Detection& a, const Detection& b) { return a.Precedes(b); };
    const std::span<const float> values = scores.values<float>();
    std::vector<Detection> best;
    float bar = min_score;  // A lower score cannot be among them.
    for (int64_t i = 0; i < std::ssize(values); ++i) {
      if (!(values[i] >= bar) || values[i] == min_score) continue;
      const int64_t label = i % classes;
      const Detection one{values[i], label, boxes.data<float>() + 4 * (variants == 1 ? i / classes : i)};
      if ((last != nullptr && !last->Precedes(one)) || !is_open(label)) continue;
      best.push_back(one);
      if (std::ssize(best) < 2 * count) continue;
      std::nth_element(best.begin(), best.begin() + count - 1, best.end(), precedes);
      best.resize(count);
      bar = best.back().score;
    }
    std::sort(best.begin(), best.end(), precedes);
    best.resize(std::min(std::ssize(best), count));
    return best;
  }

  // Goes through the candidates of all classes together, best first, so it can stop when it has `wanted`.
  // That is usually within the first few, so they are sorted in batches that grow.
  static absl::StatusOr<std::vector<Detection>> Detect(Context& context, const Tensor& boxes,
                                                       const Tensor& scores, const Criteria& criteria,
                                                       int64_t wanted) {
    constexpr int64_t kGrowth = 8;
    RETURN_IF_ERROR(
        CheckScratch(context, sizeof(std::vector<const float*>) * static_cast<double>(scores.dim(1))));
    std::vector<std::vector<const float*>> chosen(scores.dim(1));
    const auto is_open = [&](int64_t label) { return std::ssize(chosen[label]) < criteria.limit; };
    std::vector<Detection> found, batch;
    for (int64_t count = std::min(2 * wanted, scores.size()); std::ssize(found) < wanted; count *= kGrowth) {
      RETURN_IF_ERROR(CheckScratch(
          context, 4.0 * sizeof(Detection) * static_cast<double>(std::min(count, scores.size()))));
      batch = NextCandidates(boxes, scores, criteria.min_score, batch.empty() ? nullptr : &batch.back(),
                             count, is_open);
      for (const Detection& one : batch) {
        RETURN_IF_ERROR(context.CheckInterrupt());
        std::vector<const float*>& rivals = chosen[one.label];
        const auto spares = [&](const float* box) {
          return IntersectionOverUnion(one.box, box) <= criteria.max_overlap;
        };
        if (!is_open(one.label) || !std::all_of(rivals.rbegin(), rivals.rend(), spares)) continue;
        rivals.push_back(one.box);
        found.push_back(one);
        if (std::ssize(found) == wanted) break;
      }
      if (std::ssize(batch) < count) break;
    }
    return found;
  }

  void Write(std::span<const Detection> found, int64_t image, Outputs outputs) const {
    int64_t slot = image * outputs[0].dim(1);
    for (const Detection& one : found) {
      std::transform(one.box, one.box + 4, outputs[0].mutable_data<float>() + 4 * slot,
                     [this](float edge) { return clip_boxes ? std::clamp(edge, 0.0F, 1.0F) : edge; });
      outputs[1].mutable_data<float>()[slot] = one.score;
      outputs[2].mutable_data<float>()[slot++] = static_cast<float>(one.label);
    }
    outputs[3].mutable_data<int32_t>()[image] = static_cast<int32_t>(found.size());
  }
};

}  // namespace

void RegisterSuppressionOps(OpRegistry& ops) {
  for (const std::string_view version : {"", "V2", "V3", "V4", "V5", "WithOverlaps"}) {
    ops.Host<NonMaxSuppression>(Cat("NonMaxSuppression", version), {.widens = true});
  }
  ops.Host<CombinedNonMaxSuppression>("CombinedNonMaxSuppression", {.slow = true});
}

}  // namespace runnel
