// What the models of one process can share. Give it to each in SessionOptions::resources.
#pragma once

#include <cstdint>
#include <memory>

#include "runnel/export.h"

namespace runnel {

// Thread-safe.
class RUNNEL_API SharedResources {
 public:
  class Impl;

  explicit SharedResources(int threads = 0, int64_t max_memory = 0);  // As in SessionOptions.
  ~SharedResources();

  int64_t used_memory() const;  // The bytes that all the sessions' tensors hold.
  void ReleaseMemory() const;   // As Model::ReleaseMemory, for all of them and for those that are gone.

  Impl& impl() const { return *impl_; }  // Runnel's own.

 private:
  std::unique_ptr<Impl> impl_;
};

}  // namespace runnel
