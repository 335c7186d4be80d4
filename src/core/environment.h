// The services of one session, which kernels reach through their Context.
#pragma once

#include <functional>
#include <memory>

#include "core/allocator.h"
#include "core/files.h"
#include "core/state.h"
#include "core/threads.h"
#include "runnel/extend/context.h"
#include "runnel/options.h"
#include "runnel/resources.h"

namespace runnel {

class OpRegistry;

class SharedResources::Impl {
 public:
  Impl(int thread_count, int64_t max_memory)
      : allocator(Allocator::Create(max_memory)), threads(thread_count), has_limit(max_memory > 0) {}

  const std::shared_ptr<Allocator> allocator;
  Threads threads;
  const bool has_limit;
};

class Environment {
 public:
  using Compiler = std::function<absl::StatusOr<std::shared_ptr<const Kernel>>(const Graph&, Context&)>;

  // `ops` must outlive it. The runtime supplies `compiler`, which lower layers cannot name.
  Environment(SessionOptions options, const OpRegistry& ops, Compiler compiler);
  ~Environment();

  const SessionOptions& options() const { return options_; }
  const OpRegistry& ops() const { return ops_; }
  const Compiler& compiler() const { return compiler_; }
  const FileSystem& files() const { return files_; }  // For the files that a graph names.
  FileSystem& files_to_pin() { return files_; }       // Only before the session is in use.
  Allocator& allocator() { return *allocator_; }
  Threads& threads() { return threads_; }
  State& state() { return state_; }

 private:
  const SessionOptions options_;
  const OpRegistry& ops_;
  const Compiler compiler_;
  FileSystem files_;
  const std::shared_ptr<Allocator> allocator_;
  Threads threads_;
  State state_;
};

}  // namespace runnel
