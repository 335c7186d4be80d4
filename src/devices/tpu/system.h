// The chips behind one PJRT library, and everything that lives on them.
#pragma once

#include <array>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <shared_mutex>
#include <span>
#include <string>
#include <vector>

#include "devices/tpu/library.h"
#include "devices/tpu/module.h"
#include "devices/tpu/variable_store.h"
#include "runnel/extend/context.h"

namespace runnel::tpu {

struct Core {
  int id = 0;
  std::array<int64_t, 4> place{};  // The chip's x, y and z, and the core's number on it.
};

// Thread-safe. Only the system holds the library's objects, so that it can free them before their client.
class System : public std::enable_shared_from_this<System> {
 public:
  struct Compiled {
    int64_t memory_bytes = 0;
    std::string file;  // Empty without a cache folder.
  };

  struct Step {
    std::span<const Tensor> args;
    const std::vector<bool>& steady;  // Each argument that it marks stays on the chips while it is the same.
    std::span<VariableCopies> variables;  // By variable, then replica.
    std::span<Tensor> outputs;
  };
  static constexpr int kUnfitVariable = -1;

  // Sessions with the same target share one client. With a topology there is none, and the system only
  // compiles.
  static absl::StatusOr<std::shared_ptr<System>> Open(const Target& target);
  System(Library library, Target target) : library_(library), target_(std::move(target)) {}
  ~System();

  bool has_chips() const { return target_.topology.empty(); }
  std::string Description() const;

  // Starts the system, after stopping it if it runs.
  absl::StatusOr<std::vector<Core>> Configure();
  // Waits for the steps in flight, brings the variables back, and frees everything. It is an error if nothing
  // was running. `outcome` says whether the library managed it; the system is stopped either way.
  absl::Status Shutdown(absl::Status& outcome);

  // Compiles now, if the system could run the module. The executable and the weights stay on the chips until
  // Release.
  absl::Status Load(const Module& module);
  // Sets the outputs and gives 0. Or changes nothing, and gives the number of the check that failed, or
  // kUnfitVariable for one that is not initialised or has another shape.
  absl::StatusOr<int> Run(const Module& module, const Step& step, Context& context);
  void Release(const Module& module);

  // See Device::Stage.
  void Stage(std::span<const Tensor> feeds);

  absl::StatusOr<Compiled> CompileAhead(const Module& module);

 private:
  // Holding the tensor keeps its address from being reused, and its elements from being overwritten.
  struct Uploaded {
    Tensor tensor;
    Handle buffer;
  };
  struct Resident {
    std::mutex mutex;
    Handle executable;
    std::vector<void*> devices;                         // By replica.
    std::vector<std::shared_ptr<const Uploaded>> kept;  // By replica, then parameter.
  };

  std::shared_lock<std::shared_mutex> BeginUse() const;
  absl::Status Start();
  absl::Status Stop();
  absl::Status CheckFits(const Module& module) const;
  absl::StatusOr<std::string> CompileOptions(const Module& module) const;
  std::string CacheFile(const Module& module, const std::string& options) const;
  absl::Status Store(void* executable, const std::string& file) const;
  absl::StatusOr<Handle> Compile(const Module& module) const;
  absl::StatusOr<Resident*> Prepare(const Module& module);
  absl::StatusOr<std::shared_ptr<const Uploaded>> UploadShared(const Tensor& tensor, void* device);
  absl::StatusOr<Handle> UploadFeed(const Tensor& tensor, void* device);
  // Null for a variable that is unfit.
  absl::StatusOr<Handle> UploadVariable(VariableCopies& copies, const TensorType& type, void* device);
  // Nothing if a variable is unfit.
  absl::StatusOr<std::optional<std::vector<Handle>>> Arguments(const Module& module, Resident& resident,
                                                               const Step& step);
  absl::StatusOr<std::vector<Handle>> Execute(const Module& module, void* executable,
                                              const std::vector<Handle>& arguments) const;

  const Library library_;
  const Target target_;

  // Steps share `life_`; starting and stopping own it. They also hold `gate_`, so new steps cannot starve
  // them.
  mutable std::mutex gate_;
  mutable std::shared_mutex life_;
  bool running_ = false;
  void* client_ = nullptr;
  Handle topology_;
  std::vector<Core> cores_;
  void* first_device_ = nullptr;
  bool is_narrowed_ = false;  // The client has more cores than `cores_`.
  std::string kind_;
  std::string version_;
  VariableStore variables_{library_};

  std::mutex tables_;
  std::map<const Module*, Resident> residents_;
  // Plans for different shapes share weights, and plans that are rebuilt share executables.
  std::multimap<std::pair<void*, size_t>, std::weak_ptr<const Uploaded>> uploads_;  // By device and hash.
  size_t next_sweep_ = 0;                                                           // Of the expired ones.
  std::array<std::vector<Uploaded>, 2> staged_;  // The last two runs' worth.
  std::map<std::string, std::weak_ptr<void>> executables_;
};

}  // namespace runnel::tpu
