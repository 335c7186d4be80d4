// From TensorFlow's ops to Runnel's. An op is built from others by a lowering, or else is a host op of that
// name.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "core/hash_map.h"
#include "frontends/tensorflow/source_node.h"
#include "graph/registry.h"

namespace runnel {

struct LowerOptions {
  // The lowering runs only once this much is known. Without it, a lowering must not fail for a shape.
  Needs needs = {};
  // 16-bit float inputs arrive as float32, and outputs are cast to the signature's dtypes, so that a formula
  // of several ops rounds once.
  bool widens = false;
  // The strongest effect of what it builds. Matters only together with `needs`.
  Effect effect = Effect::kNone;
};

struct Lowering {
  std::function<Values(SourceNode&)> build;
  LowerOptions options;
  std::string refusal;  // If not empty, why the op will never run; `build` is then empty.
};

class Lowerings {
 public:
  // `build` takes a SourceNode&, or the one to three input Values, and returns a Value or Values. Where the
  // signature gives a reference, it returns the handle.
  template <class F>
  void Lower(std::string_view name, F build, LowerOptions options = {}) {
    Add(name, {[build](SourceNode& node) { return AsValues(Call(build, node)); }, std::move(options), ""});
  }
  // An op that cannot run outside TensorFlow, with the reason that users are given.
  void Refuse(std::string_view name, std::string reason) { Add(name, {.refusal = std::move(reason)}); }

  const HashMap<std::string, Lowering>& table() const { return table_; }

 private:
  template <class F>
  static auto Call(const F& build, SourceNode& node) {
    if constexpr (std::is_invocable_v<F, SourceNode&>) {
      return build(node);
    } else if constexpr (std::is_invocable_v<F, Value>) {
      return build(node.input(0));
    } else if constexpr (std::is_invocable_v<F, Value, Value>) {
      return build(node.input(0), node.input(1));
    } else {
      return build(node.input(0), node.input(1), node.input(2));
    }
  }
  static Values AsValues(Value value) { return {value}; }
  static Values AsValues(Values values) { return values; }
  void Add(std::string_view name, Lowering lowering);

  HashMap<std::string, Lowering> table_;
};

// Has TensorFlow's op `name` build a core op on the same inputs.
void LowerTo(Lowerings& ops, std::string_view name, OpId core);

void AddAllLowerings(Lowerings& ops);

const Frontend& TensorFlowFrontend();
// Null for an op that Runnel lacks.
const Lowering* FindLowering(const OpRegistry& ops, std::string_view name);
// TensorFlow's names for all that runs, sorted.
std::vector<std::string> RunnableOps(const OpRegistry& ops);

}  // namespace runnel
