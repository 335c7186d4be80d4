// Branches and loops on the tape. Bodies run once, and save what their derivatives need: a branch as further
// results, and a loop in lists that the reverse loop empties.
#include "graph/core_ops.h"
#include "passes/gradient/tape.h"

namespace runnel {
namespace {

Values Part(const Values& values, size_t begin, size_t end) {
  return {values.begin() + static_cast<int64_t>(begin), values.begin() + static_cast<int64_t>(end)};
}

void Append(Values& values, const Values& more) { values.insert(values.end(), more.begin(), more.end()); }

Values Choose(const Node& node, Value choice, FunctionRef<Values(int)> branch) {
  if (node.op == OpId::kCase)
    return choice.builder().Case(choice, static_cast<int>(node.bodies.size()), branch);
  return choice.builder().If(
      choice, [&] { return branch(0); }, [&] { return branch(1); });
}

Value ElementShape(Builder& builder, const Shape& shape) {
  if (!shape.has_rank()) return IntScalar(builder, -1, DType::kInt32);
  return IntsConst(builder, {shape.begin(), shape.end()}, DType::kInt32);
}

}  // namespace

Values Tape::ForwardBranches(int id, const Values& inputs) {
  const Node& node = graph_.nodes[id];
  Saved& saved = saved_[id];
  saved.active = activity_.InterfaceOf(id);
  const size_t output_count = node.outputs.size();
  std::vector<size_t> starts = {output_count};
  for (const auto& body : node.bodies) {
    saved.bodies.push_back(Split(builder_, *body, saved.active, 0));
    starts.push_back(starts.back() + saved.bodies.back().forward.results.size() - output_count);
  }
  const Values all = Choose(node, inputs[0], [&](int branch) {
    const Values own = builder_.Inline(saved.bodies[branch].forward, Part(inputs, 1, inputs.size()));
    Values results = Part(own, 0, output_count);
    results.resize(starts[branch]);
    Append(results, Part(own, output_count, own.size()));
    results.resize(starts.back());
    return results;
  });
  for (size_t branch = 0; branch < node.bodies.size(); ++branch)
    saved.residuals.push_back(Part(all, starts[branch], starts[branch + 1]));
  return Part(all, 0, output_count);
}

void Tape::ReverseBranches(int id) {
  const Node& node = graph_.nodes[id];
  const Saved& saved = saved_.at(id);
  const Values inputs = ValuesOf(node.inputs);
  Values seeds;
  for (int i = 0; i < static_cast<int>(node.outputs.size()); ++i) {
    if (saved.active.results[i]) seeds.push_back(DenseCotangent({id, i}));
  }
  std::vector<Edge> targets;
  for (size_t i = 1; i < inputs.size(); ++i) {
    if (!saved.active.arguments[i - 1]) continue;
    targets.push_back(node.inputs[i]);
    seeds.push_back(ZerosLike(inputs[i]));
  }
  const Values cotangents = Choose(node, inputs[0], [&](int branch) {
    Values args = Part(inputs, 1, inputs.size());
    Append(args, saved.residuals[branch]);
    Append(args, seeds);
    return builder_.Inline(saved.bodies[branch].backward, args);
  });
  for (size_t i = 0; i < targets.size(); ++i) Accumulate(targets[i], cotangents[i]);
}

Values Tape::ForwardLoop(int id, const Values& inputs) {
  const Node& node = graph_.nodes[id];
  const size_t carried = node.outputs.size();
  Saved& saved = saved_[id];
  saved.active = activity_.InterfaceOf(id);
  const Graph& step =
      saved.bodies.emplace_back(Split(builder_, *node.bodies[1], saved.active, static_cast<int>(carried)))
          .forward;

  // The loop carries its own values, then a list for each residual, then the number of iterations.
  Values initial = Part(inputs, 0, carried);
  for (size_t i = carried; i < step.results.size(); ++i) {
    const TensorType& type = step.type(step.results[i]);
    initial.push_back(Apply(op::ListEmpty{type.dtype},
                            {ElementShape(builder_, type.shape), IntScalar(builder_, -1, DType::kInt32)}));
  }
  initial.push_back(IntScalar(builder_, 0));
  const auto run = [&](const Graph& body, const Values& current) {
    Values args = Part(current, 0, carried);
    Append(args, Part(inputs, carried, inputs.size()));
    return builder_.Inline(body, args);
  };
  const Values last = builder_.While(
      initial, [&](const Values& current) { return run(*node.bodies[0], current).front(); },
      [&](const Values& current) {
        Values next = run(step, current);
        for (size_t i = carried; i < next.size(); ++i)
          next[i] = Apply(OpId::kListPushBack, {current[i], next[i]});
        next.push_back(current.back() + 1);
        return next;
      });
  saved.residuals = {Part(last, carried, last.size() - 1)};
  saved.iterations = last.back();
  return Part(last, 0, carried);
}

void Tape::ReverseLoop(int id) {
  const Node& node = graph_.nodes[id];
  const size_t carried = node.outputs.size();
  const Saved& saved = saved_.at(id);
  const SplitBody& step = saved.bodies.front();
  const Values inputs = ValuesOf(node.inputs);
  const size_t list_count = saved.residuals.front().size();

  // The loop carries the lists, then a cotangent for each active input, then the iterations that are left.
  Values initial = saved.residuals.front();
  std::vector<Edge> targets;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!saved.active.arguments[i]) continue;
    targets.push_back(node.inputs[i]);
    initial.push_back(i < carried ? DenseCotangent({id, static_cast<int>(i)}) : ZerosLike(inputs[i]));
  }
  initial.push_back(saved.iterations);
  const Values first = builder_.While(
      initial, [&](const Values& current) { return Greater(current.back(), ScalarLike(current.back(), 0)); },
      [&](const Values& current) {
        Values next;
        Values args = Part(inputs, carried, inputs.size());
        for (size_t i = 0; i < list_count; ++i) {
          const TensorType& type = step.forward.type(step.forward.results[carried + i]);
          const Values popped =
              builder_.Add(op::ListPopBack{type.dtype}, {current[i], ElementShape(builder_, type.shape)});
          next.push_back(popped[0]);
          args.push_back(popped[1]);
        }
        Append(args, Part(current, list_count, current.size() - 1));
        Append(next, builder_.Inline(step.backward, args));
        next.push_back(current.back() - 1);
        return next;
      });
  for (size_t i = 0; i < targets.size(); ++i) Accumulate(targets[i], first[list_count + i]);
}

}  // namespace runnel
