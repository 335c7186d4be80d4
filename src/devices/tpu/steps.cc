// Running one program: what goes to the chips, what stays there, and what comes back.
#include <algorithm>
#include <numeric>

#include "devices/tpu/system.h"

namespace runnel::tpu {
namespace {

int ElementTypeOf(DType dtype) {
  // In the order of PJRT_Buffer_Type.
  constexpr std::array kTypes = {DType::kInvalid, DType::kBool,     DType::kInt8,      DType::kInt16,
                                 DType::kInt32,   DType::kInt64,    DType::kUInt8,     DType::kUInt16,
                                 DType::kUInt32,  DType::kUInt64,   DType::kFloat16,   DType::kFloat32,
                                 DType::kFloat64, DType::kBFloat16, DType::kComplex64, DType::kComplex128};
  return static_cast<int>(std::find(kTypes.begin(), kTypes.end(), dtype) - kTypes.begin());
}

bool IsSame(const Tensor& a, const Tensor& b) {
  return a.bytes().data() == b.bytes().data() && a.dtype() == b.dtype() && a.shape() == b.shape();
}

}  // namespace

absl::Status System::Prepare(const Module& module, Resident& resident) {
  const std::string key = Cat(module.replicas, module.text);
  std::unique_lock lock(tables_);
  Handle executable = executables_[key].lock();
  lock.unlock();
  if (executable == nullptr) {
    ASSIGN_OR_RETURN(executable, Compile(module));
    lock.lock();
    executables_[key] = executable;
    lock.unlock();
  }
  ASSIGN_OR_RETURN(const auto listed,
                   library_.Call(pjrt::LoadedExecutableAddressableDevices{executable.get()}));
  if (listed.num_addressable_devices != module.replicas) {
    return Internal("a program of ", module.replicas, " replicas was given ", listed.num_addressable_devices,
                    " devices");
  }
  // A module that came with the model may not be what the model says it is.
  ASSIGN_OR_RETURN(const auto plain, library_.Call(pjrt::LoadedExecutableGetExecutable{executable.get()}));
  const Handle owner = library_.Own<pjrt::ExecutableDestroy>(plain.executable);
  ASSIGN_OR_RETURN(const auto counted, library_.Call(pjrt::ExecutableNumOutputs{owner.get()}));
  if (counted.num_outputs != module.output_count)
    return Invalid("the module gives ", counted.num_outputs, " results, not ", module.output_count);
  resident.devices.assign(listed.addressable_devices, listed.addressable_devices + module.replicas);
  resident.kept.resize(module.replicas * module.parameters.size());
  resident.executable = std::move(executable);
  return absl::OkStatus();
}

absl::StatusOr<Handle> System::Upload(const Tensor& tensor, void* device) const {
  ASSIGN_OR_RETURN(const auto made,
                   library_.Call(pjrt::ClientBufferFromHostBuffer{.client = client_,
                                                                  .data = tensor.bytes().data(),
                                                                  .type = ElementTypeOf(tensor.dtype()),
                                                                  .dims = tensor.shape().begin(),
                                                                  .num_dims = tensor.shape().dims().size(),
                                                                  .device = device}));
  Handle buffer = library_.Own<pjrt::BufferDestroy>(made.buffer);
  RETURN_IF_ERROR(library_.Await(made.done_with_host_buffer));
  return buffer;
}

absl::StatusOr<std::shared_ptr<const System::Uploaded>> System::UploadShared(const Tensor& tensor,
                                                                             void* device) {
  const std::lock_guard lock(tables_);
  const std::pair<void*, const void*> key(device, tensor.bytes().data());
  for (auto [entry, end] = uploads_.equal_range(key); entry != end;) {
    std::shared_ptr<const Uploaded> uploaded = entry->second.lock();
    if (uploaded != nullptr && IsSame(uploaded->tensor, tensor)) return uploaded;
    entry = uploaded == nullptr ? uploads_.erase(entry) : std::next(entry);
  }
  ASSIGN_OR_RETURN(Handle buffer, Upload(tensor, device));
  auto uploaded = std::make_shared<const Uploaded>(Uploaded{tensor, std::move(buffer)});
  uploads_.emplace(key, uploaded);
  return uploaded;
}

absl::StatusOr<std::vector<Handle>> System::Arguments(const Module& module, Resident& resident,
                                                      std::span<const Tensor> args,
                                                      const std::vector<bool>& steady) {
  std::vector<Handle> arguments;
  for (int replica = 0; replica < module.replicas; ++replica) {
    void* device = resident.devices[replica];
    for (const std::vector<Module::Source>& sources : module.parameters) {
      const Module::Source& source = sources[sources.size() == 1 ? 0 : replica];
      const Tensor& tensor = source.argument < 0 ? source.weight : args[source.argument];
      if (source.argument >= 0 && !steady[source.argument]) {
        ASSIGN_OR_RETURN(arguments.emplace_back(), Upload(tensor, device));
        continue;
      }
      const std::lock_guard lock(resident.mutex);
      std::shared_ptr<const Uploaded>& kept = resident.kept[arguments.size()];
      if (kept == nullptr || !IsSame(kept->tensor, tensor)) {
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

absl::StatusOr<Tensor> System::Download(void* buffer, const TensorType& type, Context& context) const {
  ASSIGN_OR_RETURN(const auto element, library_.Call(pjrt::BufferElementType{buffer}));
  ASSIGN_OR_RETURN(const auto sizes, library_.Call(pjrt::BufferDimensions{buffer}));
  const Shape shape(std::span(sizes.dims, sizes.num_dims));
  if (element.type != ElementTypeOf(type.dtype) || shape != type.shape)
    return Invalid("the module's result of shape ", shape, " is not the declared ", type.dtype, type.shape);
  ASSIGN_OR_RETURN(Tensor tensor, context.Allocate(type.dtype, type.shape));
  if (tensor.size() == 0) return tensor;
  // Without a layout, the elements come in whatever order the device keeps them.
  std::vector<int64_t> minor_to_major(tensor.rank());
  std::iota(minor_to_major.rbegin(), minor_to_major.rend(), 0);
  pjrt::Padded<pjrt::BufferMemoryLayout> layout(
      {offsetof(pjrt::BufferMemoryLayout, type), nullptr, minor_to_major.data(), minor_to_major.size()});
  const std::span<std::byte> bytes = tensor.mutable_bytes();
  ASSIGN_OR_RETURN(const auto copy,
                   library_.Call(pjrt::BufferToHostBuffer{buffer, &layout, bytes.data(), bytes.size()}));
  RETURN_IF_ERROR(library_.Await(copy.event));
  return tensor;
}

absl::StatusOr<int> System::Run(const Module& module, std::span<const Tensor> args,
                                const std::vector<bool>& steady, std::span<Tensor> outputs,
                                Context& context) {
  const auto use = BeginUse();
  RETURN_IF_ERROR(CheckFits(module));
  std::unique_lock tables(tables_);
  Resident& resident = residents_[&module];
  tables.unlock();
  if (const std::lock_guard lock(resident.mutex); resident.executable == nullptr)
    RETURN_IF_ERROR(Prepare(module, resident));

  ASSIGN_OR_RETURN(const std::vector<Handle> arguments, Arguments(module, resident, args, steady));
  ASSIGN_OR_RETURN(const std::vector<Handle> buffers, Execute(module, resident.executable.get(), arguments));
  const auto download = [&](int replica, int output, const TensorType& type) {
    return Download(buffers[replica * module.output_count + output].get(), type, context);
  };
  for (int replica = 0; replica < module.replicas && !module.checks.empty(); ++replica) {
    ASSIGN_OR_RETURN(const Tensor failed, download(replica, module.output_count - 1, {DType::kInt32, {}}));
    if (const int check = *failed.data<int32_t>(); check != 0) return check;
  }
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Module::Result& result = module.results[i];
    ASSIGN_OR_RETURN(outputs[i], download(result.replica, result.output, result.type));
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
