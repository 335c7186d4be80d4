#include <cstdio>
#include <fstream>
#include <thread>

#include "executor/callable.h"
#include "ops/host/signature.h"
#include "ops/state/table.h"
#include "passes/passes.h"
#include "support/graphs.h"

namespace runnel {
namespace {

using testing::ElementsAre;
using Texts = std::vector<std::string>;

Tensor Longs(const std::vector<int64_t>& values) { return Tensor::Vector(values); }

Value NewVariable(Builder& builder, const std::string& name, Value initial) {
  const Attrs attrs = {{"dtype", initial.dtype()}, {"shape", initial.shape()}, {"shared_name", name}};
  const Value handle = builder.Lower("VarHandleOp", {}, attrs)[0];
  AssignVariable(handle, initial);
  return handle;
}

std::vector<Tensor> Results(const Recipe& recipe, const std::vector<Tensor>& args = {}) {
  auto results = RunRecipe(recipe, args);
  EXPECT_TRUE(results.ok()) << results.status();
  return results.value_or(std::vector<Tensor>{});
}

TEST(Variables, AWriteBackGoesOnlyIfNothingElseAssigns) {
  const std::shared_ptr<Session> session = MakeSession();
  Context context(session->environment());
  const auto graph_of = [&](const Recipe& recipe) { return BuildGraph(context, {}, recipe, {}).value(); };
  Tensor handle;
  const GraphPtr assigns = graph_of([&](Builder& builder, const Values& /*args*/) {
    handle = *NewVariable(builder, "v", IntScalar(builder, 1)).constant();
    return Values{};
  });
  ASSERT_TRUE(context.Compile(*assigns).value()->Run(context, {}, {}).ok());
  const auto assignments_left = [&](bool changes) {
    const GraphPtr graph = graph_of([&](Builder& builder, const Values& /*args*/) {
      const Value variable = builder.Const(handle), first = ReadVariable(variable, DType::kInt64);
      if (changes) AssignVariable(variable, first + 1);
      AssignVariable(variable, first);
      return Values{first};
    });
    const GraphPtr frozen = Freeze(graph, /*variables=*/true, context).value();
    return std::count_if(frozen->nodes.begin(), frozen->nodes.end(),
                         [](const Node& node) { return node.op == OpId::kAssignVariable; });
  };
  EXPECT_EQ(assignments_left(true), 2);
  EXPECT_EQ(assignments_left(false), 0);
}

// Takes a step on variables of shape [3, 2], and gives their values. A sparse step names every row, in order.
std::vector<Tensor> Step(const std::string& op, bool use_locking) {
  return Results([&](Builder& builder, const Values& /*args*/) {
    Values inputs;
    Values slots;
    unsigned seed = 0;
    for (const auto& input : SignatureOf(op).inputs) {
      const std::string name(input.name);
      if (name == "indices") {
        inputs.push_back(IntsConst(builder, {0, 1, 2}));
      } else if (name == "global_step") {
        inputs.push_back(IntScalar(builder, 3));
      } else if (name == "grad" || name == "delta") {
        inputs.push_back(builder.Const(RandomTensor(DType::kFloat64, {3, 2}, 99)));
      } else if (inputs.size() == slots.size() && name != "lr" && name != "alpha" && name != "beta1_power") {
        const double scale = name == "mg" ? 0.1 : 1;
        slots.push_back(NewVariable(
            builder, name, builder.Const(RandomTensor(DType::kFloat64, {3, 2}, ++seed, scale / 2, scale))));
        inputs.push_back(slots.back());
      } else {
        inputs.push_back(builder.Const(Tensor::Scalar(name == "lr_power" ? -0.4 : 0.05 * ++seed)));
      }
    }
    builder.Lower(op, inputs, {{"use_locking", use_locking}});
    for (Value& slot : slots) slot = ReadVariable(slot, DType::kFloat64);
    return slots;
  });
}

// The conformance cases hold each dense ResourceApply op to TensorFlow.
TEST(Optimizers, EveryFormEqualsTheDenseStepOnResources) {
  for (const std::string op : {"ApplyAdaMax",
                               "ApplyAdagradDA",
                               "ApplyAdagradV2",
                               "ApplyAdam",
                               "ApplyAddSign",
                               "ApplyCenteredRMSProp",
                               "ApplyFtrlV2",
                               "ApplyPowerSign",
                               "ApplyProximalAdagrad",
                               "ApplyProximalGradientDescent",
                               "ResourceSparseApplyAdagradDA",
                               "ResourceSparseApplyCenteredRMSProp",
                               "ResourceSparseApplyFtrlV2",
                               "ResourceSparseApplyProximalAdagrad",
                               "ResourceSparseApplyProximalGradientDescent",
                               "SparseApplyAdadelta",
                               "SparseApplyAdagradDA",
                               "SparseApplyAdagradV2",
                               "SparseApplyCenteredRMSProp",
                               "SparseApplyFtrl",
                               "SparseApplyFtrlV2",
                               "SparseApplyMomentum",
                               "SparseApplyProximalAdagrad",
                               "SparseApplyProximalGradientDescent",
                               "SparseApplyRMSProp"}) {
    const std::vector<Tensor> expected = Step("Resource" + op.substr(op.find("Apply")), false);
    ASSERT_FALSE(expected.empty()) << op;
    for (const bool use_locking : {false, true}) {
      const std::vector<Tensor> actual = Step(op, use_locking);
      ASSERT_EQ(actual.size(), expected.size()) << op;
      for (size_t i = 0; i < actual.size(); ++i) EXPECT_THAT(actual[i], TensorNear(expected[i], 1e-12)) << op;
    }
  }
}

TEST(Optimizers, RefuseOneVariableAsTwoSlots) {
  const auto result = RunRecipe(
      [](Builder& builder, const Values& args) {
        const Value variable = NewVariable(builder, "v", args[0]);
        builder.Lower("ResourceApplyAdagrad", {variable, variable, args[0], args[0]},
                      {{"use_locking", true}});
        return Values{};
      },
      {Tensor::Scalar(1.0F)});
  EXPECT_THAT(result.status(), IsError(absl::StatusCode::kInvalidArgument, "are one variable"));
}

TEST(Variables, ScatterInOrderAndLeaveSnapshotsAlone) {
  const std::pair<const char*, std::vector<int64_t>> cases[] = {
      {"ScatterNdMax", {10, 25}}, {"ScatterNdMin", {10, 4}}, {"ScatterNdSub", {10, -9}}};
  for (const auto& test : cases) {
    const std::vector<Tensor> results = Results([&](Builder& builder, const Values& /*args*/) {
      const Value variable = NewVariable(builder, "v", IntsConst(builder, {10, 20}));
      const Value before = ReadVariable(variable, DType::kInt64);
      builder.Lower(test.first,
                    {variable, Reshape(IntsConst(builder, {1, 1}), {2, 1}), IntsConst(builder, {25, 4})});
      return Values{before, ReadVariable(variable, DType::kInt64)};
    });
    EXPECT_THAT(results, ElementsAre(TensorEq(Longs({10, 20})), TensorEq(Longs(test.second)))) << test.first;
  }
}

TEST(Variables, TheOldestOpHasNoScalarShape) {
  const std::vector<Tensor> results = Results([](Builder& builder, const Values& /*args*/) {
    const Value variable = builder.Lower("Variable", {}, {{"dtype", DType::kInt64}, {"shape", Shape{}}})[0];
    builder.Lower("Assign", {variable, IntsConst(builder, {1, 2})});
    return Values{ReadVariable(variable, DType::kInt64)};
  });
  EXPECT_THAT(results, ElementsAre(TensorEq(Longs({1, 2}))));
}

TEST(Variables, AReadFailsRatherThanBreakThePlannedShape) {
  const auto result = RunRecipe(
      [](Builder& builder, const Values& args) {
        const Value variable = NewVariable(builder, "v", IntsConst(builder, {1, 2}));
        builder.Lower("AssignVariableOp",
                      {variable, Range(IntScalar(builder, 0), args[0], IntScalar(builder, 1))});
        return Values{ReadVariable(variable, DType::kInt64)};
      },
      {Tensor::Scalar<int64_t>(3)});
  EXPECT_THAT(result.status(),
              IsError(absl::StatusCode::kInvalidArgument, "shape [2], but was assigned [3]"));
}

TEST(Mutexes, CanBeTakenAgainOnceConsumed) {
  const std::vector<Tensor> results = Results([](Builder& builder, const Values& /*args*/) {
    const Values mutex = builder.Lower("MutexV2", {});
    const Value counter = NewVariable(builder, "v", IntScalar(builder, 0));
    for (int i = 0; i < 2; ++i) {
      const Values lock = builder.Lower("MutexLock", mutex);
      AssignVariable(counter, ReadVariable(counter, DType::kInt64) + 1);
      builder.Lower("ConsumeMutexLock", lock);
    }
    return Values{ReadVariable(counter, DType::kInt64)};
  });
  EXPECT_THAT(results, ElementsAre(TensorEq(Tensor::Scalar<int64_t>(2))));
}

const Attrs& TextToLong() {
  static const Attrs kAttrs = {{"key_dtype", DType::kString},
                               {"value_dtype", DType::kInt64},
                               {"Tkeys", DType::kString},
                               {"Tvalues", DType::kInt64},
                               {"initial_num_buckets", 8}};
  return kAttrs;
}

Value Strings(Builder& builder, const Texts& texts) { return builder.Const(Tensor::Vector(texts)); }

// A dense table takes `reserved` keys: none, the empty one, or the deleted one too.
Value NewTable(Builder& builder, const std::string& op, int reserved) {
  Values keys;
  for (int i = 0; i < reserved; ++i) keys.push_back(builder.Const(Tensor::Scalar(std::string(i, 'x'))));
  return builder.Lower(op, keys, TextToLong())[0];
}

TEST(Tables, EveryKindImportsAndFinds) {
  const std::pair<std::string, int> kinds[] = {
      {"AnonymousHashTable", 0},        {"AnonymousMutableDenseHashTable", 2},
      {"AnonymousMutableHashTable", 0}, {"AnonymousMutableHashTableOfTensors", 0},
      {"MutableDenseHashTable", 1},     {"MutableHashTable", 0},
      {"MutableHashTableOfTensors", 0}};
  for (const auto& kind : kinds) {
    const std::vector<Tensor> results = Results([&](Builder& builder, const Values& /*args*/) {
      const Value table = NewTable(builder, kind.first, kind.second);
      builder.Lower("LookupTableImport", {table, Strings(builder, {"a", "b"}), IntsConst(builder, {1, 2})});
      return Values{
          builder.Lower("LookupTableFind", {table, Strings(builder, {"b", "c"}), IntScalar(builder, -1)})[0],
          builder.Lower("LookupTableSize", {table})[0]};
    });
    EXPECT_THAT(results, ElementsAre(TensorEq(Longs({2, -1})), TensorEq(Tensor::Scalar<int64_t>(2))))
        << kind.first;
  }
}

TEST(Tables, ADenseOneExportsTensorFlowsBucketsAndImportsThem) {
  const std::vector<Tensor> results = Results([](Builder& builder, const Values& /*args*/) {
    const Value table = NewTable(builder, "MutableDenseHashTableV2", 2);
    builder.Lower("LookupTableInsert",
                  {table, Strings(builder, {"a", "b", "cc", "d"}), IntsConst(builder, {0, 1, 2, 3})});
    const Values buckets = builder.Lower("LookupTableExport", {table}, TextToLong());
    const Value copy = NewTable(builder, "AnonymousMutableDenseHashTable", 2);
    builder.Lower("LookupTableImportV2", {copy, buckets[0], buckets[1]});
    builder.Lower("LookupTableRemoveV2", {copy, Strings(builder, {"b"})});
    return Values{buckets[0],
                  builder.Lower("LookupTableFindV2",
                                {copy, Strings(builder, {"a", "b", "cc", "d"}), IntScalar(builder, -1)})[0]};
  });
  EXPECT_THAT(results,
              ElementsAre(TensorEq(MakeTensor<std::string>({8, 1}, {"", "", "b", "d", "a", "", "", "cc"})),
                          TensorEq(Longs({0, -1, 2, 3}))));
}

TEST(Tables, LoadingAFileTwiceIsHarmless) {
  const std::string path = testing::TempDir() + "runnel_vocabulary.txt";
  std::ofstream(path) << "cat\r\ndog";
  const std::vector<Tensor> results = Results([&](Builder& builder, const Values& /*args*/) {
    const Value table = NewTable(builder, "HashTable", 0);
    for (int i = 0; i < 2; ++i) {
      builder.Lower("InitializeTableFromTextFile", {table, builder.Const(Tensor::Scalar(path))},
                    {{"key_index", -2}, {"value_index", -1}});
    }
    return builder.Lower("LookupTableFind",
                         {table, Strings(builder, {"dog", "cat", "cow"}), IntScalar(builder, -1)});
  });
  std::remove(path.c_str());
  EXPECT_THAT(results, ElementsAre(TensorEq(Longs({1, 0, -1}))));
}

// Two threads update one variable many times, and its mean must show every update.
float MeanAfterUpdates(const std::function<void(Value handle, Value thread, Value step)>& update) {
  constexpr int kSteps = 2000;
  const std::shared_ptr<Session> session = MakeSession();
  const auto handle_in = [](Builder& builder) {
    return builder.Lower("VarHandleOp", {},
                         {{"dtype", DType::kFloat32}, {"shape", Shape{2, kSteps}}, {"shared_name", "v"}})[0];
  };
  const auto run = [&](const Recipe& recipe) { return Callable(session, recipe).Run({}).value(); };
  run([&](Builder& builder, const Values& /*args*/) {
    AssignVariable(handle_in(builder), builder.Const(Tensor::Zeros(DType::kFloat32, {2, kSteps}).value()));
    return Values();
  });
  const Callable step(session, [&](Builder& builder, const Values& args) {
    update(handle_in(builder), args[0], args[1]);
    return Values();
  });
  const auto work = [&](int thread) {
    for (int i = 0; i < kSteps; ++i)
      ASSERT_TRUE(step.Run(std::vector{Tensor::Scalar(thread), Tensor::Scalar(i)}).ok());
  };
  std::thread other(work, 1);
  work(0);
  other.join();
  return *run([&](Builder& builder, const Values& /*args*/) {
            return Values{
                Reduce(ReduceKind::kMean, ReadVariable(handle_in(builder), DType::kFloat32), {0, 1})};
          })[0]
              .data<float>();
}

TEST(ConcurrentUpdates, NoSliceAssignmentIsLost) {
  const auto set_one = [](Value handle, Value thread, Value step) {
    Builder& builder = handle.builder();
    const Value begin = Stack({thread, step});
    builder.Lower("ResourceStridedSliceAssign",
                  {handle, begin, begin + 1, OnesLike(begin), builder.Const(Tensor::Scalar(1.0F))});
  };
  EXPECT_EQ(MeanAfterUpdates(set_one), 1);
}

TEST(ConcurrentUpdates, NoOptimizerStepIsLost) {
  const auto descend = [](Value handle, Value /*thread*/, Value /*step*/) {
    const Value rate = handle.builder().Const(Tensor::Scalar(1.0F));
    handle.builder().Lower("ResourceApplyGradientDescent",
                           {handle, rate, Fill(IntsConst(handle.builder(), {2, 2000}), -rate)});
  };
  EXPECT_EQ(MeanAfterUpdates(descend), 4000);
}

TEST(Tables, FillingOneLooksAtTheDeadline) {
  const std::shared_ptr<Session> session = MakeSession();
  Context late(session->environment(), {.deadline = std::chrono::steady_clock::now()});
  Table table({.name = "t", .key_dtype = DType::kInt64, .value_dtype = DType::kInt64});
  const Tensor zeros = Tensor::Zeros(DType::kInt64, {100'000}).value();
  EXPECT_THAT(table.Import(late, zeros, zeros), IsError(absl::StatusCode::kDeadlineExceeded));
  EXPECT_FALSE(table.initialized());
}

}  // namespace
}  // namespace runnel
