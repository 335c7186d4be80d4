// Shapes, data movement and indexing.
#include <algorithm>
#include <bit>

#include "devices/tpu/rules.h"

namespace runnel::tpu {
namespace {

Value Reshaped(const Site& site) {
  if (site.node.op == OpId::kReshape) site.ConstantInts(1);
  return site.emit.Reshape(site[0], site.result().shape);
}

Value ShapeOf(const Site& site) {
  const Ints sizes(site[0].shape.begin(), site[0].shape.end());
  return site.emit.Convert(site.emit.Literal(Tensor::Vector(sizes)), site.result().dtype);
}

Value BroadcastTo(const Site& site) {
  site.ConstantInts(1);
  return site.emit.Broadcast(site[0], site.result().shape);
}

Value Tile(const Site& site) {
  const Ints multiples = site.ConstantInts(1);
  Shape tiles;
  Ints axes;
  for (int i = 0; i < site[0].rank(); ++i) {
    if (multiples[i] != 1) tiles.push_back(multiples[i]);
    axes.push_back(tiles.rank());
    tiles.push_back(site[0].shape[i]);
  }
  return site.emit.Reshape(site.emit.Spread(site[0], tiles, axes), site.result().shape);
}

Value Transpose(const Site& site) {
  Ints perm = site.As<op::Transpose>().perm;
  for (int64_t& axis : perm) axis += axis < 0 ? site[0].rank() : 0;
  return site.emit.Transpose(site[0], perm);
}

Value Pad(const Site& site) {
  const Ints paddings = site.ConstantInts(1);
  Ints low, high;
  for (size_t i = 0; i < paddings.size(); ++i) (i % 2 == 0 ? low : high).push_back(paddings[i]);
  return site.emit.Pad(site[0], site.emit.Reshape(site[2], {}), low, high);
}

Value Concat(const Site& site) {
  return site.emit.Op("concatenate", site.inputs, site.result(),
                      Cat("dimension = ", Resolved(site.As<op::Concat>().axis, site[0].rank()), " : i64"));
}

Values Split(const Site& site) {
  if (site.inputs.size() > 1) site.ConstantInts(1);
  const int axis = Resolved(site.As<op::Split>().axis, site[0].rank());
  Ints begin(site[0].rank());
  Values parts;
  for (const TensorType& part : site.node.outputs) {
    parts.push_back(site.emit.Slice(site[0], begin, part.shape));
    begin[axis] += part.shape[axis];
  }
  return parts;
}

Value Range(const Site& site) {
  Emitter& emit = site.emit;
  const Shape& shape = site.result().shape;
  const auto each = [&](int input) { return emit.Broadcast(emit.Reshape(site[input], {}), shape); };
  return emit.Map("add", {emit.Map("multiply", {emit.Iota(site.result(), 0), each(2)}), each(0)});
}

Value Bitcast(const Site& site) {
  Need(site.result().dtype != DType::kComplex64, "Bitcast to complex64 has no StableHLO form");
  return site.emit.Op("bitcast_convert", site.inputs, site.result());
}

Value ElementOf(Emitter& emit, const Value& vector, int position) {
  return emit.Reshape(emit.Slice(vector, {position}, {1}), {});
}

// Where a box of that size begins, checked to lie within x.
Values BoxBegin(const Site& site, int input, const Shape& size) {
  const Value& x = site[0];
  Values begin;
  for (int i = 0; i < x.rank(); ++i) {
    begin.push_back(site[input].constant != nullptr
                        ? site.emit.Fill(site.ConstantInts(input)[i], {DType::kInt32, {}})
                        : site.CheckedIndex(ElementOf(site.emit, site[input], i), x.shape[i] - size[i] + 1));
  }
  return begin;
}

Value Slice(const Site& site) {
  site.ConstantInts(2);
  const Shape& size = site.result().shape;
  if (site[1].constant != nullptr) return site.emit.Slice(site[0], site.ConstantInts(1), size);
  return ReadBox(site.emit, site[0], BoxBegin(site, 1, size), size);
}

Value UpdateSlice(const Site& site) {
  return WriteBox(site.emit, site[0], BoxBegin(site, 2, site[1].shape), site[1]);
}

// What a StridedSlice or StridedUpdate addresses: a box, of which it takes every steps[i]-th element, and
// then reverses some axes.
class Selection {
 public:
  explicit Selection(const Site& site) : site_(site), x_(site[0].shape) {
    const Ints strides = site.ConstantInts(3);
    const auto count = static_cast<int>(strides.size());
    const uint32_t indexing = ((uint32_t{1} << count) - 1) & ~masks().ellipsis & ~masks().new_axis;
    for (int i = 0; i < count; ++i) {
      if (Marks(masks().ellipsis, i)) {
        for (int spanned = x_.rank() - std::popcount(indexing); spanned > 0; --spanned) KeepWhole();
      } else if (Marks(masks().new_axis, i)) {
        shape.push_back(1);
      } else if (Marks(masks().shrink, i)) {
        Pick(i);
      } else {
        KeepRange(i, strides[i]);
      }
    }
    while (counts.rank() < x_.rank()) KeepWhole();
  }

