#pragma once

#include <string>
#include <vector>

#include "core/hash_map.h"
#include "frontends/tensorflow/outline.h"
#include "frontends/tensorflow/replication.h"
#include "graph/builder.h"

namespace runnel {

// Builds one cut of one body. importer.cc has nodes and loops, and import_branches.cc has Switch and Merge.
class Importer {
 public:
  // `prefix` goes before the nodes' names, and `bound` fills their "$name" attributes.
  Importer(Builder& builder, const SourceGraph& source, const SourceBody& body, const BodyCut& cut,
           std::string prefix, Attrs bound);

  // Nothing reads the fetches that `unread` lists, so the errors of nodes that only they need do not count.
  Values Run(const Values& feeds, std::span<const int64_t> unread = {});

 private:
  // Who reads each step's outputs, among the steps that one Evaluate builds.
  struct Use {
    static constexpr int kCaller = -1;
    int step = kCaller;
    int index = 0;
  };
  using Uses = HashMap<int, std::vector<Use>>;

  // What the latest Evaluate to reach a step wants of it.
  struct Demand {
    int evaluation = 0;
    bool is_needed = false;   // False if only unread tensors depend on it.
    bool is_control = false;  // It is a target, or a needed step's control input.
    std::vector<int> read;    // For a call, the outputs that needed steps read.
  };

  // Builds the steps of one frame that those tensors and targets need.
  void Evaluate(int frame, const std::vector<Edge>& tensors, const std::vector<int>& targets,
                std::span<const int64_t> unread = {});
  // Finds those steps, and sets their demands.
  std::vector<int> Reach(int frame, const std::vector<Edge>& tensors, const std::vector<int>& targets,
                         std::span<const int64_t> unread);
  void BuildStep(int id);
  void WatchOutputs(int id);
  Values BuildNode(const Step& step, const Demand& demand, const Values& inputs);
  Values BuildLoop(const Frame& frame);
  // Null when the tensor is known to be dead.
  Value At(Edge edge) const;
  // The same, with a reference read unless `consumer` is the Ref form of its op.
  Value PassedTo(const Step& consumer, Edge edge) const;
  std::shared_ptr<const Origin> OriginOf(const Step& step) const;
  Value Fetch(Edge edge);

  // `steps` are in order, and all have the arms of `taken` in their guards.
  void BuildGuarded(const std::vector<int>& steps, const Guard& taken, const Uses& uses);
  void BuildFork(const std::vector<int>& steps, const SwitchArm& fork, const Guard& taken, const Uses& uses);
  Values BuildSwitch(const Step& step);
  Values BuildMerge(const Step& step);
  // The tensors that building a step reads: its inputs, and the choices that say what is alive.
  std::vector<Edge> Reads(const Step& step) const;
  // Whether the arms of `guard` that are not in `taken` are taken too, as a bool scalar.
  Value IsAlive(const Guard& guard, const Guard& taken);

  Builder& builder_;
  const SourceGraph& source_;
  const SourceBody& body_;
  const Outline outline_;
  const std::string prefix_;
  const Attrs bound_;
  Replication replication_{body_};
  std::vector<Values> outputs_;  // Of each step, as last built.
  std::vector<Demand> demands_;
  int evaluations_ = 0;
};

}  // namespace runnel
