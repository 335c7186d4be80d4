// Regular expressions, in RE2's syntax.
#include <re2/re2.h>

#include <algorithm>
#include <memory>

#include "ops/text/register.h"
#include "ops/text/text.h"

namespace runnel {
namespace {

using Pattern = std::shared_ptr<const RE2>;

constexpr double kNanosecondsEach = 500;

absl::StatusOr<Pattern> Compile(std::string_view text) {
  auto pattern = std::make_shared<const RE2>(std::string(text), RE2::Quiet);
  if (!pattern->ok()) return Invalid("the pattern ", Quoted(text), " is not valid: ", pattern->error());
  return pattern;
}

absl::StatusOr<Pattern> Compile(const Tensor& scalar) {
  ASSIGN_OR_RETURN(const std::string_view text, ScalarString(scalar, "pattern"));
  return Compile(text);
}

// The text of an operand that is known to be a valid pattern, or any scalar; otherwise null.
const std::string* ConstantText(Value value, bool is_pattern) {
  const Tensor* constant = value.constant();
  if (constant == nullptr || constant->rank() != 0) return nullptr;
  return !is_pattern || Compile(*constant).ok() ? constant->data<std::string>() : nullptr;
}

struct StaticFullMatch : KeepsShape {
  Pattern pattern;

  static StaticFullMatch Parse(NodeSpec& node) { return {{}, OrThrow(Compile(node.String("pattern")))}; }
  absl::Status Run(Context& context, const Tensor& input, Tensor& out) const {
    context.ParallelFor(input.size(), kNanosecondsEach, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        out.mutable_data<bool>()[i] = RE2::FullMatch(input.data<std::string>()[i], *pattern);
      }
    });
    return absl::OkStatus();
  }
};

struct FullMatch {
  static absl::StatusOr<Shape> Infer(const Shape& input, const Shape& /*pattern*/) { return input; }
  static Values Simplify(const Values& inputs) {
    const std::string* pattern = ConstantText(inputs[1], true);
    if (pattern == nullptr) return {};
    return {Apply("StaticRegexFullMatch", {inputs[0]}, {{"pattern", *pattern}})};
  }
  static absl::Status Run(Context& context, const Tensor& input, const Tensor& text, Tensor& out) {
    ASSIGN_OR_RETURN(Pattern pattern, Compile(text));
    return StaticFullMatch{{}, std::move(pattern)}.Run(context, input, out);
  }
};

struct StaticReplace : KeepsShape {
  Pattern pattern;
  std::string rewrite;
  bool everywhere;

  static StaticReplace Parse(NodeSpec& node) {
    return {
        {}, OrThrow(Compile(node.String("pattern"))), node.String("rewrite"), node.Bool("replace_global")};
  }
  absl::Status Run(Context& context, const Tensor& input, Tensor& out) const {
    return TryParallelFor(context, input.size(), kNanosecondsEach, [&](int64_t begin, int64_t end) {
      TextBudget budget(context);
      for (int64_t i = begin; i < end; ++i) {
        std::string& text = out.mutable_data<std::string>()[i];
        text = input.data<std::string>()[i];
        // At worst every position matches, and the rewrite does nothing but repeat the match.
        RETURN_IF_ERROR(TextBudget(context).Take(MultiplyDims(std::ssize(text) + 1, std::ssize(rewrite))));
        if (everywhere) {
          RE2::GlobalReplace(&text, *pattern, rewrite);
        } else {
          RE2::Replace(&text, *pattern, rewrite);
        }
        RETURN_IF_ERROR(budget.Take(std::ssize(text)));
      }
      return absl::OkStatus();
    });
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
    return {Apply("StaticRegexReplace", {inputs[0]},
                  {{"pattern", *pattern}, {"rewrite", *rewrite}, {"replace_global", everywhere}})};
  }
  absl::Status Run(Context& context, const Tensor& input, const Tensor& text, const Tensor& rewrites,
                   Tensor& out) const {
    ASSIGN_OR_RETURN(Pattern pattern, Compile(text));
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
