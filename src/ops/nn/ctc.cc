// Connectionist temporal classification (Graves and others, 2006). Logits are [time, batch, classes], and
// each row of the batch has its own length. Everything is computed in float64.
#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <queue>

#include "core/hash_map.h"
#include "graph/define.h"
#include "ops/nn/loops.h"
#include "ops/nn/register.h"

namespace runnel {
namespace {

constexpr double kLogZero = -std::numeric_limits<double>::infinity();
constexpr int64_t kAny = Shape::kUnknown;

using Labels = std::vector<int32_t>;

double LogAdd(double a, double b) {
  if (a < b) std::swap(a, b);
  return b == kLogZero ? a : a + std::log1p(std::exp(b - a));
}

void SetReal(Tensor& tensor, int64_t index, double value) {
  if (tensor.dtype() == DType::kFloat64) {
    tensor.mutable_data<double>()[index] = value;
  } else {
    tensor.mutable_data<float>()[index] = static_cast<float>(value);
  }
}

// The size of the batch.
absl::StatusOr<int64_t> CheckLogits(const Shape& any_logits, const Shape& any_lengths) {
  ASSIGN_OR_RETURN(const Shape logits, WithRank(any_logits, 3, "the inputs"));
  ASSIGN_OR_RETURN(const Shape lengths, WithRank(any_lengths, 1, "sequence_length"));
  if (logits[0] == 0 || logits[2] == 0 || logits[2] > std::numeric_limits<int32_t>::max()) {
    return Invalid("the inputs need at least one time, and 1 to 2^31 - 1 classes, but their shape is ",
                   logits);
  }
  if (!Compatible(logits[1], lengths[0])) {
    return FailedPrecondition("there are ", lengths[0], " sequence lengths for a batch of ", logits[1]);
  }
  return MergeDims(logits[1], lengths[0]);
}

// One row of the batch.
class Utterance {
 public:
  Utterance(const Tensor& logits, const Tensor& lengths, int64_t row)
      : logits_(logits), row_(row), length_(lengths.data<int32_t>()[row]) {}

  int64_t row() const { return row_; }
  int64_t length() const { return length_; }
  int32_t classes() const { return static_cast<int32_t>(logits_.dim(2)); }
  int64_t Offset(int64_t time) const { return (time * logits_.dim(1) + row_) * classes(); }

  void ReadLogits(int64_t time, std::vector<double>& to) const {
    const int64_t offset = Offset(time);
    if (logits_.dtype() == DType::kFloat64) {
      to.assign(logits_.data<double>() + offset, logits_.data<double>() + offset + classes());
    } else {
      to.assign(logits_.data<float>() + offset, logits_.data<float>() + offset + classes());
    }
  }

  void ReadLogProbabilities(int64_t time, std::vector<double>& to) const {
    ReadLogits(time, to);
    const double largest = *std::max_element(to.begin(), to.end());
    double sum = 0;
    for (const double logit : to) sum += std::exp(logit - largest);
    const double shift = largest + std::log(sum);
    for (double& logit : to) logit -= shift;
  }

