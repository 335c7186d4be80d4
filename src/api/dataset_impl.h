// What the public Dataset is a handle to.
#pragma once

#include <functional>
#include <memory>
#include <mutex>

#include "executor/session.h"
#include "ops/data/dataset.h"
#include "runnel/dataset.h"

namespace runnel {

// A way to make a dataset in any session, and the one made when it was first needed. Thread-safe.
class Dataset::Impl {
 public:
  using Recipe = std::function<data::DatasetPtr(Context&)>;  // Throws StatusError.

  struct Instance {
    std::shared_ptr<Session> session;
    data::DatasetPtr dataset;  // After the session, whose kernels it holds.
  };

  // Without a `session`, it makes one of its own.
  Impl(Recipe recipe, SessionOptions options, std::shared_ptr<Session> session = nullptr)
      : recipe_(std::move(recipe)), options_(std::move(options)), instance_{std::move(session), nullptr} {}

  data::DatasetPtr Make(Context& context) const { return recipe_(context); }
  const SessionOptions& options() const { return options_; }
  absl::StatusOr<Instance> Instantiate(const RunOptions& run = {});

 private:
  const Recipe recipe_;
  const SessionOptions options_;
  std::mutex mutex_;
  Instance instance_;
};

}  // namespace runnel
