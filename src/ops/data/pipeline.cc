#include "ops/data/pipeline.h"

#include "core/environment.h"
#include "core/shapes.h"
#include "core/subnormals.h"
#include "formats/sealed_file.h"
#include "ops/data/function_state.h"
#include "ops/data/graph_def.h"
#include "ops/data/lookahead.h"

namespace runnel::data {

Pipeline::Pipeline(Context& context, DatasetPtr dataset)
    : dataset_(std::move(dataset)),
      pool_(context.environment().threads().count() > 1 ? std::make_shared<WorkerPool>(context.environment())
                                                        : nullptr),
      iterator_(dataset_->Begin()) {}

Pipeline::~Pipeline() {
  // Destroying it would wait for the threads that are gone.
  if (pool_ != nullptr && pool_->lost_workers()) static_cast<void>(iterator_.release());
}

absl::Status Pipeline::CheckUsable() const {
  if (pool_ == nullptr || !pool_->lost_workers()) return absl::OkStatus();
  return FailedPrecondition(
      "the iterator was working ahead when the process forked; begin a new one in the child");
}

absl::StatusOr<bool> Pipeline::Next(Context& context, Element& out) {
  RETURN_IF_ERROR(CheckUsable());
  RETURN_IF_ERROR(context.CheckInterrupt());
  const FlushSubnormals flush;
  PullContext pull(context, pool_.get());
  return Catching([&]() -> absl::StatusOr<bool> {
    ASSIGN_OR_RETURN(const int64_t count, iterator_->Next(pull, out));
    return count > 0;
  });
}

absl::StatusOr<std::string> Pipeline::Save(Context& context) {
  RETURN_IF_ERROR(CheckUsable());
  return Catching([&]() -> absl::StatusOr<std::string> {
    PullContext pull(context, pool_.get());
    Archive archive(pull, *dataset_);
    auto fingerprint = static_cast<int64_t>(Fingerprint(*dataset_));
    archive.Field("pipeline", fingerprint);
    iterator_->Checkpoint(archive);
    CheckpointFunctionState(archive, *dataset_);
    return kIteratorStateFormat.Seal(archive.Finish());
  });
}

absl::Status Pipeline::Restore(Context& context, std::string_view state) {
  RETURN_IF_ERROR(CheckUsable());
  ASSIGN_OR_RETURN(const Unsealed saved, kIteratorStateFormat.Unseal(state));
  return Catching([&]() -> absl::Status {
    PullContext pull(context, pool_.get());
    Archive archive(pull, *dataset_, saved);
    int64_t fingerprint = 0;
    archive.Field("pipeline", fingerprint);
    if (static_cast<uint64_t>(fingerprint) != Fingerprint(*dataset_)) {
      return FailedPrecondition("the state was saved from another pipeline");
    }
    IteratorPtr restored = dataset_->Begin();
    restored->Checkpoint(archive);
    // The old pass may be drawing seeds ahead, so it ends before their counts are restored.
    iterator_ = std::move(restored);
    if (archive.version() >= 2) CheckpointFunctionState(archive, *dataset_);
    archive.Finish();
    return absl::OkStatus();
  });
}

absl::Status ForEachElement(Context& context, const DatasetPtr& dataset,
                            FunctionRef<absl::Status(Element&)> visit) {
  Pipeline pipeline(context, dataset);
  for (Element element;;) {
    ASSIGN_OR_RETURN(const bool more, pipeline.Next(context, element));
    if (!more) return absl::OkStatus();
    RETURN_IF_ERROR(visit(element));
  }
}

absl::Status CheckElement(std::span<const Tensor> element, std::span<const TensorType> types) {
  if (element.size() != types.size()) {
    return Invalid("expected ", types.size(), " components, but got ", element.size());
  }
  for (size_t i = 0; i < types.size(); ++i) {
    if (!element[i].has_value()) return Invalid("component ", i, " has no value");
    if (element[i].dtype() != types[i].dtype || !Compatible(element[i].shape(), types[i].shape)) {
      return Invalid("component ", i, " should be ", types[i].dtype, types[i].shape, ", but is ",
                     element[i].dtype(), element[i].shape());
    }
  }
  return absl::OkStatus();
}

}  // namespace runnel::data
