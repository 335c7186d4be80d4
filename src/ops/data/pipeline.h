// A whole pass over a dataset, as the iterator ops and the public API see it.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "ops/data/dataset.h"
#include "runnel/extend/function_ref.h"

namespace runnel::data {

// For one thread at a time. Its work ahead stops when it is destroyed, or when the session ends.
class Pipeline {
 public:
  Pipeline(Context& context, DatasetPtr dataset);
  Pipeline(const Pipeline&) = delete;
  Pipeline& operator=(const Pipeline&) = delete;
  ~Pipeline();

  const DatasetPtr& dataset() const { return dataset_; }
  // False at the end.
  absl::StatusOr<bool> Next(Context& context, Element& out);

  // A sealed iterator state.
  absl::StatusOr<std::string> Save(Context& context);
  // A state from another dataset is FAILED_PRECONDITION. After an error the pass is where it was.
  absl::Status Restore(Context& context, std::string_view state);

 private:
  absl::Status CheckUsable() const;

  DatasetPtr dataset_;
  std::shared_ptr<WorkerPool> pool_;
  IteratorPtr iterator_;
};

// Calls `visit` on each element, until the end or the first error.
absl::Status ForEachElement(Context& context, const DatasetPtr& dataset,
                            FunctionRef<absl::Status(Element&)> visit);

// An error unless the element has those dtypes, and shapes that fit.
absl::Status CheckElement(std::span<const Tensor> element, std::span<const TensorType> types);

}  // namespace runnel::data
