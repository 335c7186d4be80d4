// Splitting a body's derivative into the part that runs with it and the part that runs on the way back.
#include <algorithm>
#include <map>

#include "core/dtypes.h"
#include "graph/core_ops.h"
#include "graph/types.h"
#include "passes/gradient/tape.h"

namespace runnel {
namespace {

// The body and its derivative as one graph. Its arguments are the body's, those that SplitBody::backward
// takes last, and one that only marks, with a Keep node, where the derivative begins.
std::shared_ptr<const Graph> BuildJoint(Builder& outer, const Graph& body, const Activity::Interface& active,
                                        int first_steady, const std::shared_ptr<const Origin>& boundary) {
  std::vector<TensorType> types;
  std::vector<Edge> sources;
  for (int i = 0; i < body.arg_count; ++i) {
    types.push_back(body.type({i, 0}));
    if (active.arguments[i]) sources.push_back({i, 0});
  }
  for (size_t i = 0; i < body.results.size(); ++i) {
    if (active.results[i]) types.push_back(CotangentType(body.type(body.results[i])));
  }
  for (Edge source : sources) {
    if (source.node >= first_steady) types.push_back(CotangentType(body.type(source)));
  }
  types.push_back({DType::kBool, {}});

  const auto recipe = [&](Builder& builder, const Values& args) {
    Tape tape(builder, body, args, sources, active.results);
    {
      const Builder::OriginScope origin(builder, boundary);
      builder.Keep(args.back());
    }
    auto next = args.begin() + body.arg_count;
    Values seeds;
    for (bool is_active : active.results) seeds.push_back(is_active ? *next++ : Value());
    // Starting from the sum so far lets updates to a few rows be made in place.
    for (Edge source : sources) {
      if (source.node >= first_steady) tape.cotangent(source).dense = *next++;
    }
    tape.Reverse(seeds);
    Values results = tape.results();
    for (Edge source : sources) results.push_back(tape.cotangent(source).Dense(args[source.node]));
    return results;
  };
  return OrThrow(
      BuildGraph(outer.context(), types, recipe, {outer.options().optimize, /*keep_gradient_marks=*/true}));
}

// Copies the chosen nodes of a graph into one whose arguments stand for those edges.
Graph Extract(const Graph& whole, const std::vector<Edge>& arguments, const Mask& chosen,
              const std::vector<Edge>& results) {
  Graph part{.arg_count = static_cast<int>(arguments.size())};
  std::map<std::pair<int, int>, int> argument_of;
  for (Edge edge : arguments) {
    argument_of[{edge.node, edge.index}] = static_cast<int>(part.nodes.size());
    part.nodes.push_back({.op = OpId::kArg, .outputs = {whole.type(edge)}});
  }
  std::vector<int> positions(whole.nodes.size());
  const auto remap = [&](std::vector<Edge>& edges) {
    for (Edge& edge : edges) {
      const auto argument = argument_of.find({edge.node, edge.index});
      edge =
          argument != argument_of.end() ? Edge{argument->second, 0} : Edge{positions[edge.node], edge.index};
    }
  };
  for (size_t id = whole.arg_count; id < whole.nodes.size(); ++id) {
    if (!chosen[id]) continue;
    positions[id] = static_cast<int>(part.nodes.size());
    remap(part.nodes.emplace_back(whole.nodes[id]).inputs);
  }
  part.results = results;
  remap(part.results);
  return part;
}

bool GivesOnlyIntegers(const Node& node) {
  return std::all_of(node.outputs.begin(), node.outputs.end(),
                     [](const TensorType& type) { return kIndices.contains(type.dtype); });
}

}  // namespace

SplitBody Split(Builder& builder, const Graph& body, const Activity::Interface& active, int first_steady) {
  const auto boundary = std::make_shared<const Origin>();
  const std::shared_ptr<const Graph> joint = BuildJoint(builder, body, active, first_steady, boundary);
  const int count = static_cast<int>(joint->nodes.size());

  // A steady node is the same whenever it is computed, so both graphs may have it.
  Mask is_steady(count);
  Mask in_forward(count);
  Mask in_backward(count);
  bool is_past_boundary = false;
  for (int id = 0; id < count; ++id) {
    const Node& node = joint->nodes[id];
    const auto all_inputs = [&](const Mask& mask) {
      return std::all_of(node.inputs.begin(), node.inputs.end(),
                         [&](Edge input) { return mask[input.node]; });
    };
    if (id < joint->arg_count) {
      in_forward[id] = id < body.arg_count;
      is_steady[id] = in_forward[id] && id >= first_steady;
    } else if (node.origin == boundary && node.op == OpId::kKeep) {
      is_past_boundary = true;
    } else {
      const bool is_pure = node.effect == Effect::kNone && node.bodies.empty();
      is_steady[id] = is_pure && all_inputs(is_steady);
      // Saving a shape or a length spares saving the tensor or the list.
      const bool is_summary = is_pure && GivesOnlyIntegers(node) && all_inputs(in_forward);
      in_forward[id] = !is_past_boundary || is_steady[id] || is_summary;
      in_backward[id] = !in_forward[id] || is_steady[id];
    }
  }

  const auto first_cotangent = joint->results.begin() + static_cast<int64_t>(body.results.size());
  const std::vector<Edge> cotangents(first_cotangent, joint->results.end());
  std::vector<Edge> residuals;
  const auto save = [&](const std::vector<Edge>& edges) {
    for (Edge edge : edges) {
      if (!in_forward[edge.node] || is_steady[edge.node]) continue;
      if (std::find(residuals.begin(), residuals.end(), edge) == residuals.end()) residuals.push_back(edge);
    }
  };
  for (int id = 0; id < count; ++id) {
    if (in_backward[id]) save(joint->nodes[id].inputs);
  }
  save(cotangents);

  const auto arguments = [](int begin, int end) {
    std::vector<Edge> edges;
    for (int i = begin; i < end; ++i) edges.push_back({i, 0});
    return edges;
  };
  std::vector<Edge> forward_results(joint->results.begin(), first_cotangent);
  forward_results.insert(forward_results.end(), residuals.begin(), residuals.end());
  std::vector<Edge> backward_arguments = arguments(first_steady, body.arg_count);
  backward_arguments.insert(backward_arguments.end(), residuals.begin(), residuals.end());
  for (Edge edge : arguments(body.arg_count, joint->arg_count - 1)) backward_arguments.push_back(edge);
  return {Extract(*joint, arguments(0, body.arg_count), in_forward, forward_results),
          Extract(*joint, backward_arguments, in_backward, cotangents)};
}

}  // namespace runnel
