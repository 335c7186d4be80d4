// The table from core op to StableHLO.
#pragma once

#include <functional>
#include <map>
#include <string_view>

#include "devices/tpu/emitter.h"

namespace runnel::tpu {

// One node being lowered. Its shapes are static, so its shape rule has passed.
struct Site {
  const Value& operator[](int input) const { return inputs[input]; }
  const TensorType& result() const { return node.outputs.front(); }
  template <class T>
  const T& As() const {
    return *node.As<T>();
  }
  Ints ConstantInts(int input) const;
  // Fails the run, naming the node, unless every element of `holds` is true.
  void Check(const Value& holds, std::string_view cause) const;
  // `index` as int32, after a check that each element lies in [0, count).
  Value CheckedIndex(const Value& index, int64_t count) const;

  Emitter& emit;
  const Node& node;
  Values inputs;
};

int Resolved(int64_t axis, int rank);
Ints Resolved(const Ints& axes, int rank);  // Sorted and distinct.

struct Rule {
  std::function<Values(const Site&)> lower;
  DTypeSet types =
      kDeviceTypes;  // Of the first input, unless it is a handle, once it is widened, or of a product's sums.
  std::vector<int> deciding = {};  // The inputs whose values it may need.
  bool runs_when_empty = false;    // Otherwise outputs that are all empty are just made.
};

class Rules {
 public:
  // `lower` gives a Value or Values.
  template <class F>
  Rule& Add(OpId op, F lower, DTypeSet types = kDeviceTypes, std::vector<int> deciding = {}) {
    return rules_[op] = {[lower](const Site& site) { return Values{lower(site)}; }, types,
                         std::move(deciding)};
  }
  const Rule* Find(OpId op) const;

 private:
  std::map<OpId, Rule> rules_;
};

const Rules& AllRules();
void AddArrayRules(Rules& rules);
void AddControlRules(Rules& rules);
void AddElementwiseRules(Rules& rules);
void AddNetworkRules(Rules& rules);
void AddReductionRules(Rules& rules);
void AddStateRules(Rules& rules);

// These three take ops and dtypes that have rules, and throw for shapes and attributes that do not.
Values LowerNode(Emitter& emit, const Node& node, Values inputs);
Values LowerBody(Emitter& emit, const Graph& body, const Values& args);
Module LowerGraph(const Graph& graph, int replicas, const std::string& precision, Context& context);

// A stand-in for a constant or a ReplicatedInput that is a variable's handle. It names no variable for any
// other edge.
Value LowerHandle(Emitter& emit, const Graph& graph, Edge edge);
// The handles of the variables that a branch or a loop may write.
Values WrittenVariables(const Site& site);

// The groups or pairs of replicas that a collective names; null for any other node.
const Tensor* MembersOf(const Node& node);

// A list is one buffer of its items. This is the type of that buffer, or of any other value itself. A list
// whose length is known, and whose items' shape is not because none is set yet, is `blank`.
TensorType BufferType(const TensorType& type);
bool IsBlankList(const TensorType& type);

// The rows `indices` (an int32 vector) of x along `axis`.
Value Take(Emitter& emit, const Value& x, int axis, const Value& indices);
// x with row i of `rows` combined into its row indices[i]. Rows that fall outside are dropped.
Value ScatterRows(Emitter& emit, std::string_view op, const Value& x, const Value& indices,
                  const Value& rows);
// The box of that size at `begin`, a scalar for each axis; and x with it replaced.
Value ReadBox(Emitter& emit, const Value& x, const Values& begin, const Shape& size);
Value WriteBox(Emitter& emit, const Value& x, const Values& begin, const Value& box);

}  // namespace runnel::tpu
