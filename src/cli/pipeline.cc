#include "cli/pipeline.h"

#include "absl/strings/str_join.h"
#include "cli/print.h"
#include "cli/progress.h"
#include "cli/records.h"
#include "cli/status.h"
#include "cli/timing.h"
#include "runnel/dataset.h"
#include "runnel/rows.h"
#include "runnel/tensor_io.h"

namespace runnel::cli {
namespace {

std::string CardinalityText(int64_t cardinality) {
  if (cardinality == kInfiniteCardinality) return "infinite";
  return cardinality == kUnknownCardinality ? "unknown" : Cat(cardinality);
}

Json StageJson(const StageInfo& stage) {
  Json element = Json::array(), inputs = Json::array();
  for (const ComponentType& type : stage.types)
    element.push_back({{"dtype", DTypeName(type.dtype)}, {"shape", ShapeJson(type.shape)}});
  for (const StageInfo& input : stage.inputs) inputs.push_back(StageJson(input));
  return {{"stage", stage.kind},
          {"arguments", stage.arguments},
          {"element", std::move(element)},
          {"cardinality", stage.cardinality},
          {"inputs", std::move(inputs)}};
}

// A chain of single inputs stays in one column, so that a long pipeline does not drift to the right.
void AddStageRows(const StageInfo& stage, const std::string& lead, const std::string& indent,
                  std::vector<std::vector<std::string>>& rows) {
  const auto type_text = [](std::string* out, const ComponentType& type) {
    *out += Cat(type.dtype, type.shape);
  };
  rows.push_back({lead + stage.kind, absl::StrJoin(stage.types, ", ", type_text),
                  CardinalityText(stage.cardinality), stage.arguments});
  if (stage.inputs.size() == 1) return AddStageRows(stage.inputs[0], indent, indent, rows);
  for (const StageInfo& input : stage.inputs) {
    const bool last = &input == &stage.inputs.back();
    AddStageRows(input, indent + (last ? "`- " : "|- "), indent + (last ? "   " : "|  "), rows);
  }
}

std::string DenseText(const Tensor& tensor, int indent) {
  return Cat(tensor.dtype(), tensor.shape(), tensor.rank() > 1 ? "\n" + std::string(indent, ' ') : " ",
             FormatValues(tensor, indent));
}

// A ragged or sparse component, as an object or as a line for each part.
absl::Status AppendParts(const Unpacked& component, bool json, std::string& text) {
  constexpr const char* kSparseParts[] = {"indices", "values", "dense_shape"};
  const bool is_sparse = component.kind == Unpacked::Kind::kSparse;
  text += Cat(json ? "{\"" : "\n  ", is_sparse ? "sparse" : "ragged", json ? "\": {" : "");
  for (size_t i = 0; i < component.parts.size(); ++i) {
    const char* name = is_sparse ? kSparseParts[i] : i == 0 ? "values" : "row_splits";
    if (!json) {
      text += Cat("\n    ", name, ": ", DenseText(component.parts[i], 4));
      continue;
    }
    text += !is_sparse && i > 1 ? ", "
                                : Cat(i > 0 ? ", \"" : "\"", name, "\": ", !is_sparse && i == 1 ? "[" : "");
    RETURN_IF_ERROR(AppendJson(component.parts[i], text));
  }
  if (json) text += is_sparse ? "}}" : "]}}";
  return absl::OkStatus();
}

absl::Status PrintElement(const Iterator& iterator, const Element& element, int64_t number, bool json) {
  std::string text = json ? R"({"element": [)" : Cat(number, ':');
  for (const Tensor& packed : element) {
    ASSIGN_OR_RETURN(const Unpacked component, iterator.Unpack(packed));
    const Tensor& dense = component.parts[0];
    if (json && &packed != element.data()) text += ", ";
    if (component.kind != Unpacked::Kind::kDense) {
      RETURN_IF_ERROR(AppendParts(component, json, text));
    } else if (json) {
      RETURN_IF_ERROR(AppendJson(dense, text));
    } else {
      text += dense.rank() == 0 ? Cat(' ', FormatValues(dense)) : Cat("\n  ", DenseText(dense, 2));
    }
  }
  return PrintLine(json ? text + "]}" : text);
}

class DataCommand : public Command {
 public:
  Usage Declare() override {
    return {
        .name = "data",
        .summary = "Print the elements of a tf.data pipeline, or look into a TFRecord file",
        .flags = {{"PIPELINE", "", "The GraphDef that DatasetToGraphV2 wrote, or a TFRecord file", &path_},
                  {"--take", "N", "Stop after this many elements", &take_},
                  {"--cardinality", "", "Print the number of elements, without iterating", &cardinality_},
                  {"--count", "", "Read the elements, and print only how many there were", &count_},
                  {"--save-state", "FILE", "Write the position after the last element", &save_state_},
                  {"--restore-state", "FILE", "Go on from a saved position", &restore_state_}},
        .examples = {"runnel data pipeline.pb --take 3", "runnel data train.tfrecord",
                     "runnel data pipeline.pb --take 100 --save-state state",
                     "runnel data pipeline.pb --restore-state state --json"}};
  }

