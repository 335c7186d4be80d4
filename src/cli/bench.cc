#include "cli/command.h"
#include "cli/model_flags.h"
#include "cli/timing.h"
#include "core/status.h"

namespace runnel::cli {
namespace {

class BenchCommand : public Command {
 public:
  Usage Declare() override {
    Usage usage{.name = "bench",
                .summary = "Time a model's loading, its first run and the runs after that",
                .examples = {"runnel bench saved_model/ --feed image=@image.npy --threads 2",
                             "runnel bench frozen.pb --fetch logits --random-inputs"}};
    flags_.Declare(usage);
    usage.flags.push_back({"--seconds", "S", "How long to keep running (default: 2)", &seconds_});
    usage.flags.push_back({"--random-inputs", "",
                           "Make up the inputs that are not fed, with unknown sizes of 1",
                           &flags_.model.random_inputs});
    return usage;
  }

  absl::Status Run(const Settings& settings) override {
    const Stopwatch loading;
    ASSIGN_OR_RETURN(const Job job, flags_.Prepare(settings));
    ASSIGN_OR_RETURN(const Timing timing, TimeRuns(loading, seconds_, [&] {
                       return job.plan.RunInOrder(job.feeds, settings.run).status();
                     }));
    return PrintTiming(timing, settings.json);
  }

 private:
  RunFlags flags_;
  double seconds_ = 2;
};

}  // namespace

std::unique_ptr<Command> MakeBenchCommand() { return std::make_unique<BenchCommand>(); }

}  // namespace runnel::cli
