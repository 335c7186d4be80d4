// The state of a stateful random op.
#pragma once

#include <atomic>
#include <memory>
#include <string>
#include <string_view>

#include "core/object.h"
#include "core/state.h"
#include "ops/random/philox.h"

namespace runnel {

// Starts the name of each node whose results all the ranks of a job must agree on. No graph's node has it.
inline constexpr std::string_view kAgreedPrefix = "(agreed)/";

// How far one node has come in its stream. Thread-safe.
class RandomCounter : public Object {
 public:
  static constexpr std::string_view kKind = "a random counter";

  // The session's counter of that name, which starts with its node's. Two seeds of zero ask for a stream that
  // differs in every session, unless ranks must agree on it.
  static std::shared_ptr<RandomCounter> Named(State& state, const std::string& name, uint64_t seed,
                                              uint64_t seed2);
  explicit RandomCounter(const Philox& start) : start_(start) {}
  std::string_view kind() const override { return kKind; }

  Philox Reserve(uint64_t blocks) {
    Philox philox = start_;
    philox.Skip(used_.fetch_add(blocks, std::memory_order_relaxed));
    return philox;
  }

 private:
  const Philox start_;
  std::atomic<uint64_t> used_ = 0;
};

}  // namespace runnel
