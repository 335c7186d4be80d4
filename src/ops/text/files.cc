// Whole files, under the session's file policy.
#include <algorithm>

#include "core/environment.h"
#include "ops/text/register.h"
#include "ops/text/text.h"

namespace runnel {
namespace {

struct ReadFile {
  static absl::StatusOr<Shape> Infer(const Shape& /*filename*/) { return Shape{}; }
  static absl::Status Run(Context& context, const Tensor& filename, Tensor& contents) {
    ASSIGN_OR_RETURN(const std::string_view path, ScalarString(filename, "filename"));
    ASSIGN_OR_RETURN(*contents.mutable_data<std::string>(), ReadWithinBudget(context, std::string(path)));
    return absl::OkStatus();
  }
};

struct WriteFile {
  static absl::Status Run(Context& context, const Tensor& filename, const Tensor& contents) {
    ASSIGN_OR_RETURN(const std::string_view path, ScalarString(filename, "filename"));
    ASSIGN_OR_RETURN(const std::string_view bytes, ScalarString(contents, "contents"));
    return context.environment().files().Write(std::string(path), bytes);
  }
};

struct MatchingFiles {
  static absl::StatusOr<Shape> Infer(const Shape& patterns) {
    if (patterns.rank() > 1) return Invalid("pattern must be a scalar or a vector, but has shape ", patterns);
    return Shape::OfRank(1);
  }
  static absl::Status Run(Context& context, const Tensor& patterns, Tensor& filenames) {
    std::vector<std::string> all;
    TextBudget budget(context);
    for (const std::string& pattern : patterns.values<std::string>()) {
      ASSIGN_OR_RETURN(std::vector<std::string> paths, context.environment().files().Match(pattern));
      for (std::string& path : paths) {
        RETURN_IF_ERROR(budget.Take(std::ssize(path)));
        all.push_back(std::move(path));
      }
    }
    std::sort(all.begin(), all.end());
    ASSIGN_OR_RETURN(filenames, context.Allocate(DType::kString, {std::ssize(all)}));
    std::move(all.begin(), all.end(), filenames.mutable_data<std::string>());
    return absl::OkStatus();
  }
};

}  // namespace

void RegisterFileOps(OpRegistry& ops) {
  ops.Host<ReadFile>("ReadFile", {.effect = Effect::kReads, .slow = true});
  ops.Host<WriteFile>("WriteFile", {.effect = Effect::kWrites});
  ops.Host<MatchingFiles>("MatchingFiles", {.effect = Effect::kReads});
}

}  // namespace runnel
