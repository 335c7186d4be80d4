#include "cli/stream.h"

#include <algorithm>

#include "absl/strings/numbers.h"
#include "cli/status.h"
#include "runnel/tensor_io.h"

namespace runnel::cli {
namespace {

absl::StatusOr<InputBinding> ParseBinding(const std::string& flag) {
  const size_t equals = flag.find('=');
  if (equals == 0 || equals == std::string::npos)
    return WrongCall(Invalid("--bind takes INPUT=SOURCE, such as image=0, but got ", flag));
  InputBinding binding{flag.substr(0, equals), flag.substr(equals + 1)};
  if (int index = 0; absl::SimpleAtoi(flag.substr(equals + 1), &index)) binding.component = index;
  return binding;
}

}  // namespace

absl::StatusOr<Dataset> LoadPipeline(const std::string& path, bool must_end, const Settings& settings) {
  ASSIGN_OR_RETURN(Dataset dataset, Dataset::Load(path, settings.session, settings.run));
  if (must_end && dataset.Cardinality().value_or(0) == kInfiniteCardinality) {
    return Invalid(path, ": the pipeline is infinite, so its outputs cannot be written; end it with take");
  }
  return dataset;
}

absl::StatusOr<StreamJob> StreamJob::Prepare(const RunFlags& flags, const std::vector<std::string>& binds,
                                             const Settings& settings) {
  std::vector<InputBinding> bindings;
  for (const std::string& flag : binds) {
    ASSIGN_OR_RETURN(bindings.emplace_back(), ParseBinding(flag));
  }
  ASSIGN_OR_RETURN(const Model model, flags.model.Load(settings));
  ASSIGN_OR_RETURN(const Request request, flags.RequestWithEveryInput(model));
  RETURN_IF_ERROR(flags.init.Run(model, flags.model, settings));
  ASSIGN_OR_RETURN(Plan plan, model.Compile(request, settings.run));
  StreamJob job(std::move(plan));
  job.bindings_ = std::move(bindings);
  const std::vector<TensorInfo>& inputs = job.plan_.inputs();
  std::vector<TensorInfo> fed;
  for (size_t i = 0; i < inputs.size(); ++i)
    flags.model.FeedFor(inputs[i]) ? fed.push_back(inputs[i]) : job.streamed_.push_back(i);
  if (job.streamed_.empty()) return Invalid("the model has no input left for the data to fill");
  ASSIGN_OR_RETURN(job.feeds_, flags.model.ReadFeeds(fed, settings));
  for (const size_t i : job.streamed_) job.feeds_.emplace(job.feeds_.begin() + static_cast<ptrdiff_t>(i));
  return job;
}

NamedTensors StreamJob::fixed_feeds() const {
  NamedTensors fixed;
  for (size_t i = 0; i < feeds_.size(); ++i) {
    if (feeds_[i].has_value()) fixed.Add(plan_.inputs()[i].name, feeds_[i]);
  }
  return fixed;
}

std::vector<TensorInfo> StreamJob::streamed_inputs() const {
  std::vector<TensorInfo> inputs;
  inputs.reserve(streamed_.size());
  for (const size_t i : streamed_) inputs.push_back(plan_.inputs()[i]);
  return inputs;
}

absl::Status StreamJob::ForEach(const Dataset& dataset, const RunOptions& run,
                                FunctionRef<absl::Status(std::vector<Tensor>)> sink,
                                const std::vector<std::string>& keep) const {
  int64_t number = 0;
  return Feed(dataset, run, keep, [&](std::span<const Tensor> feeds, std::span<const Tensor> kept) {
    absl::StatusOr<std::vector<Tensor>> outputs = plan_.RunInOrder(feeds, run);
    if (!outputs.ok()) return Within(Cat("element ", number), outputs.status());
    ++number;
    outputs->insert(outputs->begin(), kept.begin(), kept.end());
    return sink(*std::move(outputs));
  });
}

absl::Status StreamJob::ForEachFeeds(const Dataset& dataset, const RunOptions& run,
                                     FunctionRef<absl::Status(std::span<const Tensor>)> sink) const {
  return Feed(dataset, run, {},
              [&](std::span<const Tensor> feeds, std::span<const Tensor> /*kept*/) { return sink(feeds); });
}

absl::Status StreamJob::Feed(
    const Dataset& dataset, const RunOptions& run, const std::vector<std::string>& keep,
    FunctionRef<absl::Status(std::span<const Tensor>, std::span<const Tensor>)> sink) const {
  ASSIGN_OR_RETURN(Iterator iterator, dataset.Iterate());
  std::vector<TensorInfo> inputs = streamed_inputs();
  std::vector<InputBinding> bindings = bindings_;
  for (const std::string& component : keep) {
    ASSIGN_OR_RETURN(bindings.emplace_back(), ParseBinding(Cat("--keep ", inputs.size(), "=", component)));
    inputs.push_back({bindings.back().input});
  }
  ASSIGN_OR_RETURN(Feeder feeder, Feeder::Create(inputs, iterator, bindings, "--bind "));
  std::vector<Tensor> feeds = feeds_;
  for (int64_t number = 0;; ++number) {
    const absl::StatusOr<std::optional<Element>> next = feeder.Next(run, &plan_);
    if (!next.ok() || !*next) return Within(Cat("element ", number), next.status());
    for (size_t i = 0; i < streamed_.size(); ++i) feeds[streamed_[i]] = (**next)[i];
    RETURN_IF_ERROR(sink(feeds, std::span(**next).subspan(streamed_.size())));
  }
}

absl::StatusOr<int64_t> StreamJob::Write(const Dataset& dataset, const std::string& folder,
                                         const RunOptions& run, FunctionRef<absl::Status()> advance) const {
  const std::vector<TensorInfo>& outputs = plan_.outputs();
  ASSIGN_OR_RETURN(const std::vector<std::string> paths, NpyPaths(folder, outputs));
  NpyWriter writer(paths, outputs);
  int64_t elements = 0;
  RETURN_IF_ERROR(ForEach(dataset, run, [&](const std::vector<Tensor>& results) {
    RETURN_IF_ERROR(writer.Append(results));
    ++elements;
    return advance();
  }));
  RETURN_IF_ERROR(writer.Commit());
  return elements;
}

}  // namespace runnel::cli
