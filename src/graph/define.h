// The one header that a file of ops includes.
//
// An op is a struct with a Run method, and any of the others:
//
//   static T Parse(NodeSpec& node);
//       Reads attributes, checks dtypes and declares outputs, once for each node. Throws (see Require).
//   absl::StatusOr<Shape> Infer(const Shape& a, const Operand& b, Operands rest) const;
//       The shape rule: on partial shapes when planning, and on real tensors before each Run. It takes each
//       input as a Shape or an Operand, and at most one list. It returns a Shape or a TensorType, or a
//       std::vector of either. Its answer must be true of every run, so leave unknown what is.
//   absl::Status Run(Context& context, const Tensor& a, Tensor b, Inputs rest, Tensor& out, Outputs more)
//   const;
//       The portable kernel. `const Tensor&` and `Inputs` are inputs; so is a `Tensor` by value, which may be
//       overwritten if it is_exclusive(). `Tensor&` and `Outputs` are outputs. Those whose shapes Infer gives
//       in full arrive allocated, with numbers unset; Run makes the others.
//   static constexpr bool kMakesOwnOutputs = true;
//       Infer is not called before Run, and nothing is allocated: for a kernel that aliases or reuses an
//       input.
//   Values Simplify(const Values& inputs) const;
//       Values that equal the outputs and cost less, or {}. Not called under --no-optimize, nor when Infer
//       fails.
//   void Grad(Backward& backward) const;
//       The gradient rule. An empty one says that the gradient is zero.
//   std::optional<Values> Decompose(const Values& inputs) const;
//       A host op as core ops, so that an accelerator can run it; or nothing. The inputs' shapes are static.
//
// Methods that use no member may be static. A family's Register function then calls OpRegistry::Core or Host.
#pragma once

#include "core/dtypes.h"
#include "core/elements.h"
#include "core/shapes.h"
#include "core/status.h"
#include "graph/builder.h"
#include "graph/core_ops.h"
#include "graph/registry.h"
