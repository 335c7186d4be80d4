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
  ops.Lower("FakeParam", LowerFakeParam);
}

}  // namespace runnel