 private:
  const Tensor& logits_;
  int64_t row_;
  int64_t length_;
};

absl::Status ForEachUtterance(Context& context, const Tensor& logits, const Tensor& lengths,
                              FunctionRef<absl::Status(const Utterance&)> body) {
  for (const int32_t length : lengths.values<int32_t>()) {
    if (length < 0) return Invalid("a sequence cannot have length ", length);
    if (length > logits.dim(0)) {
      return FailedPrecondition("a sequence has length ", length, ", but the inputs have ", logits.dim(0),
                                " times");
    }
  }
  const double cost = 20 * static_cast<double>(logits.dim(0)) * static_cast<double>(logits.dim(2));
  return ParallelRanges(context, lengths.size(), cost, [&](int64_t begin, int64_t end) -> absl::Status {
    for (int64_t row = begin; row < end; ++row) RETURN_IF_ERROR(body(Utterance(logits, lengths, row)));
    return absl::OkStatus();
  });
}

// The three tensors of a SparseTensor with those rows.
absl::Status WriteSparse(Context& context, std::span<const Labels> rows, Tensor& indices, Tensor& values,
                         Tensor& shape) {
  int64_t count = 0, longest = 0;
  for (const Labels& labels : rows) {
    count += std::ssize(labels);
    longest = std::max(longest, std::ssize(labels));
  }
  ASSIGN_OR_RETURN(indices, context.Allocate(DType::kInt64, {count, 2}));
  ASSIGN_OR_RETURN(values, context.Allocate(DType::kInt64, {count}));
  int64_t *index = indices.mutable_data<int64_t>(), *value = values.mutable_data<int64_t>();
  for (int64_t row = 0; row < std::ssize(rows); ++row) {
    for (int64_t column = 0; column < std::ssize(rows[row]); ++column) {
      *index++ = row;
      *index++ = column;
      *value++ = rows[row][column];
    }
  }
  shape = Tensor::Vector<int64_t>({std::ssize(rows), longest});
  return absl::OkStatus();
}

// The outputs of a decoder: each path's indices, then each one's values, each one's shape, and the scores.
absl::StatusOr<std::vector<Shape>> DecoderShapes(const Shape& logits, const Shape& lengths, int64_t paths) {
  ASSIGN_OR_RETURN(const int64_t batch, CheckLogits(logits, lengths));
  std::vector<Shape> shapes;
  for (const Shape& part : {Shape{kAny, 2}, Shape{kAny}, Shape{2}}) shapes.insert(shapes.end(), paths, part);
  shapes.push_back({batch, paths});
  return shapes;
}

struct GreedyDecoder {
  bool merge_repeated;
  int64_t blank_index;

  static GreedyDecoder Parse(NodeSpec& node) {
    node.Expect(0, kFloating);
    return {node.Bool("merge_repeated"), node.Int("blank_index")};
  }
  static absl::StatusOr<std::vector<Shape>> Infer(const Shape& logits, const Shape& lengths) {
    return DecoderShapes(logits, lengths, 1);
  }

  absl::Status Run(Context& context, const Tensor& logits, const Tensor& lengths, Tensor& indices,
                   Tensor& values, Tensor& shape, Tensor& scores) const {
    const int64_t classes = logits.dim(2), blank = blank_index < 0 ? blank_index + classes : blank_index;
    if (blank < 0 || blank >= classes)
      return Invalid("blank_index ", blank_index, " is not among ", classes, " classes");
    std::vector<Labels> paths(lengths.size());
    RETURN_IF_ERROR(ForEachUtterance(context, logits, lengths, [&](const Utterance& utterance) {
      std::vector<double> frame;
      double score = 0;
      int32_t previous = -1;
      for (int64_t time = 0; time < utterance.length(); ++time) {
        utterance.ReadLogits(time, frame);
        const auto best = static_cast<int32_t>(std::max_element(frame.begin(), frame.end()) - frame.begin());
        score -= frame[best];
        if (best != blank && !(merge_repeated && best == previous)) paths[utterance.row()].push_back(best);
        previous = best;
      }
      SetReal(scores, utterance.row(), score);
      return absl::OkStatus();
    }));
    return WriteSparse(context, paths, indices, values, shape);
  }

  static void Grad(Backward& /*backward*/) {}
};

// Prefix beam search. The last class is the blank.
class Beam {
 public:
  explicit Beam(int64_t width) : width_(width) {
    prefixes_.push_back({.now = {.total = 0, .blank = 0}});
    best_.push_back(0);
  }

  // The most bytes that the next Advance may bring it to.
  double ProjectedBytes(int64_t classes) const {
    const double growth = static_cast<double>(best_.size()) * static_cast<double>(classes);
    return 3 * sizeof(Prefix) * (static_cast<double>(prefixes_.size()) + growth);
  }

  void Advance(std::span<const double> frame) {
    for (const int64_t id : best_) prefixes_[id].before = prefixes_[id].now;
    for (const int64_t id : best_) Continue(id, frame);
    for (const int64_t id : best_) Extend(id, frame);
    best_.resize(kept_.size());
    for (auto slot = best_.rbegin(); slot != best_.rend(); ++slot, kept_.pop()) *slot = kept_.top().second;
  }

  int64_t size() const { return std::ssize(best_); }
  double Score(int64_t rank) const { return prefixes_[best_[rank]].now.total; }
  Labels Path(int64_t rank) const {
    Labels labels;
    for (int64_t id = best_[rank]; id != 0; id = prefixes_[id].parent) labels.push_back(prefixes_[id].label);
    std::reverse(labels.begin(), labels.end());
    return labels;
  }

