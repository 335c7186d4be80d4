// Ops that look at values, to fail on them or to print them.
#include "ops/flow/checks.h"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdio>

#include "core/environment.h"
#include "core/object.h"
#include "graph/define.h"
#include "ops/flow/flow.h"
#include "ops/text/printing.h"
#include "runnel/tensor_io.h"

namespace runnel {
namespace {

// As TensorFlow shows the data of an Assert or a Print: "[text] [1 2 3...]".
absl::StatusOr<std::string> ShowData(Context& context, Inputs data, int64_t summarize, std::string_view gap) {
  std::string text;
  TextBudget budget(context);
  for (const Tensor& tensor : data) {
    text += Cat(text.empty() ? "" : gap, '[');
    RETURN_IF_ERROR(PrintFirst(tensor, summarize, budget, text));
    text += ']';
  }
  return text;
}

struct CheckOp {
  std::string message;

  static CheckOp Parse(NodeSpec& node) {
    node.Expect(0, DType::kBool);
    node.NoOutputs();
    return {node.As<op::Check>().message};
  }
  absl::Status Run(Context& /*context*/, const Tensor& condition) const {
    return AllTrue(condition) ? absl::OkStatus() : Invalid(message);
  }
};

struct Assert {
  int64_t summarize;

  static Assert Parse(NodeSpec& node) {
    node.Expect(0, DType::kBool);
    node.NoOutputs();
    return {node.As<op::Assert>().shown_elements};
  }
  absl::Status Run(Context& context, const Tensor& condition, Inputs data) const {
    if (condition.size() != 1 || condition.rank() > 1)
      return WithRank(condition.shape(), 0, "the condition").status();
    if (AllTrue(condition)) return absl::OkStatus();
    ASSIGN_OR_RETURN(const std::string shown, ShowData(context, data, summarize, " "));
    return Invalid("assertion failed: ", shown);
  }
};

void WriteToStandardError(std::string text) {
  if (isatty(STDERR_FILENO) != 0) text = Printable(text, /*keeps_lines=*/true);
  std::fwrite(text.data(), 1, text.size(), stderr);
}

struct PrintCount : Object {
  static constexpr std::string_view kKind = "a count of prints";
  std::string_view kind() const override { return kKind; }
  std::atomic<int64_t> count = 0;
};

struct PrintData {
  std::string name;
  std::string message;
  int64_t first_n;
  int64_t summarize;

  static PrintData Parse(NodeSpec& node) {
    node.NoOutputs();
    return {std::string(node.name()), node.String("message"), node.Int("first_n"), node.Int("summarize")};
  }
  absl::Status Run(Context& context, Inputs data) const {
    const auto make = [] { return std::make_shared<PrintCount>(); };
    if (first_n < 0 ||
        context.environment().state().FindOrCreate<PrintCount>(name, make)->count++ < first_n) {
      ASSIGN_OR_RETURN(const std::string shown, ShowData(context, data, summarize, ""));
      WriteToStandardError(Cat(message, shown, '\n'));
    }
    return absl::OkStatus();
  }
};

// Every stream but a file is standard error, so that a model cannot mix its text into the results on standard
// output.
struct PrintV2 {
  std::string end;
  std::optional<std::string> file;

  static PrintV2 Parse(NodeSpec& node) {
    constexpr std::string_view kFile = "file://";
    const std::string& stream = node.String("output_stream");
    if (stream.starts_with(kFile)) return {node.String("end"), stream.substr(kFile.size())};
    node.Choice("output_stream", {"stdout", "stderr", "log(info)", "log(warning)", "log(error)"});
    return {node.String("end")};
  }
  absl::Status Run(Context& context, const Tensor& input) const {
    ASSIGN_OR_RETURN(const std::string_view text, ScalarString(input, "the text"));
    if (file) return context.environment().files().Append(*file, Cat(text, end));
    WriteToStandardError(Cat(text, end));
    return absl::OkStatus();
  }
};

struct Timestamp {
  static absl::StatusOr<Shape> Infer() { return Shape{}; }
  static absl::Status Run(Context& /*context*/, Tensor& seconds) {
    const auto now = std::chrono::system_clock::now().time_since_epoch();
    *seconds.mutable_data<double>() = std::chrono::duration<double>(now).count();
    return absl::OkStatus();
  }
};

}  // namespace

bool AllTrue(const Tensor& flags) {
  const std::span<const bool> values = flags.values<bool>();
  return std::find(values.begin(), values.end(), false) == values.end();
}

void RegisterCheckOps(OpRegistry& ops) {
  ops.Core<CheckOp>(OpId::kCheck);
  ops.Core<Assert>(OpId::kAssert);
  ops.Private<PrintData>("PrintData", {.effect = Effect::kWrites});
  ops.Host<PrintV2>("PrintV2", {.effect = Effect::kWrites});
  ops.Host<Timestamp>("Timestamp", {.effect = Effect::kReads});
}

}  // namespace runnel
