// Lowerings onto the ops of ops/flow/functional.cc.
#include "frontends/tensorflow/import.h"
#include "frontends/tensorflow/lowerings/families.h"

namespace runnel {
namespace {

Value Truth(Value x) {
  if (x.rank() != 0 || !(kReal | DType::kBool).contains(x.dtype())) return ApplyHost("ToBool", {x});
  return x.dtype() == DType::kBool ? x : NotEqual(x, ScalarLike(x, 0));
}

Values Call(SourceNode& node, std::string_view function, const Values& args) {
  return ImportFunction(node.builder(), node.Get<SourceFunction>(function), args);
}

Values LowerIf(SourceNode& node) {
  const Values args(node.inputs().begin() + 1, node.inputs().end());
  return node.builder().If(
      Truth(node.input(0)), [&] { return Call(node, "then_branch", args); },
      [&] { return Call(node, "else_branch", args); });
}

Values LowerCase(SourceNode& node) {
  const auto& branches = node.Get<std::vector<SourceFunction>>("branches");
  const Values args = node.list("input");
  return node.builder().Case(node.input(0), static_cast<int>(branches.size()), [&](int branch) {
    return ImportFunction(node.builder(), branches[branch], args);
  });
}

Values LowerWhile(SourceNode& node) {
  const auto condition = [&](const Values& carried) {
    const Values results = Call(node, "cond", carried);
    Require(results.size() == 1, "the condition must give one value, but gives ", results.size());
    return Truth(results.front());
  };
  return node.builder().While(node.inputs(), condition,
                              [&](const Values& carried) { return Call(node, "body", carried); });
}

Values LowerFor(SourceNode& node) {
  const Value limit = node.input("limit");
  const Value delta = node.input("delta");
  const Value zero = ScalarLike(delta, 0);
  Check(Or(NotEqual(delta, zero), Equal(node.input("start"), limit)), "the loop's delta is zero");
  Values initial = node.list("input");
  initial.insert(initial.begin(), node.input("start"));
  const Values last = node.builder().While(
      initial,
      [&](const Values& carried) {
        return Select(Less(delta, zero), Greater(carried[0], limit), Less(carried[0], limit));
      },
      [&](const Values& carried) {
        Values next = Call(node, "body", carried);
        next.insert(next.begin(), carried[0] + delta);
        return next;
      });
  return {last.begin() + 1, last.end()};
}

// Calls the function on each row of the arguments, and stacks its results.
Values LowerMapDefun(SourceNode& node) {
  Builder& builder = node.builder();
  const Values arguments = node.list("arguments"), captured = node.list("captured_inputs");
  const std::vector<DType>& dtypes = node.output_dtypes();
  const auto& shapes = node.Get<std::vector<Shape>>("output_shapes");
  Require(!arguments.empty() && shapes.size() == dtypes.size(),
          "it needs an argument, and a shape for each output");
  const Value rows = DimOf(arguments[0], 0), count = Cast(rows, DType::kInt32);
  for (const Value argument : arguments)
    Check(Equal(DimOf(argument, 0), rows), "the arguments have different numbers of rows");
  Values item_shapes, state;
  for (size_t i = 0; i < shapes.size(); ++i) {
    item_shapes.push_back(shapes[i].has_rank()
                              ? IntsConst(builder, {shapes[i].begin(), shapes[i].end()}, DType::kInt32)
                              : IntScalar(builder, -1, DType::kInt32));
    state.push_back(Apply(op::ListReserve{dtypes[i]}, {item_shapes[i], count}));
  }
  state.push_back(ScalarLike(count, 0));
  state = builder.While(
      state, [&](const Values& lists) { return Less(lists.back(), count); },
      [&](Values lists) {
        Values args;
        for (const Value argument : arguments) args.push_back(Gather(argument, lists.back()));
        args.insert(args.end(), captured.begin(), captured.end());
        const Values results = Call(node, "f", args);
        Require(results.size() == dtypes.size(), "the function gives ", results.size(), " results, not ",
                dtypes.size());
        for (size_t i = 0; i < results.size(); ++i)
          lists[i] = Apply(op::ListSetItem{}, {lists[i], lists.back(), results[i]});
        lists.back() = lists.back() + 1;
        return lists;
      });
  state.pop_back();
  for (size_t i = 0; i < state.size(); ++i)
    state[i] = Apply(op::ListStack{dtypes[i]}, {state[i], item_shapes[i]});
  return state;
}

// Stands for a value that only the other branch computes, and that nothing reads.
Value LowerFakeParam(SourceNode& node) {
  std::vector<int64_t> sizes;
  for (int64_t size : node.Get<Shape>("shape")) sizes.push_back(Known(size) ? size : 0);
  Builder& builder = node.builder();
  return Fill(IntsConst(builder, sizes), builder.Const(OrThrow(Tensor::Zeros(node.Type("dtype"), {}))));
}

}  // namespace

void AddFunctionalLowerings(Lowerings& ops) {
  // BatchFunction gathers the requests of a server; run alone, it is a call.
  for (const char* name : {"PartitionedCall", "StatefulPartitionedCall", "BatchFunction"}) {
    ops.Lower(name, [](SourceNode& node) {
      return ImportFunction(node.builder(), node.Get<SourceFunction>("f"), node.inputs(),
                            node.GetOr<std::vector<int64_t>>(kUnreadOutputs, {}));
    });
  }
  for (const char* name : {"If", "StatelessIf", "_If", "XlaIf"}) ops.Lower(name, LowerIf);
  for (const char* name : {"Case", "StatelessCase"}) ops.Lower(name, LowerCase);
  for (const char* name : {"While", "StatelessWhile", "_While", "XlaWhile"}) ops.Lower(name, LowerWhile);
  // Every device that a graph names is this process.
  ops.Lower("RemoteCall", [](SourceNode& node) { return Call(node, "f", node.list("args")); });
  ops.Lower("For", LowerFor);
  ops.Lower("MapDefun", LowerMapDefun);
  ops.Lower("FakeParam", LowerFakeParam);
}

}  // namespace runnel