 private:
  // Log probabilities of the alignments that spell a prefix: all of them, and by what they end in.
  struct Odds {
    double total = kLogZero;
    double blank = kLogZero;
    double label = kLogZero;
  };
  struct Prefix {
    int64_t parent = -1;
    int32_t label = -1;
    Odds before;
    Odds now;  // Impossible once it has left the beam.
  };
  using Entry = std::pair<double, int64_t>;

  // A repeated label starts a new symbol only after a blank.
  static double OddsBefore(const Prefix& parent, int32_t label) {
    return label == parent.label ? parent.before.blank : parent.before.total;
  }
  bool IsFull() const { return std::ssize(kept_) >= width_; }
  bool Admits(double total) const { return total > kLogZero && (!IsFull() || total > kept_.top().first); }

  void Continue(int64_t id, std::span<const double> frame) {
    Prefix& prefix = prefixes_[id];
    if (id != 0) {
      const Prefix& parent = prefixes_[prefix.parent];
      if (parent.now.total != kLogZero)
        prefix.now.label = LogAdd(prefix.now.label, OddsBefore(parent, prefix.label));
      prefix.now.label += frame[prefix.label];
    }
    prefix.now.blank = prefix.before.total + frame.back();
    prefix.now.total = LogAdd(prefix.now.blank, prefix.now.label);
    kept_.emplace(prefix.now.total, id);
  }

  void Extend(int64_t id, std::span<const double> frame) {
    if (!Admits(prefixes_[id].before.total)) return;
    for (int32_t label = 0; label + 1 < frame.size(); ++label) {
      const auto known = children_.find(std::pair(id, label));
      int64_t child = known == children_.end() ? -1 : known->second;
      if (child >= 0 && prefixes_[child].now.total != kLogZero) continue;
      const double odds = frame[label] + OddsBefore(prefixes_[id], label);
      if (!Admits(odds)) {
        if (child >= 0) prefixes_[child].before = {};
        continue;
      }
      if (child < 0) {
        child = children_[std::pair(id, label)] = std::ssize(prefixes_);
        prefixes_.push_back({id, label});
      }
      if (IsFull()) {
        prefixes_[kept_.top().second].now = {};
        kept_.pop();
      }
      prefixes_[child].now = {.total = odds, .label = odds};
      kept_.emplace(odds, child);
    }
  }

  int64_t width_;
  std::vector<Prefix> prefixes_;  // A tree, whose root is the first.
  HashMap<std::pair<int64_t, int32_t>, int64_t> children_;
  std::vector<int64_t> best_;                                            // The beam, best first.
  std::priority_queue<Entry, std::vector<Entry>, std::greater<>> kept_;  // The next beam, worst on top.
};

struct BeamSearchDecoder {
  bool merge_repeated;
  int64_t width;
  int64_t top_paths;

  static BeamSearchDecoder Parse(NodeSpec& node) {
    node.Expect(0, kFloating);
    const BeamSearchDecoder op{node.Bool("merge_repeated"), node.Int("beam_width"), node.Int("top_paths")};
    Require(op.top_paths >= 1 && op.top_paths <= op.width, "a beam of width ", op.width, " cannot give ",
            op.top_paths, " paths");
    return op;
  }
  absl::StatusOr<std::vector<Shape>> Infer(const Shape& logits, const Shape& lengths) const {
    return DecoderShapes(logits, lengths, top_paths);
  }

  absl::Status Run(Context& context, const Tensor& logits, const Tensor& lengths, Outputs sparse,
                   Tensor& scores) const {
    RETURN_IF_ERROR(CheckScratch(context, static_cast<double>(scores.size()) * sizeof(Labels)));
    std::vector<std::vector<Labels>> paths(top_paths, std::vector<Labels>(lengths.size()));
    RETURN_IF_ERROR(
        ForEachUtterance(context, logits, lengths, [&](const Utterance& utterance) -> absl::Status {
          Beam beam(width);
          std::vector<double> frame;
          for (int64_t time = 0; time < utterance.length(); ++time) {
            RETURN_IF_ERROR(context.CheckInterrupt());
            RETURN_IF_ERROR(CheckScratch(context, beam.ProjectedBytes(utterance.classes())));
            utterance.ReadLogProbabilities(time, frame);
            beam.Advance(frame);
          }
          if (beam.size() < top_paths)
            return Invalid("the search found ", beam.size(), " paths, not ", top_paths);
          for (int64_t rank = 0; rank < top_paths; ++rank) {
            Labels& path = paths[rank][utterance.row()] = beam.Path(rank);
            if (merge_repeated) path.erase(std::unique(path.begin(), path.end()), path.end());
            SetReal(scores, utterance.row() * top_paths + rank, beam.Score(rank));
          }
          return absl::OkStatus();
        }));
    for (int64_t rank = 0; rank < top_paths; ++rank) {
      RETURN_IF_ERROR(WriteSparse(context, paths[rank], sparse[rank], sparse[top_paths + rank],
                                  sparse[2 * top_paths + rank]));
    }
    return absl::OkStatus();
  }

