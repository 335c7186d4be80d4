// One loaded version of a model.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "runnel/model.h"
#include "server/run_queue.h"
#include "server/settings.h"

namespace runnel::server {

// One request's way through a model.
struct Call {
  RunOptions options;
  Clock::duration runtime{};  // Spent waiting for the model and in it.
};

// Thread-safe.
class Servable {
 public:
  // Compiles each signature. One that Runnel cannot run fails only its own requests, unless it is the
  // default.
  static absl::StatusOr<std::shared_ptr<Servable>> Load(std::string name, int64_t version,
                                                        const std::string& folder, const Settings& settings,
                                                        const RunOptions& options);
  Servable(std::string name, int64_t version, Model model, const Settings& settings);

  const std::string& name() const { return name_; }
  int64_t version() const { return version_; }
  const Settings& settings() const { return settings_; }
  const pb::SignatureDefMap& signature_defs() const { return signature_defs_; }

  // An empty key means the default, or else the only one. The error is INVALID_ARGUMENT.
  absl::StatusOr<const Signature*> FindSignature(std::string_view key) const;
  // Takes each of the signature's inputs that has no default. Without `fetches`, gives all of its outputs.
  absl::StatusOr<NamedTensors> Run(const Signature& signature, const NamedTensors& feeds,
                                   std::vector<std::string> fetches, Call& call);
  // Plans each signature for its declared shapes, and packs the weights.
  absl::Status Prepare(const RunOptions& options);

 private:
  struct Compiled {
    Plan plan;
    bool may_join;
  };
  struct Entry {
    NamedTensors defaults;
    absl::StatusOr<Compiled> whole;
    std::map<std::vector<std::string>, Compiled> parts;  // By their sorted outputs. Guarded by mutex_.
  };

  absl::Status CompileAll(const RunOptions& options);
  absl::StatusOr<Compiled> Compile(const Signature& signature, std::vector<std::string> fetches,
                                   const RunOptions& options) const;
  absl::StatusOr<const Compiled*> PlanFor(const Signature& signature, std::vector<std::string> fetches,
                                          const RunOptions& options);

  const std::string name_;
  const int64_t version_;
  const Settings& settings_;
  const Model model_;
  pb::SignatureDefMap signature_defs_;
  std::map<std::string, Entry, std::less<>> entries_;  // By signature.
  std::mutex mutex_;
  RunQueue queue_;
};

// `role` is "input" or "output". The error lists the choices.
absl::StatusOr<const TensorInfo*> FindTensor(const std::vector<TensorInfo>& tensors, std::string_view name,
                                             std::string_view role);
absl::Status CheckDeclaredShape(const TensorInfo& input, const Shape& shape);

}  // namespace runnel::server