  absl::Status Run(const Settings& settings) override {
    if (cardinality_ && (count_ || take_ >= 0 || !save_state_.empty() || !restore_state_.empty())) {
      return WrongCall(
          Invalid("--cardinality reads no elements, so it cannot go with flags that are about them"));
    }
    if (HoldsRows(path_)) {
      if (cardinality_ || !save_state_.empty() || !restore_state_.empty())
        return WrongCall(
            Invalid(path_, " is not a pipeline, so it has no cardinality or state; --count counts records"));
      return ShowRecords(path_, take_, count_, settings);
    }
    ASSIGN_OR_RETURN(const Dataset dataset, Dataset::Load(path_, settings.session, settings.run));
    if (cardinality_) {
      ASSIGN_OR_RETURN(const int64_t size, dataset.Cardinality());
      return PrintLine(settings.json ? JsonText({{"cardinality", size}}) : CardinalityText(size));
    }
    ASSIGN_OR_RETURN(Iterator iterator, dataset.Iterate());
    if (!restore_state_.empty()) RETURN_IF_ERROR(iterator.RestoreFromFile(restore_state_, settings.run));
    ASSIGN_OR_RETURN(const int64_t count, Read(dataset, iterator, settings));
    if (!save_state_.empty()) RETURN_IF_ERROR(iterator.SaveToFile(save_state_, settings.run));
    return count_ ? PrintLine(settings.json ? JsonText({{"elements", count}}) : Cat(count))
                  : absl::OkStatus();
  }

 private:
  absl::StatusOr<int64_t> Read(const Dataset& dataset, Iterator& iterator, const Settings& settings) const {
    const int64_t size = restore_state_.empty() ? dataset.Cardinality().value_or(-1) : -1;
    Progress progress(take_ >= 0 && (size < 0 || take_ < size) ? take_ : size, /*is_quiet=*/count_);
    int64_t count = 0;
    while (count != take_) {
      ASSIGN_OR_RETURN(const std::optional<Element> element, iterator.Next(settings.run));
      if (!element) break;
      if (!count_) RETURN_IF_ERROR(PrintElement(iterator, *element, count, settings.json));
      ++count;
      progress.Advance();
    }
    return count;
  }

  std::string path_;
  int64_t take_ = -1;
  bool cardinality_ = false;
  bool count_ = false;
  std::string save_state_;
  std::string restore_state_;
};

}  // namespace

std::unique_ptr<Command> MakeDataCommand() { return std::make_unique<DataCommand>(); }

absl::Status ShowPipeline(const Model& model, const Settings& settings) {
  ASSIGN_OR_RETURN(const Dataset dataset, Dataset::FromModel(model, settings.run));
  ASSIGN_OR_RETURN(const StageInfo root, dataset.Describe());
  if (settings.json) return PrintLine(JsonText({{"pipeline", StageJson(root)}}));
  std::vector<std::vector<std::string>> rows = {{"stage", "element", "cardinality", "arguments"}};
  AddStageRows(root, "", "", rows);
  return PrintLine(FormatTable(rows));
}

absl::Status BenchPipeline(const std::string& path, double seconds, const ProfileFlags& profile,
                           const Settings& settings) {
  const Stopwatch loading;
  ASSIGN_OR_RETURN(const Dataset dataset, Dataset::Load(path, settings.session, settings.run));
  if (dataset.Cardinality().value_or(0) == kInfiniteCardinality) {
    return Invalid("the pipeline is infinite, so a pass over it cannot be timed; end it with take");
  }
  int64_t elements = 0;
  const auto pass = [&](const RunOptions& run) -> absl::Status {
    ASSIGN_OR_RETURN(Iterator iterator, dataset.Iterate());
    for (elements = 0;; ++elements) {
      const absl::StatusOr<std::optional<Element>> element = iterator.Next(run);
      if (!element.ok() || !*element) return element.status();
    }
  };
  ASSIGN_OR_RETURN(Timing timing, TimeRuns(loading, seconds, [&] { return pass(settings.run); }));
  timing.elements = elements;
  RETURN_IF_ERROR(PrintTiming(timing, settings.json));
  return profile.Report(settings, seconds, pass);
}

}  // namespace runnel::cli
