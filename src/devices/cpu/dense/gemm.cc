#include "devices/cpu/dense/gemm.h"

#include "core/shapes.h"
#include "core/status.h"
#include "devices/cpu/dense/tasks.h"

namespace runnel::cpu::dense {
namespace {

// The flat tile for that many rows, if there is one and the panels have the full width.
TileSet::Flat FlatTileFor(const Panels& b, int64_t rows) {
  const TileSet& set = *b.tiles;
  return rows <= std::ssize(set.flat) && b.width == set.vectors * set.lanes ? set.flat[rows - 1]
                                                                            : TileSet::Flat();
}

// With no other tile to share the panel, nothing hides the wait for it, so the tile prefetches its own rows.
void RunOneTile(TileSet::Kernel kernel, Strip& strip) {
  constexpr int64_t kRowsAhead =
      16;  // Their multiplications take about as long as a load from the shared cache.
  strip.prefetch_step = strip.b_stride * static_cast<int64_t>(sizeof(float));
  strip.prefetch = reinterpret_cast<uintptr_t>(strip.b) + kRowsAhead * strip.prefetch_step;
  kernel(strip, 1);
}

// Rows as tiles whose heights differ by one at most, since a short tile leaves the multipliers idle.
class Tiling {
 public:
  Tiling(const TileSet& set, const Strip& strip, int64_t rows, bool prefetch) {
    const int64_t vectors = set.VectorsIn(strip.width);
    const int tallest = set.rows[vectors - 1];
    shorter_ = &set.kernels[vectors - 1][0];
    if (rows <= tallest) {
      shorter_ += rows - 1;
      return;
    }
    tiles_ = CeilDiv(rows, tallest);
    shorter_ += rows / tiles_ - 1;
    taller_count_ = rows % tiles_;
    if (prefetch) prefetch_step_ = CeilDiv(strip.b_stride * static_cast<int64_t>(sizeof(float)), tiles_);
  }

  void Run(Strip& strip) const {
    if (tiles_ == 1) return RunOneTile(*shorter_, strip);
    // What follows this block of a packed matrix is needed next. Fetching it evenly hides the memory's delay.
    const int64_t block_floats = prefetch_step_ > 0 ? strip.runs.depth() * strip.b_stride : 0;
    strip.prefetch = reinterpret_cast<uintptr_t>(strip.b) + block_floats * sizeof(float);
    strip.prefetch_step = prefetch_step_;
    if (taller_count_ > 0) shorter_[1](strip, taller_count_);
    shorter_[0](strip, tiles_ - taller_count_);
  }

