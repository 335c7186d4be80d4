// Ops that trade blocks of space for batch or depth. Each is a Transpose between two Reshapes.
#include "frontends/tensorflow/lowerings/families.h"
#include "ops/array/rules.h"

namespace runnel {
namespace {

Value Regroup(Value x, const Values& split, const Axes& perm, const Values& joined) {
  return Reshape(Transpose(Reshape(x, Stack(split)), perm), Stack(joined));
}

// The blocks' sizes as scalars, one for each spatial axis of `x`.
struct Blocks {
  Blocks(Value x, const std::vector<int64_t>& given) : rank(static_cast<int>(given.size())), numbers(given) {
    OrThrow(RequireRankAtLeast(x.shape(), rank + 1, "the input"));
    int64_t product = 1;
    for (const int64_t size : given) {
      Require(size > 0, "block sizes must be positive, but they are ", given);
      sizes.push_back(IntScalar(x.builder(), size));
      product = MultiplyDims(product, size);
    }
    count = IntScalar(x.builder(), product);
  }

  int rank;
  std::vector<int64_t> numbers;
  Values sizes;
  Value count;
};

// Paddings or crops of the spatial axes, with zeros for the other axes of `x`.
Value ForAllAxes(Value x, Value spatial, int spatial_rank) {
  Builder& builder = x.builder();
  const Value others = Reshape(IntsConst(builder, {1, x.rank() - spatial_rank - 1, 0, 0}), {2, 2});
  return Pad(Int64(EnsureShape(spatial, {spatial_rank, 2})), others, IntScalar(builder, 0));
}

// Appends the axes after the spatial ones, which stay where they are.
void KeepTrailingAxes(Value x, int first, Values& split, Axes& perm, Values& joined) {
  for (int i = first; i < x.rank(); ++i) {
    perm.push_back(static_cast<int64_t>(split.size()));
    split.push_back(DimOf(x, i));
    joined.push_back(split.back());
  }
}

Value SpaceToBatch(Value input, const Blocks& blocks, Value paddings) {
  const Value x =
      Pad(input, ForAllAxes(input, paddings, blocks.rank), ZeroOf(input.builder(), input.dtype()));
  Values split = {DimOf(x, 0)};
  Values joined = {DimOf(x, 0) * blocks.count};
  Axes perm(2 * blocks.rank + 1, 0);
  for (int i = 0; i < blocks.rank; ++i) {
    joined.push_back(DimOf(x, i + 1) / blocks.sizes[i]);
    split.insert(split.end(), {joined.back(), blocks.sizes[i]});
    perm[i] = 2 * i + 2;
    perm[blocks.rank + 1 + i] = 2 * i + 1;
  }
  KeepTrailingAxes(x, blocks.rank + 1, split, perm, joined);
  return Regroup(x, split, perm, joined);
}

Value BehindViews(Value x) {
  while (x.op().traits().view) x = x.inputs()[0];
  return x;
}

// The padded images that SpaceToBatch made `batched` of, or null. The shapes must be known.
Value BeforeSpaceToBatch(Value batched, const Blocks& blocks, const Shape& shape) {
  const Value transposed = BehindViews(batched);
  if (transposed.op() != OpId::kTranspose || !transposed.shape().is_static()) return {};
  const int64_t count = Shape(blocks.numbers).num_elements();
  Shape split = {shape[0] / count}, whole = split;
  Axes perm(2 * blocks.rank + 2, 0);
  for (int i = 0; i < blocks.rank; ++i) {
    split.push_back(shape[i + 1]);
    split.push_back(blocks.numbers[i]);
    whole.push_back(shape[i + 1] * blocks.numbers[i]);
    perm[i] = 2 * i + 2;
    perm[blocks.rank + 1 + i] = 2 * i + 1;
  }
  perm.back() = 2 * blocks.rank + 1;
  split.push_back(shape.back());
  whole.push_back(shape.back());
  const Value source = transposed.inputs()[0];
  if (shape[0] % count != 0 || source.shape() != split || transposed.As<op::Transpose>()->perm != perm)
    return {};
  return Reshape(source, {whole.begin(), whole.end()});
}

// TensorFlow spells a dilated convolution as a plain one between SpaceToBatch and BatchToSpace. This gives
// the dilated one, before cropping, if that is what computes x; and otherwise null.
Value AsDilatedConv(Value x, const Blocks& blocks) {
  const Value convolved = BehindViews(x);
  const auto* conv = convolved.As<op::Conv>();
  if (conv == nullptr || !x.builder().options().optimize || x.rank() != blocks.rank + 2) return {};
  const Value images = convolved.inputs()[0], filter = convolved.inputs()[1];
  const auto is_all = [](const std::vector<int64_t>& values, int64_t value) {
    return std::count(values.begin(), values.end(), value) == std::ssize(values);
  };
  if (conv->window.same || !is_all(conv->window.pads, 0) || !is_all(conv->window.strides, 1) ||
      !is_all(conv->window.dilations, 1) || images.shape().num_elements() <= 0 ||
      x.shape().num_elements() <= 0 || !filter.shape().is_static() || images.rank() != filter.rank()) {
    return {};
  }
  // A convolution along one axis is written with another of size 1 before it.
  const int extra = images.rank() - x.rank();
  if (extra < 0 || SizeOfAxes(images.shape(), 1, 1 + extra) != 1) return {};
  const auto without_extra = [&](const Shape& shape) {
    return Concatenate({shape[0]}, SubShape(shape, 1 + extra));
  };
  if (!convolved.shape().is_static() || without_extra(convolved.shape()) != x.shape()) return {};
  const Value padded = BeforeSpaceToBatch(images, blocks, without_extra(images.shape()));
  if (!padded) return {};
  const Shape taps = SubShape(filter.shape(), extra);
  const Window window = {Axes(blocks.rank, 1), blocks.numbers, false, Axes(2 * blocks.rank, 0)};
  return Conv(padded, Reshape(filter, {taps.begin(), taps.end()}), window);
}

Value BatchToSpace(Value x, const Blocks& blocks, Value crops) {
  Values joined = {DimOf(x, 0) / blocks.count};
  Values split = blocks.sizes;
  split.push_back(joined[0]);
  Axes perm = {blocks.rank};
  for (int i = 0; i < blocks.rank; ++i) {
    split.push_back(DimOf(x, i + 1));
    joined.push_back(split.back() * blocks.sizes[i]);
    perm.insert(perm.end(), {blocks.rank + 1 + i, i});
  }
  KeepTrailingAxes(x, blocks.rank + 1, split, perm, joined);
  const Value dilated = AsDilatedConv(x, blocks);
  const Value whole = dilated ? dilated : Regroup(x, split, perm, joined);

  const Value all_crops = ForAllAxes(x, crops, blocks.rank);
  const Value totals = Reduce(ReduceKind::kSum, all_crops, {1});
  Values sizes = joined;
  for (int i = 1; i <= blocks.rank; ++i) {
    sizes[i] = joined[i] - Gather(totals, IntScalar(x.builder(), i));
    Check(GreaterEqual(sizes[i], ScalarLike(sizes[i], 0)), Cat("the crops are larger than axis ", i));
  }
  return Slice(whole, ColumnOf(all_crops, 0), Stack(sizes));
}

Blocks BlocksOfInput(const SourceNode& node) {
  OrThrow(AxisCount(node.constant(1).shape(), "block_shape"));
  return {node.input(0), node.ConstantInts(1)};
}

int64_t BlockSize(const SourceNode& node) {
  const int64_t size = node.Int("block_size");
  Require(size > 1, "block_size must be above 1, but it is ", size);
  return size;
}

// The sizes of a batch of images, for the ops that take either layout.
struct Images {
  explicit Images(const SourceNode& node)
      : channels_first(node.Choice("data_format", {"NHWC", "NCHW"}) == 1),
        x(OfRank(node.input(0), 4)),
        block(IntScalar(node.builder(), BlockSize(node))),
        batch(DimOf(x, 0)),
        height(DimOf(x, channels_first ? 2 : 1)),
        width(DimOf(x, channels_first ? 3 : 2)),
        depth(DimOf(x, channels_first ? 1 : 3)) {}

