#include "cli/stream.h"

#include <algorithm>

#include "cli/outputs.h"
#include "core/status.h"
#include "formats/npy_rows.h"

namespace runnel::cli {

absl::StatusOr<Dataset> LoadPipeline(const std::string& path, bool must_end, const Settings& settings) {
  ASSIGN_OR_RETURN(Dataset dataset, Dataset::Load(path, settings.session, settings.run));
  if (must_end && dataset.Cardinality().value_or(0) == kInfiniteCardinality) {
    return Invalid(path, ": the pipeline is infinite, so its outputs cannot be written; end it with take");
  }
  return dataset;
}

absl::StatusOr<StreamJob> StreamJob::Prepare(const RunFlags& flags, const Settings& settings) {
  ASSIGN_OR_RETURN(const Model model, flags.model.Load(settings));
  ASSIGN_OR_RETURN(const Request request, flags.RequestWithEveryInput(model));
  RETURN_IF_ERROR(flags.init.Run(model, flags.model, settings));
  ASSIGN_OR_RETURN(Plan plan, model.Compile(request, settings.run));
  StreamJob job(std::move(plan));
  const std::vector<TensorInfo>& inputs = job.plan_.inputs();
  job.feeds_.resize(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (flags.model.FeedFor(inputs[i])) {
      ASSIGN_OR_RETURN(const std::vector<Tensor> feed, flags.model.ReadFeeds({inputs[i]}, settings));
      job.feeds_[i] = feed[0];
    } else {
      job.streamed_.push_back(i);
    }
  }
  if (job.streamed_.empty()) return Invalid("the model has no input left for the pipeline to fill");
  // tf.data orders a dictionary's components by their keys.
  std::sort(job.streamed_.begin(), job.streamed_.end(),
            [&](size_t a, size_t b) { return inputs[a].name < inputs[b].name; });
  return job;
}

absl::Status StreamJob::ForEach(const Dataset& dataset, const RunOptions& run,
                                FunctionRef<absl::Status(std::vector<Tensor>)> sink) const {
  ASSIGN_OR_RETURN(Iterator iterator, dataset.Iterate());
  std::vector<Tensor> feeds = feeds_;
  for (int64_t number = 0;; ++number) {
    const auto at_element = [&](const absl::Status& error) { return Within(Cat("element ", number), error); };
    absl::StatusOr<std::optional<Element>> next = iterator.Next(run);
    if (!next.ok() || !*next) return at_element(next.status());
    Element& element = **next;
    if (element.size() < streamed_.size()) {
      return Invalid("the pipeline's elements have ", element.size(), " components, so nothing fills ",
                     plan_.inputs()[streamed_[element.size()]].ToString());
    }
    for (size_t i = 0; i < streamed_.size(); ++i) feeds[streamed_[i]] = std::move(element[i]);
    absl::StatusOr<std::vector<Tensor>> outputs = plan_.RunInOrder(feeds, run);
    if (!outputs.ok()) return at_element(outputs.status());
    RETURN_IF_ERROR(sink(*std::move(outputs)));
  }
}

absl::StatusOr<int64_t> StreamJob::Write(const Dataset& dataset, const std::string& folder,
                                         const RunOptions& run, FunctionRef<absl::Status()> advance) const {
  const std::vector<TensorInfo>& outputs = plan_.outputs();
  ASSIGN_OR_RETURN(const std::vector<std::string> names, OutputFileNames(outputs));
  std::vector<NpyRows> files;
  for (const std::string& name : names) files.emplace_back(Cat(folder, "/", name));
  int64_t elements = 0;
  RETURN_IF_ERROR(ForEach(dataset, run, [&](const std::vector<Tensor>& results) {
    for (size_t i = 0; i < files.size(); ++i)
      RETURN_IF_ERROR(Within(outputs[i].name, files[i].Append(results[i])));
    ++elements;
    return advance();
  }));
  for (size_t i = 0; i < files.size(); ++i) {
    RETURN_IF_ERROR(Within(outputs[i].name, files[i].Commit(outputs[i].dtype, outputs[i].shape)));
  }
  return elements;
}

}  // namespace runnel::cli
