#include "frontends/tensorflow/outline.h"

#include <algorithm>
#include <map>
#include <queue>

#include "core/limits.h"
#include "graph/attr_reader.h"
#include "runnel/proto/graph.pb.h"

namespace runnel {
namespace {

using Kind = Step::Kind;

bool Is(const Step& step, std::string_view op) { return step.node != nullptr && IsFlowOp(step.node->op, op); }

// Each of `members` after those of them that it needs, and otherwise by `priority`. Throws for a cycle.
template <class Priority>
std::vector<int> Order(const std::vector<Step>& steps, const std::vector<int>& members,
                       const Priority& priority) {
  HashMap<int, int> slots;
  slots.reserve(members.size());
  for (int member : members) slots.emplace(member, static_cast<int>(slots.size()));
  std::vector<int> waiting(members.size());
  std::vector<absl::InlinedVector<int, 4>> dependents(members.size());
  std::priority_queue<std::pair<int, int>, std::vector<std::pair<int, int>>, std::greater<>> ready;
  for (int slot = 0; slot < static_cast<int>(members.size()); ++slot) {
    const Step& step = steps[members[slot]];
    const auto depend = [&](int other) {
      const auto found = slots.find(other);
      if (found == slots.end() || (Is(step, "Merge") && Is(steps[other], "NextIteration"))) return;
      dependents[found->second].push_back(slot);
      ++waiting[slot];
    };
    for (Edge input : step.inputs) depend(input.node);
    for (int control : step.controls) depend(control);
    if (waiting[slot] == 0) ready.emplace(priority(members[slot]), slot);
  }
  std::vector<int> order;
  while (!ready.empty()) {
    const int slot = ready.top().second;
    ready.pop();
    order.push_back(members[slot]);
    for (int dependent : dependents[slot]) {
      if (--waiting[dependent] == 0) ready.emplace(priority(members[dependent]), dependent);
    }
  }
  for (size_t slot = 0; slot < members.size(); ++slot) {
    const BodyNode* node = steps[members[slot]].node;
    if (waiting[slot] > 0 && node != nullptr)
      Throw(Invalid("the graph has a cycle, which node ", node->name, " is on or after"));
  }
  return order;
}

std::string FrameName(const BodyNode& enter) {
  for (const proto::AttrEntry& attr : enter.def->attr()) {
    if (attr.key() == "frame_name") return attr.value().s();
  }
  Throw(Invalid("node ", enter.name, " has no frame_name"));
}

// Places steps in frames, and rewires each frame into a kLoop step of its parent.
class FrameFinder {
 public:
  explicit FrameFinder(Outline& outline)
      : outline_(outline), steps_(outline.steps), frames_(outline.frames) {}

  // `order` has each step after its inputs, back edges aside.
  void Run(const std::vector<int>& order) {
    for (int id : order) Place(id);
    for (int id : order) {
      if (Is(steps_[id], "Merge")) FindVariable(id);
    }
    for (int id : order) {
      if (Is(steps_[id], "Switch") && steps_[id].frame != 0 && steps_[id].inputs.size() == 2 &&
          steps_[id].inputs[1].node == frames_[steps_[id].frame].loop_cond) {
        steps_[id].kind = Kind::kPass;
      }
    }
    for (const Frame& frame : std::span(frames_).subspan(1)) {
      if (frame.loop_cond < 0)
        Throw(Unimplemented("the TF1 frame ", frame.name, " is not a loop: it has no LoopCond"));
    }
  }

 private:
  // The deepest frame among a step's inputs. What it uses from further out becomes an input of the loops
  // between.
  int FrameOfInputs(int id) {
    const Step& step = steps_[id];
    std::vector<Edge> sources;
    for (Edge input : step.inputs) {
      if (!Is(step, "Merge") || !Is(steps_[input.node], "NextIteration")) sources.push_back(input);
    }
    for (int control : step.controls) sources.push_back({control, -1});
    int deepest = 0;
    for (Edge source : sources) {
      const int frame = steps_[source.node].frame;
      if (frames_[frame].depth > frames_[deepest].depth) deepest = frame;
    }
    for (Edge source : sources) {
      for (int frame = deepest; frame != steps_[source.node].frame; frame = frames_[frame].parent) {
        Require(frame != 0, "node ", step.node->name, " has inputs from different loops");
        Step& loop = steps_[frames_[frame].loop];
        if (loop.frame != steps_[source.node].frame) continue;
        if (source.index < 0) {
          loop.controls.push_back(source.node);
        } else {
          loop.inputs.push_back(source);
        }
      }
    }
    return deepest;
  }

  int ChildFrame(int parent, std::string name) {
    const auto [entry, is_new] = by_name_.try_emplace({parent, name}, static_cast<int>(frames_.size()));
    if (is_new) {
      const int depth = frames_[parent].depth + 1;
      if (depth > kMaxNesting) Throw(Exhausted("loops nest deeper than ", kMaxNesting));
      frames_.push_back({.name = std::move(name),
                         .parent = parent,
                         .depth = depth,
                         .loop = static_cast<int>(steps_.size())});
      steps_.push_back({.kind = Kind::kLoop, .frame = parent, .inner_frame = entry->second});
    }
    return entry->second;
  }

