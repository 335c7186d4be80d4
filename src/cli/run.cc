#include "cli/command.h"
#include "cli/model_flags.h"
#include "cli/outputs.h"
#include "cli/print.h"
#include "cli/progress.h"
#include "cli/stream.h"
#include "core/status.h"
#include "formats/npy.h"

namespace runnel::cli {
namespace {

absl::Status Print(const Plan& plan, const std::vector<Tensor>& results, bool json) {
  NamedTensors outputs;
  for (const Tensor& result : results) outputs.Add(plan.outputs()[outputs.size()].name, result);
  return PrintOutputs(outputs, json);
}

absl::Status Write(const Plan& plan, const std::vector<Tensor>& results, const std::string& folder) {
  ASSIGN_OR_RETURN(const std::vector<std::string> names, OutputFileNames(plan.outputs()));
  for (size_t i = 0; i < names.size(); ++i) {
    RETURN_IF_ERROR(Within(plan.outputs()[i].name, WriteNpy(Cat(folder, "/", names[i]), results[i])));
  }
  return absl::OkStatus();
}

class RunCommand : public Command {
 public:
  Usage Declare() override {
    Usage usage{.name = "run",
                .summary = "Run a model and print its outputs",
                .examples = {"runnel run saved_model/ --feed image=@image.npy",
                             "runnel run frozen.pb --feed 'x=[[1, 2]]' --fetch logits --out results/",
                             "runnel run saved_model/ --data pipeline.pb --out results/",
                             "runnel run model.meta --feed x=@x.csv --fetch loss --target train --steps 10"}};
    flags_.Declare(usage);
    usage.flags.push_back({"--steps", "N", "Repeat the run; variables and iterators carry over", &steps_});
    usage.flags.push_back(
        {"--data", "PIPELINE", "Run once for each element, which fills the unfed inputs", &data_});
    usage.flags.push_back(
        {"--out", "DIR", "Write the last step's outputs, or all of --data's, to DIR/NAME.npy", &out_});
    return usage;
  }

  absl::Status Run(const Settings& settings) override {
    if (!data_.empty()) return RunPipeline(settings);
    ASSIGN_OR_RETURN(const Job job, flags_.Prepare(settings));
    for (int64_t step = 0; step < steps_; ++step) {
      ASSIGN_OR_RETURN(const std::vector<Tensor> results, job.plan.RunInOrder(job.feeds, settings.run));
      if (!out_.empty() && step + 1 == steps_) RETURN_IF_ERROR(Write(job.plan, results, out_));
      if (steps_ > 1 && !settings.json) RETURN_IF_ERROR(PrintLine(Cat("step ", step + 1)));
      RETURN_IF_ERROR(Print(job.plan, results, settings.json));
    }
    return absl::OkStatus();
  }

 private:
  absl::Status RunPipeline(const Settings& settings) const {
    if (steps_ != 1)
      return WrongCall(Invalid("--data decides the number of steps, so it cannot go with --steps"));
    ASSIGN_OR_RETURN(const Dataset dataset, Dataset::Load(data_, settings.session, settings.run));
    const int64_t size = dataset.Cardinality().value_or(kUnknownCardinality);
    if (size == kInfiniteCardinality && !out_.empty()) {
      return Invalid(data_, ": the pipeline is infinite, so its outputs cannot be written; end it with take");
    }
    ASSIGN_OR_RETURN(const StreamJob job, StreamJob::Prepare(flags_, settings));
    Progress progress(size, /*is_quiet=*/!out_.empty());
    if (out_.empty()) {
      return job.ForEach(dataset, settings.run, [&](const std::vector<Tensor>& results) {
        progress.Advance();
        return Print(job.plan(), results, settings.json);
      });
    }
    ASSIGN_OR_RETURN(const int64_t elements, job.Write(dataset, out_, settings.run, [&] {
      progress.Advance();
      return absl::OkStatus();
    }));
    progress.Clear();
    return PrintLine(settings.json ? Cat(R"({"elements": )", elements, "}")
                                   : Cat("wrote the outputs for ", elements, " elements to ", out_));
  }

  RunFlags flags_;
  int64_t steps_ = 1;
  std::string data_;
  std::string out_;
};

}  // namespace

std::unique_ptr<Command> MakeRunCommand() { return std::make_unique<RunCommand>(); }

}  // namespace runnel::cli
