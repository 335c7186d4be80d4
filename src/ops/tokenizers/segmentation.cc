// Cutting a normalised text into SentencePiece's pieces, by each of its four methods.
#include <cmath>
#include <queue>
#include <random>

#include "ops/tokenizers/sentencepiece.h"

namespace runnel::tokenizers {
namespace {

using Method = SentencePieceModel::Method;
using PieceType = SentencePieceModel::Type;

std::mt19937& UnseededBits() {
  thread_local std::mt19937 bits{std::random_device()()};
  return bits;
}

// By its first byte alone.
size_t LetterLength(std::string_view text) {
  const auto lead = static_cast<uint8_t>(text[0]);
  return std::min<size_t>(lead < 0xC0 ? 1 : lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4, text.size());
}

// ---- Unigram models: paths through the lattice of all the pieces that the text holds.

struct Arc {
  int32_t begin = -1;
  int32_t id = -1;
  double score = 0;
};

// Calls visit(end, arc) in the order of the arcs' starts. A character that is no piece is an unknown one.
template <class Visit>
void ForEachArc(const SentencePieceModel& model, std::string_view text, const Visit& visit) {
  constexpr float kUnknownPenalty = 10;
  for (size_t begin = 0, letter = 0; begin < text.size(); begin += letter) {
    letter = LetterLength(text.substr(begin));
    bool is_known = false;
    model.usable.ForEachPrefix(text.substr(begin), [&](size_t length, int32_t id) {
      const SentencePieceModel::Piece& piece = model.pieces[id];
      const double score = piece.type == PieceType::kUserDefined
                               ? static_cast<float>(length) * model.highest_score - 0.1
                               : piece.score;
      visit(begin + length, Arc{static_cast<int32_t>(begin), id, score});
      is_known |= length == letter;
    });
    if (!is_known)
      visit(begin + letter,
            Arc{static_cast<int32_t>(begin), model.unknown_id, model.lowest_score - kUnknownPenalty});
  }
}

// Follows `last_arc`, which gives the arc that ends at a position, from the end to the start.
template <class LastArc>
Segments TraceBack(size_t size, const LastArc& last_arc) {
  Segments segments;
  for (auto end = static_cast<int32_t>(size); end > 0;) {
    const Arc arc = last_arc(end);
    segments.push_back({arc.id, std::exchange(end, arc.begin)});
  }
  std::reverse(segments.begin(), segments.end());
  return segments;
}

// Ties go as in SentencePiece only if the sums round as they do there.
Segments Viterbi(const SentencePieceModel& model, std::string_view text) {
  std::vector<Arc> best(text.size() + 1);
  ForEachArc(model, text, [&](size_t end, const Arc& arc) {
    const double sum = arc.score + best[arc.begin].score, rounded = static_cast<float>(sum);
    if (best[end].begin < 0 || (arc.id == model.unknown_id ? rounded : sum) > best[end].score)
      best[end] = {arc.begin, arc.id, rounded};
  });
  return TraceBack(text.size(), [&](int32_t end) { return best[end]; });
}

// Going forward, each position keeps one of its arcs, with the odds of all the paths that end in it.
Segments SampleLattice(const SentencePieceModel& model, std::string_view text, double alpha) {
  std::vector<Arc> kept(text.size() + 1);  // The score is the logarithm of the total odds.
  ForEachArc(model, text, [&](size_t end, const Arc& arc) {
    const double own = alpha * arc.score + kept[arc.begin].score, others = kept[end].score;
    const bool is_first = kept[end].begin < 0;
    const double total =
        is_first ? own : std::max(own, others) + std::log1p(std::exp(-std::abs(own - others)));
    if (is_first || std::uniform_real_distribution()(UnseededBits()) < std::exp(own - total)) kept[end] = arc;
    kept[end].score = total;
  });
  return TraceBack(text.size(), [&](int32_t end) { return kept[end]; });
}

// ---- Byte pairs: neighbours merge, those that make the piece of the highest score first.

class Merger {
 public:
  Merger(const SentencePieceModel& model, std::string_view text)
      : model_(model), text_(text), symbols_(text.size()) {
    for (int32_t begin = 0, previous = -1; begin < std::ssize(text);
         previous = std::exchange(begin, symbols_[begin].end)) {
      const size_t fixed = model.user_defined.LongestPrefix(text.substr(begin));
      symbols_[begin] = {previous,
                         begin + static_cast<int32_t>(fixed > 0 ? fixed : LetterLength(text.substr(begin))),
                         fixed > 0};
      Offer(previous);
    }
  }

  Segments Run(double dropout) {
    while (!agenda_.empty()) {
      const Merge merge = agenda_.top();
      agenda_.pop();
      Symbol& left = symbols_[merge.begin];
      if (left.end != merge.middle || symbols_[merge.middle].end != merge.end) continue;
      if (dropout > 0 && std::uniform_real_distribution()(UnseededBits()) < dropout) continue;
      left.end = std::exchange(symbols_[merge.middle].end, -1);
      if (left.end < std::ssize(text_)) symbols_[left.end].previous = merge.begin;
      Offer(left.previous);
      Offer(merge.begin);
    }
    Segments segments;
    std::vector<int32_t> ends;
    for (int32_t begin = 0; begin < std::ssize(text_);) {
      if (ends.empty()) ends.push_back(symbols_[begin].end);
      const int32_t id = model_.IdOf(text_.substr(begin, ends.back() - begin));
      // An unused piece only leads to longer ones, and is taken apart again.
      if (const auto unused = left_lengths_.find(id); unused != left_lengths_.end()) {
        ends.push_back(begin + unused->second);
        continue;
      }
      segments.push_back({id, begin = ends.back()});
      ends.pop_back();
    }
    return segments;
  }

