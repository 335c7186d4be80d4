// What the public Model is a handle to.
#pragma once

#include <memory>
#include <mutex>
#include <set>
#include <string>

#include "formats/model_file.h"
#include "runnel/model.h"
#include "runtime/request.h"
#include "runtime/session.h"

namespace runnel {

class Model::Impl {
 public:
  static absl::StatusOr<std::shared_ptr<Impl>> Create(ModelFile file, const LoadOptions& options,
                                                      const RunOptions& run);

  const ModelFile& file() const { return file_; }
  const Namespace& names() const { return names_; }
  const std::shared_ptr<const SourceGraph>& source() const { return names_.source; }
  const std::shared_ptr<Session>& session() const { return session_; }

  absl::StatusOr<ResolvedRequest> Resolve(const Request& request) const;
  // Checks that Runnel has the request's ops, and readies the weights and tables that it uses.
  absl::Status Prepare(const ResolvedRequest& request, const RunOptions& run);

 private:
  absl::Status RunOnce(const ResolvedRequest& request, std::span<const Tensor> feeds, const RunOptions& run);
  absl::Status FillTables(const ResolvedRequest& request, const RunOptions& run);

  ModelFile file_;
  Namespace names_;
  std::shared_ptr<Session> session_;

  std::mutex mutex_;
  std::set<std::string> table_initializers_;  // Those of init_all_tables that no request has run yet.
};

}  // namespace runnel
