// The part of the PJRT C API that Runnel calls. Names and layouts follow OpenXLA's pjrt_c_api.h, against
// which tests/devices/tpu/check_layout.py holds them. Every handle is a void* here.
#pragma once

#include <cstddef>
#include <cstdint>

namespace runnel::tpu::pjrt {

// A library refuses a struct that is smaller than its own, and may write to fields that were added since.
template <class Fields>
struct Padded {
  explicit Padded(const Fields& given = {}) : fields(given) {}
  Fields* operator->() { return &fields; }

  size_t struct_size = sizeof(Padded);
  void* extension_start = nullptr;
  Fields fields;
  char tail[256] = {};
};

struct Api {
  size_t struct_size;
  void* extension_start;
  size_t version_struct_size;
  void* version_extension_start;
  int major_version;
  int minor_version;
  // A table of functions follows. Each takes the Padded arguments whose kSlot is its place, and gives an
  // error.
};

enum class ValueType : int { kString, kInt64, kInt64List, kFloat, kBool };

struct NamedValue {
  size_t struct_size;
  void* extension_start;
  const char* name;
  size_t name_size;
  ValueType type;
  union {
    const char* string_value;
    bool bool_value;
    int64_t int64_value;
    const int64_t* int64_array_value;
  };
  size_t value_size;
};

struct Program {
  const char* code;
  size_t code_size;
  const char* format;
  size_t format_size;
};

// Tiled, which its zero `type` says.
struct BufferMemoryLayout {
  size_t tiled_struct_size;
  void* tiled_extension_start;
  const int64_t* minor_to_major;
  size_t minor_to_major_size;
  const int64_t* tile_dims;
  const size_t* tile_dim_sizes;
  size_t num_tiles;
  int type;
};

struct ExecuteOptions {
  void* send_callbacks;
};

struct ErrorDestroy {
  static constexpr int kSlot = 0;
  void* error;
};
struct ErrorMessage {
  static constexpr int kSlot = 1;
  void* error;
  const char* message;
  size_t message_size;
};
struct ErrorGetCode {
  static constexpr int kSlot = 2;
  void* error;
  int code;
};
struct PluginInitialize {
  static constexpr int kSlot = 3;
};
struct EventDestroy {
  static constexpr int kSlot = 5;
  void* event;
};
struct EventAwait {
  static constexpr int kSlot = 8;
  void* event;
};
struct ClientCreate {
  static constexpr int kSlot = 10;
  const NamedValue* create_options;
  size_t num_options;
  void* kv_get_callback;
  void* kv_get_user_arg;
  void* kv_put_callback;
  void* kv_put_user_arg;
  void* client;
};
struct ClientDestroy {
  static constexpr int kSlot = 11;
  void* client;
};
struct ClientPlatformVersion {
  static constexpr int kSlot = 14;
  void* client;
  const char* platform_version;
  size_t platform_version_size;
};
struct ClientAddressableDevices {
  static constexpr int kSlot = 16;
  void* client;
  void* const* addressable_devices;
  size_t num_addressable_devices;
};
struct ClientCompile {
  static constexpr int kSlot = 20;
  void* client;
  const Padded<Program>* program;
  const char* compile_options;
  size_t compile_options_size;
  void* executable;
};
struct ClientBufferFromHostBuffer {
  static constexpr int kSlot = 22;
  void* client;
  const void* data;
  int type;
  const int64_t* dims;
  size_t num_dims;
  const int64_t* byte_strides;
  size_t num_byte_strides;
  int host_buffer_semantics;  // 0: the data is read during the call. 1: until `done_with_host_buffer`.
  void* device;
  void* memory;
  void* device_layout;
  void* done_with_host_buffer;
  void* buffer;
};
struct DeviceDescriptionId {
  static constexpr int kSlot = 23;
  void* device_description;
  int id;
};
struct DeviceDescriptionAttributes {
  static constexpr int kSlot = 25;
  void* device_description;
  size_t num_attributes;
  const NamedValue* attributes;
};
struct DeviceDescriptionKind {
  static constexpr int kSlot = 26;
  void* device_description;
  const char* device_kind;
  size_t device_kind_size;
};
struct DeviceGetDescription {
  static constexpr int kSlot = 29;
  void* device;
  void* device_description;
};
struct ExecutableDestroy {
  static constexpr int kSlot = 40;
  void* executable;
};
struct ExecutableSerialize {
  static constexpr int kSlot = 49;
  void* executable;
  const char* serialized_bytes;
  size_t serialized_bytes_size;
  void* serialized_executable;
  void (*serialized_executable_deleter)(void*);
};
struct LoadedExecutableDestroy {
  static constexpr int kSlot = 50;
  void* executable;
};
struct LoadedExecutableGetExecutable {
  static constexpr int kSlot = 51;
  void* loaded_executable;
  void* executable;
};
struct LoadedExecutableAddressableDevices {
  static constexpr int kSlot = 52;
  void* executable;
  void* const* addressable_devices;
  size_t num_addressable_devices;
};
struct LoadedExecutableExecute {
  static constexpr int kSlot = 55;
  void* executable;
  Padded<ExecuteOptions>* options;
  void* const* const* argument_lists;
  size_t num_devices;
  size_t num_args;
  void** const* output_lists;
  void** device_complete_events;
  void* execute_device;
};
struct ExecutableDeserializeAndLoad {
  static constexpr int kSlot = 56;
  void* client;
  const char* serialized_executable;
  size_t serialized_executable_size;
  void* loaded_executable;
};
struct BufferDestroy {
  static constexpr int kSlot = 58;
  void* buffer;
};
struct BufferToHostBuffer {
  static constexpr int kSlot = 70;
  void* src;
  Padded<BufferMemoryLayout>* host_layout;
  void* dst;
  size_t dst_size;
  void* event;
};
struct TopologyDescriptionCreate {
  static constexpr int kSlot = 82;
  const char* topology_name;
  size_t topology_name_size;
  const NamedValue* create_options;
  size_t num_options;
  void* topology;
};
struct TopologyDescriptionDestroy {
  static constexpr int kSlot = 83;
  void* topology;
};
struct TopologyDescriptionPlatformVersion {
  static constexpr int kSlot = 85;
  void* topology;
  const char* platform_version;
  size_t platform_version_size;
};
struct TopologyDescriptionGetDeviceDescriptions {
  static constexpr int kSlot = 86;
  void* topology;
  void* const* descriptions;
  size_t num_descriptions;
};
struct Compile {
  static constexpr int kSlot = 89;
  void* topology;
  const Padded<Program>* program;
  const char* compile_options;
  size_t compile_options_size;
  void* client;
  void* executable;
};
struct ExecutableGetCompiledMemoryStats {
  static constexpr int kSlot = 96;
  void* executable;
  int64_t generated_code_size_in_bytes;
  int64_t argument_size_in_bytes;
  int64_t output_size_in_bytes;
  int64_t alias_size_in_bytes;
  int64_t temp_size_in_bytes;
};

}  // namespace runnel::tpu::pjrt
