#include "cli/command.h"
#include "cli/model_flags.h"
#include "cli/outputs.h"
#include "cli/print.h"
#include "cli/progress.h"
#include "cli/shards.h"
#include "cli/status.h"
#include "cli/stream.h"
#include "runnel/tensor_io.h"

namespace runnel::cli {
namespace {

absl::Status Print(const Plan& plan, const std::vector<Tensor>& results, bool json) {
  NamedTensors outputs;
  for (const Tensor& result : results) outputs.Add(plan.outputs()[outputs.size()].name, result);
  return PrintOutputs(outputs, json);
}

absl::Status Write(const Plan& plan, const std::vector<Tensor>& results, const std::string& folder) {
  ASSIGN_OR_RETURN(const std::vector<std::string> names, OutputFileNames(plan.outputs()));
  std::vector<std::string> paths;
  NamedTensors tensors;
  for (size_t i = 0; i < names.size(); ++i) {
    paths.push_back(Cat(folder, "/", names[i]));
    tensors.Add(plan.outputs()[i].name, results[i]);
  }
  return WriteNpyFiles(paths, tensors);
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
    usage.flags.push_back({"--bind", "INPUT=SOURCE",
                           "The component of --data that fills an input: its index or name", &binds_});
    usage.flags.push_back(
        {"--out", "DIR", "Write the last step's outputs, or all of --data's, to DIR/NAME.npy", &out_});
    usage.flags.push_back(
        {"--distributed", "", "Be one rank of a job that mpirun or srun started", &distributed_});
    return usage;
  }

  absl::Status Run(const Settings& settings) override {
    if (!data_.empty() && steps_ != 1)
      return WrongCall(Invalid("--data decides the number of steps, so it cannot go with --steps"));
    if (data_.empty() && !binds_.empty()) return WrongCall(Invalid("--bind needs --data"));
    if (!distributed_) return data_.empty() ? RunSteps(settings, out_) : RunPipeline(settings);
    if (!data_.empty() && out_.empty()) return WrongCall(Invalid("--distributed with --data needs --out"));
    ASSIGN_OR_RETURN(const Job job, Job::Join());
    return job.Agree(data_.empty() ? RunSteps(settings, out_.empty() ? "" : Cat(out_, "/rank-", job.rank()))
                                   : WriteShards(job, flags_, binds_, data_, out_, settings),
                     settings.run);
  }

 private:
  absl::Status RunSteps(const Settings& settings, const std::string& folder) const {
    ASSIGN_OR_RETURN(const ReadyRun ready, flags_.Prepare(settings));
    for (int64_t step = 0; step < steps_; ++step) {
      ASSIGN_OR_RETURN(const std::vector<Tensor> results, ready.plan.RunInOrder(ready.feeds, settings.run));
      if (!folder.empty() && step + 1 == steps_) RETURN_IF_ERROR(Write(ready.plan, results, folder));
      if (steps_ > 1 && !settings.json) RETURN_IF_ERROR(PrintLine(Cat("step ", step + 1)));
      RETURN_IF_ERROR(Print(ready.plan, results, settings.json));
    }
    return absl::OkStatus();
  }

  absl::Status RunPipeline(const Settings& settings) const {
    ASSIGN_OR_RETURN(const Dataset dataset, LoadPipeline(data_, /*must_end=*/!out_.empty(), settings));
    ASSIGN_OR_RETURN(const StreamJob job, StreamJob::Prepare(flags_, binds_, settings));
    Progress progress(dataset.Cardinality().value_or(kUnknownCardinality), /*is_quiet=*/!out_.empty());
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
    return PrintLine(settings.json ? JsonText({{"elements", elements}})
                                   : Cat("wrote the outputs for ", elements, " elements to ", out_));
  }

  RunFlags flags_;
  int64_t steps_ = 1;
  std::string data_;
  std::vector<std::string> binds_;
  std::string out_;
  bool distributed_ = false;
};

}  // namespace

std::unique_ptr<Command> MakeRunCommand() { return std::make_unique<RunCommand>(); }

}  // namespace runnel::cli
