#include "ops/text/pattern.h"

#include "ops/text/text.h"

namespace runnel {
namespace {

// TensorFlow's RE2 takes (?<name>...), and those from before 2023 only (?P<name>...).
std::string WithPythonsGroupNames(std::string_view pattern) {
  // An escape, a quotation, a class, the start of a named group, or any other byte.
  static const RE2 kPart(R"((?s)(\\Q.*?(?:\\E|$)|\\.|\[\^?\]?(?:\[:\^?\w+:\]|\\.|[^\]\\])*\]|\(\?<\w|.))",
                         RE2::Latin1);
  std::string spelled;
  re2::StringPiece rest(pattern.data(), pattern.size());
  for (std::string part; RE2::Consume(&rest, kPart, &part);)
    spelled += part.starts_with("(?<") ? part.insert(2, "P") : part;
  return spelled;
}

}  // namespace

absl::StatusOr<Pattern> CompilePattern(std::string_view text) {
  const bool may_name = text.find("(?<") != std::string_view::npos;
  auto pattern =
      std::make_shared<const RE2>(may_name ? WithPythonsGroupNames(text) : std::string(text), RE2::Quiet);
  if (!pattern->ok()) return Invalid("the pattern ", Quoted(text), " is not valid: ", pattern->error());
  return pattern;
}

absl::StatusOr<Pattern> CompilePattern(const Tensor& scalar) {
  ASSIGN_OR_RETURN(const std::string_view text, ScalarString(scalar, "pattern"));
  return CompilePattern(text);
}

const std::string* ConstantText(Value value, bool is_pattern) {
  const Tensor* constant = value.constant();
  if (constant == nullptr || constant->rank() != 0) return nullptr;
  return !is_pattern || CompilePattern(*constant).ok() ? constant->data<std::string>() : nullptr;
}

}  // namespace runnel
