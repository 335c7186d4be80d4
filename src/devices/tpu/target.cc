#include "devices/tpu/target.h"

#include <charconv>
#include <cstdlib>

#include "core/status.h"

namespace runnel::tpu {
namespace {

std::string_view Variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

// Or -1.
int WholeNumber(std::string_view text) {
  int number = -1;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  return error == std::errc() && end == text.end() ? number : -1;
}

// Several MPI processes on one host take a chip each, unless their launcher has already given each its own.
int ChipOfRank(bool is_gpu) {
  const std::string_view visible = Variable(is_gpu ? "CUDA_VISIBLE_DEVICES" : "TPU_VISIBLE_CHIPS");
  if (!visible.empty() && (!is_gpu || visible.find(',') == std::string_view::npos)) return Target::kEveryChip;
  for (const auto& [count, rank] : {std::pair("OMPI_COMM_WORLD_LOCAL_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK"),
                                    std::pair("MPI_LOCALNRANKS", "MPI_LOCALRANKID")}) {
    if (WholeNumber(Variable(count)) > 1) return WholeNumber(Variable(rank));
  }
  return Target::kEveryChip;
}

struct Card {
  std::string_view name;
  const char* model;  // As the driver reports it.
  int generation;
  int cores;
  int lanes;  // Of float32, in a core.
  int shared_kib;
  int cache_mib;
  int64_t memory_bytes;
  int64_t bytes_a_second;
  const char* gigahertz;
};

constexpr Card kCards[] = {
    {"a100", "NVIDIA A100-SXM4-80GB", 8, 108, 64, 164, 40, 85'100'068'864, 2'039'040'000'000, "1.41"},
    {"h100", "NVIDIA H100 80GB HBM3", 9, 132, 128, 228, 50, 84'942'979'072, 3'352'320'000'000, "1.98"},
};

// A GpuTargetConfigProto, as text.
std::string ConfigOf(const Card& card) {
  constexpr const char* kEveryCard =
      "threads_per_warp: 32 threads_per_block_limit: 1024 threads_per_core_limit: 2048 "
      "shared_memory_per_block: 49152 "
      "registers_per_block_limit: 65536 registers_per_core_limit: 65536 block_dim_limit_x: 2147483647 "
      "block_dim_limit_y: 65535 block_dim_limit_z: 65535 thread_dim_limit_x: 1024 thread_dim_limit_y: 1024 "
      "thread_dim_limit_z: 64 dnn_version: '9.10.0'";
  return Cat("platform_name: 'CUDA' device_description_str: '", card.model, "' gpu_device_info { ",
             kEveryCard, " cuda_compute_capability { major: ", card.generation, " } core_count: ", card.cores,
             " fpus_per_core: ", card.lanes, " shared_memory_per_core: ", card.shared_kib << 10,
             " shared_memory_per_block_optin: ", (card.shared_kib - 1) << 10,
             " l2_cache_size: ", card.cache_mib << 20, " device_memory_size: ", card.memory_bytes,
             " memory_bandwidth: ", card.bytes_a_second, " clock_rate_ghz: ", card.gigahertz, " }");
}

}  // namespace

absl::StatusOr<Target> TargetOf(std::string_view device, const SessionOptions& options) {
  const auto option = [&](const char* name, std::string_view otherwise) {
    const auto found = options.device_options.find(name);
    return found == options.device_options.end() ? std::string(otherwise) : found->second;
  };
  Target target{.is_gpu = device == "gpu", .cache_folder = option("cache", "")};
  const std::string_view libtpu = Variable("TPU_LIBRARY_PATH");
  target.library = option("pjrt_library", target.is_gpu    ? "xla_cuda_plugin.so"
                                          : libtpu.empty() ? "libtpu.so"
                                                           : libtpu);
  if (!options.device.starts_with(Cat(device, ":"))) {
    target.chip = ChipOfRank(target.is_gpu);
    return target;
  }
  const std::string choice = options.device.substr(device.size() + 1);
  if (choice.empty()) return Invalid("a chip's number or a topology must follow ", options.device);
  target.chip = std::max(WholeNumber(choice), Target::kEveryChip);
  if (target.chip == Target::kEveryChip) target.topology = choice;
  return target;
}

std::vector<Setting> ClientSettings(const Target& target) {
  if (!target.is_gpu) return {};
  std::vector<Setting> settings = {{"preallocate", false}};  // Or it takes three quarters of every card.
  if (target.chip != Target::kEveryChip)
    settings.push_back({"visible_devices", std::vector<int64_t>{target.chip}});
  return settings;
}

absl::StatusOr<std::vector<Setting>> TopologySettings(const Target& target) {
  std::vector<Setting> settings;
  if (!target.is_gpu) {
    // A host has 2x2 chips unless it is told otherwise, which a slice of one chip must be.
    if (target.topology.ends_with(":1x1") || target.topology.ends_with(":1x1x1"))
      settings.push_back({"chips_per_host_bounds", std::vector<int64_t>{1, 1, 1}});
    return settings;
  }
  for (const Card& card : kCards) {
    if (card.name == target.topology)
      settings = {{"target_config", ConfigOf(card)}, {"topology", std::string("1x1x1")}};
  }
  if (settings.empty()) return NotFound("there is no GPU ", target.topology, " among: a100, h100");
  return settings;
}

}  // namespace runnel::tpu
