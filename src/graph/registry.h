// The table of ops' kernels and rules: core ops by their ids, and host ops by name.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "graph/op_adaptor.h"

namespace runnel {

struct OpDef {
  bool has_gradient = false;
  std::shared_ptr<OpKernel> (*parse)(NodeSpec&) = nullptr;
};

struct HostDef {
  std::string name;
  OpTraits traits;
  bool has_signature = true;  // The front end knows it by this name.
  OpDef def;
};

// What a graph asks of the front end whose op names host ops, traced functions and some gradient rules use.
// Its methods throw.
class Frontend {
 public:
  struct HostNode {
    Attrs attrs;  // With defaults, and with those that follow from the inputs.
    std::vector<DType> outputs;
  };

  virtual ~Frontend() = default;
  virtual Values Lower(Builder& builder, std::string_view op, const Values& inputs,
                       const Attrs& attrs) const = 0;
  // Checks a host op's inputs against its signature.
  virtual HostNode Complete(std::string_view op, const Values& inputs, const Attrs& attrs) const = 0;
};

class OpRegistry {
 public:
  explicit OpRegistry(const Frontend& frontend);
  // One with the ops that `base` has now or gains. What is added to it stays out of `base`, which must
  // outlive it.
  static std::unique_ptr<OpRegistry> Extending(const OpRegistry& base);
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
  // Unlike those, this may be called while the registry is in use. `def` must live as long as the process.
  void AddCustom(const HostDef& def);

  const Frontend& frontend() const { return frontend_; }
  // Its `parse` is null for an op that has bodies, or that the Builder makes.
  const OpDef& Find(OpId id) const;
  const HostDef* FindHost(std::string_view name) const;
  std::vector<const HostDef*> host_defs() const;

 private:
  struct Tables;

  template <class T>
  static OpDef DefOf() {
    return {op_adaptor::Adapted<T>::kHasGradient, op_adaptor::Adapted<T>::Parse};
  }

  const Frontend& frontend_;
  const OpRegistry* base_ = nullptr;
  std::unique_ptr<Tables> tables_;
};

}  // namespace runnel
