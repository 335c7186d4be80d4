// Ops of your own, for models that use them and for CallOp:
//
//   runnel::RegisterOp({
//       .name = "Cube",
//       .inputs = {"x: float32"},
//       .outputs = {"y: float32"},
//       .shape = [](const runnel::Attrs&, std::span<const runnel::Shape> in) { return std::vector{in[0]}; },
//       .kernel = ...});
//
// A library for `--plugin` registers its ops in a function, and names that with RUNNEL_OP_PLUGIN.
// examples/plugin/cube.cc is a whole one.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "runnel/export.h"
#include "runnel/extend/attrs.h"
#include "runnel/extend/context.h"
#include "runnel/extend/plugin.h"
#include "runnel/graph_builder.h"

namespace runnel {

// One node of a graph that is being differentiated.
struct GradientArgs {
  Attrs attrs;
  std::vector<Symbol> inputs;
  std::vector<Symbol> outputs;
  std::vector<Symbol> cotangents;  // One for each output.
};

// Its functions may be called from several threads at once. An exception from one becomes an UNKNOWN error.
struct CustomOp {
  std::string name;
  // Each is "NAME: TYPE", as the op was declared to TensorFlow. TYPE is a dtype as DTypeName spells it, or
  // the attribute that holds one. "N * TYPE" is a list of attribute N's length, and "* T" a list with the
  // dtypes of attribute T.
  std::vector<std::string> inputs = {};
  std::vector<std::string> outputs = {};
  Attrs defaults = {};  // TensorFlow leaves these out of the files that it saves.

  // The outputs' shapes. It is called when planning, where sizes and ranks may be unknown, and before each
  // run of the kernel. It leaves unknown what it cannot tell. Without it, all are unknown.
  std::function<absl::StatusOr<std::vector<Shape>>(const Attrs&, std::span<const Shape> inputs)> shape = {};
  // An output whose whole shape `shape` gave arrives allocated, with numbers unset. The kernel makes the
  // others, with Context::Allocate.
  std::function<absl::Status(Context&, const Attrs&, std::span<const Tensor> inputs,
                             std::span<Tensor> outputs)>
      kernel = {};
  // Optional. Builds the cotangents of the first inputs, in order; those of any others are zero.
  std::function<std::vector<Symbol>(const GradientArgs&)> gradient = {};

  // Unless this is set, or the op takes or gives a resource, a node may be computed ahead of time, merged
  // with its duplicates, or dropped.
  bool stateful = false;
};

// Adds an op for the rest of the process; call it before loading a model that uses the op. Thread-safe.
// Called by a plugin, it adds the op only to the sessions that list that plugin.
// ALREADY_EXISTS if Runnel has an op of that name. One that TensorFlow has and Runnel lacks may be added.
RUNNEL_API absl::Status RegisterOp(CustomOp op);

// State that ops share through the tensors of dtype resource, such as a loaded forest. Derive from it.
// Several threads may use one at once.
class RUNNEL_API Resource {
 public:
  virtual ~Resource();
};

// For the kernel of an op that gives a resource: the handle of the session's one for this node, or for its
// attributes `container` and `shared_name` if it has those. `create` makes it on first use.
RUNNEL_API absl::StatusOr<Tensor> FindOrCreateResource(Context& context, const Attrs& attrs,
                                                       FunctionRef<std::shared_ptr<Resource>()> create);

// The resource behind a handle, or an error if that is not a T.
RUNNEL_API absl::StatusOr<std::shared_ptr<Resource>> ResourceOf(const Tensor& handle,
                                                                FunctionRef<bool(const Resource&)> is_wanted);
template <class T>
absl::StatusOr<std::shared_ptr<T>> ResourceOf(const Tensor& handle) {
  const auto found =
      ResourceOf(handle, [](const Resource& held) { return dynamic_cast<const T*>(&held) != nullptr; });
  if (!found.ok()) return found.status();
  return std::static_pointer_cast<T>(*found);
}

// These read a lookup table that the graph passes. `fallback` is the value of a key that it lacks.
RUNNEL_API absl::StatusOr<Tensor> FindInTable(Context& context, const Tensor& handle, const Tensor& keys,
                                              const Tensor& fallback);
RUNNEL_API absl::Status ExportTable(Context& context, const Tensor& handle, Tensor& keys, Tensor& values);

struct OpPlugin {
  int version;
  absl::Status (*register_ops)();  // Called once in a process.
};

#define RUNNEL_OP_PLUGIN(register_ops) \
  extern "C" RUNNEL_API const ::runnel::OpPlugin runnel_op_plugin = {::runnel::kPluginVersion, register_ops}

}  // namespace runnel