 private:
  const TileSet::Kernel* shorter_;  // The next in the set is a row taller.
  int64_t tiles_ = 1, taller_count_ = 0, prefetch_step_ = 0;
};

// One panel, or as many as `flat` spans.
void MultiplyPanels(const Product& product, const RowList& rows, int64_t panel, TileSet::Flat flat) {
  const Panels& b = product.b;
  const Runs& runs = product.runs;
  const Epilogue& epilogue = product.epilogue;
  const int64_t column = panel * b.width;
  Strip strip;
  strip.b = b.data + b.OffsetOf(panel);
  strip.b_stride = b.StrideOf(panel);
  strip.panel_stride = b.OffsetOf(1);
  const int64_t offset = column * b.tiles->words;
  strip.out = product.out + offset;
  strip.width = b.WidthOf(panel) * flat.panels;
  strip.partial = false;

  // A block is several short runs, or a piece of a long one. Blocks follow from the depth alone, so a row's
  // sums do not depend on which other rows a thread takes with it.
  int64_t runs_at_once = runs.count, piece = runs.length;
  if (runs.depth() > kBlockDepth) {
    runs_at_once = std::max<int64_t>(kBlockDepth / runs.length, 1);
    piece = CeilDiv(runs.length, CeilDiv(runs.length, kBlockDepth));
  }
  for (int64_t run = 0; run < runs.count; run += runs_at_once) {
    for (int64_t start = 0; start < runs.length; start += piece) {
      const bool last = run + runs_at_once >= runs.count && start + piece >= runs.length;
      strip.a = product.a + start * runs.step;
      strip.a_rows = rows.a;
      strip.out_rows = rows.out;
      strip.runs = {std::min(piece, runs.length - start), runs.step, runs.offsets + run,
                    std::min(runs_at_once, runs.count - run)};
      strip.steps = last ? epilogue.steps.At(column) : ColumnSteps();
      strip.bias = last && epilogue.bias ? epilogue.bias + column : nullptr;
      strip.residual = last && epilogue.residual ? epilogue.residual + offset : nullptr;
      strip.bounds = last ? epilogue.nonlinearity.bounds : Bounds();
      if (product.backwards && runs.count == 1 && runs.length <= kBlockDepth) {
        strip.a += (runs.length - 1) * runs.step;
        strip.b += (runs.length - 1) * strip.b_stride;
        strip.runs.step = -runs.step;
        strip.b_stride = -strip.b_stride;
      }
      if (flat.kernel) {
        RunOneTile(flat.kernel, strip);
      } else {
        Tiling(*b.tiles, strip, rows.count, b.row_stride == 0 && !product.backwards).Run(strip);
      }
      strip.b += strip.runs.depth() * strip.b_stride;
      strip.partial = true;
    }
  }
}

// Small weights cost nothing to read again, so few rows at a time keep the rest in the nearest cache.
int64_t BlockRows(const Panels& b) {
  constexpr int64_t kSmallSize = 32 << 10;  // In floats: 128 KB, a small part of the second-level cache.
  return b.size() <= kSmallSize ? RowList::kBlock / 4 : RowList::kBlock;
}

}  // namespace

Panels Panels::Layout(int64_t depth, int64_t columns, const TileSet& tiles) {
  const int64_t vectors = tiles.VectorsIn(columns);
  int64_t count = CeilDiv(vectors, tiles.vectors);
  // Panels of three vectors are as fast as those of four, and an even number of them shares out better.
  if (tiles.vectors == 4 && count % 2 == 1 && vectors % 6 == 0) count = vectors / 3;
  if (vectors == 3) count = 1;  // A panel of one vector is bound by its loads.
  return {.tiles = &tiles,
          .depth = depth,
          .columns = columns,
          .width = CeilDiv(vectors, count) * tiles.lanes,
          .count = count};
}

Panels Panels::ViewOrPack(const Matrix& b, int64_t left_rows, float* space, bool already_packed,
                          const TileSet& tiles) {
  // Rows that lie far apart crowd each other out of the cache, which matters once they are read again.
  constexpr int64_t kNearStride = 128;
  Panels panels = Layout(b.rows, b.columns, tiles);
  if (b.column_stride == tiles.words && b.row_stride > 0 && tiles.Padded(b.columns) == b.columns &&
      (b.row_stride <= kNearStride || left_rows <= TileSet::kMaxRows)) {
    panels.data = b.data;
    panels.row_stride = b.row_stride;
  } else {
    for (int64_t panel = 0; panel < panels.count && !already_packed; ++panel)
      panels.Pack(b, nullptr, panel, space);
    panels.data = space;
  }
  return panels;
}

Panels Panels::Slice(int64_t begin, int64_t end) const {
  Panels slice = *this;
  slice.data += OffsetOf(begin);
  slice.columns = std::min(columns, end * width) - begin * width;
  slice.count = end - begin;
  return slice;
}

void Panels::Pack(const Matrix& b, const float* scale, int64_t panel, float* packed) const {
  const int64_t column = panel * width;
  tiles->pack(b.Columns(column, WidthOf(panel)), scale ? scale + column : nullptr, packed + OffsetOf(panel));
}

absl::Status Panels::Pack(const Context& context, const Matrix& b, const float* scale, float* packed) const {
  return RunTasks(context, ThreadsFor(context, kFlopsPerCopy * static_cast<double>(size())), count,
                  [&](int64_t panel) { Pack(b, scale, panel, packed); });
}

absl::StatusOr<PackedMatrix> PackedMatrix::Pack(Context& context, const Matrix& b, const float* scale) {
  PackedMatrix packed;
  Panels& panels = packed.panels_ = Panels::Layout(b.rows, b.columns);
  ASSIGN_OR_RETURN(packed.storage_, context.Allocate(DType::kFloat32, {panels.size()}));
  float* data = packed.storage_.mutable_data<float>();
  panels.data = data;
  RETURN_IF_ERROR(panels.Pack(context, b, scale, data));
  return packed;
}

void Grid::Append(int64_t size, int64_t stride) {
  size_ *= size;
  if (rank_ > 0 && size == 1) return;
  // An axis that continues the one outside it joins that, which gives Offsets longer lines.
  if (rank_ > 0 && (sizes_[rank_ - 1] == 1 || strides_[rank_ - 1] == size * stride)) {
    size *= sizes_[--rank_];
  }
  sizes_[rank_] = size;
  strides_[rank_++] = stride;
}

void Grid::Offsets(int64_t begin, int64_t count, int64_t* offsets) const {
  const int64_t line = sizes_[rank_ - 1], stride = strides_[rank_ - 1];
  while (count > 0) {
    // `begin` is a number whose digits are the point's indices: `first` on the line, and the others in
    // `rest`.
    int64_t offset = 0, first = begin;
    if (begin >= line) {
      first = begin % line;
      int64_t rest = begin / line;
      for (int axis = rank_ - 2; axis >= 0; --axis) {
        offset += rest % sizes_[axis] * strides_[axis];
        rest /= sizes_[axis];
      }
    }
    const int64_t taken = std::min(count, line - first);
    for (int64_t i = first; i < first + taken; ++i) *offsets++ = offset + i * stride;
    begin += taken;
    count -= taken;
  }
}

std::vector<int64_t> Grid::Offsets() const {
  std::vector<int64_t> offsets(size_);
  Offsets(0, size_, offsets.data());
  return offsets;
}

Product Product::Of(const Matrix& a, const Panels& b, float* out, int64_t out_stride,
                    const Epilogue& epilogue) {
  return {.a = a.data,
          .a_rows = {a.rows, a.row_stride},
          .runs = {.length = a.columns, .step = a.column_stride},
          .b = b,
          .out = out,
          .out_rows = {a.rows, out_stride},
          .epilogue = epilogue};
}

Product Product::Slice(int64_t begin, int64_t end) const {
  const int64_t column = begin * b.width, offset = column * b.tiles->words;
  return {a,        a_rows, runs, b.Slice(begin, end), out + offset, out_rows, epilogue.At(column, offset),
          backwards};
}

void MultiplyRows(const Product& product, const RowList& rows) {
  const Panels& b = product.b;
  const TileSet::Flat flat = FlatTileFor(b, rows.count);
  // Each piece is a flat tile's panels, or one of those that are left.
  const int64_t flats = flat.kernel ? b.columns / (flat.panels * b.width) : 0;
  const int64_t joined = flats * (flat.panels - 1), pieces = b.count - joined;
  for (int64_t index = 0; index < pieces; ++index) {
    const int64_t piece = product.backwards ? pieces - 1 - index : index;
    piece < flats ? MultiplyPanels(product, rows, piece * flat.panels, flat)
                  : MultiplyPanels(product, rows, piece + joined, {});
  }
  if (const std::optional<op::Activation>& activation = product.epilogue.nonlinearity.activation) {
    Activate(*activation, product.out, rows.out, rows.count, b.columns);
  }
}

void MultiplyStack(const Product& first, const RowList& rows, const ProductStack& stack) {
  Product product = first;
  Panels& b = product.b;
  Strip strip{.runs = product.runs, .b_stride = b.StrideOf(0), .width = b.columns};
  const Tiling tiling(*b.tiles, strip, rows.count, /*prefetch=*/true);
  for (int index = 0; index < stack.count; ++index) {
    if (b.depth > kBlockDepth) {
      MultiplyRows(product, rows);
    } else {
      strip.a = product.a;
      strip.a_rows = rows.a;
      strip.b = b.data;
      strip.out = product.out;
      strip.out_rows = rows.out;
      tiling.Run(strip);
    }
    product.a += stack.a_stride;
    product.out += stack.out_stride;
    b.data += b.size();
  }
}

void MultiplyRows(const Product& product, int64_t begin, int64_t end) {
  int64_t a_rows[RowList::kBlock], out_rows[RowList::kBlock];
  const int64_t most = BlockRows(product.b);
  while (begin < end) {
    const int64_t left = end - begin;
    // The last two blocks are made equal, so that neither is very short.
    const int64_t count = left <= most ? left : left < 2 * most ? left / 2 : most;
    product.a_rows.Offsets(begin, count, a_rows);
    product.out_rows.Offsets(begin, count, out_rows);
    MultiplyRows(product, {a_rows, out_rows, count});
    begin += count;
  }
}

absl::Status Multiply(const Context& context, const Product& product) {
  const int64_t rows = product.a_rows.size(), panels = product.b.count;
  constexpr double kTinyFlops = 32 << 10;  // Even setting up one task would show.
  if (product.flops() <= kTinyFlops) {
    Multiply(product);
    return absl::OkStatus();
  }
  // With few rows, the time goes in reading the weights.
  const int threads =
      ThreadsFor(context, product.flops() * std::max(kRowsPerRead / static_cast<double>(rows), 1.0));

  // Each thread starts on a range of tasks. Ranges of rows keep a thread's activations in its own cache from
  // layer to layer; ranges of panels spare it reading all the weights, which counts when the rows are few.
  // The wider the vectors, the more rows it takes to hide that reading.
  constexpr int64_t kTasksEach = 8;  // Enough for an idle thread to find one to take over.
  const int64_t rows_each = product.b.tiles->lanes * product.b.tiles->words > 8 ? 90 : 48;
  const bool by_rows = rows >= rows_each * threads || rows > product.b.columns || panels < threads;
  int64_t row_parts = CeilDiv(rows, BlockRows(product.b));
  if (by_rows || panels % threads != 0) {
    row_parts = std::min(CeilDiv(row_parts, threads) * threads, CeilDiv(rows, TileSet::kMaxRows));
  }
  // No task splits a flat tile, unless that would leave a thread idle.
  const int64_t flat_panels = FlatTileFor(product.b, rows).panels;
  const int64_t group = panels >= flat_panels * threads ? flat_panels : 1, groups = CeilDiv(panels, group);
  const int64_t wanted = std::min(CeilDiv(threads > 1 ? kTasksEach * threads : 1, row_parts), groups);
  const int64_t panel_parts = groups < 2 * wanted ? groups : wanted;
  const auto first_panel = [&](int64_t part) {
    return std::min(PartStart(groups, panel_parts, part) * group, panels);
  };
  return RunTasks(context, threads, row_parts * panel_parts, [&](int64_t task) {
    const int64_t row = by_rows ? task / panel_parts : task % row_parts;
    const int64_t panel = by_rows ? task % panel_parts : task / row_parts;
    MultiplyRows(product.Slice(first_panel(panel), first_panel(panel + 1)), PartStart(rows, row_parts, row),
                 PartStart(rows, row_parts, row + 1));
  });
}

}  // namespace runnel::cpu::dense
