// The interface that the CPU device implements, and that a plugin implements to add another.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "runnel/export.h"
#include "runnel/extend/context.h"
#include "runnel/extend/graph.h"
#include "runnel/extend/kernel.h"

namespace runnel {

// A kernel that computes some of a graph's edges from others.
//
// The plan takes each of `outputs` from the cluster, and keeps a node only while something still needs it.
// So a pure node may be in several clusters, and one whose value is also needed outside stays to supply it.
// A node with an effect belongs to one cluster at most, which then supplies all of its used outputs.
// Clusters must not depend on each other in a circle.
struct Cluster {
  std::vector<int> nodes;    // What the kernel does the work of. The first names it in errors and profiles.
  std::vector<Edge> inputs;  // Constants that the kernel already holds, such as packed weights, are left out.
  std::vector<Edge> outputs;
  std::shared_ptr<const Kernel> kernel;
  std::string label;  // What it is, such as "conv+bias+relu".
  // Of one run, where the shapes tell. `serial` says that the kernel does not spread over threads by itself,
  // so that independent clusters are worth running side by side.
  double flops = 0;
  bool serial = false;
};

// A session makes one instance of each device that it uses, which may keep caches and outlives its kernels.
// Its methods may be called from several threads at once.
class RUNNEL_API Device {
 public:
  virtual ~Device() = default;

  virtual std::string_view name() const = 0;    // As `--device` spells it.
  virtual std::string Description() const = 0;  // One line on the hardware found.
  // Whether it takes this core op, for some dtypes and parameters at least. Its graphs hold only the
  // composites that it supports. Any that it leaves are replaced by their bodies, and it is asked again.
  virtual bool Supports(OpId op) const = 0;

  // Takes the parts of `graph` that it runs well. The bodies of control flow that it leaves are offered in
  // turn, and what no device takes runs on the portable kernels.
  virtual absl::StatusOr<std::vector<Cluster>> Claim(const Graph& graph, Context& context) = 0;

  // These will be the feeds of the run after the next, and stay unchanged. It may start to upload them.
  virtual void Stage(std::span<const Tensor> /*feeds*/) {}
};

// The same computation for arguments of narrower types, with what then follows folded. An argument that has
// a value in `constants` (which may be shorter than `types`) is taken to be that value.
RUNNEL_API absl::StatusOr<std::shared_ptr<const Graph>> Specialize(const Graph& graph,
                                                                   std::span<const TensorType> types,
                                                                   std::span<const Tensor> constants,
                                                                   Context& context);

// Some host ops, such as optimizers' steps, resizing and random numbers, can be spelled as core ops. This
// gives that graph for inputs of static types, with `constants` as above; or UNIMPLEMENTED.
RUNNEL_API absl::StatusOr<std::shared_ptr<const Graph>> Decompose(const Node& node,
                                                                  std::span<const TensorType> types,
                                                                  std::span<const Tensor> constants,
                                                                  Context& context);
RUNNEL_API bool HasDecomposition(const Node& node);  // For some inputs, at least.

}  // namespace runnel
