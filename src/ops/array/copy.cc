#include "ops/array/copy.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "core/dtypes.h"
#include "core/elements.h"
#include "core/object.h"
#include "core/storage.h"

namespace runnel {
namespace {

// A mover copies one run of adjacent elements. Those of a fixed width compile to a load and a store.
template <size_t kBytes>
struct FixedMover {
  void operator()(const std::byte* from, std::byte* to) const { std::memcpy(to, from, kBytes); }
};

struct BytesMover {
  size_t bytes;
  void operator()(const std::byte* from, std::byte* to) const { std::memcpy(to, from, bytes); }
};

struct HandleMover {
  int64_t count;
  void operator()(const std::byte* from, std::byte* to) const {
    std::copy_n(reinterpret_cast<const Handle*>(from), count, reinterpret_cast<Handle*>(to));
  }
};

struct StringMover {
  size_t count;
  const Tensor& owner;
  void operator()(const std::byte* from, std::byte* to) const {
    TensorStorage::CopyStrings({reinterpret_cast<const std::string*>(from), count},
                               reinterpret_cast<std::string*>(to), owner);
  }
};

struct Run {
  Run(const Tensor& to, int64_t elements)
      : target(to),
        dtype(to.dtype()),
        count(elements),
        bytes(elements * static_cast<int64_t>(ElementSize(dtype))) {}

  double nanoseconds() const {
    return kPlain.contains(dtype) ? 0.5 + 0.08 * static_cast<double>(bytes)
                                  : 15.0 * static_cast<double>(count);
  }

  template <class Body>
  void WithMover(const Body& body) const {
    if (dtype == DType::kString) return body(StringMover{static_cast<size_t>(count), target});
    if (kHandles.contains(dtype)) return body(HandleMover{count});
    if (bytes == 1) return body(FixedMover<1>());
    if (bytes == 2) return body(FixedMover<2>());
    if (bytes == 4) return body(FixedMover<4>());
    if (bytes == 8) return body(FixedMover<8>());
    if (bytes == 12) return body(FixedMover<12>());
    if (bytes == 16) return body(FixedMover<16>());
    return body(BytesMover{static_cast<size_t>(bytes)});
  }