 private:
  // Each lies at the position of its first byte.
  struct Symbol {
    int32_t previous = -1;
    int32_t end = -1;
    bool is_fixed = false;
  };
  struct Merge {
    bool operator<(const Merge& other) const {
      return score < other.score || (score == other.score && begin > other.begin);
    }

    float score;
    int32_t begin, middle, end;
  };

  void Offer(int32_t begin) {
    if (begin < 0 || symbols_[begin].end == std::ssize(text_)) return;
    const int32_t middle = symbols_[begin].end, end = symbols_[middle].end;
    if (symbols_[begin].is_fixed || symbols_[middle].is_fixed) return;
    const auto found = model_.ordinary_ids.find(text_.substr(begin, end - begin));
    if (found == model_.ordinary_ids.end()) return;
    const SentencePieceModel::Piece& piece = model_.pieces[found->second];
    agenda_.push({piece.score, begin, middle, end});
    if (piece.type == PieceType::kUnused) left_lengths_[found->second] = middle - begin;
  }

  const SentencePieceModel& model_;
  const std::string_view text_;
  std::vector<Symbol> symbols_;
  std::priority_queue<Merge> agenda_;
  HashMap<int32_t, int32_t> left_lengths_;  // By the ids of unused pieces.
};

Segments WordsOrCharacters(const SentencePieceModel& model, std::string_view text) {
  Segments segments;
  for (size_t begin = 0, length = 0; begin < text.size(); begin += length) {
    const std::string_view rest = text.substr(begin);
    length = model.method == Method::kWords ? std::min(rest.find(kEscapedSpace, 1), rest.size())
                                            : model.user_defined.LongestPrefix(rest);
    if (length == 0) length = LetterLength(rest);
    segments.push_back({model.IdOf(rest.substr(0, length)), static_cast<int32_t>(begin + length)});
  }
  return segments;
}

}  // namespace

Segments BestSegments(const SentencePieceModel& model, std::string_view text) {
  if (model.method == Method::kUnigram) return Viterbi(model, text);
  return model.method == Method::kBytePairs ? Merger(model, text).Run(0) : WordsOrCharacters(model, text);
}

absl::StatusOr<std::vector<std::pair<Segments, double>>> RankedSegments(Context& context,
                                                                        const SentencePieceModel& model,
                                                                        std::string_view text,
                                                                        int64_t count) {
  if (model.method != Method::kUnigram) return Invalid("only a unigram model ranks its segmentations");
  struct Path {
    Arc last;     // With the score of the whole path.
    size_t rest;  // Among the paths to its start.
  };
  std::vector<std::vector<Path>> best(text.size() + 1);
  best[0].emplace_back();
  TextBudget budget(context);
  absl::Status room;
  ForEachArc(model, text, [&](size_t end, const Arc& arc) {
    if (room.ok()) room = budget.Take(count * int64_t{sizeof(Path)});
    if (!room.ok()) return;
    std::vector<Path>& paths = best[end];
    const auto held = std::ssize(paths);
    for (size_t i = 0; i < best[arc.begin].size(); ++i)
      paths.push_back({{arc.begin, arc.id, best[arc.begin][i].last.score + arc.score}, i});
    std::inplace_merge(paths.begin(), paths.begin() + held, paths.end(),
                       [](const Path& a, const Path& b) { return a.last.score > b.last.score; });
    paths.resize(std::min<size_t>(paths.size(), count));
  });
  RETURN_IF_ERROR(room);
  std::vector<std::pair<Segments, double>> ranked;
  for (size_t i = 0; i < best.back().size(); ++i) {
    size_t rank = i;
    const auto last_arc = [&](int32_t end) {
      return best[end][std::exchange(rank, best[end][rank].rest)].last;
    };
    ranked.emplace_back(TraceBack(text.size(), last_arc), best.back()[i].last.score);
  }
  return ranked;
}

absl::StatusOr<Segments> SampledSegments(Context& context, const SentencePieceModel& model,
                                         std::string_view text, int64_t count, double alpha) {
  constexpr int64_t kMostRanked = 512;
  if (count > kMostRanked || !std::isfinite(alpha))
    return Invalid("nbest_size must be at most ", kMostRanked, ", and alpha finite");
  if (model.method == Method::kBytePairs) return Merger(model, text).Run(alpha);
  if (model.method != Method::kUnigram) return Invalid("a model of words or characters cannot sample");
  if (count < 0) return SampleLattice(model, text, alpha);
  ASSIGN_OR_RETURN(const auto ranked, RankedSegments(context, model, text, count));
  // The largest of the logarithms of the odds, each with Gumbel's noise, is a fair draw.
  std::vector<double> noisy;
  for (const auto& [segments, score] : ranked)
    noisy.push_back(alpha * score + std::extreme_value_distribution()(UnseededBits()));
  return ranked[std::max_element(noisy.begin(), noisy.end()) - noisy.begin()].first;
}

}  // namespace runnel::tokenizers
