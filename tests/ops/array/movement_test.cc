// The strided copier, and what the core ops know and simplify before they run.
#include <array>
#include <numeric>
#include <random>

#include "core/elements.h"
#include "ops/array/copy.h"
#include "ops/array/op_table.h"

namespace runnel {
namespace {

using ::testing::ElementsAre;

TEST(CopyStrided, MatchesAnElementwiseWalk) {
  const auto session = MakeSession();
  const Context context(session->environment());
  std::mt19937 random(1);
  for (int trial = 0; trial < 150; ++trial) {
    Shape shape;
    for (size_t rank = random() % 5; rank > 0; --rank) {
      shape.push_back(1 + static_cast<int64_t>(random() % (shape.num_elements() < 150 ? 140 : 3)));
    }
    const DType dtype = std::array{DType::kUInt8, DType::kInt16, DType::kFloat32, DType::kInt64}[trial % 4];
    const Tensor x = RandomTensor(dtype, shape, trial, 0, 100);
    // Each axis is walked forwards, walked backwards or repeated, and half the trials permute them.
    Axes perm(shape.rank());
    std::iota(perm.begin(), perm.end(), 0);
    if (trial % 8 < 4) std::shuffle(perm.begin(), perm.end(), random);
    Shape sizes;
    Strided source;
    for (const int64_t axis : perm) {
      sizes.push_back(DimOrUnknown(shape, axis));
      source.strides.push_back(RowMajorStrides(shape)[axis] * std::array{1, 1, 1, -1, 0}[random() % 5]);
      if (source.strides.back() < 0) source.offset -= source.strides.back() * (sizes.back() - 1);
    }
    const Tensor copy = ReadStrided(context, sizes.dims(), x, source, sizes).value();
    for (int64_t i = 0; i < copy.size(); ++i) {
      int64_t position = source.offset;
      int64_t rest = i;
      for (int axis = sizes.rank() - 1; axis >= 0; rest /= sizes[axis--])
        position += rest % sizes[axis] * source.strides[axis];
      ASSERT_EQ(RealAt(copy, i), RealAt(x, position)) << "trial " << trial << ", element " << i;
    }
  }
}

// Builds `body` on one float argument of that shape.
void WithArgument(const Shape& shape, const std::function<void(Value)>& body) {
  const auto session = MakeSession();
  Context context(session->environment());
  const std::vector<TensorType> args = {{DType::kFloat32, shape}};
  const Recipe recipe = [&](Builder&, const Values& values) {
    body(values[0]);
    return values;
  };
  EXPECT_EQ(BuildGraph(context, args, recipe, {}).status(), absl::OkStatus());
}

TEST(Simplify, RemovesMovesThatChangeNothing) {
  WithArgument({2, 1, 3}, [](Value x) {
    const auto ints = [&](const Axes& values) { return IntsConst(x.builder(), values); };
    const Values same = {Reshape(Reshape(x, Axes{6}), {2, -1, 3}),
                         ExpandDims(Squeeze(x, {}), 1),
                         Transpose(Transpose(x, {2, 0, 1}), {1, 2, 0}),
                         Slice(x, ints({0, 0, 0}), ints({-1, 1, 3})),
                         Pad(x, Reshape(ints(Axes(6, 0)), {3, 2}), ScalarLike(x, 1)),
                         Tile(x, ints({1, 1, 1})),
                         BroadcastTo(x, ShapeOf(x)),
                         Reverse(x, {1})};
    for (size_t i = 0; i < same.size(); ++i) EXPECT_TRUE(same[i] == x) << i << " is " << same[i].op().name();
    EXPECT_EQ(Transpose(x, {1, 0, 2}).op(), OpId::kReshape);
    EXPECT_EQ(Apply(op::StridedSlice{}, {x, ints({-1}), ints({9}), ints({1})}).op(), OpId::kSlice);
  });
}

TEST(ShapeRules, KeepTheSizesThatAnUnknownBatchLeaves) {
  WithArgument({-1, 4, 6}, [](Value x) {
    Builder& builder = x.builder();
    const auto ints = [&](const Axes& values) { return IntsConst(builder, values); };
    const Value paddings = Reshape(IntsConst(builder, {0, 0, 1, 2, 3, 0}), {3, 2});
    const Value batch = DimOf(x, 0);
    EXPECT_THAT(Reshape(x, Stack({batch, IntScalar(builder, 24)})).shape().dims(), ElementsAre(-1, 24));
    EXPECT_THAT(Concat({x, x}, -1).shape().dims(), ElementsAre(-1, 4, 12));
    EXPECT_THAT(Split(x, 2, 2, ints({-1, 1}))[0].shape().dims(), ElementsAre(-1, 4, 5));
    EXPECT_THAT(Tile(x, Stack({batch, batch, IntScalar(builder, 2)})).shape().dims(),
                ElementsAre(-1, -1, 12));
    EXPECT_THAT(
        Apply(op::StridedSlice{{.shrink = 1}}, {x, ints({0, 3}), ints({1, 0}), ints({1, -2})}).shape().dims(),
        ElementsAre(2, 6));
    EXPECT_THAT(builder.Lower("MirrorPad", {x, paddings}, {{"mode", "REFLECT"}})[0].shape().dims(),
                ElementsAre(-1, 7, 9));
    EXPECT_THAT(
        builder.Lower("SpaceToBatchND", {x, ints({2}), Reshape(ints({1, 1}), {1, 2})})[0].shape().dims(),
        ElementsAre(-1, 3, 6));
  });
}

}  // namespace
}  // namespace runnel