  void Place(int id) {
    if (id == outline_.feeds) return;
    const int around = FrameOfInputs(id);
    const int frame_id = Is(steps_[id], "Enter") ? ChildFrame(around, FrameName(*steps_[id].node)) : around;
    Step& step = steps_[id];
    Frame& frame = frames_[frame_id];
    step.frame = frame_id;
    const bool is_boundary =
        Is(step, "Enter") || Is(step, "Exit") || Is(step, "NextIteration") || Is(step, "LoopCond");
    if (!is_boundary) return;
    Require(step.inputs.size() == 1, "node ", step.node->name, " (", step.node->op, ") must have one input");
    step.kind = Kind::kPass;
    if (frame_id == 0) {
      Require(Is(step, "LoopCond"), "node ", step.node->name, " (", step.node->op, ") is outside any loop");
    } else if (Is(step, "Enter")) {
      Step& loop = steps_[frame.loop];
      loop.inputs.push_back(step.inputs[0]);
      loop.controls.insert(loop.controls.end(), step.controls.begin(), step.controls.end());
      frame.enters.push_back(id);
      step.kind = Kind::kGiven;
    } else if (Is(step, "LoopCond")) {
      if (frame.loop_cond >= 0) Throw(Unimplemented("the TF1 loop ", frame.name, " has two LoopCond nodes"));
      frame.loop_cond = id;
      frame.condition = step.inputs[0];
      step.kind = Kind::kGiven;
    } else if (Is(step, "Exit")) {
      frame.exits.push_back(
          std::exchange(step.inputs[0], {frame.loop, static_cast<int>(frame.exits.size())}));
      step.controls.clear();
      step.frame = frame.parent;
    }
  }

  void FindVariable(int id) {
    Step& merge = steps_[id];
    const auto find = [&](std::string_view op) {
      return std::find_if(merge.inputs.begin(), merge.inputs.end(),
                          [&](Edge input) { return Is(steps_[input.node], op); });
    };
    const auto next = find("NextIteration");
    if (next == merge.inputs.end()) return;
    const auto enter = find("Enter");
    if (merge.inputs.size() != 2 || enter == merge.inputs.end() || steps_[next->node].frame != merge.frame) {
      Throw(Unimplemented("node ", merge.node->name,
                          " does not merge one Enter with one NextIteration of its loop"));
    }
    frames_[merge.frame].variables.push_back({enter->node, id, next->node});
    merge.kind = Kind::kGiven;
  }

  Outline& outline_;
  std::vector<Step>& steps_;
  std::vector<Frame>& frames_;
  std::map<std::pair<int, std::string>, int> by_name_;
};

}  // namespace

Outline::Outline(const SourceBody& body, const BodyCut& cut)
    : steps(body.nodes().size() + 1), frames(1), feeds(static_cast<int>(body.nodes().size())) {
  HashMap<std::pair<int, int>, int> fed;
  // A signature may have two keys for one tensor. The later feed counts.
  for (size_t i = 0; i < cut.feeds.size(); ++i)
    fed[{cut.feeds[i].node, cut.feeds[i].index}] = static_cast<int>(i);
  const auto redirect = [&](Edge edge) {
    const auto found = fed.find({edge.node, edge.index});
    return found == fed.end() ? edge : Edge{feeds, found->second};
  };
  std::vector<int> needed = body.NeededNodes(cut);
  for (int id : needed) steps[id].node = &body.nodes()[id];
  const auto is_needed = [&](int id) { return steps[id].node != nullptr; };

  bool has_frames = false;
  for (int id : needed) {
    Step& step = steps[id];
    for (Edge input : step.node->inputs) step.inputs.push_back(redirect(input));
    std::copy_if(step.node->controls.begin(), step.node->controls.end(), std::back_inserter(step.controls),
                 is_needed);
    if (Is(step, "Switch") || Is(step, "_SwitchN")) step.kind = Kind::kSwitch;
    if (Is(step, "Merge")) step.kind = Kind::kMerge;
    has_frames |= Is(step, "Enter") || Is(step, "Exit") || Is(step, "NextIteration") || Is(step, "LoopCond");
  }
  for (Edge fetch : cut.fetches) fetches.push_back(redirect(fetch));
  std::copy_if(cut.targets.begin(), cut.targets.end(), std::back_inserter(targets), is_needed);
  for (Edge watched : cut.watched)
    steps[redirect(watched).node].watched_outputs.push_back(redirect(watched).index);
  steps[feeds].kind = Kind::kGiven;
  needed.push_back(feeds);

  if (has_frames) FrameFinder(*this).Run(Order(steps, needed, [](int id) { return id; }));
  for (const Frame& frame : std::span(frames).subspan(1)) needed.push_back(frame.loop);
  std::vector<std::vector<int>> members(frames.size());
  for (int id : needed) members[steps[id].frame].push_back(id);
  const auto priority = [&](int id) {
    if (steps[id].kind == Kind::kGiven) return -1;
    return steps[id].kind == Kind::kLoop ? frames[steps[id].inner_frame].enters.front() : id;
  };
  for (int frame = 0; frame < static_cast<int>(frames.size()); ++frame) {
    frames[frame].order = Order(steps, members[frame], priority);
    int rank = 0;
    for (int id : frames[frame].order) steps[id].rank = rank++;
    AssignGuards(*this, frame);
  }

  const auto require_outside = [&](int id) {
    if (steps[id].frame != 0)
      Throw(Invalid("node ", steps[id].node->name, " is inside a loop, and cannot be fetched"));
  };
  for (Edge fetch : fetches) require_outside(fetch.node);
  for (int target : targets) require_outside(target);
}

}  // namespace runnel
