// Differentiation, as a transform from graphs of core ops to more of them. Everything here throws
// StatusError.
#pragma once

#include <vector>

#include "graph/core_ops.h"

namespace runnel {

// The sum of a dense part and of updates to some rows, any of which may be missing.
struct Cotangent {
  struct Rows {
    Value indices;
    Value values;
  };

  bool is_zero() const { return !dense && rows.empty(); }
  void Add(Value addend) { dense = dense ? dense + addend : addend; }
  // As one tensor, which has the shape of `primal`.
  Value Dense(Value primal) const;

  Value dense;
  std::vector<Rows> rows;
};

// Gives the cotangent of each output; a null Value stands for zeros.
using Seeds = FunctionRef<Values(const Values& outputs)>;

struct Differentiated {
  Values outputs;
  Values sources;                     // What the derivatives are with respect to.
  std::vector<Cotangent> cotangents;  // One for each of them.

  Values Gradients() const;  // Dense.
};

// Reverse mode: builds `function` on `args`, and pulls cotangents back to the args at the positions `wrt`.
Differentiated Vjp(Builder& builder, const Recipe& function, const Values& args, const std::vector<int>& wrt,
                   Seeds seeds);

// The same where the function itself says what to differentiate by: its last `source_count` results are not
// outputs. Each is a value that went through Watch, or else a variable's handle or a read of one, which
// stands for every read of that variable.
Differentiated VjpOfWatched(Builder& builder, const Recipe& function, const Values& args, int source_count,
                            Seeds seeds);

// Forward mode: the outputs of `function`, followed by their tangents. A null tangent stands for zeros.
Values Jvp(Builder& builder, const Recipe& function, const Values& args, const Values& tangents);

// x itself, kept apart from any other value that is equal to it. Only for a function given to VjpOfWatched.
Value Watch(Value x);

}  // namespace runnel
