#pragma once

#include <map>
#include <memory>
#include <vector>

#include "passes/gradient/activity.h"
#include "passes/gradient/gradient.h"

namespace runnel {

// A body's derivative, in two graphs that may run at different times.
struct SplitBody {
  // From the arguments to the results, followed by the residuals: the values that only it can give
  // `backward`.
  Graph forward;
  // From the steady arguments, the residuals, and the cotangents of the active results and then of the active
  // steady arguments so far, to the cotangent of each active argument.
  Graph backward;
};
// Arguments from `first_steady` on are at hand when the backward graph runs.
SplitBody Split(Builder& builder, const Graph& body, const Activity::Interface& active, int first_steady);

// One replay of a graph, which remembers enough to be run backwards once.
class Tape {
 public:
  // The graph must outlive the tape. `outputs` says which of its results will get cotangents.
  Tape(Builder& builder, const Graph& graph, const Values& args, const std::vector<Edge>& sources,
       const Mask& outputs);

  Value value(Edge edge) const { return values_[edge.node][edge.index]; }
  Values results() const { return ValuesOf(graph_.results); }
  Cotangent& cotangent(Edge edge) { return cotangents_[edge.node][edge.index]; }

  // Takes a cotangent, or a null Value, for each result.
  void Reverse(const Values& seeds);

 private:
  // What an active If, Case or While saved on the way forward.
  struct Saved {
    Activity::Interface active;
    std::vector<SplitBody> bodies;
    std::vector<Values> residuals;  // For each branch; for a loop, one list for each residual.
    Value iterations;
  };

  Values ValuesOf(const std::vector<Edge>& edges) const;
  Value DenseCotangent(Edge edge);
  void Accumulate(Edge edge, Value addend);
  void ReverseOp(int id);
  // These four are in control_gradients.cc.
  Values ForwardBranches(int id, const Values& inputs);
  void ReverseBranches(int id);
  Values ForwardLoop(int id, const Values& inputs);
  void ReverseLoop(int id);

  Builder& builder_;
  const Graph& graph_;
  const Activity activity_;
  std::vector<Values> values_;
  std::vector<std::vector<Cotangent>> cotangents_;
  std::map<int, Saved> saved_;
};

// The cotangents of one op's inputs, from its rule, which is put off until the ranks are known. A Deferred
// node has none, and is differentiated once it is built.
std::vector<Cotangent> ApplyRule(const Node& node, const Values& inputs, const Values& outputs,
                                 const Values& cotangents, const Mask& wanted);

// The type of a cotangent of such a value.
inline TensorType CotangentType(const TensorType& primal) { return {primal.dtype, primal.shape}; }

}  // namespace runnel
