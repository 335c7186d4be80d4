// `runnel compare`: what a lower precision gains and costs, on the user's own inputs.
#include <algorithm>
#include <array>

#include "absl/strings/str_format.h"
#include "cli/command.h"
#include "cli/difference.h"
#include "cli/model_flags.h"
#include "cli/print.h"
#include "cli/row_flags.h"
#include "cli/status.h"
#include "cli/stream.h"
#include "cli/timing.h"
#include "runnel/profile.h"
#include "runnel/resources.h"

namespace runnel::cli {
namespace {

// The model at one precision.
struct Contender {
  Contender(const Settings& common, Precision precision) : settings(common) {
    settings.session.precision = precision;
    settings.session.resources =
        std::make_shared<SharedResources>(common.session.threads, common.session.max_memory);
  }
  int64_t used_memory() const { return settings.session.resources->used_memory(); }

  Settings settings;
  std::optional<Plan> plan;
  int64_t packed_bytes = 0;  // What the first run left in memory.
  double seconds = INFINITY;
};

class Comparison {
 public:
  explicit Comparison(const Settings& settings)
      : sides_{Contender(settings, Precision::kFloat32), Contender(settings, settings.session.precision)} {}

  std::array<Contender, 2>& sides() { return sides_; }

  absl::Status Add(std::span<const Tensor> feeds) {
    std::array<std::vector<Tensor>, 2> outputs;
    for (size_t i = 0; i < sides_.size(); ++i) {
      Contender& side = sides_[i];
      const int64_t before = side.used_memory();
      ASSIGN_OR_RETURN(outputs[i], side.plan->RunInOrder(feeds, side.settings.run));
      if (runs_ == 0) side.packed_bytes = side.used_memory() - before;
    }
    if (runs_++ == 0) first_feeds_.assign(feeds.begin(), feeds.end());
    differences_.resize(outputs[0].size());
    for (size_t i = 0; i < differences_.size(); ++i) differences_[i].Add(outputs[0][i], outputs[1][i]);
    return absl::OkStatus();
  }

  // Times the first feeds, and finds the layers that lose most on them.
  absl::Status Measure(double seconds) {
    if (runs_ == 0) return Invalid("--data has no rows to compare");
    constexpr int kRounds = 3;  // The two take turns, so that a slow moment of the machine falls on both.
    for (int turn = 0; turn < 2 * kRounds; ++turn) {
      Contender& side = sides_[turn % 2];
      const auto run = [&] { return side.plan->RunInOrder(first_feeds_, side.settings.run).status(); };
      ASSIGN_OR_RETURN(const Timing timing, TimeRuns(Stopwatch(), seconds / (2 * kRounds), run));
      side.seconds = std::min(side.seconds, timing.median_seconds);
    }
    Profile profile(/*measures_losses=*/true);
    RunOptions options = sides_[1].settings.run;
    options.profile = &profile;
    RETURN_IF_ERROR(sides_[1].plan->RunInOrder(first_feeds_, options).status());
    // Another order of summation alone stays below this.
    constexpr double kLeastLoss = 1e-4;
    constexpr size_t kMostLayers = 5;
    for (const Profile::Loss& loss : profile.losses()) {
      if (loss.error > kLeastLoss && losses_.size() < kMostLayers) losses_.push_back(loss);
    }
    return absl::OkStatus();
  }

  Json ToJson(std::string_view precision) const {
    Json json = {{"precision", precision},
                 {"runs", runs_},
                 {"speedup", sides_[0].seconds / sides_[1].seconds},
                 {"float32_seconds", sides_[0].seconds},
                 {"seconds", sides_[1].seconds},
                 {"float32_packed_bytes", sides_[0].packed_bytes},
                 {"packed_bytes", sides_[1].packed_bytes},
                 {"outputs", Json::object()},
                 {"layers", Json::array()}};
    const auto or_null = [](std::optional<double> value) { return value ? Json(*value) : Json(); };
    for (size_t i = 0; i < differences_.size(); ++i) {
      const Difference& difference = differences_[i];
      json["outputs"][sides_[0].plan->outputs()[i].name] = {
          {"largest_error", or_null(difference.largest_error())},
          {"relative_error", or_null(difference.relative_error())},
          {"least_cosine", or_null(difference.least_cosine())},
          {"agreement", or_null(difference.agreement())},
          {"runs_of_another_shape", difference.runs_of_another_shape()}};
    }
    for (const Profile::Loss& loss : losses_)
      json["layers"].push_back({{"node", loss.node}, {"relative_error", loss.error}});
    return json;
  }

