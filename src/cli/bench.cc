#include <algorithm>
#include <atomic>
#include <map>

#include "cli/command.h"
#include "cli/model_flags.h"
#include "cli/pipeline.h"
#include "cli/profile_flags.h"
#include "cli/status.h"
#include "cli/timing.h"

namespace runnel::cli {
namespace {

// The --feed flags of each run in turn. A name that is fed several times goes round its values.
std::vector<std::vector<std::string>> FeedsInTurn(const std::vector<std::string>& feeds) {
  std::map<std::string_view, std::vector<std::string>> by_name;
  size_t count = 1;
  for (const std::string& feed : feeds) {
    std::vector<std::string>& values = by_name[std::string_view(feed).substr(0, feed.find('='))];
    values.push_back(feed);
    count = std::max(count, values.size());
  }
  if (count == 1) return {feeds};
  std::vector<std::vector<std::string>> turns(count);
  for (size_t turn = 0; turn < count; ++turn) {
    for (const auto& [name, values] : by_name) turns[turn].push_back(values[turn % values.size()]);
  }
  return turns;
}

class BenchCommand : public Command {
 public:
  Usage Declare() override {
    Usage usage{
        .name = "bench",
        .summary = "Time a model's loading, its first run and the runs after that",
        .examples = {"runnel bench saved_model/ --feed image=@image.npy --threads 2",
                     "runnel bench frozen.pb --fetch logits --random-inputs",
                     "runnel bench saved_model/ --feed ids=@short.npy --feed ids=@long.npy --callers 8",
                     "runnel bench pipeline.pb --data"}};
    flags_.Declare(usage);
    usage.flags.push_back({"--data", "", "MODEL is a pipeline: time whole passes over it", &data_});
    usage.flags.push_back({"--seconds", "S", "How long to keep running (default: 2)", &seconds_});
    usage.flags.push_back({"--random-inputs", "",
                           "Make up the inputs that are not fed, with unknown sizes of 1",
                           &flags_.model.random_inputs});
    usage.flags.push_back({"--callers", "N", "Run the model from this many threads at once", &callers_});
    profile_.Declare(usage);
    return usage;
  }

  absl::Status Run(const Settings& settings) override {
    constexpr int64_t kMaxCallers = 1024;
    if (callers_ < 1 || callers_ > kMaxCallers)
      return WrongCall(Invalid("--callers must be from 1 to ", kMaxCallers));
    if (data_) return BenchPipeline(flags_.model.path, seconds_, profile_, settings);
    const Stopwatch loading;
    const std::vector<std::vector<std::string>> turns = FeedsInTurn(flags_.model.feeds);
    flags_.model.feeds = turns.front();
    ASSIGN_OR_RETURN(const ReadyRun job, flags_.Prepare(settings));
    std::vector<std::vector<Tensor>> feeds = {job.feeds};
    while (feeds.size() < turns.size()) {
      flags_.model.feeds = turns[feeds.size()];
      ASSIGN_OR_RETURN(feeds.emplace_back(), flags_.model.ReadFeeds(job.plan.inputs(), settings));
    }
    std::atomic<size_t> runs = 0;
    const auto run = [&](const RunOptions& options) {
      return job.plan.RunInOrder(feeds[feeds.size() == 1 ? 0 : runs++ % feeds.size()], options).status();
    };
    ASSIGN_OR_RETURN(const Timing timing,
                     TimeRuns(
                         loading, seconds_, [&] { return run(settings.run); }, callers_));
    RETURN_IF_ERROR(PrintTiming(timing, settings.json));
    return profile_.Report(settings, seconds_, run);
  }

 private:
  RunFlags flags_;
  ProfileFlags profile_;
  bool data_ = false;
  double seconds_ = 2;
  int64_t callers_ = 1;
};

}  // namespace

std::unique_ptr<Command> MakeBenchCommand() { return std::make_unique<BenchCommand>(); }

}  // namespace runnel::cli
