#include <cmath>
#include <limits>
#include <set>
#include <thread>

#include "core/elements.h"
#include "core/storage.h"
#include "core/variable.h"
#include "support/graphs.h"

namespace runnel {
namespace {

using enum absl::StatusCode;

TEST(Halves, EveryFloat16SurvivesFloat) {
  for (int bits = 0; bits <= 0xffff; ++bits) {
    Float16 half{};
    half.bits = static_cast<uint16_t>(bits);
    const auto wide = static_cast<float>(half);
    ASSERT_EQ(std::isnan(wide), (bits & 0x7fff) > 0x7c00);
    if (!std::isnan(wide)) {
      ASSERT_EQ(Float16(wide).bits, bits);
    }
  }
}

TEST(Halves, TiesRoundToEven) {
  EXPECT_EQ(static_cast<float>(Float16(2049.0F)), 2048);
  EXPECT_EQ(static_cast<float>(Float16(2051.0F)), 2052);
  EXPECT_EQ(static_cast<float>(Float16(65519.0F)), 65504);
  EXPECT_TRUE(std::isinf(static_cast<float>(Float16(65520.0F))));
  EXPECT_EQ(static_cast<float>(BFloat16(257.0F)), 256);
  EXPECT_EQ(static_cast<float>(BFloat16(259.0F)), 260);
}

TEST(Shapes, HighRanksCopyAndGrow) {
  Shape shape;
  for (int size = 1; size <= 9; ++size) shape.push_back(size);
  Shape copy = shape;
  copy[8] = 1;
  EXPECT_EQ(shape.num_elements(), 362880);
  EXPECT_EQ(copy.ToString(), "[1,2,3,4,5,6,7,8,1]");
}

TEST(Shapes, PartialOnesCombine) {
  EXPECT_EQ(*Broadcast({-1, 1, 3}, {4, -1}), Shape({-1, 4, 3}));
  EXPECT_EQ(*Broadcast({1}, {-1}), Shape({-1}));
  EXPECT_THAT(Broadcast({2}, {3}).status(), IsError(kInvalidArgument, "[2] and [3]"));
  EXPECT_EQ(*Merge({-1, 2}, {3, -1}), Shape({3, 2}));
  EXPECT_EQ(Relax({3, 2}, {4, 2}), Shape({-1, 2}));
  EXPECT_EQ(Relax({3}, {3, 1}), Shape::UnknownRank());
  EXPECT_FALSE(Refines({-1}, {3}));
}

TEST(Tensors, SizesThatOverflowAreRefused) {
  EXPECT_THAT(Tensor::Zeros(DType::kFloat32, {int64_t{1} << 40, int64_t{1} << 40}).status(),
              IsError(kResourceExhausted));
  EXPECT_THAT(Tensor::Zeros(DType::kFloat32, {-1}).status(), IsError(kInvalidArgument));
}

TEST(Tensors, BorrowedMemoryIsNeverExclusiveAndIsReleasedLast) {
  auto values = std::make_shared<std::vector<float>>(4, 2.0F);
  Tensor row;
  {
    const Tensor whole = *Tensor::Borrow(DType::kFloat32, {2, 2}, std::as_bytes(std::span(*values)), values);
    row = RowOf(whole, 1);
  }
  EXPECT_EQ(row.data<float>(), values->data() + 2);
  EXPECT_FALSE(row.is_exclusive());
  EXPECT_EQ(values.use_count(), 2);
  row = Tensor();
  EXPECT_EQ(values.use_count(), 1);
}

TEST(Allocator, HoldsItsBudgetAndReusesBlocks) {
  Allocator::Owner allocator = Allocator::Create(1 << 20);
  const auto allocate = [&](int64_t bytes) {
    return TensorStorage::Allocate(allocator.get(), DType::kUInt8, {bytes});
  };
  Tensor first = *allocate(600'000);
  const void* address = first.data<uint8_t>();
  EXPECT_THAT(allocate(600'000).status(), IsError(kResourceExhausted, "memory limit of 1048576"));
  first = Tensor();
  EXPECT_EQ(allocator->used(), 0);
  Tensor second = *allocate(600'000);
  EXPECT_EQ(second.data<uint8_t>(), address);
  allocator.reset();
  second.mutable_data<uint8_t>()[599'999] = 1;  // It outlives its session.
}

TEST(Allocator, LearnsToKeepAllTheBlocksOfARepeatedRun) {
  const Allocator::Owner allocator = Allocator::Create(0);
  // Four phases with the same peak, whose blocks differ too much in size to be shared.
  const auto run = [&] {
    for (const int64_t count : {1, 3, 9, 27}) {
      std::vector<Allocator::Block> blocks;
      while (std::ssize(blocks) < count) blocks.push_back(*allocator->Allocate((27 << 16) / count));
      for (const Allocator::Block block : blocks) allocator->Free(block);
    }
    return allocator->pooled();
  };
  EXPECT_LE(run(), 2 * 27 << 16);
  for (int i = 0; i < 20; ++i) run();
  EXPECT_EQ(run(), 4 * 27 << 16);
}

TEST(Threads, EveryIndexIsCoveredOnceAlsoWhenNested) {
  const std::shared_ptr<Session> session = MakeSession({.threads = 3});
  const Context context(session->environment());
  std::vector<std::atomic<int>> visits(7 * 1001);
  context.ParallelTasks(7, [&](int64_t task) {
    context.ParallelFor(1001, 1e6, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) ++visits[task * 1001 + i];
    });
  });
  EXPECT_EQ(std::count(visits.begin(), visits.end(), 1), 7 * 1001);
}

TEST(Threads, OneThreadMeansTheCallers) {
  Threads threads(1);
  std::set<std::thread::id> used;
  threads.Run(100, [&](int64_t) { used.insert(std::this_thread::get_id()); });
  EXPECT_THAT(used, testing::ElementsAre(std::this_thread::get_id()));
}

TEST(Threads, AnExceptionReachesTheCaller) {
  Threads threads(2);
  EXPECT_THROW(threads.Run(8,
                           [](int64_t task) {
                             if (task == 5) throw std::bad_alloc();
                           }),
               std::bad_alloc);
}

TEST(Variables, ChangingAFrozenOneRaisesTheEpochOnce) {
  State state;
  const std::shared_ptr<Variable> variable = Variable::Named(state, "v", DType::kFloat32, {});
  EXPECT_THAT(variable->Read().status(), IsError(kFailedPrecondition, "variable v"));
  ASSERT_TRUE(variable->Assign(Tensor::Scalar(1.0F)).ok());
  EXPECT_TRUE(variable->Freeze().has_value());
  EXPECT_EQ(state.epoch(), 0);
  for (float value : {2.0F, 3.0F}) ASSERT_TRUE(variable->Assign(Tensor::Scalar(value)).ok());
  EXPECT_EQ(state.epoch(), 1);
  EXPECT_FALSE(variable->Freeze().has_value());
}

}  // namespace
}  // namespace runnel