  bool channels_first;
  Value x, block, batch, height, width, depth;
};

Value LowerSpaceToDepth(SourceNode& node) {
  const Images in(node);
  const Value height = in.height / in.block;
  const Value width = in.width / in.block;
  const Value depth = in.depth * in.block * in.block;
  if (in.channels_first) {
    return Regroup(in.x, {in.batch, in.depth, height, in.block, width, in.block}, {0, 3, 5, 1, 2, 4},
                   {in.batch, depth, height, width});
  }
  return Regroup(in.x, {in.batch, height, in.block, width, in.block, in.depth}, {0, 1, 3, 2, 4, 5},
                 {in.batch, height, width, depth});
}

Value LowerDepthToSpace(SourceNode& node) {
  const Images in(node);
  const Value height = in.height * in.block;
  const Value width = in.width * in.block;
  const Value depth = in.depth / in.block / in.block;
  if (in.channels_first) {
    return Regroup(in.x, {in.batch, in.block, in.block, depth, in.height, in.width}, {0, 3, 4, 1, 5, 2},
                   {in.batch, depth, height, width});
  }
  return Regroup(in.x, {in.batch, in.height, in.width, in.block, in.block, depth}, {0, 1, 3, 2, 4, 5},
                 {in.batch, height, width, depth});
}

}  // namespace

void AddBlocksLowerings(Lowerings& ops) {
  const auto lower = [&ops](const std::string& name, Value (*build)(Value, const Blocks&, Value)) {
    ops.Lower(name + "ND",
              [build](SourceNode& node) { return build(node.input(0), BlocksOfInput(node), node.input(2)); },
              {.needs = {.constants = {1}, .ranks = true}});
    ops.Lower(name,
              [build](SourceNode& node) {
                OrThrow(WithRank(node.input(0).shape(), 4, "the input"));
                return build(node.input(0), Blocks(node.input(0), Axes(2, BlockSize(node))), node.input(1));
              },
              {.needs = {.ranks = true}});
  };
  lower("SpaceToBatch", SpaceToBatch);
  lower("BatchToSpace", BatchToSpace);
  ops.Lower("SpaceToDepth", LowerSpaceToDepth);
  ops.Lower("DepthToSpace", LowerDepthToSpace);
}

}  // namespace runnel
