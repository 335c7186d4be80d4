// Running one program: what goes to the chips, what stays there, and what comes back.
#include <algorithm>

#include "devices/tpu/emitter.h"
#include "devices/tpu/system.h"
#include "devices/tpu/transfers.h"

namespace runnel::tpu {
namespace {

std::string_view BytesOf(const Tensor& tensor) { return {tensor.data<char>(), tensor.bytes().size()}; }
bool HaveOneType(const Tensor& a, const Tensor& b) {
  return a.dtype() == b.dtype() && a.shape() == b.shape();
}
bool IsSame(const Tensor& a, const Tensor& b) {
  return a.bytes().data() == b.bytes().data() && HaveOneType(a, b);
}

}  // namespace

absl::StatusOr<System::Resident*> System::Prepare(const Module& module) {
  std::unique_lock tables(tables_);
  Resident& resident = residents_[&module];
  tables.unlock();
  const std::lock_guard lock(resident.mutex);
  if (resident.executable != nullptr) return &resident;
  ASSIGN_OR_RETURN(const std::string options, CompileOptions(module));
  const std::string key = options + module.text;
  tables.lock();
  Handle executable = executables_[key].lock();
  tables.unlock();
  if (executable == nullptr) {
    ASSIGN_OR_RETURN(executable, Compile(module));
    const std::lock_guard again(tables_);
    executables_[key] = executable;
  }
  ASSIGN_OR_RETURN(const auto listed,
                   library_.Call(pjrt::LoadedExecutableAddressableDevices{executable.get()}));
  if (listed.num_addressable_devices != module.replicas) {
    return Internal("a program of ", module.replicas, " replicas was given ", listed.num_addressable_devices,
                    " devices");
  }
  resident.devices.assign(listed.addressable_devices, listed.addressable_devices + module.replicas);
  resident.kept.resize(module.replicas * module.parameters.size());
  resident.executable = std::move(executable);
  return &resident;
}

absl::Status System::Load(const Module& module) {
  const auto use = BeginUse();
  return CheckFits(module).ok() ? Prepare(module).status() : absl::OkStatus();
}

// Each plan parses or folds its own copy of some constants, so they are matched by their bytes.
absl::StatusOr<std::shared_ptr<const System::Uploaded>> System::UploadShared(const Tensor& tensor,
                                                                             void* device) {
  const std::pair key(device, std::hash<std::string_view>()(BytesOf(tensor)));
  const std::lock_guard lock(tables_);
  for (auto [entry, end] = uploads_.equal_range(key); entry != end; ++entry) {
    const std::shared_ptr<const Uploaded> uploaded = entry->second.lock();
    if (uploaded != nullptr && HaveOneType(uploaded->tensor, tensor) &&
        BytesOf(uploaded->tensor) == BytesOf(tensor))
      return uploaded;
  }
  // A variable on the host leaves one behind with each change.
  if (uploads_.size() >= next_sweep_) {
    std::erase_if(uploads_, [](const auto& entry) { return entry.second.expired(); });
    next_sweep_ = 2 * uploads_.size() + 1;
  }
  ASSIGN_OR_RETURN(Handle buffer, Upload(library_, client_, device, tensor));
  auto uploaded = std::make_shared<const Uploaded>(Uploaded{tensor, std::move(buffer)});
  uploads_.emplace(key, uploaded);
  return uploaded;
}

void System::Stage(std::span<const Tensor> feeds) {
  const auto use = BeginUse();
  if (!running_ || !has_chips()) return;
  std::vector<Uploaded> started;
  for (const Tensor& feed : feeds) {
    if (!kDeviceTypes.contains(feed.dtype())) continue;
    // The run will meet any error again.
    const absl::StatusOr<Handle> buffer =
        Upload(library_, client_, first_device_, feed, Timing::kInBackground);
    if (buffer.ok()) started.push_back({feed, *buffer});
  }
  const std::lock_guard lock(tables_);
  std::swap(staged_[0], staged_[1]);
  std::swap(staged_[1], started);
}

absl::StatusOr<Handle> System::UploadFeed(const Tensor& tensor, void* device) {
  if (const std::lock_guard lock(tables_); device == first_device_) {
    for (std::vector<Uploaded>& feeds : staged_) {
      for (Uploaded& feed : feeds) {
        if (feed.buffer != nullptr && IsSame(feed.tensor, tensor)) return std::exchange(feed, {}).buffer;
      }
    }
  }
  return Upload(library_, client_, device, tensor);
}

// Its buffer is its own, and never a weight's, since a step may give it away.
absl::StatusOr<Handle> System::UploadVariable(VariableCopies& copies, const TensorType& type, void* device) {
  if (Handle buffer = variables_.Find(copies.on_device.get(), device, type)) return buffer;
  if (!copies.on_host.has_value() && copies.on_device != nullptr) {
    ASSIGN_OR_RETURN(copies.on_host, copies.on_device->Download());
  }
  if (!copies.on_host.has_value() || copies.on_host.dtype() != type.dtype ||
      copies.on_host.shape() != type.shape)
    return nullptr;
  ASSIGN_OR_RETURN(Handle buffer, Upload(library_, client_, device, copies.on_host));
  copies.on_device = variables_.Add(shared_from_this(), device, buffer, type, copies.on_host);
  return buffer;
}

absl::StatusOr<std::optional<std::vector<Handle>>> System::Arguments(const Module& module, Resident& resident,
                                                                     const Step& step) {
  std::vector<Handle> arguments;
  for (int replica = 0; replica < module.replicas; ++replica) {
    void* device = resident.devices[replica];
    for (const std::vector<Module::Source>& sources : module.parameters) {
      const Module::Source& source = sources[sources.size() == 1 ? 0 : replica];
      if (source.variable >= 0) {
        VariableCopies& copies = step.variables[source.variable * module.replicas + replica];
        ASSIGN_OR_RETURN(arguments.emplace_back(),
                         UploadVariable(copies, module.variables[source.variable].type, device));
        if (arguments.back() == nullptr) return std::nullopt;
        continue;
      }
      const Tensor& tensor = source.argument < 0 ? source.weight : step.args[source.argument];
      if (source.argument >= 0 && !step.steady[source.argument]) {
        ASSIGN_OR_RETURN(arguments.emplace_back(), UploadFeed(tensor, device));
        continue;
      }
      const std::lock_guard lock(resident.mutex);
      std::shared_ptr<const Uploaded>& kept = resident.kept[arguments.size()];
      if (kept == nullptr || (source.argument >= 0 && !IsSame(kept->tensor, tensor))) {
        ASSIGN_OR_RETURN(kept, UploadShared(tensor, device));
      }
      arguments.push_back(kept->buffer);
    }
  }
  return arguments;
}

absl::StatusOr<std::vector<Handle>> System::Execute(const Module& module, void* executable,
                                                    const std::vector<Handle>& arguments) const {
  const size_t replicas = module.replicas;
  std::vector<void*> inputs;
  for (const Handle& argument : arguments) inputs.push_back(argument.get());
  std::vector<void*> outputs(replicas * module.output_count);
  std::vector<void* const*> input_lists;
  std::vector<void**> output_lists;
  for (size_t replica = 0; replica < replicas; ++replica) {
    input_lists.push_back(inputs.data() + replica * module.parameters.size());
    output_lists.push_back(outputs.data() + replica * module.output_count);
  }
  std::vector<void*> events(replicas);
  pjrt::Padded<pjrt::ExecuteOptions> options;
  // Two launches that reached the chips in different orders would each wait in the other's collectives.
  static std::mutex launch_order;
  std::unique_lock launching(launch_order, std::defer_lock);
  if (replicas > 1) launching.lock();
  RETURN_IF_ERROR(
      library_
          .Call(pjrt::LoadedExecutableExecute{executable, &options, input_lists.data(), replicas,
                                              module.parameters.size(), output_lists.data(), events.data()})
          .status());
  std::vector<Handle> buffers;
  for (void* output : outputs) buffers.push_back(library_.Own<pjrt::BufferDestroy>(output));
  absl::Status status;
  for (void* event : events) status.Update(library_.Await(event));
  RETURN_IF_ERROR(status);
  return buffers;
}

absl::StatusOr<int> System::Run(const Module& module, const Step& step, Context& context) {
  const auto use = BeginUse();
  RETURN_IF_ERROR(CheckFits(module));
  ASSIGN_OR_RETURN(Resident* const resident, Prepare(module));
  ASSIGN_OR_RETURN(const auto arguments, Arguments(module, *resident, step));
  if (!arguments) return kUnfitVariable;
  const absl::StatusOr<std::vector<Handle>> buffers = Execute(module, resident->executable.get(), *arguments);
  if (!buffers.ok()) {
    // A buffer may have been given away, so any copy on the host is the better one.
    for (VariableCopies& copies : step.variables) {
      if (copies.on_host.has_value()) copies.on_device = nullptr;
    }
    return buffers.status();
  }
  const auto buffer_of = [&](int replica, int output) {
    return (*buffers)[replica * module.output_count + output];
  };
  const auto download = [&](int replica, int output, const TensorType& type) {
    return Download(library_, buffer_of(replica, output).get(), context.Allocate(type.dtype, type.shape));
  };
  const auto keep_variables = [&](bool those_read) {
    for (int i = 0; i < std::ssize(step.variables); ++i) {
      const int replica = i % module.replicas;
      const Module::Variable& variable = module.variables[i / module.replicas];
      if (variable.output < 0 || (variable.parameter >= 0) != those_read) continue;
      step.variables[i] = {{},
                           variables_.Add(shared_from_this(), resident->devices[replica],
                                          buffer_of(replica, variable.output), variable.type),
                           true};
    }
  };
  keep_variables(/*those_read=*/true);
  for (int replica = 0; replica < module.replicas && !module.checks.empty(); ++replica) {
    ASSIGN_OR_RETURN(const Tensor failed, download(replica, module.output_count - 1, {DType::kInt32, {}}));
    if (const int check = *failed.data<int32_t>(); check != 0) return check;
  }
  keep_variables(/*those_read=*/false);
  for (size_t i = 0; i < step.outputs.size(); ++i) {
    const Module::Result& result = module.results[i];
    ASSIGN_OR_RETURN(step.outputs[i], download(result.replica, result.output, result.type));
  }
  return 0;
}

void System::Release(const Module& module) {
  const auto use = BeginUse();
  const std::lock_guard lock(tables_);
  if (residents_.erase(&module) == 0) return;
  const auto is_gone = [](const auto& entry) { return entry.second.expired(); };
  std::erase_if(uploads_, is_gone);
  std::erase_if(executables_, is_gone);
}

}  // namespace runnel::tpu
