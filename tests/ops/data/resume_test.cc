// A resumed or divided pass equals an unbroken one, or is refused.
#include <algorithm>
#include <set>

#include "absl/cleanup/cleanup.h"
#include "ops/data/datasets.h"
#include "support/scratch.h"

namespace runnel {
namespace {

namespace fs = std::filesystem;
using absl::StatusCode;
using testing::ElementsAre;

Dataset Exported(const std::string& name) { return Dataset::Load("tests/exports/" + name + ".pb").value(); }

class Resuming : public testing::Test {
 protected:
  static std::string StateAfter(const Dataset& dataset, size_t count) {
    Iterator iterator = dataset.Iterate().value();
    Read(iterator, count);
    return iterator.Save().value();
  }
  static Iterator From(const Dataset& dataset, const std::string& state) {
    Iterator iterator = dataset.Iterate().value();
    EXPECT_EQ(iterator.Restore(state), absl::OkStatus());
    return iterator;
  }
  // Finishes from one state, and then stops early from the same one.
  static void ResumeTwice(const Dataset& dataset) {
    const std::string state = StateAfter(dataset, 3);
    Iterator first = From(dataset, state), second = From(dataset, state);
    EXPECT_EQ(Read(first).size(), 7);
    EXPECT_THAT(Read(second, 2), ElementsAre("3", "4"));
    EXPECT_TRUE(second.Save().ok());
  }
  std::vector<std::string> Parts(const std::string& pattern) const {
    return FileSystem().Match(folder_ / pattern).value();
  }

  const ScratchFolder folder_;
  const SessionOptions writable_ = {.allow_write = {folder_.path()}};
};

TEST_F(Resuming, FunctionsGoOnWithTheirState) {
  const Dataset traced = Dataset::Range(9).Map(
      [](Expr<int64_t> i) {
        return CallOp<float>("RandomUniform", {i.Constant(Tensor::Vector<int32_t>({2}))},
                             {{"dtype", DType::kFloat32}, {"seed", 1}});
      },
      2);
  for (const Dataset& dataset : {Exported("seeded_map"), Exported("keras_noise"), Exported("counting_map"),
                                 Exported("seeded_flat_map"), Exported("seeded_interleave"), traced}) {
    const Texts unbroken = Read(dataset.WithOptions({.threads = 1}));
    ASSERT_GT(std::set(unbroken.begin(), unbroken.end()).size(), 3);
    for (const size_t stop : {0, 1, 5, 8}) {
      EXPECT_EQ(ReadWithRestart(dataset, stop, {.threads = 4}, {.threads = 1}), unbroken) << stop;
      EXPECT_EQ(ReadWithRestart(dataset, stop, {.threads = 1}, {.threads = 4, .optimize = false}), unbroken)
          << stop;
    }
  }
}

TEST_F(Resuming, AnUnseededStreamGoesOnToo) {
  Iterator first = Exported("unseeded_filter").Iterate().value();
  Read(first, 3);
  Iterator second = From(Exported("unseeded_filter"), first.Save().value());
  EXPECT_EQ(Read(second), Read(first));
}

TEST_F(Resuming, TwiceLeavesACacheWhole) {
  const Dataset cached = Dataset::Range(10).Cache(folder_ / "c").WithOptions(writable_);
  ResumeTwice(cached);
  EXPECT_EQ(Read(cached), Read(Dataset::Range(10)));
}

TEST_F(Resuming, TwiceLeavesASnapshotWholeAndALostPartIsNoticed) {
  const fs::path home = fs::current_path();
  const absl::Cleanup go_back = [&] { fs::current_path(home); };
  fs::current_path(folder_.path());
  const Dataset snapshot = Dataset::Load(home / "tests/exports/snapshot.pb").value();
  ResumeTwice(snapshot);
  EXPECT_THAT(Read(snapshot), testing::UnorderedElementsAreArray(Read(Dataset::Range(10))));
  for (const std::string& part : Parts("snapshot/*/*/00000001.shard/00000001.snapshot")) fs::remove(part);
  EXPECT_THAT(Read(snapshot.WithOptions({})), testing::Contains("DATA_LOSS"));
}

TEST_F(Resuming, ACacheIsHeldToItsCountAndDtypes) {
  const auto cached = [&](const Dataset& input, const char* name) {
    return Read(input.Cache(folder_ / name).WithOptions(writable_));
  };
  cached(Dataset::Range(3), "long");
  cached(Dataset::Range(2), "short");
  EXPECT_THAT(cached(Dataset::FromTensors({Tensor::Scalar(1.5F)}), "long"),
              ElementsAre("FAILED_PRECONDITION"));
  fs::copy_file(Parts("short*.snapshot").at(0), Parts("long*.snapshot").at(0),
                fs::copy_options::overwrite_existing);
  EXPECT_THAT(cached(Dataset::Range(3), "long"), ElementsAre("0", "1", "DATA_LOSS"));
}

TEST_F(Resuming, InAFileThatHasChangedIsRefused) {
  const Dataset lines = Dataset::TextLines({folder_.Write("a", "one\ntwo\nthree\n")});
  const std::string state = StateAfter(lines, 1);
  folder_.Write("a", "three\none\ntwo\n");
  EXPECT_THAT(lines.Iterate()->Restore(state), IsError(StatusCode::kFailedPrecondition, "has changed"));
  folder_.Write("a", "one\ntwo\nthree\n");
  Iterator copy = From(lines, state);
  EXPECT_THAT(Read(copy), ElementsAre("\"two\"", "\"three\""));
}

TEST_F(Resuming, FromTheSecondVersionOfAState) {
  const Texts all = Read(Exported("keras_noise"));
  Iterator iterator = Exported("keras_noise").Iterate().value();
  ASSERT_EQ(iterator.RestoreFromFile("tests/ops/data/fixtures/iterator_state_v2"), absl::OkStatus());
  EXPECT_EQ(Read(iterator), Texts(all.begin() + 8, all.end()));
}

TEST(Shares, AgreeOnWhatFunctionsDrawWithoutSeeds) {
  const auto together = [](const Dataset& whole, int ranks) {
    Texts all;
    for (int rank = 0; rank < ranks; ++rank)
      std::ranges::copy(Read(whole.Share(rank, ranks)), std::back_inserter(all));
    std::sort(all.begin(), all.end());
    return all;
  };
  EXPECT_EQ(together(Exported("inner_shuffle"), 3), together(Dataset::Range(100), 1));
  EXPECT_EQ(together(Exported("unseeded_filter"), 3), together(Exported("unseeded_filter"), 1));
  const Dataset traced = Dataset::Range(100).Filter([](Expr<int64_t> i) {
    return CallOp<float>("RandomUniform", {i.Constant(Tensor::Vector<int32_t>({}))},
                         {{"dtype", DType::kFloat32}}) < 0.5F;
  });
  EXPECT_EQ(together(traced, 3), together(traced, 1));
  EXPECT_NE(Read(traced.WithOptions({})), Read(traced.WithOptions({})));
}

}  // namespace
}  // namespace runnel
