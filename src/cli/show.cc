#include <algorithm>

#include "absl/strings/str_join.h"
#include "cli/command.h"
#include "cli/dot.h"
#include "cli/model_flags.h"
#include "cli/pipeline.h"
#include "cli/placement.h"
#include "cli/print.h"
#include "cli/status.h"
#include "runnel/dataset.h"
#include "runnel/extend/plugin.h"
#include "runnel/tensor_io.h"

namespace runnel::cli {
namespace {

// A signature, or the request that the flags make, and whether it can run.
struct Entry {
  std::string key;  // Empty unless it is a whole signature.
  RequestInfo info;
  absl::Status error;

  bool runs() const { return error.ok() && info.can_run(); }
  const absl::Status& problem() const { return error.ok() ? info.missing_data : error; }
};

Entry Examine(const Model& model, const Request& request, const RunOptions& run) {
  const absl::StatusOr<RequestInfo> described = model.Describe(request);
  Entry entry{"", described.value_or(RequestInfo()), described.status()};
  if (entry.runs()) entry.error = model.Check(request, run);
  return entry;
}

Entry DescribeSignature(const Model& model, const Signature& signature, const RunOptions& run) {
  Entry entry = Examine(model, {.signature = signature.key}, run);
  entry.key = signature.key;
  // The signature may know shapes that the graph does not.
  entry.info.inputs.resize(std::max(entry.info.inputs.size(), signature.inputs.size()));
  std::copy(signature.inputs.begin(), signature.inputs.end(), entry.info.inputs.begin());
  entry.info.outputs = signature.outputs;
  return entry;
}

int64_t CountValues(const std::vector<TensorInfo>& variables) {
  int64_t count = 0;
  for (const TensorInfo& variable : variables) {
    count += std::clamp<int64_t>(variable.shape.num_elements(), 0, INT64_MAX - count);
  }
  return count;
}

Json TensorsJson(const std::vector<TensorInfo>& tensors) {
  // An ordered object is searched at each insertion, so it is made whole from a list.
  std::vector<std::pair<std::string, Json>> entries;
  entries.reserve(tensors.size());
  for (const TensorInfo& info : tensors) {
    entries.emplace_back(info.name,
                         Json{{"tensor", info.tensor},
                              {"dtype", info.dtype == DType::kInvalid ? Json() : Json(DTypeName(info.dtype))},
                              {"shape", ShapeJson(info.shape)}});
  }
  return Json::object_t(entries.begin(), entries.end());
}

std::string ModelJson(const ModelInfo& model, const std::vector<Entry>& entries) {
  Json signatures = Json::array(), ops = Json::object();
  for (const Entry& entry : entries) {
    signatures.push_back({{"key", entry.key.empty() ? Json() : Json(entry.key)},
                          {"inputs", TensorsJson(entry.info.inputs)},
                          {"outputs", TensorsJson(entry.info.outputs)},
                          {"runs", entry.runs()},
                          {"missing_ops", entry.info.missing_ops}});
    if (!entry.problem().ok()) signatures.back()["error"] = ToStd(entry.problem().message());
  }
  for (const OpCount& op : model.ops) ops[op.op] = {{"nodes", op.nodes}, {"supported", op.supported}};
  return JsonText({{"format", model.format},
                   {"tags", model.tags},
                   {"written_by", model.written_by},
                   {"signatures", signatures},
                   {"variables", TensorsJson(model.variables)},
                   {"ops", ops}});
}

void AddRows(const std::string& role, const std::vector<TensorInfo>& tensors, size_t limit,
             std::vector<std::vector<std::string>>& rows) {
  for (const TensorInfo& info : std::span(tensors).first(std::min(tensors.size(), limit))) {
    const bool is_alias = info.tensor != info.name && info.tensor != info.name + ":0";
    rows.push_back(
        {role, info.name, info.ToString().substr(info.name.size() + 2), is_alias ? info.tensor : ""});
  }
  if (tensors.size() > limit)
    rows.push_back({role, Cat("and ", tensors.size() - limit, " more; --all lists them")});
}

std::string EntryText(const Entry& entry, size_t limit) {
  std::string text = Cat(entry.key.empty() ? "graph" : Cat("signature ", entry.key),
                         entry.runs() ? ": can run" : ": cannot run");
  if (!entry.info.missing_ops.empty()) text += Cat(" without ", absl::StrJoin(entry.info.missing_ops, ", "));
  if (!entry.problem().ok()) text += Cat(": ", entry.problem().message());
  text = Printable(text);
  std::vector<std::vector<std::string>> rows;
  AddRows("input", entry.info.inputs, limit, rows);
  AddRows("output", entry.info.outputs, limit, rows);
  return rows.empty() ? text : Cat(text, "\n", FormatTable(rows, 2));
}

std::string OpsText(const std::vector<OpCount>& ops, bool supported) {
  constexpr size_t kLineWidth = 100;
  std::string text;
  size_t line_start = 0;
  for (const OpCount& op : ops) {
    if (op.supported != supported) continue;
    const std::string item = Cat(Printable(op.op), " (", op.nodes, ")");
    if (!text.empty()) text += ',';
    if (text.empty() || text.size() - line_start + item.size() > kLineWidth) {
      line_start = text.size();
      text += "\n ";
    }
    text += Cat(" ", item);
  }
  return text.empty() ? "" : Cat("\n\n", supported ? "ops:" : "ops that Runnel lacks:", text);
}

std::string ModelText(const ModelInfo& model, const std::vector<Entry>& entries, bool all) {
  int64_t nodes = 0;
  for (const OpCount& op : model.ops) nodes += op.nodes;
  std::string text = model.format;
  if (!model.tags.empty()) text += Cat(" tagged ", absl::StrJoin(model.tags, ","));
  if (!model.written_by.empty()) text += Cat(", written by TensorFlow ", model.written_by);
  text = Cat(Printable(text), "\nnodes: ", nodes, ", functions: ", model.functions,
             ", variables: ", model.variables.size());
  if (!model.variables.empty()) text += Cat(" with ", CountValues(model.variables), " values");
  constexpr size_t kMaxListed = 20;
  for (const Entry& entry : entries) text += Cat("\n\n", EntryText(entry, all ? SIZE_MAX : kMaxListed));
  if (all && !model.variables.empty()) {
    std::vector<std::vector<std::string>> rows;
    AddRows("variable", model.variables, SIZE_MAX, rows);
    text += Cat("\n\n", FormatTable(rows));
  }
  return Cat(text, OpsText(model.ops, /*supported=*/true), OpsText(model.ops, /*supported=*/false));
}

class ShowCommand : public Command {
 public:
  Usage Declare() override {
    Usage usage{.name = "show",
                .summary = "Describe a model: its inputs, outputs and ops, and whether it can run",
                .examples = {"runnel show saved_model/", "runnel show frozen.pb --fetch logits",
                             "runnel show saved_model/ --plan --feed image=@image.npy",
                             "runnel show saved_model/ --dot | dot -Tsvg > plan.svg"}};
    flags_.Declare(usage);
    usage.flags.push_back({"--all", "", "List every input, output and variable", &all_});
    usage.flags.push_back({"--plan", "", "Print the optimised graph, for the shapes of any feeds", &plan_});
    usage.flags.push_back({"--dot", "", "Print that graph for Graphviz to draw", &dot_});
    usage.flags.push_back(
        {"--after", "PASS", "Print the graph after this pass instead, such as recognize", &after_});
    usage.flags.push_back({"--code", "", "With --device tpu, print each cluster's StableHLO", &code_});
    return usage;
  }