  std::string ToText(const std::string& precision) const {
    const auto megabytes = [](const Contender& side) {
      return absl::StrFormat("%.1f MB", static_cast<double>(side.packed_bytes) / 1e6);
    };
    std::string text =
        FormatTable({{"", "float32", precision, ""},
                     {"a run", FormatSeconds(sides_[0].seconds), FormatSeconds(sides_[1].seconds),
                      absl::StrFormat("%.2f times as fast", sides_[0].seconds / sides_[1].seconds)},
                     {"packed weights", megabytes(sides_[0]), megabytes(sides_[1]), ""}});
    const auto number = [](std::optional<double> value) {
      return value ? absl::StrFormat("%.5g", *value) : "-";
    };
    const auto percent = [](std::optional<double> value) {
      return value ? absl::StrFormat("%.2f%%", 100 * *value) : "-";
    };
    std::vector<std::vector<std::string>> rows = {{Cat("output, over ", runs_, runs_ == 1 ? " run" : " runs"),
                                                   "largest error", "relative error", "least cosine",
                                                   "agreement", ""}};
    for (size_t i = 0; i < differences_.size(); ++i) {
      const Difference& difference = differences_[i];
      const int64_t others = difference.runs_of_another_shape();
      rows.push_back({sides_[0].plan->outputs()[i].name, number(difference.largest_error()),
                      percent(difference.relative_error()), number(difference.least_cosine()),
                      percent(difference.agreement()), others > 0 ? Cat("another shape in ", others) : ""});
    }
    text += "\n\n" + FormatTable(rows);
    if (losses_.empty()) return text + "\n\nNo layer loses anything.";
    rows = {{"layers that lose most", "relative error"}};
    for (const Profile::Loss& loss : losses_) rows.push_back({loss.node, percent(loss.error)});
    return text + "\n\n" + FormatTable(rows);
  }

 private:
  std::array<Contender, 2> sides_;
  std::vector<Tensor> first_feeds_;
  std::vector<Difference> differences_;
  std::vector<Profile::Loss> losses_;
  int64_t runs_ = 0;
};

class CompareCommand : public Command {
 public:
  Usage Declare() override {
    Usage usage{.name = "compare",
                .summary = "Show what --precision gains and costs, beside float32",
                .examples = {"runnel compare saved_model/ --precision int8 --feed image=@image.npy",
                             "runnel compare saved_model/ --precision int8 --data sentences.txt"}};
    flags_.Declare(usage);
    rows_.Declare(usage);
    usage.flags.push_back({"--take", "N", "Compare only the first N batches of --data", &take_});
    usage.flags.push_back({"--seconds", "S", "How long to time the two (default: 3)", &seconds_});
    usage.flags.push_back(
        {"--random-inputs", "",
         "Make up the inputs that are not fed, which hides errors that real ones would show",
         &flags_.model.random_inputs});
    return usage;
  }

  absl::Status Run(const Settings& settings) override {
    if (settings.session.precision == Precision::kFloat32)
      return WrongCall(Invalid("compare needs --precision bf16, int8 or int4"));
    RETURN_IF_ERROR(rows_.Check());
    Comparison comparison(settings);
    RETURN_IF_ERROR(rows_.data.empty() ? CompareFeeds(comparison) : CompareData(comparison, settings));
    RETURN_IF_ERROR(comparison.Measure(seconds_));
    return settings.json ? PrintJson(comparison.ToJson(settings.precision_name))
                         : PrintLine(comparison.ToText(settings.precision_name));
  }

 private:
  absl::Status CompareFeeds(Comparison& comparison) const {
    std::vector<Tensor> feeds;
    for (Contender& side : comparison.sides()) {
      ASSIGN_OR_RETURN(ReadyRun ready, flags_.Prepare(side.settings));
      side.plan = ready.plan;
      feeds = std::move(ready.feeds);
    }
    return comparison.Add(feeds);
  }

  absl::Status CompareData(Comparison& comparison, const Settings& settings) const {
    std::optional<StreamJob> job;
    for (Contender& side : comparison.sides()) {
      ASSIGN_OR_RETURN(
          job, StreamJob::Prepare(flags_, rows_.names_rows() ? std::vector<std::string>() : rows_.binds,
                                  side.settings));
      side.plan = job->plan();
    }
    ASSIGN_OR_RETURN(const Dataset dataset, OpenData(*job, settings));
    return job->ForEachFeeds(take_ < 0 ? dataset : dataset.Take(take_), settings.run,
                             [&](std::span<const Tensor> feeds) { return comparison.Add(feeds); });
  }

  absl::StatusOr<Dataset> OpenData(const StreamJob& job, Settings settings) const {
    if (rows_.names_rows()) {
      ASSIGN_OR_RETURN(const RowOptions options, rows_.Options());
      return Dataset::Rows(rows_.data, job.streamed_inputs(), options);
    }
    settings.session.precision = Precision::kFloat32;
    ASSIGN_OR_RETURN(Dataset pipeline, LoadPipeline(rows_.data[0], /*must_end=*/false, settings));
    if (take_ < 0 && pipeline.Cardinality().value_or(0) == kInfiniteCardinality)
      return Invalid(rows_.data[0], ": the pipeline is infinite; give --take");
    return pipeline;
  }

  RunFlags flags_;
  RowFlags rows_;
  int64_t take_ = -1;
  double seconds_ = 3;
};

}  // namespace

std::unique_ptr<Command> MakeCompareCommand() { return std::make_unique<CompareCommand>(); }

}  // namespace runnel::cli
