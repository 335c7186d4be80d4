// Holds a dataset against the elements that it should give.
#include "core/status.h"
#include "runnel/testing.h"
#include "testing/tensors.h"

namespace runnel {
namespace {

struct DatasetCheck {
  absl::Status Run(const Dataset& dataset) const {
    // WithOptions starts a shuffle's sequence of seeds afresh, so every pass here is a first one.
    const auto start = [&] { return dataset.WithOptions(options).Iterate(); };
    ASSIGN_OR_RETURN(Iterator whole, start());
    RETURN_IF_ERROR(ReadRest(whole, 0));
    ASSIGN_OR_RETURN(const int64_t cardinality, dataset.WithOptions(options).Cardinality());
    if (cardinality != kUnknownCardinality && cardinality != std::ssize(elements)) {
      return Invalid("the cardinality is ", cardinality);
    }
    ASSIGN_OR_RETURN(Iterator saved, start());
    for (size_t done = 0; done <= elements.size(); ++done) {
      ASSIGN_OR_RETURN(const std::string state, saved.Save());
      ASSIGN_OR_RETURN(Iterator restored, start());
      RETURN_IF_ERROR(restored.Restore(state));
      RETURN_IF_ERROR(Within(Cat("resumed after ", done, " elements"), ReadRest(restored, done)));
      RETURN_IF_ERROR(Within("after saving", ReadOne(saved, done)));
    }
    return absl::OkStatus();
  }

  absl::Status ReadRest(Iterator& iterator, size_t first) const {
    for (size_t index = first; index <= elements.size(); ++index) RETURN_IF_ERROR(ReadOne(iterator, index));
    return absl::OkStatus();
  }

  // The end is expected after the last element.
  absl::Status ReadOne(Iterator& iterator, size_t index) const {
    const absl::StatusOr<std::optional<Element>> next = iterator.Next();
    if (!next.ok()) return Invalid("element ", index, " is the error ", next.status().ToString());
    if (index == elements.size()) return *next ? Invalid("there are more elements") : absl::OkStatus();
    if (!*next) return Invalid("it ends after ", index, " elements");
    const Element &got = **next, &expected = elements[index];
    if (got.size() != expected.size()) return Invalid("element ", index, " has ", got.size(), " components");
    for (size_t i = 0; i < got.size(); ++i) {
      const std::string difference = Difference(got[i], expected[i], tolerance);
      if (!difference.empty()) return Invalid("element ", index, " has a component ", i, " ", difference);
    }
    return absl::OkStatus();
  }

  std::vector<Element> elements;
  double tolerance;
  SessionOptions options;
};

}  // namespace

Expectation<Dataset> Yields(std::vector<Element> elements, double tolerance, SessionOptions options) {
  const std::string description =
      Cat("gives the ", elements.size(), " elements, from the start and when resumed");
  return {description,
          [check = DatasetCheck{std::move(elements), tolerance, std::move(options)}](const Dataset& dataset) {
            const absl::Status status = check.Run(dataset);
            return status.ok() ? "" : Cat("where ", status.message());
          }};
}

void PrintTo(const Dataset& dataset, std::ostream* out) {
  const absl::StatusOr<StageInfo> last = dataset.Describe();
  *out << (last.ok() ? Cat("a dataset that ends in ", last->kind) : last.status().ToString());
}

}  // namespace runnel
