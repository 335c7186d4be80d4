// The table of ops. Core ops are Runnel's own; TensorFlow's names lower onto them or are host ops.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "graph/op_adaptor.h"
#include "graph/source_node.h"

namespace runnel {

struct LowerOptions {
  // The lowering runs only once this much is known. Without it, a lowering must not fail for a shape.
  Needs needs = {};
  // 16-bit float inputs arrive as float32, and outputs are cast to the signature's dtypes.
  bool widens = false;
  // The strongest effect of what it builds. Matters only together with `needs`.
  Effect effect = Effect::kNone;
};

struct Lowering {
  std::function<Values(SourceNode&)> build;
  LowerOptions options;
  std::string refusal;  // If not empty, why the op will never run; `build` is then empty.
};

struct OpDef {
  bool has_gradient = false;
  std::shared_ptr<OpKernel> (*parse)(NodeSpec&) = nullptr;
};

struct HostDef {
  std::string name;
  OpTraits traits;
  bool has_signature = true;  // A front end knows it by this name, and completes its attributes.
  OpDef def;
};

class OpRegistry {
 public:
  OpRegistry();
  ~OpRegistry();

  // See define.h for T. A core op has its traits in ops.def.
  template <class T>
  void Core(OpId id) {
    Define(id, DefOf<T>());
  }
  // A host op under the name, attributes and signature that model files have for it.
  template <class T>
  void Host(std::string_view name, const OpTraits& traits = {}) {
    DefineHost(name, traits, DefOf<T>());
  }
  // A host op that only lowerings and gradient rules build.
  template <class T>
  void Private(std::string_view name, const OpTraits& traits = {}) {
    DefineHost(name, traits, DefOf<T>(), false);
  }

  void Define(OpId id, OpDef def);
  void DefineHost(std::string_view name, const OpTraits& traits, OpDef def, bool has_signature = true);

  // A TensorFlow op that is built from others. `build` takes a SourceNode&, or the one to three input Values,
  // and returns a Value or Values. Where the signature gives a reference, it returns the handle.
  template <class F>
  void Lower(std::string_view name, F build, LowerOptions options = {}) {
    AddLowering(name,
                {[build](SourceNode& node) { return AsValues(Call(build, node)); }, std::move(options), ""});
  }
  // A TensorFlow op that cannot run outside TensorFlow, with the reason that users are given.
  void Refuse(std::string_view name, std::string reason);

  const OpDef& Find(OpId id) const;  // Its `parse` is null for an op that the Builder makes itself.
  const HostDef* FindHost(std::string_view name) const;
  const Lowering* FindLowering(std::string_view name) const;  // Host ops have one too.
  std::vector<const HostDef*> host_defs() const;              // Sorted by name.
  std::vector<std::string> lowered_names() const;             // Sorted, without the refused.

 private:
  template <class T>
  static OpDef DefOf() {
    return {op_adaptor::Adapted<T>::kHasGradient, op_adaptor::Adapted<T>::Parse};
  }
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
  void AddLowering(std::string_view name, Lowering lowering);

  struct Tables;
  std::unique_ptr<Tables> tables_;
};

}  // namespace runnel
