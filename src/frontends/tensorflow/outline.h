// The part of a source body that a cut runs, with TF1's loops found and nested, in an order that can be
// built.
#pragma once

#include <string>
#include <vector>

#include "frontends/tensorflow/source_body.h"

namespace runnel {

// One way out of a TF1 Switch: `choice` is a bool when `ways` is 0, and otherwise an index below `ways`.
struct SwitchArm {
  Edge choice;
  int ways = 0;
  int way = 0;

  bool SameFork(const SwitchArm& other) const { return choice == other.choice && ways == other.ways; }
  int way_count() const { return ways == 0 ? 2 : ways; }
  bool operator==(const SwitchArm&) const = default;
};

// The Switch arms that must all be taken for a node to run, or for a tensor to be alive. The outermost comes
// first.
using Guard = std::vector<SwitchArm>;

struct Step {
  enum class Kind : uint8_t {
    kGiven,   // The feeds, or a node whose value its loop supplies: Enter, LoopCond or the loop's own Merge.
    kOp,      // An ordinary node.
    kPass,    // Passes its first input on: Exit, NextIteration or the loop's own Switch.
    kSwitch,  // Passes its first input on, with one more arm in each output's guard.
    kMerge,   // Its outputs are the first input that is alive, that input's position, and whether any is.
    kLoop,    // A whole frame: its inputs are the Enters', and its outputs the Exits'.
  };
  static constexpr int kAnyAlive = 2;

  Kind kind = Kind::kOp;
  const BodyNode* node = nullptr;
  std::vector<Edge> inputs;  // Edges and controls name steps.
  std::vector<int> controls;
  int frame = 0;
  int inner_frame = 0;  // Of a kLoop.
  int rank = 0;         // Its place in its frame's order.
  Guard guard;
  Guard merged_guard;  // Of a kMerge's outputs.
  std::vector<int> watched_outputs;
  SwitchArm fork;  // Of a kSwitch.
};

// The nodes of one TF1 loop; frame 0 holds those outside any.
struct Frame {
  struct Variable {
    int enter = 0;
    int merge = 0;
    int next = 0;
  };

  std::string name;
  int parent = 0;
  int depth = 0;
  int loop = 0;  // Its kLoop step, in the parent.
  std::vector<int> enters;
  std::vector<Variable> variables;
  int loop_cond = -1;
  Edge condition;
  std::vector<Edge> exits;
  std::vector<int> order;  // Its steps, each after those that it needs, and otherwise in the file's order.
};

struct Outline {
  // Throws StatusError for a cycle or a malformed loop.
  Outline(const SourceBody& body, const BodyCut& cut);

  Guard GuardOf(Edge edge) const;

  std::vector<Step> steps;  // One for each node of the body, then `feeds`, then the loops.
  std::vector<Frame> frames;
  int feeds = 0;
  std::vector<Edge> fetches;
  std::vector<int> targets;
};

// Sets the guards of one frame's steps, once it is ordered.
void AssignGuards(Outline& outline, int frame);

// Whether the op is `base` or its form for references, such as RefSwitch.
inline bool IsFlowOp(std::string_view op, std::string_view base) {
  return op == base || (op.starts_with("Ref") && op.substr(3) == base);
}

}  // namespace runnel