  static void Grad(Backward& /*backward*/) {}
};

// The alignments of labels with times, as paths through the labels with a blank before, between and after.
class Trellis {
 public:
  Trellis(const Labels& labels, int32_t blank, bool merge_repeated)
      : states_(2 * labels.size() + 1, blank), merge_repeated_(merge_repeated) {
    for (size_t i = 0; i < labels.size(); ++i) states_[2 * i + 1] = labels[i];
  }

  // The loss. Writes its gradient with respect to the logits.
  absl::StatusOr<double> Solve(Context& context, const Utterance& utterance, Tensor& gradient) const {
    ASSIGN_OR_RETURN(const Tensor alphas, Forward(context, utterance));
    const double* last = alphas.data<double>() + alphas.size() - size();
    const double likelihood = LogAdd(last[size() - 1], size() > 1 ? last[size() - 2] : kLogZero);

    // A beta is the log probability of finishing from a state, and leaves out that state's own time.
    std::vector<double> betas(size(), kLogZero), frame, slopes(utterance.classes());
    std::fill(betas.end() - std::min<int64_t>(size(), 2), betas.end(), 0);
    for (int64_t time = utterance.length() - 1; time >= 0; --time) {
      RETURN_IF_ERROR(context.CheckInterrupt());
      utterance.ReadLogProbabilities(time, frame);
      std::transform(frame.begin(), frame.end(), slopes.begin(), [](double odds) { return std::exp(odds); });
      for (int64_t state = 0; state < size() && likelihood != kLogZero; ++state) {
        slopes[states_[state]] -=
            std::exp(alphas.data<double>()[time * size() + state] + betas[state] - likelihood);
      }
      for (int32_t c = 0; c < utterance.classes(); ++c)
        SetReal(gradient, utterance.Offset(time) + c, slopes[c]);
      for (int64_t state = 0; state < size(); ++state) {
        double sum = kLogZero;
        for (int64_t next = state; next < std::min(state + 3, size()); ++next) {
          if (Leads(state, next)) sum = LogAdd(sum, betas[next] + frame[states_[next]]);
        }
        betas[state] = sum;
      }
    }
    return -likelihood;
  }

 private:
  int64_t size() const { return std::ssize(states_); }

  // For states at most two apart. The blanks are the even ones.
  bool Leads(int64_t from, int64_t to) const {
    if (to == from) return merge_repeated_ || to % 2 == 0;
    return to == from + 1 || (to % 2 == 1 && !(merge_repeated_ && states_[to] == states_[from]));
  }

  // [time, state]: the log probability of being there.
  absl::StatusOr<Tensor> Forward(Context& context, const Utterance& utterance) const {
    ASSIGN_OR_RETURN(Tensor alphas, context.Allocate(DType::kFloat64, {utterance.length(), size()}));
    std::vector<double> frame;
    for (int64_t time = 0; time < utterance.length(); ++time) {
      RETURN_IF_ERROR(context.CheckInterrupt());
      utterance.ReadLogProbabilities(time, frame);
      double* now = alphas.mutable_data<double>() + time * size();
      for (int64_t state = 0; state < size(); ++state) {
        double sum = time == 0 && state < 2 ? 0 : kLogZero;
        for (int64_t from = std::max<int64_t>(state - 2, 0); from <= state && time > 0; ++from) {
          if (Leads(from, state)) sum = LogAdd(sum, now[from - size()]);
        }
        now[state] = sum + frame[states_[state]];
      }
    }
    return alphas;
  }

