// The flags that name a model and say what to run of it, for the subcommands that share them.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "cli/command.h"
#include "runnel/model.h"

namespace runnel::cli {

// MODEL, --signature, --tags, --checkpoint, --map-weights and --feed.
struct ModelFlags {
  void Declare(Usage& usage);

  absl::StatusOr<Model> Load(const Settings& settings) const;
  // With the signature and the names that are fed.
  absl::StatusOr<Request> BaseRequest() const;
  // The VALUE of the input's --feed.
  std::optional<std::string_view> FeedFor(const TensorInfo& input) const;
  // A tensor for each input. One that has no --feed is random if `random_inputs`, and otherwise an error.
  absl::StatusOr<std::vector<Tensor>> ReadFeeds(const std::vector<TensorInfo>& inputs,
                                                const Settings& settings) const;

  std::string path;
  std::string signature;
  std::string tags;
  std::string checkpoint;
  std::vector<std::string> feeds;  // NAME=VALUE.
  bool map_weights = false;
  bool random_inputs = false;

 private:
  // By input and value. Each --init takes the same feeds, and a pipe can be read only once.
  mutable std::map<std::pair<std::string, std::string>, Tensor> read_;
};

// --init.
struct InitFlags {
  void Declare(Usage& usage);
  // Runs the nodes in turn. Call it before compiling what uses their tables.
  absl::Status Run(const Model& model, const ModelFlags& flags, const Settings& settings) const;

  std::vector<std::string> nodes;
};

// A model that is ready for its first step.
struct ReadyRun {
  Plan plan;
  std::vector<Tensor> feeds;
};

// All of the above, --fetch and --target.
struct RunFlags {
  void Declare(Usage& usage);

  absl::StatusOr<Request> BaseRequest() const;
  // Also feeds the inputs that the flags leave out.
  absl::StatusOr<Request> RequestWithEveryInput(const Model& loaded) const;
  // What `run` runs.
  absl::StatusOr<Request> MakeRequest(const Model& loaded) const;
  absl::StatusOr<ReadyRun> Prepare(const Settings& settings) const;

  ModelFlags model;
  InitFlags init;
  std::vector<std::string> fetches;
  std::vector<std::string> targets;
};

}  // namespace runnel::cli
