#include "passes/gradient/gradient.h"

#include <algorithm>

#include "core/variable.h"
#include "graph/core_ops.h"
#include "passes/gradient/tape.h"
#include "passes/passes.h"

namespace runnel {
namespace {

// Builds a function apart, with its gradient marks. Arguments that are known stay so, unless they are in
// `wrt`.
std::shared_ptr<const Graph> Trace(Builder& outer, const Recipe& function, const Values& args,
                                   const std::vector<int>& wrt) {
  std::vector<TensorType> types;
  for (Value arg : args) types.push_back(arg.type());
  const auto recipe = [&](Builder& builder, Values own) {
    const Builder::OriginScope origin(builder, outer.origin());
    for (int i = 0; i < static_cast<int>(own.size()); ++i) {
      const bool is_source = std::find(wrt.begin(), wrt.end(), i) != wrt.end();
      if (args[i].constant() != nullptr && !is_source) own[i] = builder.Const(*args[i].constant());
    }
    return function(builder, own);
  };
  return PruneBodies(OrThrow(
      BuildGraph(outer.context(), types, recipe, {outer.options().optimize, /*keep_gradient_marks=*/true})));
}

Differentiated Differentiate(Builder& builder, const Graph& graph, const Values& args,
                             const std::vector<Edge>& sources, size_t output_count, Seeds seeds) {
  Mask outputs(output_count, true);
  outputs.resize(graph.results.size());
  Tape tape(builder, graph, args, sources, outputs);
  Differentiated found{.outputs = tape.results()};
  found.outputs.resize(output_count);
  const Values given = seeds(found.outputs);
  Require(given.size() == output_count, "there are ", output_count, " outputs, but ", given.size(),
          " cotangents");
  tape.Reverse(given);
  for (Edge source : sources) {
    found.sources.push_back(tape.value(source));
    found.cotangents.push_back(tape.cotangent(source));
  }
  return found;
}

// The constant handle of the variable that a result stands for, or null when it is a watched tensor.
const Tensor* VariableOf(const Graph& graph, Edge result) {
  const Node& node = graph.nodes[result.node];
  if (node.op == OpId::kWatch) return nullptr;
  const Tensor* handle = graph.constant(node.op == OpId::kReadVariable ? node.inputs[0] : result);
  Require(handle != nullptr && ObjectOf<Variable>(*handle).ok(),
          "a gradient can be taken only by a variable, or by a tensor outside any branch or loop");
  return handle;
}

// Gives each variable among the last results a watched value, and ties every read of the variable to that.
Values WatchVariables(Builder& builder, const Graph& graph, const Values& args, size_t first_source) {
  std::map<const Object*, Value> watched;
  for (size_t i = first_source; i < graph.results.size(); ++i) {
    const Tensor* handle = VariableOf(graph, graph.results[i]);
    if (handle == nullptr) continue;
    const std::shared_ptr<Variable> variable = OrThrow(ObjectOf<Variable>(*handle));
    if (!watched.contains(variable.get()))
      watched[variable.get()] = Watch(ReadVariable(builder.Const(*handle), variable->dtype()));
  }
  Values results =
      builder.Inline(graph, args, [&](const Node& node, const Values& inputs) -> std::optional<Values> {
        const Tensor* handle = node.op == OpId::kReadVariable ? inputs[0].constant() : nullptr;
        const auto found = handle != nullptr && handle->size() == 1
                               ? watched.find(handle->data<Handle>()->get())
                               : watched.end();
        if (found == watched.end()) return std::nullopt;
        return builder.Add(OpId::kAlias, {builder.Replay(node, inputs).front(), found->second});
      });
  for (size_t i = first_source; i < results.size(); ++i) {
    if (const Tensor* handle = VariableOf(graph, graph.results[i]))
      results[i] = watched[handle->data<Handle>()->get()];
  }
  return results;
}

}  // namespace

Values Differentiated::Gradients() const {
  Values gradients;
  for (size_t i = 0; i < sources.size(); ++i) gradients.push_back(cotangents[i].Dense(sources[i]));
  return gradients;
}

Value Watch(Value x) { return Apply(OpId::kWatch, {x}); }

Differentiated Vjp(Builder& builder, const Recipe& function, const Values& args, const std::vector<int>& wrt,
                   Seeds seeds) {
  const std::shared_ptr<const Graph> graph = Trace(builder, function, args, wrt);
  std::vector<Edge> sources;
  for (int position : wrt) {
    Require(position >= 0 && position < static_cast<int>(args.size()), "there is no argument ", position);
    sources.push_back({position, 0});
  }
  return Differentiate(builder, *graph, args, sources, graph->results.size(), seeds);
}

Differentiated VjpOfWatched(Builder& builder, const Recipe& function, const Values& args, int source_count,
                            Seeds seeds) {
  std::shared_ptr<const Graph> graph = Trace(builder, function, args, {});
  Require(source_count >= 0 && source_count <= static_cast<int>(graph->results.size()),
          "the function has too few results");
  const size_t output_count = graph->results.size() - source_count;
  const auto sources = [&] {
    return std::vector<Edge>(graph->results.end() - source_count, graph->results.end());
  };
  const std::vector<Edge> named = sources();
  if (std::any_of(named.begin(), named.end(),
                  [&](Edge source) { return VariableOf(*graph, source) != nullptr; })) {
    const auto watch = [&](Builder& inner, const Values& own) {
      return WatchVariables(inner, *graph, own, output_count);
    };
    graph = Trace(builder, watch, args, {});
  }
  return Differentiate(builder, *graph, args, sources(), output_count, seeds);
}

// A pullback is linear in its cotangents, so its own pullback is the derivative in forward mode.
Values Jvp(Builder& builder, const Recipe& function, const Values& args, const Values& tangents) {
  Require(tangents.size() == args.size(), "there are ", args.size(), " arguments, but ", tangents.size(),
          " tangents");
  std::vector<int> wrt;
  Values directions;
  for (int i = 0; i < static_cast<int>(args.size()); ++i) {
    if (!tangents[i]) continue;
    wrt.push_back(i);
    directions.push_back(tangents[i]);
  }
  // The function runs once, so its outputs' shapes are not at hand before the cotangents are watched.
  size_t output_count = 0;
  const auto pullback = [&](Builder& inner, const Values& own) {
    Values watched;
    const Differentiated found = Vjp(inner, function, own, wrt, [&](const Values& outputs) {
      for (Value output : outputs) watched.push_back(Watch(ZerosLike(output)));
      return watched;
    });
    output_count = found.outputs.size();
    Values results = found.Gradients();
    results.insert(results.end(), found.outputs.begin(), found.outputs.end());
    results.insert(results.end(), watched.begin(), watched.end());
    return results;
  };
  const std::shared_ptr<const Graph> graph = Trace(builder, pullback, args, {});
  const std::vector<Edge> sources(graph->results.end() - static_cast<int64_t>(output_count),
                                  graph->results.end());
  directions.resize(wrt.size() + output_count);
  const Differentiated found = Differentiate(builder, *graph, args, sources, directions.size(),
                                             [&](const Values& /*outputs*/) { return directions; });
  Values results(found.outputs.end() - static_cast<int64_t>(output_count), found.outputs.end());
  for (Value tangent : found.Gradients()) results.push_back(tangent);
  return results;
}

}  // namespace runnel
