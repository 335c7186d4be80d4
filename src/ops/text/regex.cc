// Matching and replacing by regular expressions.
#include <algorithm>
#include <array>
#include <memory>

#include "core/parallel.h"
#include "formats/utf8.h"
#include "ops/text/pattern.h"
#include "ops/text/register.h"
#include "ops/text/text.h"

namespace runnel {
namespace {

constexpr double kNanosecondsEach = 500;

struct StaticFullMatch : KeepsShape {
  Pattern pattern;

  static StaticFullMatch Parse(NodeSpec& node) {
    return {{}, OrThrow(CompilePattern(node.String("pattern")))};
  }
  absl::Status Run(Context& context, const Tensor& input, Tensor& out) const {
    return TryParallelFor(context, input.size(), kNanosecondsEach, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        RETURN_IF_ERROR(context.CheckInterrupt());
        out.mutable_data<bool>()[i] = RE2::FullMatch(input.data<std::string>()[i], *pattern);
      }
      return absl::OkStatus();
    });
  }
};

struct FullMatch {
  static absl::StatusOr<Shape> Infer(const Shape& input, const Shape& /*pattern*/) { return input; }
  static Values Simplify(const Values& inputs) {
    const std::string* pattern = ConstantText(inputs[1], true);
    if (pattern == nullptr) return {};
    return {ApplyHost("StaticRegexFullMatch", {inputs[0]}, {{"pattern", *pattern}})};
  }
  static absl::Status Run(Context& context, const Tensor& input, const Tensor& text, Tensor& out) {
    ASSIGN_OR_RETURN(Pattern pattern, CompilePattern(text));
    return StaticFullMatch{{}, std::move(pattern)}.Run(context, input, out);
  }
};

struct StaticReplace : KeepsShape {
  Pattern pattern;
  std::string rewrite;
  bool everywhere;

  static StaticReplace Parse(NodeSpec& node) {
    return {{},
            OrThrow(CompilePattern(node.String("pattern"))),
            node.String("rewrite"),
            node.Bool("replace_global")};
  }
  absl::Status Run(Context& context, const Tensor& input, Tensor& out) const {
    return TryParallelFor(context, input.size(), kNanosecondsEach, [&](int64_t begin, int64_t end) {
      TextBudget budget(context);
      for (int64_t i = begin; i < end; ++i) {
        RETURN_IF_ERROR(
            Substitute(context, budget, input.data<std::string>()[i], out.mutable_data<std::string>()[i]));
      }
      return absl::OkStatus();
    });
  }

  // What RE2's Replace and GlobalReplace give. Each search may read all the rest of the text, so this polls
  // between them.
  absl::Status Substitute(Context& context, TextBudget& budget, const std::string& text,
                          std::string& out) const {
    RETURN_IF_ERROR(budget.Take(std::ssize(text)));
    std::array<re2::StringPiece, 10> groups;
    const int wanted = RE2::MaxSubmatch(rewrite) + 1;
    const bool has_groups = wanted <= pattern->NumberOfCapturingGroups() + 1;
    size_t done = 0, search = 0;
    for (bool first = true; has_groups && search <= text.size() && (first || everywhere); first = false) {
      RETURN_IF_ERROR(context.CheckInterrupt());
      if (!pattern->Match(text, search, text.size(), RE2::UNANCHORED, groups.data(), wanted)) break;
      const size_t start = groups[0].data() - text.data(), size = groups[0].size();
      if (!first && size == 0 && start == done) {  // No empty match touches the one before.
        search = start + CharacterLength(std::string_view(text).substr(start));
        continue;
      }
      RETURN_IF_ERROR(budget.Take(AddDims(
          std::ssize(rewrite), MultiplyDims(size, std::count(rewrite.begin(), rewrite.end(), '\\')))));
      out.append(text, done, start - done);
      if (!pattern->Rewrite(&out, rewrite, groups.data(), wanted) && !everywhere) {
        out = text;
        return absl::OkStatus();
      }
      done = search = start + size;
    }
    out.append(text, done);
    return absl::OkStatus();
  }
};

struct Replace {
  bool everywhere;

  static Replace Parse(NodeSpec& node) { return {node.Bool("replace_global")}; }
  static absl::StatusOr<Shape> Infer(const Shape& input, Operands /*pattern_and_rewrite*/) { return input; }
  Values Simplify(const Values& inputs) const {
    const std::string* pattern = ConstantText(inputs[1], true);
    const std::string* rewrite = ConstantText(inputs[2], false);
    if (pattern == nullptr || rewrite == nullptr) return {};
    return {ApplyHost("StaticRegexReplace", {inputs[0]},
                      {{"pattern", *pattern}, {"rewrite", *rewrite}, {"replace_global", everywhere}})};
  }
  absl::Status Run(Context& context, const Tensor& input, const Tensor& text, const Tensor& rewrites,
                   Tensor& out) const {
    ASSIGN_OR_RETURN(Pattern pattern, CompilePattern(text));
    ASSIGN_OR_RETURN(const std::string_view rewrite, ScalarString(rewrites, "rewrite"));
    return StaticReplace{{}, std::move(pattern), std::string(rewrite), everywhere}.Run(context, input, out);
  }
};

}  // namespace

void RegisterRegexOps(OpRegistry& ops) {
  ops.Host<StaticFullMatch>("StaticRegexFullMatch", {.elementwise = true});
  ops.Host<FullMatch>("RegexFullMatch");
  ops.Host<StaticReplace>("StaticRegexReplace", {.elementwise = true});
  ops.Host<Replace>("RegexReplace");
}

}  // namespace runnel
