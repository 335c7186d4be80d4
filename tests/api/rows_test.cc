#include "runnel/rows.h"

#include <gmock/gmock.h>

#include "core/status.h"
#include "runnel/dataset.h"
#include "runnel/testing.h"
#include "support/scratch.h"

namespace runnel {
namespace {

const TensorInfo kNumbers = {"x", "", DType::kInt32, {Shape::kUnknown}};

TEST(Rows, AreADatasetWhoseBadRowsAreErrors) {
  const ScratchFolder folder;
  const std::string path = folder.Write("a.csv", "id,X\n007,1\n008,two\n009,3\n010,4\n");
  Iterator pass =
      Dataset::Rows({path}, {kNumbers}, {.keep = {"id"}, .batch_size = 2}).Prefetch().Iterate().value();
  EXPECT_EQ(pass.types()[1].name, "id");
  EXPECT_THAT(pass.Next().status(), IsError(absl::StatusCode::kInvalidArgument, "a.csv: line 3: column X"));
  const Element first = *pass.Next().value();
  EXPECT_THAT(first[0], TensorEq(Tensor::Vector<int32_t>({1, 3})));
  EXPECT_THAT(first[1], TensorEq(Tensor::Vector<std::string>({"007", "009"})));
  EXPECT_THAT((*pass.Next().value())[0], TensorEq(Tensor::Vector<int32_t>({4})));
  EXPECT_FALSE(pass.Next().value().has_value());
}

TEST(Rows, GoOnFromEverySavedPosition) {
  const ScratchFolder folder;
  std::string lines;
  for (int i = 0; i < 70; ++i) lines += Cat(R"({"x": )", i, "}\n");
  const Dataset rows = Dataset::Rows({folder.Write("a.jsonl", lines), folder.Write("b.csv", "x\n70\n71\n")},
                                     {kNumbers}, {.batch_size = 10});
  std::string state = rows.Iterate().value().Save().value(), within_first;
  for (int32_t next = 0; next < 72; next += 10) {
    Iterator pass = rows.Iterate().value();
    ASSERT_TRUE(pass.Restore(state).ok());
    ASSERT_EQ(pass.Save().value(), state);
    EXPECT_EQ(*(*pass.Next().value())[0].data<int32_t>(), next);
    state = pass.Save().value();
    if (next == 0) within_first = state;
  }
  folder.Write("a.jsonl", lines + lines);
  EXPECT_THAT(rows.Iterate().value().Restore(within_first),
              IsError(absl::StatusCode::kFailedPrecondition, "has changed"));
}

}  // namespace
}  // namespace runnel

#include "support/graphs.h"