// The chips behind one PJRT library, and everything that lives on them.
#pragma once

#include <array>
#include <map>
#include <memory>
#include <mutex>
#include <shared_mutex>
#include <span>
#include <string>
#include <vector>

#include "devices/tpu/library.h"
#include "devices/tpu/module.h"
#include "runnel/extend/context.h"

namespace runnel::tpu {

struct Core {
  int id = 0;
  std::array<int64_t, 4> place{};  // The chip's x, y and z, and the core's number on it.
};

// Thread-safe. Only the system holds the library's objects, so that it can free them before their client.
class System {
 public:
  struct Compiled {
    int64_t memory_bytes = 0;
    std::string file;  // Empty without a cache folder.
  };

  struct Options {
    std::string library;  // A path.
    std::string topology;
    std::string cache_folder;  // Empty for none.

    // NOLINTNEXTLINE(modernize-use-nullptr): it misreads the comparison with 0 that this generates.
    auto operator<=>(const Options&) const = default;
  };

  // Sessions with the same options share one client. With a topology, such as "v5e:2x2",
  // there is no client, and the system only compiles.
  static absl::StatusOr<std::shared_ptr<System>> Open(const Options& options);
  System(Library library, const Options& options)
      : library_(library), topology_name_(options.topology), cache_folder_(options.cache_folder) {}
  ~System();

  bool has_chips() const { return topology_name_.empty(); }
  std::string Description() const;

  // Starts the system, after stopping it if it runs.
  absl::StatusOr<std::vector<Core>> Configure();
  // Waits for the steps in flight, and frees everything. It is an error if nothing was running. `outcome`
  // says whether the library managed it; the system is stopped either way.
  absl::Status Shutdown(absl::Status& outcome);

  // Sets the outputs and gives 0, or gives the number of the check that failed. The executable and the
  // weights stay on the chips until Release. So does each argument that `steady` marks, while it is the same
  // tensor.
  absl::StatusOr<int> Run(const Module& module, std::span<const Tensor> args, const std::vector<bool>& steady,
                          std::span<Tensor> outputs, Context& context);
  void Release(const Module& module);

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
  std::string CacheFile(const Module& module) const;
  absl::Status Store(void* executable, const std::string& file) const;
  absl::StatusOr<Handle> Compile(const Module& module) const;
  absl::Status Prepare(const Module& module, Resident& resident);
  absl::StatusOr<Handle> Upload(const Tensor& tensor, void* device) const;
  absl::StatusOr<std::shared_ptr<const Uploaded>> UploadShared(const Tensor& tensor, void* device);
  absl::StatusOr<std::vector<Handle>> Arguments(const Module& module, Resident& resident,
                                                std::span<const Tensor> args,
                                                const std::vector<bool>& steady);
  absl::StatusOr<std::vector<Handle>> Execute(const Module& module, void* executable,
                                              const std::vector<Handle>& arguments) const;
  absl::StatusOr<Tensor> Download(void* buffer, const TensorType& type, Context& context) const;

  const Library library_;
  const std::string topology_name_;
  const std::string cache_folder_;

  // Steps share `life_`; starting and stopping own it. They also hold `gate_`, so new steps cannot starve
  // them.
  mutable std::mutex gate_;
  mutable std::shared_mutex life_;
  bool running_ = false;
  void* client_ = nullptr;
  Handle topology_;
  std::vector<Core> cores_;
  std::string kind_;

  std::mutex tables_;
  std::map<const Module*, Resident> residents_;
  // Plans for different shapes share weights, and plans that are rebuilt share executables.
  std::multimap<std::pair<void*, const void*>, std::weak_ptr<const Uploaded>> uploads_;
  std::map<std::string, std::weak_ptr<void>> executables_;
};

}  // namespace runnel::tpu
