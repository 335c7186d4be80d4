// A model's variables on their way from its checkpoint into its session.
#pragma once

#include <optional>
#include <set>
#include <span>
#include <string>

#include "formats/model_file.h"
#include "frontends/tensorflow/saved_model/variable_bindings.h"
#include "runnel/model.h"

namespace runnel {

// Each variable gets its value when a request first needs it. Not thread-safe, but for the const methods.
class Weights {
 public:
  // Opens the checkpoint that the options name, or else the model's own, checks that it fits the model, and
  // reads it unless they say otherwise.
  static absl::StatusOr<Weights> Open(const ModelFile& file, const SourceGraph& source,
                                      const LoadOptions& options, Context& context);

  // With read_on_demand, what would have failed the load.
  const absl::Status& damage() const { return damage_; }
  const std::string& prefix() const { return prefix_; }
  const absl::StatusOr<Checkpoint>& checkpoint() const { return checkpoint_; }
  const VariableBindings& bindings() const { return bindings_; }
  // Set when the restore op does more than copy to variables, such as fill a table, and so has to be run.
  const std::optional<Saver>& saver_to_run() const { return saver_to_run_; }

  // Gives their saved values to those of these nodes that are variables and have no value yet.
  absl::Status Restore(const SourceGraph& source, std::span<const int> nodes, Context& context);
  // For a model whose checkpoint is not there: that error, if one of these nodes is a variable that needed
  // it.
  absl::Status RequireValues(const SourceGraph& source, std::span<const int> nodes, Context& context) const;

 private:
  absl::Status Bind(const ModelFile& file, const SourceGraph& source, const LoadOptions& options,
                    Context& context);
  std::vector<const VariableBinding*> Unset(const SourceGraph& source, std::span<const int> nodes,
                                            Context& context) const;

  std::string prefix_;
  absl::Status damage_;
  absl::StatusOr<Checkpoint> checkpoint_;
  VariableBindings bindings_;
  std::optional<Saver> saver_to_run_;
  // Variables that any request may use without a node of the graph.
  std::set<std::string> named_in_functions_;
  std::set<std::string> restored_;
};

}  // namespace runnel