  Labels states_;
  bool merge_repeated_;
};

struct Loss {
  bool blank_is_first;  // As in cuDNN, which runs CTCLossV2. Otherwise it is the last class.
  bool collapse_repeated;
  bool merge_repeated;
  bool ignore_longer_outputs;

  static Loss Parse(NodeSpec& node) {
    node.Expect(0, kFloating);
    return {node.op() == "CTCLossV2", node.Bool("preprocess_collapse_repeated"),
            node.Bool("ctc_merge_repeated"), node.Bool("ignore_longer_outputs_than_inputs")};
  }

  static absl::StatusOr<std::vector<Shape>> Infer(const Shape& logits, const Shape& indices,
                                                  const Shape& values, const Shape& lengths) {
    const absl::StatusOr<int64_t> batch = CheckLogits(logits, lengths);
    if (!batch.ok()) return Invalid(batch.status().message());
    if (!Compatible(values, {kAny}) || !Compatible(indices, {DimOrUnknown(values, 0), 2})) {
      return Invalid("indices ", indices, " and values ", values,
                     " are not those of a sparse matrix of labels");
    }
    return std::vector<Shape>{{*batch}, logits};
  }

  absl::Status Run(Context& context, const Tensor& logits, const Tensor& indices, const Tensor& values,
                   const Tensor& lengths, Tensor& loss, Tensor& gradient) const {
    std::vector<Labels> rows(lengths.size());
    for (int64_t i = 0; i < values.size(); ++i) {
      const std::span<const int64_t> index = indices.values<int64_t>().subspan(2 * i, 2);
      if (index[0] < 0 || index[0] >= lengths.size())
        return Invalid("label ", index, " is not in a batch of ", lengths.size());
      if (i > 0 &&
          !std::lexicographical_compare(index.data() - 2, index.data(), index.begin(), index.end())) {
        return Invalid("label ", index, " is out of order");
      }
      rows[index[0]].push_back(values.data<int32_t>()[i]);
    }
    std::fill_n(gradient.mutable_bytes().data(), gradient.bytes().size(), std::byte{0});
    return ForEachUtterance(context, logits, lengths, [&](const Utterance& utterance) -> absl::Status {
      const Labels& given = rows[utterance.row()];
      ASSIGN_OR_RETURN(const Labels labels, Clean(given, utterance));
      double value = 0;
      if (std::ssize(given) > utterance.length()) {
        if (!ignore_longer_outputs)
          return Invalid(given.size(), " labels do not fit ", utterance.length(), " times in row ",
                         utterance.row());
      } else if (utterance.length() > 0) {
        const Trellis trellis(labels, blank_is_first ? 0 : utterance.classes() - 1, merge_repeated);
        ASSIGN_OR_RETURN(value, trellis.Solve(context, utterance, gradient));
      }
      SetReal(loss, utterance.row(), value);
      return absl::OkStatus();
    });
  }

  // Labels from the last class up may pad a row's end, unless the blank is first.
  absl::StatusOr<Labels> Clean(Labels labels, const Utterance& utterance) const {
    if (labels.empty() && !blank_is_first) return Invalid("row ", utterance.row(), " has no labels");
    const int32_t least = blank_is_first ? 1 : 0, end = utterance.classes() - 1 + least;
    if (collapse_repeated) labels.erase(std::unique(labels.begin(), labels.end()), labels.end());
    while (!blank_is_first && !labels.empty() && labels.back() >= end) labels.pop_back();
    for (const int32_t label : labels) {
      if (label < least || label >= end)
        return Invalid("label ", label, " of row ", utterance.row(), " is not in [", least, ", ", end, ")");
    }
    return labels;
  }

  static void Grad(Backward& backward) {
    if (backward.has_cotangent(1)) Throw(Unimplemented("the CTC loss has no second derivative"));
    backward.Add(0, ExpandDims(backward.cotangent(0), 1) * backward.output(1));
  }
};

}  // namespace

void RegisterCtcOps(OpRegistry& ops) {
  ops.Host<GreedyDecoder>("CTCGreedyDecoder");
  ops.Host<BeamSearchDecoder>("CTCBeamSearchDecoder", {.slow = true});
  ops.Host<Loss>("CTCLoss", {.slow = true});
  ops.Host<Loss>("CTCLossV2", {.slow = true});
}

}  // namespace runnel
