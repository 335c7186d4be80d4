// The public API, and properties that hold for any pipeline.
#include <atomic>
#include <numeric>
#include <random>
#include <thread>

#include "ops/data/datasets.h"

namespace runnel {
namespace {

using absl::StatusCode;
using testing::ElementsAre;
using Rows = std::vector<int64_t>;

const SessionOptions kPlain = {.threads = 1, .optimize = false};
const SessionOptions kFast = {.threads = 4};

// Costs enough for other threads to be given it.
int64_t Slow(int64_t x) {
  std::this_thread::sleep_for(std::chrono::microseconds(20 + x % 3 * 40));
  return x;
}

TEST(Dataset, IteratesWithRangeFor) {
  const Dataset dataset = Dataset::Range(10).Batch(4).Rebatch({1, 2});
  Texts texts;
  for (const absl::StatusOr<Element>& element : dataset) texts.push_back(TextOf(element));
  EXPECT_THAT(texts, ElementsAre("[0]", "[1 2]", "[3]", "[4 5]", "[6]", "[7 8]", "[9]"));
  EXPECT_EQ(dataset.Cardinality().value(), 7);
}

TEST(Dataset, AnErrorIsTheLastItemOfARangeFor) {
  const auto all = [](const Dataset& dataset) {
    Texts texts;
    for (const absl::StatusOr<Element>& element : dataset) texts.push_back(TextOf(element));
    return texts;
  };
  EXPECT_THAT(all(Dataset::Range(2, -2, -1).Map([](Expr<int64_t> i) { return 6 / i; })),
              ElementsAre("3", "6", "INVALID_ARGUMENT"));
  EXPECT_THAT(all(Dataset::Range(2).Batch(0)), ElementsAre("INVALID_ARGUMENT"));
  EXPECT_THAT(all(Dataset::Range(2).Map([](float x) { return x; })), ElementsAre("INVALID_ARGUMENT"));
  EXPECT_THAT(all(Dataset::Range(2).Map([](Expr<float> x) { return x; })), ElementsAre("INVALID_ARGUMENT"));
  EXPECT_THAT(all(Dataset::Range(2).Map([](int64_t) -> bool { throw std::runtime_error("no"); })),
              ElementsAre("UNKNOWN"));
}

TEST(Dataset, TracesGraphs) {
  const Dataset dataset =
      Dataset::Zip(
          {Dataset::Range(4), Dataset::FromSlices({Tensor::Vector<std::string>({"a", "bb", "", "ccc"})})})
          .Filter([](Expr<int64_t> i, const Symbol& /*word*/) { return i % 3 == 0 || !(i != 1); })
          .Map([](Expr<int64_t> i, Expr<std::string> word) {
            const Expr<float> half = i.Cast<float>() / 2;
            return std::tuple(half.Where(half > 0, -1), CallOp<int32_t>("StringLength", {word}),
                              word + std::string("!"));
          });
  EXPECT_THAT(Read(dataset), ElementsAre("-1 1 \"a!\"", "0.5 2 \"bb!\"", "1.5 3 \"ccc!\""));
  const StageInfo info = dataset.Batch(2, true).Describe().value();
  EXPECT_EQ(info.kind, "Batch");
  EXPECT_EQ(info.arguments, "batch_size=2, drop_remainder=true");
  EXPECT_EQ(info.types[0].dtype, DType::kFloat32);
  EXPECT_EQ(info.types[0].shape, Shape({2}));
  EXPECT_EQ(info.inputs[0].inputs[0].inputs[0].inputs.size(), 2);
}

TEST(Dataset, RefusesASymbolFromAnEndedTrace) {
  std::optional<Expr<int64_t>> kept;
  ASSERT_TRUE(Dataset::Range(1).Map([&](Expr<int64_t> i) { return *(kept = i); }).Cardinality().ok());
  EXPECT_THAT(Dataset::Range(1).Map([&](Expr<int64_t> i) { return i + *kept; }).Cardinality().status(),
              IsError(StatusCode::kInvalidArgument, "after its trace ended"));
}

TEST(Dataset, PadsBatches) {
  const Dataset ranges = Dataset::Range(1, 4).Map([](Expr<int64_t> n) {
    return CallOp<int64_t>("Range", {n - n, n, n / n}) + 1;
  });
  EXPECT_THAT(Read(ranges.PaddedBatch(2)), ElementsAre("[1 0 1 2]", "[1 2 3]"));
}

// What rebatching means: all the rows in order, dealt out to the sizes in turn.
Texts ModelRebatch(int64_t rows, const Rows& sizes, bool drop_remainder) {
  Texts texts;
  for (int64_t next = 0, pull = 0;; ++pull) {
    const int64_t size = sizes[pull % sizes.size()], count = std::min(size, rows - next);
    if (count < size && (count == 0 || drop_remainder)) return texts;
    Rows batch(count);
    std::iota(batch.begin(), batch.end(), next);
    texts.push_back(TextOf(Element{Tensor::Vector(batch)}));
    next += count;
    if (count < size) return texts;
  }
}

TEST(Rebatch, MatchesAModelWhereverItIsStopped) {
  std::mt19937 random(1);
  const auto below = [&](int64_t limit) { return static_cast<int64_t>(random() % limit); };
  for (int trial = 0; trial < 150; ++trial) {
    int64_t rows = 0;
    Dataset batches = Dataset::Range(0).Batch(1);
    for (int64_t part = below(4); part > 0; --part) {
      const int64_t count = below(12);
      const Dataset numbers = Dataset::Range(rows, rows + count);
      batches = batches.Concatenate(count == 0 ? Dataset::FromTensors({Tensor::Vector(Rows())})
                                               : numbers.Batch(1 + below(6)));
      rows += count;
    }
    Rows sizes(1 + below(4));
    for (int64_t& size : sizes) size = below(6);
    sizes[below(std::ssize(sizes))] += 1;
    const bool drop_remainder = below(2) == 1;
    SCOPED_TRACE(Cat("trial ", trial, ": ", rows, " rows into ", sizes));

    const Dataset dataset = batches.Rebatch(sizes, drop_remainder);
    const Texts expected = ModelRebatch(rows, sizes, drop_remainder);
    EXPECT_EQ(dataset.Cardinality().value(), expected.size());
    for (size_t stop = 0; stop <= expected.size() + 1; ++stop) {
      ASSERT_EQ(ReadWithRestart(dataset, stop, kPlain, kPlain), expected) << "stopped at " << stop;
    }
  }
}

TEST(Rebatch, CopiesNothingWithinOneBatch) {
  const Tensor rows = RandomTensor(DType::kFloat32, {5, 3}, 1);
  Iterator iterator = Dataset::FromTensors({rows}).Rebatch({2}).Iterate().value();
  for (int64_t start : {0, 2, 4})
    EXPECT_EQ(iterator.Next().value()->at(0).data<float>(), rows.data<float>() + start * 3);
}

TEST(Rebatch, RefusesBadSizesAndRowsOfAnotherShape) {
  const Dataset batches = Dataset::Range(4).Batch(2);
  EXPECT_THAT(batches.Rebatch({}).Iterate().status(),
              IsError(StatusCode::kInvalidArgument, "must not be empty"));
  EXPECT_THAT(batches.Rebatch({1, -1}).Iterate().status(), IsError(StatusCode::kInvalidArgument, "[1,-1]"));
  const auto zeros = [](Shape shape) { return Dataset::FromTensors({*Tensor::Zeros(DType::kInt32, shape)}); };
  EXPECT_THAT(zeros({1, 2, 3}).Concatenate(zeros({1, 3, 2})).Rebatch({2}).Iterate()->Next().status(),
              IsError(StatusCode::kFailedPrecondition, "int32[2,3] and row 1 is int32[3,2]"));
}

TEST(Cardinality, IsExactWhereTheRowsFollowFromTheGraph) {
  const Dataset batches = Dataset::Range(23).Batch(5);
  const Dataset doubled = batches.Map([](Expr<int64_t> x) {
    return CallOp<int64_t>("Tile", {x, x.Constant(Tensor::Vector<int32_t>({2}))});
  });
  int number = 0;
  for (const Dataset& input :
       {batches.Take(3), batches.Skip(2), batches.Repeat(3).Skip(4).Take(7), batches.Repeat().Take(12),
        batches.Shuffle(9, 1), batches.Shard(2, 0), batches.Shard(3, 2), batches.Rebatch({4, 0, 1}).Skip(3),
        batches.Cache().Prefetch(), doubled, Dataset::Zip({batches, batches}),
        Dataset::Range(1).Repeat().Batch(3).Take(4)}) {
    SCOPED_TRACE(number++);
    for (const Dataset& dataset : {input.Rebatch({2, 0, 1}), input.Rebatch({4}, true), input.Unbatch()}) {
      EXPECT_EQ(dataset.Cardinality().value(), Read(dataset).size());
    }
  }
  EXPECT_EQ(batches.Shuffle(9).Take(2).Rebatch({1}).Cardinality().value(), kUnknownCardinality);
  EXPECT_EQ(Dataset::Range(INT64_MAX).Repeat(2).Cardinality().value(), kUnknownCardinality);
  EXPECT_EQ(Dataset::Range(INT64_MIN, INT64_MAX).Cardinality().value(), kUnknownCardinality);
}

// Scalars in, scalars out. One stage fails on some elements.
Dataset RandomStage(const Dataset& input, std::mt19937& random, bool& may_fail) {
  const auto n = static_cast<int64_t>(1 + random() % 5);
  switch (random() % 15) {
    case 0:
      return input.Map([n](Expr<int64_t> x) { return x * n + 1; });
    case 1:
      return input.Map([n](Expr<int64_t> x) { return x % 17 - n; }, kAutotune);
    case 2:
      may_fail = true;
      return input.Map([n](Expr<int64_t> x) { return 100 / (x % (n + 3)); });
    case 3:
      return input.Filter([n](Expr<int64_t> x) { return x % (n + 1) != 0; });
    case 4:
      return input.Map(Slow, n == 1 ? kAutotune : n);
    case 5:
      return input.Map(Slow).Prefetch(n == 1 ? kAutotune : n);
    case 6:
      return input.Batch(n).Unbatch();
    case 7:
      return input.Batch(2 * n, true).Rebatch({n, 0, 2}).Unbatch();
    case 8:
      return input.Shuffle(2 * n, n);
    case 9:
      return input.Repeat(2);
    case 10:
      return input.Skip(n);
    case 11:
      return input.Shard(2, n % 2);
    case 12:
      return input.Cache();
    case 13:
      return input.Concatenate(Dataset::Range(n));
    default:
      return Dataset::Zip({input, Dataset::Range(n).Repeat()}).Map([](Expr<int64_t> a, Expr<int64_t> b) {
        return a + b;
      });
  }
}

TEST(AnyPipeline, IsTheSameWithAnyOptionsAndAcrossARestart) {
  std::mt19937 random(2);
  for (int trial = 0; trial < 80; ++trial) {
    SCOPED_TRACE(trial);
    bool may_fail = false;
    Dataset dataset = Dataset::Range(static_cast<int64_t>(random() % 30));
    for (auto stages = 2 + random() % 5; stages > 0; --stages)
      dataset = RandomStage(dataset, random, may_fail);
    if (trial % 2 == 0) dataset = dataset.Batch(4);
    const Texts expected = Read(dataset.WithOptions(kPlain));
    EXPECT_EQ(Read(dataset.WithOptions(kFast)), expected);
    if (const int64_t size = dataset.Cardinality().value(); size != kUnknownCardinality && !may_fail) {
      EXPECT_EQ(size, expected.size());
    }
    EXPECT_EQ(ReadWithRestart(dataset, random() % (expected.size() + 1), kFast, kPlain), expected);
    EXPECT_EQ(ReadWithRestart(dataset, random() % (expected.size() + 1), kPlain, kFast), expected);
    EXPECT_EQ(ReadWithRestart(dataset, random() % (expected.size() + 1), kFast, kFast), expected);
  }
}

TEST(Blocks, GiveWhatSingleElementsGive) {
  const Dataset rows =
      Dataset::Zip({Dataset::FromSlices({RandomTensor(DType::kInt32, {9, 4}, 1, -9, 9)}), Dataset::Range(9)});
  const Dataset dataset =
      rows.Map([](Expr<int32_t> row, Expr<int64_t> i) {
            const auto ints = [&](int32_t value) { return row.Constant(Tensor::Vector<int32_t>({value})); };
            const Expr<int32_t> tail = CallOp<int32_t>("Slice", {row, ints(1), ints(-1)}) * i.Cast<int32_t>();
            return std::tuple(CallOp<int32_t>("Pack", {tail, -tail}), ints(7), i);
          })
          .Batch(4);
  EXPECT_EQ(Read(dataset.WithOptions(kFast)), Read(dataset.WithOptions(kPlain)));
  EXPECT_EQ(Read(dataset).size(), 3);
}

TEST(Fusion, KeepsTheErrorOfADroppedComponent) {
  const Dataset dataset = Dataset::Range(3)
                              .Map([](Expr<int64_t> i) { return std::tuple(i, 1 / (i - 1)); })
                              .Map([](Expr<int64_t> i, const Symbol& /*dropped*/) { return i; });
  EXPECT_THAT(Read(dataset), ElementsAre("0", "INVALID_ARGUMENT", "2"));
  EXPECT_THAT(Read(dataset.Batch(3)), ElementsAre("INVALID_ARGUMENT", "[2]"));
}

TEST(Threads, AParallelMapRunsCallsAtOnce) {
  if (std::thread::hardware_concurrency() < 2) GTEST_SKIP() << "there is one processor";
  std::atomic<int> running = 0;
  std::atomic<bool> overlapped = false;
  const auto work = [&](int64_t x) {
    if (++running > 1) overlapped = true;
    Slow(x);
    --running;
    return !overlapped;
  };
  Iterator iterator = Dataset::Range(1'000'000).Map(work, 2).WithOptions(kFast).Iterate().value();
  while (!overlapped && iterator.Next().value()) {
  }
  EXPECT_TRUE(overlapped);
}

TEST(Threads, OneThreadMeansTheCallers) {
  const auto is_caller = [caller = std::this_thread::get_id()](int64_t x) {
    return Slow(x) >= 0 && std::this_thread::get_id() == caller;
  };
  EXPECT_THAT(Read(Dataset::Range(50).Map(is_caller, kAutotune).Prefetch().WithOptions({.threads = 1})),
              testing::Each("true"));
}

TEST(Threads, WorkAheadThatNeverEndsBlocksNothing) {
  const Dataset dataset = Dataset::Range(INT64_MAX)
                              .Filter([](int64_t x) { return x < 8; })
                              .Map(Slow, kAutotune)
                              .Batch(2)
                              .Prefetch();
  Iterator iterator = dataset.WithOptions(kFast).Iterate().value();
  EXPECT_THAT(Read(iterator, 3), ElementsAre("[0 1]", "[2 3]", "[4 5]"));
  const std::string state = iterator.Save().value();
  EXPECT_THAT(Read(iterator, 1), ElementsAre("[6 7]"));
  const RunOptions soon = {.deadline = std::chrono::steady_clock::now() + std::chrono::milliseconds(20)};
  EXPECT_THAT(iterator.Next(soon).status(), IsError(StatusCode::kDeadlineExceeded));
  ASSERT_EQ(iterator.Restore(state), absl::OkStatus());
  EXPECT_THAT(Read(iterator, 1), ElementsAre("[6 7]"));
}

TEST(Threads, ACancelledReadLosesNothing) {
  std::atomic<bool> cancel = false;
  const auto cancelling = [&](int64_t x) {
    if (Slow(x) % 7 == 3) cancel = true;
    return x % 5 != 0;
  };
  const Dataset dataset =
      Dataset::Range(200).Filter(cancelling).Shuffle(5, 1).Map(Slow, 3).Batch(6).Rebatch({4}).Prefetch(2);
  const Texts expected = Read(dataset.WithOptions(kPlain));
  for (const SessionOptions& options : {kPlain, kFast}) {
    Iterator iterator = dataset.WithOptions(options).Iterate().value();
    Texts texts;
    while (true) {
      cancel = false;
      const absl::StatusOr<std::optional<Element>> next = iterator.Next({.cancel = &cancel});
      if (next.ok() && !*next) break;
      if (next.ok()) texts.push_back(TextOf(**next));
    }
    EXPECT_EQ(texts, expected);
  }
}

TEST(Threads, AnIteratorMayEndAtAnyTimeOnAnyThread) {
  const Dataset dataset = Dataset::Range(9).Repeat().Map(Slow, kAutotune).Prefetch(4).Batch(2).Prefetch();
  for (size_t stop = 0; stop < 12; ++stop) {
    Iterator iterator = dataset.WithOptions(kFast).Iterate().value();
    EXPECT_EQ(Read(iterator, stop).size(), stop);
    std::thread([last = std::move(iterator)] {}).join();
  }
}

TEST(Memory, AStreamFarLargerThanTheBudgetFits) {
  constexpr int64_t kBudget = 1 << 20, kElements = 2000;
  const Dataset dataset = Dataset::FromTensors({RandomTensor(DType::kFloat32, {4096}, 1)})
                              .Repeat(kElements)
                              .Map([](Expr<float> x) { return x + 1; }, kAutotune)
                              .Shuffle(4)
                              .Batch(2)
                              .Prefetch(kElements);
  int64_t batches = 0;
  for (const absl::StatusOr<Element>& element : dataset.WithOptions({.threads = 4, .max_memory = kBudget})) {
    ASSERT_EQ(element.status(), absl::OkStatus());
    ++batches;
  }
  EXPECT_EQ(batches, kElements / 2);
}

}  // namespace
}  // namespace runnel
