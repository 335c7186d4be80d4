// Nodes whose gradient a graph overrides with a Python function that its file does not hold.
#pragma once

#include "frontends/tensorflow/source_body.h"
#include "graph/builder.h"

namespace runnel {

// Gives a node's outputs the gradient that its attribute _gradient_op_type calls for. Where the function is
// lost, differentiating them is an error, unless the session allows the ops' own gradient.
Values WithOverriddenGradient(const SourceBody& body, const BodyNode& node, const Attrs& attrs,
                              const Values& inputs, Values outputs);

}  // namespace runnel