  Values begin;
  Shape box;
  Ints steps;
  Shape counts;  // What the steps leave of the box.
  Ints reversed;
  Shape shape;  // The counts with the new axes, and without the picked ones.

 private:
  const SliceMasks& masks() const {
    return site_.node.op == OpId::kStridedSlice ? site_.As<op::StridedSlice>().masks
                                                : site_.As<op::StridedUpdate>().masks;
  }
  static bool Marks(uint32_t mask, int entry) { return (mask >> entry & 1) != 0; }
  int64_t extent() const { return x_[counts.rank()]; }
  Value Index(int64_t value) const { return site_.emit.Fill(value, {DType::kInt32, {}}); }

  void Append(Value first, int64_t count, int64_t step) {
    begin.push_back(std::move(first));
    box.push_back(count == 0 ? 0 : (count - 1) * step + 1);
    steps.push_back(step);
    counts.push_back(count);
  }
  void KeepWhole() {
    shape.push_back(extent());
    Append(Index(0), extent(), 1);
  }
  void Pick(int entry) {
    if (site_[1].constant != nullptr) {
      const int64_t index = site_.ConstantInts(1)[entry];
      return Append(Index(index < 0 ? index + extent() : index), 1, 1);
    }
    Emitter& emit = site_.emit;
    Need(extent() > 0, "it indexes an empty axis");
    Value index = ElementOf(emit, site_[1], entry);
    if (index.dtype == DType::kInt16) index = emit.Convert(index, DType::kInt32);
    const Value from_end = emit.Compare("LT", index, emit.Like(index, 0));
    index = emit.Select(from_end, emit.Map("add", {index, emit.Like(index, extent())}), index);
    Append(site_.CheckedIndex(index, extent()), 1, 1);
  }
  void KeepRange(int entry, int64_t stride) {
    // A step beyond the axis takes one element, whatever its size.
    const int64_t step = std::clamp(stride, -extent() - 1, extent() + 1);
    const int64_t lowest = step > 0 ? 0 : -1, highest = lowest + extent();
    const auto bound = [&](uint32_t mask, int input, int64_t fallback) {
      if (Marks(mask, entry)) return fallback;
      const int64_t given = site_.ConstantInts(input)[entry];
      return std::clamp(given < 0 ? given + extent() : given, lowest, highest);
    };
    const int64_t first = bound(masks().begin, 1, step > 0 ? lowest : highest);
    const int64_t span = (bound(masks().end, 2, step > 0 ? highest : lowest) - first) * (step > 0 ? 1 : -1);
    const int64_t count = span <= 0 ? 0 : (span - 1) / std::abs(step) + 1;
    if (step < 0) reversed.push_back(counts.rank());
    shape.push_back(count);
    Append(Index(count == 0 ? 0 : std::min(first, first + (count - 1) * step)), count, std::abs(step));
  }