  absl::Status Run(const Settings& settings) override {
    ASSIGN_OR_RETURN(const Model model, flags_.model.Load(settings));
    if (plan_ || dot_ || !after_.empty() || settings.session.device != "cpu")
      return ShowPlan(model, settings);
    RETURN_IF_ERROR(flags_.init.Run(model, flags_.model, settings));
    ASSIGN_OR_RETURN(const std::vector<Entry> entries, Entries(model, settings.run));
    // A pipeline that cannot run is shown as a graph, with what it lacks.
    if (!all_ && flags_.fetches.empty() && Dataset::IsPipeline(model) && entries[0].runs())
      return ShowPipeline(model, settings);
    return PrintLine(settings.json ? ModelJson(model.Describe(), entries)
                                   : ModelText(model.Describe(), entries, all_));
  }

 private:
  absl::StatusOr<std::vector<Entry>> Entries(const Model& model, const RunOptions& run) const {
    ASSIGN_OR_RETURN(const Request request, flags_.BaseRequest());
    const bool is_custom = !request.feeds.empty() || !request.fetches.empty() || !request.targets.empty();
    std::vector<Entry> entries;
    for (const Signature& signature : model.signatures()) {
      if (!is_custom && (request.signature.empty() || request.signature == signature.key)) {
        entries.push_back(DescribeSignature(model, signature, run));
      }
    }
    if (entries.empty()) {
      if (is_custom || !request.signature.empty()) RETURN_IF_ERROR(model.Describe(request).status());
      entries.push_back(Examine(model, request, run));
    }
    return entries;
  }

  absl::Status ShowPlan(const Model& model, const Settings& settings) const {
    ASSIGN_OR_RETURN(const PlannedShapes planned, PlanForShapes(model, flags_, settings));
    if (!plan_ && !dot_ && after_.empty()) return ShowPlacement(planned, settings, code_);
    ASSIGN_OR_RETURN(const auto graph, PlacedGraphOf(planned.plan, planned.shapes, settings.run, after_));
    std::string text = dot_ ? ToDot(planned.plan, *graph) : graph->ToString();
    if (text.ends_with('\n')) text.pop_back();
    return PrintLine(settings.json ? JsonText({{dot_ ? "dot" : "plan", text}}) : text);
  }

  RunFlags flags_;
  bool all_ = false;
  bool plan_ = false;
  bool dot_ = false;
  bool code_ = false;
  std::string after_;
};

}  // namespace

std::unique_ptr<Command> MakeShowCommand() { return std::make_unique<ShowCommand>(); }

}  // namespace runnel::cli
