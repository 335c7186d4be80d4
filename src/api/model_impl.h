// What the public Model is a handle to.
#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "executor/session.h"
#include "formats/model_file.h"
#include "frontends/tensorflow/request.h"
#include "frontends/tensorflow/saved_model/side_files.h"
#include "frontends/tensorflow/saved_model/weights.h"
#include "runnel/model.h"

namespace runnel {

// Thread-safe.
class Model::Impl {
 public:
  static absl::StatusOr<std::shared_ptr<Impl>> Create(ModelFile file, const LoadOptions& options,
                                                      const RunOptions& run);

  // A model of `source`, which begins with the nodes of `base`, and has its state.
  static std::shared_ptr<Impl> Extend(std::shared_ptr<Impl> base, std::shared_ptr<const SourceGraph> source);

  const ModelFile& file() const { return file_; }
  const Namespace& names() const { return names_; }
  const std::shared_ptr<const SourceGraph>& source() const { return names_.source; }
  const std::shared_ptr<Session>& session() const { return session_; }
  const absl::StatusOr<Checkpoint>& checkpoint() const { return weights_.checkpoint(); }
  const SideFiles& side_files() const { return side_files_; }
  const VariableBindings& bindings() const { return weights_.bindings(); }

  // The survey's missing ops include those of the initializers that the request depends on.
  absl::StatusOr<ResolvedRequest> Resolve(const Request& request) const;
  // Why a variable or an asset that the request needs would have no value.
  absl::Status MissingData(const ResolvedRequest& request) const;
  // Checks that Runnel has the request's ops, and readies the variables and tables that it uses.
  absl::Status Prepare(const ResolvedRequest& request, const RunOptions& run);

 private:
  // A node that gives variables or tables their contents.
  struct Initializer {
    std::string node;
    std::vector<int> nodes;      // All that it runs.
    std::vector<int> resources;  // The nodes of the graph whose state it may touch, sorted.
    std::vector<std::string> missing_ops;
  };

  absl::Status FindInitializers();
  absl::Status MissingAssets(const ResolvedRequest& request) const;
  absl::Status UnsetVariables(const ResolvedRequest& request) const;
  absl::StatusOr<Initializer> Examine(const std::string& node, const std::vector<std::string>& feeds) const;
  absl::Status Start(Context& context);
  absl::Status FillTables(const ResolvedRequest& request, Context& context);
  absl::Status RunOnce(const Request& request, std::span<const Tensor> feeds, Context& context);

  std::shared_ptr<Impl> base_;  // If there is one, it readies the state.
  ModelFile file_;
  Namespace names_;
  std::shared_ptr<Session> session_;
  SideFiles side_files_;
  // The init op's nodes that can run. One that lacks an op fails only the requests that share its state.
  std::vector<std::string> init_nodes_;
  std::vector<int> init_work_;  // All the nodes that those run, sorted.
  std::vector<Initializer> blocked_;
  bool can_run_saver_ = false;

  std::mutex mutex_;  // Guards the rest.
  Weights weights_;
  bool started_ = false;
  std::vector<Initializer> table_fillers_;  // Those of init_all_tables that nothing has run yet.
};

}  // namespace runnel