  const Site& site_;
  const Shape& x_;
};

Value StridedSlice(const Site& site) {
  Emitter& emit = site.emit;
  const Selection taken(site);
  const Value box = ReadBox(emit, site[0], taken.begin, taken.box);
  return emit.Reshape(
      emit.Reverse(emit.Slice(box, Ints(box.rank()), taken.counts, taken.steps), taken.reversed),
      taken.shape);
}

Value StridedUpdate(const Site& site) {
  Emitter& emit = site.emit;
  const Selection written(site);
  if (written.shape.num_elements() == 0) return site[0];
  const size_t rank = std::min(site[4].rank(), written.shape.rank());
  Value box = emit.Broadcast(emit.Reshape(site[4], Shape(site[4].shape.dims().last(rank))), written.shape);
  box = emit.Reverse(emit.Reshape(box, written.counts), written.reversed);
  if (written.box != written.counts) {
    Ints gaps = written.steps;
    for (int64_t& gap : gaps) --gap;
    const Ints none(gaps.size());
    const auto spread = [&](const Value& x) {
      return emit.Pad(x, emit.Fill(0, {x.dtype, {}}), none, none, gaps);
    };
    const Value is_written = spread(emit.Fill(true, {DType::kBool, box.shape}));
    const Value old = ReadBox(emit, site[0], written.begin, written.box);
    box = emit.Select(is_written, spread(box), old);
  }
  return WriteBox(emit, site[0], written.begin, box);
}

Value Gather(const Site& site) {
  Emitter& emit = site.emit;
  const Value& x = site[0];
  const int axis = Resolved(site.As<op::Gather>().axis, x.rank());
  const int batch_rank = Resolved(site.As<op::Gather>().batch_dims, site[1].rank());
  const int64_t rows = x.shape[axis];
  Need(rows > 0, "it indexes an empty axis");
  const int64_t count = site[1].shape.num_elements();
  Value indices = site.CheckedIndex(site[1], rows);
  if (batch_rank == 0)
    return emit.Reshape(Take(emit, x, axis, emit.Reshape(indices, {count})), site.result().shape);

  // Brings the batch next to the gathered axis, and takes rows from the two as one.
  const int64_t batch = SizeOf(x.shape, 0, batch_rank), outer = SizeOf(x.shape, batch_rank, axis),
                inner = SizeOf(x.shape, axis + 1, x.rank());
  indices = emit.Reshape(indices, {batch, count / batch});
  const Value offsets = emit.Map("multiply", {emit.Iota(indices.type(), 0), emit.Like(indices, rows)});
  indices = emit.Reshape(emit.Map("add", {indices, offsets}), {count});
  const Value joined =
      emit.Reshape(emit.Transpose(emit.Reshape(x, {batch, outer, rows, inner}), {1, 0, 2, 3}),
                   {outer, batch * rows, inner});
  const Value taken = emit.Reshape(Take(emit, joined, 1, indices), {outer, batch, count / batch, inner});
  return emit.Reshape(emit.Transpose(taken, {1, 0, 2, 3}), site.result().shape);
}

// Input 0 as a matrix of the slices that input 1 addresses, and the row of each.
std::pair<Value, Value> AsRows(const Site& site) {
  Emitter& emit = site.emit;
  const Shape& x = site[0].shape;
  Need(x.num_elements() > 0, "it indexes an empty tensor");
  const auto depth = static_cast<int>(site[1].shape.back());
  const int64_t count = SizeOf(site[1].shape, 0, site[1].rank() - 1);
  const Value coordinates = emit.Reshape(site[1], {count, depth});
  Value rows = emit.Fill(0, {DType::kInt32, {count}});
  for (int i = 0; i < depth; ++i) {
    const Value index =
        site.CheckedIndex(emit.Reshape(emit.Slice(coordinates, {0, i}, {count, 1}), {count}), x[i]);
    rows = emit.Map("add", {emit.Map("multiply", {rows, emit.Like(rows, x[i])}), index});
  }
  return {emit.Reshape(site[0], {SizeOf(x, 0, depth), SizeOf(x, depth, x.rank())}), rows};
}

Value GatherNd(const Site& site) {
  const auto [matrix, rows] = AsRows(site);
  return site.emit.Reshape(Take(site.emit, matrix, 0, rows), site.result().shape);
}

Value ScatterNd(const Site& site) {
  Emitter& emit = site.emit;
  const auto [matrix, rows] = AsRows(site);
  const int64_t count = rows.shape[0];
  if (count == 0) return site[0];
  Need(site[2].shape.num_elements() == count * matrix.shape[1], "its updates broadcast");
  const Value updates = emit.Reshape(site[2], {count, matrix.shape[1]});
  const ScatterKind kind = site.As<op::ScatterNd>().kind;
  if (kind != ScatterKind::kSet) {
    Need(kind != ScatterKind::kDiv, "a dividing scatter has no exact StableHLO form");
    const char* op = kind == ScatterKind::kAdd   ? "add"
                     : kind == ScatterKind::kMul ? "multiply"
                     : kind == ScatterKind::kMax ? "maximum"
                                                 : "minimum";
    return emit.Reshape(ScatterRows(emit, op, matrix, rows, updates), site[0].shape);
  }
  // XLA writes in any order, so find the last update of each row first.
  const Value none = emit.Fill(-1, {DType::kInt32, {matrix.shape[0], 1}});
  const Value last = ScatterRows(emit, "maximum", none, rows, emit.Iota({DType::kInt32, {count, 1}}, 0));
  const Value is_set = emit.Broadcast(emit.Compare("NE", last, none), matrix.shape);
  const Value values = Take(emit, updates, 0, emit.Reshape(last, {matrix.shape[0]}));
  return emit.Reshape(emit.Select(is_set, values, matrix), site[0].shape);
}

}  // namespace

Value Take(Emitter& emit, const Value& x, int axis, const Value& indices) {
  Shape slice = x.shape, shape = x.shape;
  slice[axis] = 1;
  shape[axis] = indices.shape[0];
  Ints others = Sequence(0, x.rank());
  others.erase(others.begin() + axis);
  return emit.Op("gather", {x, indices}, {x.dtype, shape},
                 Cat("dimension_numbers = #stablehlo.gather<offset_dims = ", List(others),
                     ", collapsed_slice_dims = [", axis, "], start_index_map = [", axis,
                     "], index_vector_dim = 1>, slice_sizes = ", Array(slice.dims())));
}

Value ScatterRows(Emitter& emit, std::string_view op, const Value& x, const Value& indices,
                  const Value& rows) {
  return emit.Op(
      "scatter", {x, indices, rows}, x.type(),
      "scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [1], inserted_window_dims = "
      "[0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>",
      {emit.Combiner(op, x.dtype)});
}

Value ReadBox(Emitter& emit, const Value& x, const Values& begin, const Shape& size) {
  if (size == x.shape) return x;
  Values operands = {x};
  operands.insert(operands.end(), begin.begin(), begin.end());
  return emit.Op("dynamic_slice", operands, {x.dtype, size}, Cat("slice_sizes = ", Array(size.dims())));
}

Value WriteBox(Emitter& emit, const Value& x, const Values& begin, const Value& box) {
  if (box.shape == x.shape) return box;
  Values operands = {x, box};
  operands.insert(operands.end(), begin.begin(), begin.end());
  return emit.Map("dynamic_update_slice", operands);
}

void AddArrayRules(Rules& rules) {
  for (const OpId op : {OpId::kExpandDims, OpId::kSqueeze, OpId::kEnsureShape, OpId::kEnsureAlike})
    rules.Add(op, Reshaped);
  rules.Add(OpId::kReshape, Reshaped, kDeviceTypes, {1});
  rules.Add(OpId::kShape, ShapeOf);
  rules.Add(OpId::kBroadcastTo, BroadcastTo, kDeviceTypes, {1});
  rules.Add(OpId::kTile, Tile, kDeviceTypes, {1});
  rules.Add(OpId::kTranspose, Transpose);
  rules.Add(OpId::kReverse, [](const Site& site) {
    return site.emit.Reverse(site[0], Resolved(site.As<op::Reverse>().axes, site[0].rank()));
  });
  rules.Add(OpId::kPad, Pad, kDeviceTypes, {1});
  rules.Add(OpId::kConcat, Concat);
  rules.Add(OpId::kSplit, Split, kDeviceTypes, {1});
  rules.Add(OpId::kRange, Range, kIndices | DType::kFloat32, {0, 1, 2});
  rules.Add(OpId::kBitcast, Bitcast, kIntegers | kHalves | DType::kFloat32);
  rules.Add(OpId::kSlice, Slice, kDeviceTypes, {1, 2}).runs_when_empty = true;
  rules.Add(OpId::kUpdateSlice, UpdateSlice).runs_when_empty = true;
  rules.Add(OpId::kStridedSlice, StridedSlice, kDeviceTypes, {1, 2, 3}).runs_when_empty = true;
  rules.Add(OpId::kStridedUpdate, StridedUpdate, kDeviceTypes, {1, 2, 3}).runs_when_empty = true;
  rules.Add(OpId::kGather, Gather);
  rules.Add(OpId::kGatherNd, GatherNd).runs_when_empty = true;
  rules.Add(OpId::kScatterNd, ScatterNd).runs_when_empty = true;
}

}  // namespace runnel::tpu
