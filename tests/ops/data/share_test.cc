// Dividing a pipeline among ranks.
#include <fstream>

#include "ops/data/datasets.h"

namespace runnel {
namespace {

using testing::ElementsAre;
using testing::UnorderedElementsAreArray;

// File i has i + 1 lines, which no other has.
Dataset NumberedLines(int files) {
  const std::string folder = TestFolder();
  std::vector<std::string> paths;
  for (int file = 0; file < files; ++file) {
    std::ofstream out(paths.emplace_back(Cat(folder, "/", file)));
    for (int line = 0; line <= file; ++line) out << file << line << '\n';
  }
  return Dataset::TextLines(paths);
}

TEST(Share, TheRanksSeeEachRowOnce) {
  const Dataset lines = NumberedLines(3), numbers = Dataset::Range(11);
  for (const Dataset& whole :
       {numbers.Batch(4), numbers.Shuffle(5).Batch(3), lines.Batch(4), lines.Shuffle(4).Batch(2).Repeat(2),
        lines.Take(4).Batch(3), lines.Skip(1).Batch(1), lines.Batch(4, /*drop_remainder=*/true)}) {
    for (int64_t ranks = 1; ranks <= 5; ++ranks) {
      Texts by_elements, by_rows;
      for (int64_t rank = 0; rank < ranks; ++rank) {
        for (const std::string& row : Read(whole.Share(rank, ranks).Unbatch())) by_elements.push_back(row);
        for (const std::string& row : Read(whole.ShareOfBatches(rank, ranks).Unbatch()))
          by_rows.push_back(row);
      }
      EXPECT_THAT(by_elements, UnorderedElementsAreArray(Read(whole.Unbatch()))) << ranks;
      EXPECT_THAT(by_rows, UnorderedElementsAreArray(by_elements)) << ranks;
    }
  }
}

TEST(Share, GoesByFilesWhereThereAreEnough) {
  EXPECT_EQ(Read(NumberedLines(3).Share(1, 2)), Read(NumberedLines(2).Skip(1)));
  EXPECT_EQ(Read(NumberedLines(3).Share(1, 4)), Read(NumberedLines(3).Shard(4, 1)));
}

TEST(Share, TheLastPartsOfABatchMayBeEmpty) {
  const Dataset batches = Dataset::Range(6).Batch(5);
  EXPECT_THAT(Read(batches.ShareOfBatches(0, 2)), ElementsAre("[0 1 2]", "[5]"));
  EXPECT_THAT(Read(batches.ShareOfBatches(1, 2)), ElementsAre("[3 4]", "[]"));
}

TEST(Share, RefusesWhatCannotBeDivided) {
  EXPECT_THAT(Dataset::Range(3).Share(2, 2).Iterate().status(),
              IsError(absl::StatusCode::kInvalidArgument, "no rank 2 of 2"));
  EXPECT_THAT(Dataset::Range(3).ShareOfBatches(0, 2).Iterate().status(),
              IsError(absl::StatusCode::kInvalidArgument, "not batches"));
}

}  // namespace
}  // namespace runnel
