#include "formats/suggest.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "core/status.h"

namespace runnel {
namespace {

// Levenshtein's distance, blind to case.
size_t EditDistance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 0; j < b.size(); ++j) {
      const size_t change = absl::ascii_tolower(letter) == absl::ascii_tolower(b[j]) ? 0 : 1;
      diagonal = std::exchange(row[j + 1], std::min({diagonal + change, row[j] + 1, row[j + 1] + 1}));
    }
  }
  return row.back();
}

}  // namespace

std::string DidYouMean(std::string_view typed, std::span<const std::string_view> choices) {
  constexpr size_t kMaxLength = 256;
  if (typed.size() > kMaxLength) return "";
  std::string_view best;
  size_t least = (typed.size() + 2) / 3 + (typed.size() > 1 ? 1 : 0);
  for (const std::string_view choice : choices) {
    // People often leave out a node's scope.
    for (const std::string_view form : {choice, choice.substr(choice.rfind('/') + 1)}) {
      if (form.size() >= typed.size() + least || typed.size() >= form.size() + least) continue;
      if (const size_t distance = EditDistance(typed, form); distance < least) {
        best = choice;
        least = distance;
      }
    }
  }
  return best.empty() ? "" : Cat("; did you mean ", best, "?");
}

std::string ListSome(std::span<const std::string> items) {
  constexpr size_t kMaxShown = 12;
  const std::string shown = absl::StrJoin(items.first(std::min(items.size(), kMaxShown)), ", ");
  return items.size() <= kMaxShown ? shown : Cat(shown, " and ", items.size() - kMaxShown, " more");
}

}  // namespace runnel