  const Tensor& target;
  DType dtype;
  int64_t count;
  int64_t bytes;
};

// One axis of a copy, with its steps in bytes.
struct Axis {
  int64_t size = 1;
  int64_t from = 0;
  int64_t to = 0;
};
using AxisList = absl::InlinedVector<Axis, 8>;

// Leaves out axes of size 1, and joins neighbours that both sides walk as one.
AxisList MergeAxes(std::span<const int64_t> sizes, const Dims& from, const Dims& to, int64_t width) {
  AxisList axes;
  for (size_t i = 0; i < sizes.size(); ++i) {
    if (sizes[i] == 1) continue;
    const Axis axis{sizes[i], from[i] * width, to[i] * width};
    if (!axes.empty() && axes.back().from == axis.from * axis.size && axes.back().to == axis.to * axis.size) {
      axes.back() = {axes.back().size * axis.size, axis.from, axis.to};
    } else {
      axes.push_back(axis);
    }
  }
  return axes;
}

Axis PopAxis(AxisList& axes) {
  if (axes.empty()) return {};
  const Axis axis = axes.back();
  axes.pop_back();
  return axis;
}

// Fills by copies of doubling length, up to one that stays in the cache.
void RepeatBytes(const std::byte* pattern, int64_t bytes, int64_t count, std::byte* to) {
  const int64_t total = bytes * count;
  if (std::all_of(pattern, pattern + bytes, [&](std::byte b) { return b == *pattern; })) {
    std::memset(to, static_cast<int>(*pattern), total);
    return;
  }
  const int64_t longest = std::max<int64_t>(8192 / bytes, 1) * bytes;
  std::memcpy(to, pattern, bytes);
  for (int64_t done = bytes; done < total;) {
    const int64_t more = std::min({done, total - done, longest});
    std::memcpy(to + done, to, more);
    done += more;
  }
}

void CopyPlane(const Run& run, Axis rows, Axis columns, const std::byte* from, std::byte* to) {
  constexpr int64_t kShortestRepeat = 48;
  if (columns.from == 0 && columns.to == run.bytes && columns.size >= kShortestRepeat &&
      kPlain.contains(run.dtype)) {
    for (int64_t row = 0; row < rows.size; ++row) {
      RepeatBytes(from + row * rows.from, run.bytes, columns.size, to + row * rows.to);
    }
    return;
  }
  // A short inner loop would cost more than what it moves.
  if (columns.size < 8 && run.bytes <= 16 && rows.size > columns.size) std::swap(rows, columns);
  run.WithMover([&](auto move) {
    const Axis outer = rows;
    const Axis inner = columns;
    for (int64_t row = 0; row < outer.size; ++row) {
      const std::byte* source = from + row * outer.from;
      std::byte* target = to + row * outer.to;
      for (int64_t i = 0; i < inner.size; ++i) move(source + i * inner.from, target + i * inner.to);
    }
  });
}

// Copies tiles of the two innermost axes, so that a transposition reads and writes whole cache lines.
void CopyTiles(const Context& context, const Run& run, AxisList axes, const std::byte* from, std::byte* to) {
  const Axis columns = PopAxis(axes);
  const auto densest = std::min_element(axes.begin(), axes.end(), [](const Axis& a, const Axis& b) {
    return a.from != 0 && (b.from == 0 || std::abs(a.from) < std::abs(b.from));
  });
  const bool transposes = !axes.empty() && densest->from == run.bytes && std::abs(columns.from) > run.bytes;
  if (transposes) std::rotate(densest, densest + 1, axes.end());
  const Axis rows = PopAxis(axes);

  constexpr int64_t kTileBytes = 16384;
  constexpr int64_t kTransposedColumns = 32;
  const int64_t tile_runs = std::max<int64_t>(kTileBytes / run.bytes, 1);
  const int64_t tile_columns = std::min(
      columns.size, transposes ? std::max(kTransposedColumns, tile_runs / rows.size / 4) : tile_runs);
  const int64_t tile_rows = std::clamp<int64_t>(tile_runs / tile_columns, 1, rows.size);
  axes.push_back({CeilDiv(rows.size, tile_rows), rows.from * tile_rows, rows.to * tile_rows});
  axes.push_back(
      {CeilDiv(columns.size, tile_columns), columns.from * tile_columns, columns.to * tile_columns});
  int64_t tiles = 1;
  for (const Axis& axis : axes) tiles *= axis.size;
  if (tiles == 1) return CopyPlane(run, rows, columns, from, to);

  const int last = static_cast<int>(axes.size()) - 1;
  const double cost = 5 + static_cast<double>(tile_rows * tile_columns) * run.nanoseconds();
  context.ParallelFor(tiles, cost, [&](int64_t begin, int64_t end) {
    Dims index(axes.size());
    int64_t source = 0;
    int64_t target = 0;
    for (int64_t i = last, rest = begin; rest > 0; rest /= axes[i--].size) {
      index[i] = rest % axes[i].size;
      source += index[i] * axes[i].from;
      target += index[i] * axes[i].to;
    }
    for (int64_t tile = begin; tile < end; ++tile) {
      CopyPlane(run, {std::min(tile_rows, rows.size - index[last - 1] * tile_rows), rows.from, rows.to},
                {std::min(tile_columns, columns.size - index[last] * tile_columns), columns.from, columns.to},
                from + source, to + target);
      for (int i = last; i >= 0; --i) {
        source += axes[i].from;
        target += axes[i].to;
        if (++index[i] < axes[i].size) break;
        source -= axes[i].from * axes[i].size;
        target -= axes[i].to * axes[i].size;
        index[i] = 0;
      }
    }
  });
}

bool IsEmpty(std::span<const int64_t> sizes) {
  return std::find(sizes.begin(), sizes.end(), 0) != sizes.end();
}

bool IsContiguous(std::span<const int64_t> sizes, const Dims& strides) {
  int64_t expected = 1;
  for (size_t i = sizes.size(); i-- > 0; expected *= sizes[i]) {
    if (sizes[i] != 1 && strides[i] != expected) return false;
  }
  return true;
}

}  // namespace

Strided BoxAt(const Shape& shape, std::span<const int64_t> begin) {
  Strided box{0, RowMajorStrides(shape)};
  for (size_t i = 0; i < begin.size(); ++i) box.offset += begin[i] * box.strides[i];
  return box;
}

Strided BroadcastBox(const Shape& shape, int rank) {
  Strided box{0, Dims(rank, 0)};
  int64_t stride = 1;
  for (int i = shape.rank() - 1; i >= 0; stride *= shape[i--]) {
    if (shape[i] != 1) box.strides[rank - shape.rank() + i] = stride;
  }
  return box;
}

void CopyStrided(const Context& context, std::span<const int64_t> sizes, const Tensor& from,
                 const Strided& source, Tensor& to, const Strided& target) {
  if (IsEmpty(sizes)) return;
  const auto width = static_cast<int64_t>(ElementSize(from.dtype()));
  AxisList axes = MergeAxes(sizes, source.strides, target.strides, width);
  const bool adjacent = !axes.empty() && axes.back().from == width && axes.back().to == width;
  const Run run(to, adjacent ? PopAxis(axes).size : 1);
  if (!axes.empty()) {
    return CopyTiles(context, run, std::move(axes), from.data<std::byte>() + source.offset * width,
                     to.mutable_data<std::byte>() + target.offset * width);
  }
  const double cost = run.nanoseconds() / static_cast<double>(run.count);
  context.ParallelFor(run.count, cost, [&](int64_t begin, int64_t end) {
    CopyElements(from, source.offset + begin, to, target.offset + begin, end - begin);
  });
}

void FillStrided(const Context& context, std::span<const int64_t> sizes, const Tensor& value, Tensor& to,
                 const Strided& target) {
  CopyStrided(context, sizes, value, {0, Dims(sizes.size(), 0)}, to, target);
}

void FillAll(const Context& context, const Tensor& value, Tensor& to) {
  FillStrided(context, Dims{to.size()}, value, to, {0, {1}});
}

absl::StatusOr<Tensor> ReadStrided(const Context& context, std::span<const int64_t> sizes, const Tensor& x,
                                   const Strided& source, Shape shape) {
  if (IsEmpty(sizes)) return context.Allocate(x.dtype(), std::move(shape));
  if (shape.num_elements() <= x.size() && IsContiguous(sizes, source.strides))
    return x.View(std::move(shape), source.offset);
  ASSIGN_OR_RETURN(Tensor out, context.Allocate(x.dtype(), std::move(shape)));
  CopyStrided(context, sizes, x, source, out, BoxAt(Shape(sizes)));
  return out;
}

void GatherRuns(const Context& context, const GatherDims& dims, const Tensor& from,
                std::span<const int64_t> indices, Tensor& to) {
  if (to.size() == 0) return;
  const Run run(to, dims.run);
  const int64_t count = static_cast<int64_t>(indices.size()) / dims.batches;
  context.ParallelFor(to.size() / dims.run, 1 + run.nanoseconds(), [&](int64_t begin, int64_t end) {
    run.WithMover([&](auto move) {
      const int64_t bytes = run.bytes;
      std::byte* target = to.mutable_data<std::byte>() + begin * bytes;
      int64_t first = begin % count;
      for (int64_t table = begin / count; table * count < end; ++table, first = 0) {
        const std::byte* source = from.data<std::byte>() + table * dims.rows * bytes;
        const int64_t* rows = indices.data() + (dims.batches == 1 ? 0 : table / dims.outer * count);
        const int64_t stop = std::min(count, end - table * count);
        for (int64_t i = first; i < stop; ++i, target += bytes) move(source + rows[i] * bytes, target);
      }
    });
  });
}

absl::StatusOr<Tensor> TakeRows(const Context& context, const Tensor& x, std::span<const int64_t> indices) {
  Shape shape = x.shape();
  shape[0] = static_cast<int64_t>(indices.size());
  ASSIGN_OR_RETURN(Tensor out, context.Allocate(x.dtype(), std::move(shape)));
  GatherRuns(context, {.rows = x.dim(0), .run = SizeOfAxes(x.shape(), 1, x.rank())}, x, indices, out);
  return out;
}

void ScatterRuns(const Tensor& from, std::span<const int64_t> indices, int64_t run, Tensor& to) {
  const Run item(to, run);
  item.WithMover([&](auto move) {
    const auto* source = from.data<std::byte>();
    auto* target = to.mutable_data<std::byte>();
    for (const int64_t index : indices) {
      if (index >= 0) move(source, target + index * item.bytes);
      source += item.bytes;
    }
  });
}

}  // namespace runnel
