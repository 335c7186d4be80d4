// A loaded PJRT library, and calls into it.
#pragma once

#include <memory>
#include <string>

#include "core/status.h"
#include "devices/tpu/pjrt_api.h"
#include "devices/tpu/target.h"

namespace runnel::tpu {

// Owns one of the library's objects.
using Handle = std::shared_ptr<void>;

class Library {
 public:
  // It stays loaded for the life of the process, so copies and handles may go anywhere.
  static absl::StatusOr<Library> Load(const Target& target);

  bool is_libtpu() const { return is_libtpu_; }

  // Gives the arguments back, with their results filled in.
  template <class Args>
  absl::StatusOr<Args> Call(const Args& args) const {
    pjrt::Padded<Args> padded(args);
    RETURN_IF_ERROR(Invoke(Args::kSlot, &padded));
    return padded.fields;
  }
  template <class Destroy>
  Handle Own(void* object) const {
    if (object == nullptr) return nullptr;
    return Handle(object, [library = *this](void* owned) { library.Call(Destroy{owned}).IgnoreError(); });
  }
  // Waits for an event, and destroys it.
  absl::Status Await(void* event) const;

  // Tells this build of the library from others, and is the same on every machine that has it.
  std::string Fingerprint() const;

 private:
  Library(const pjrt::Api* api, bool is_libtpu) : api_(api), is_libtpu_(is_libtpu) {}
  absl::Status Invoke(int slot, void* args) const;

  const pjrt::Api* api_;
  bool is_libtpu_;
};

}  // namespace runnel::tpu
