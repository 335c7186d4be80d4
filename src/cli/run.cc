#include <algorithm>
#include <map>

#include "cli/command.h"
#include "cli/model_flags.h"
#include "cli/print.h"
#include "core/status.h"
#include "formats/npy.h"

namespace runnel::cli {
namespace {

absl::Status WriteOutputs(const std::string& folder, const NamedTensors& outputs) {
  std::map<std::string, std::string_view> owners;
  for (const auto& [name, tensor] : outputs) {
    std::string stem = name;
    std::replace_if(
        stem.begin(), stem.end(), [](char letter) { return letter == ':' || letter == '/'; }, '_');
    const std::string path = Cat(folder, "/", stem, ".npy");
    if (const auto [owner, is_new] = owners.emplace(path, name); !is_new) {
      return Invalid("outputs ", owner->second, " and ", name, " would both be written to ", path);
    }
    RETURN_IF_ERROR(Within(name, WriteNpy(path, tensor)));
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
                             "runnel run model.meta --feed x=@x.csv --fetch loss --target train --steps 10"}};
    flags_.Declare(usage);
    usage.flags.push_back({"--steps", "N", "Repeat the run; variables and iterators carry over", &steps_});
    usage.flags.push_back({"--out", "DIR", "Also write the last step's outputs to DIR/NAME.npy", &out_});
    return usage;
  }

  absl::Status Run(const Settings& settings) override {
    ASSIGN_OR_RETURN(const Job job, flags_.Prepare(settings));
    for (int64_t step = 0; step < steps_; ++step) {
      ASSIGN_OR_RETURN(const std::vector<Tensor> results, job.plan.RunInOrder(job.feeds, settings.run));
      NamedTensors outputs;
      for (const Tensor& result : results) outputs.Add(job.plan.outputs()[outputs.size()].name, result);
      if (!out_.empty() && step + 1 == steps_) RETURN_IF_ERROR(WriteOutputs(out_, outputs));
      if (steps_ > 1 && !settings.json) RETURN_IF_ERROR(PrintLine(Cat("step ", step + 1)));
      RETURN_IF_ERROR(PrintOutputs(outputs, settings.json));
    }
    return absl::OkStatus();
  }

 private:
  RunFlags flags_;
  int64_t steps_ = 1;
  std::string out_;
};

}  // namespace

std::unique_ptr<Command> MakeRunCommand() { return std::make_unique<RunCommand>(); }

}  // namespace runnel::cli
