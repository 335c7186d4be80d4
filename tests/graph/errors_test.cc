// No error is optimised away, and none is gained.
#include <chrono>

#include "core/status.h"
#include "executor/callable.h"
#include "runnel/model.h"
#include "support/graphs.h"
#include "support/scratch.h"

namespace runnel {
namespace {

using enum absl::StatusCode;

// Runs with both settings. The first run has other sizes, so the second has a plan with unknown ones.
void ExpectError(const Recipe& recipe, const std::vector<Tensor>& good, const std::vector<Tensor>& bad,
                 absl::StatusCode code, std::string_view text) {
  for (const bool optimize : {true, false}) {
    const auto soon = [] {
      return RunOptions{.deadline = std::chrono::steady_clock::now() + std::chrono::milliseconds(200)};
    };
    const auto options = [&] { return code == kDeadlineExceeded ? soon() : RunOptions(); };
    EXPECT_THAT(Callable(MakeSession({.optimize = optimize}), recipe).Run(bad, options()).status(),
                IsError(code, text));
    const Callable callable(MakeSession({.optimize = optimize}), recipe);
    EXPECT_EQ(callable.Run(good).status(), absl::OkStatus());
    EXPECT_THAT(callable.Run(bad, options()).status(), IsError(code, text));
  }
}

Tensor Zeros(const Shape& shape) { return Tensor::Zeros(DType::kFloat32, shape).value(); }

TEST(Errors, AViewOfAnInvalidViewFails) {
  const std::vector good = {Zeros({1, 6})}, bad = {Zeros({2, 6})};
  ExpectError(
      [](Builder&, const Values& x) {
        return Values{Reshape(Squeeze(x[0], {0}), {-1, 1})};
      },
      good, bad, kInvalidArgument, "cannot squeeze");
  ExpectError(
      [](Builder&, const Values& x) {
        return Values{Reshape(Reshape(x[0], {2, 3}), {-1})};
      },
      good, bad, kInvalidArgument, "cannot reshape");
  ExpectError([](Builder&, const Values& x) { return Values{ExpandDims(Squeeze(x[0], {0}), 0)}; }, good, bad,
              kInvalidArgument, "cannot squeeze");
}

TEST(Errors, AValueThatARewriteDoesWithoutStillFails) {
  const std::function<Value(Value table, Value row)> uses[] = {
      [](Value, Value row) { return ShapeOf(row); },
      [](Value, Value row) { return row.builder().Lower("ZerosLike", {Exp(row)})[0]; },
      [](Value table, Value row) { return Select(table.builder().Const(Tensor::Scalar(true)), table, row); },
      [](Value table, Value row) {
        const auto same = [&] { return Values{table}; };
        return table.builder().If(Less(Reduce(ReduceKind::kSum, row, {0}), ScalarLike(row, 1)), same,
                                  same)[0];
      },
  };
  for (const auto& use : uses) {
    ExpectError([&](Builder&, const Values& x) { return Values{use(x[0], Gather(x[0], x[1]))}; },
                {Zeros({4, 3}), Tensor::Scalar(1)}, {Zeros({4, 3}), Tensor::Scalar(9)}, kInvalidArgument,
                "index 9");
  }
}

TEST(Errors, ALoopWhoseConditionNeverChangesMeetsTheDeadline) {
  for (const bool counts : {false, true}) {
    const Recipe recipe = [&](Builder& builder, const Values& x) {
      const auto step = [&](const Values& carried) {
        return Values{carried[0], counts ? carried[1] + 1 : carried[1]};
      };
      return Values{builder.While(
          {x[1], x[1]}, [&](const Values&) { return x[0]; }, step)[0]};
    };
    ExpectError(recipe, {Tensor::Scalar(false), Zeros({})}, {Tensor::Scalar(true), Zeros({})},
                kDeadlineExceeded, "");
  }
}

constexpr std::string_view kGraph = R"(
  node { name: 'i' op: 'Placeholder' attr { key: 'dtype' value { type: DT_INT32 } } attr { key: 'shape' value { shape { } } } }
  node { name: 'one' op: 'Const' attr { key: 'dtype' value { type: DT_INT32 } }
         attr { key: 'value' value { tensor { dtype: DT_INT32 int_val: 1 } } } }
  node { name: 'quotient' op: 'FloorDiv' input: 'one' input: 'i' attr { key: 'T' value { type: DT_INT32 } } }
  node { name: 'after' op: 'Identity' input: 'i' input: '^quotient' attr { key: 'T' value { type: DT_INT32 } } }
  node { name: 'call' op: 'PartitionedCall' input: 'i' attr { key: 'f' value { func { name: 'f' } } }
         attr { key: 'Tin' value { list { type: DT_INT32 } } }
         attr { key: 'Tout' value { list { type: DT_INT32 type: DT_INT32 } } } }
  library { function {
    signature { name: 'f' input_arg { name: 'i' type: DT_INT32 }
                output_arg { name: 'same' type: DT_INT32 } output_arg { name: 'zero' type: DT_INT32 } }
    node_def { name: 'inner' op: 'FloorDiv' input: 'i' input: 'i' attr { key: 'T' value { type: DT_INT32 } } }
    node_def { name: 'zeros' op: 'ZerosLike' input: 'inner:z:0' attr { key: 'T' value { type: DT_INT32 } } }
    ret { key: 'same' value: 'i' } ret { key: 'zero' value: 'zeros:y:0' } } }
  versions { producer: 2000 }
)";

TEST(Errors, CountInControlInputsButNotInResultsThatNothingReads) {
  const ScratchFolder folder;
  const std::string path = folder.Write("graph.pbtxt", kGraph);
  for (const bool optimize : {true, false}) {
    const auto status_of = [&](const std::string& fetch) {
      const Model model = Model::Load(path, {.session = {.optimize = optimize}}).value();
      return model.Compile({.fetches = {fetch}}).value().Run({{"i", Tensor::Scalar(0)}}).status();
    };
    EXPECT_THAT(status_of("after"), IsError(kInvalidArgument, "quotient"));
    EXPECT_THAT(status_of("call:1"), IsError(kInvalidArgument, "inner"));
    EXPECT_EQ(status_of("call:0"), absl::OkStatus());
  }
}

}  // namespace
}  // namespace runnel
