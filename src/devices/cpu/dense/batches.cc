#include "devices/cpu/dense/batches.h"

#include "devices/cpu/dense/dots.h"
#include "devices/cpu/dense/tasks.h"

namespace runnel::cpu::dense {
namespace {

// One operand has one or two vectors. A task takes some of the other's, in one matrix of the batch.
absl::Status MultiplyVectors(Context& context, const Batches& batches) {
  const Matrix &a = batches.a_matrix, &b = batches.b_matrix;
  constexpr int64_t kTaskFloats = 32 << 10;  // A few microseconds of reading.
  const int64_t length = std::max(a.rows, b.columns);
  const int64_t parts = CeilDiv(length, std::max<int64_t>(kTaskFloats / a.columns, 16));
  const int threads = ThreadsFor(
      context, kFlopsPerLoad * static_cast<double>(batches.count) * static_cast<double>(length * a.columns));
  return RunTasks(context, threads, batches.count * parts, [&](int64_t task) {
    const int64_t index = task / parts, first = PartStart(length, parts, task % parts);
    const int64_t size = PartStart(length, parts, task % parts + 1) - first;
    const bool by_rows = length == a.rows;
    const int64_t column = by_rows ? 0 : first,
                  offset = (index * a.rows + first - column) * b.columns + column;
    const Matrix left = batches.Left(index), right = batches.Right(index);
    MultiplyByDots(by_rows ? left.Rows(first, size) : left, by_rows ? right : right.Columns(first, size),
                   batches.out + offset, b.columns, batches.epilogue.At(column, offset));
  });
}

// Each task packs the panels that it multiplies, so they are still in its cache.
absl::Status MultiplyMatrices(Context& context, const Batches& batches) {
  const Matrix &a = batches.a_matrix, &b = batches.b_matrix;
  const int64_t count = batches.count, words = batches.tiles.words;
  const Panels layout = Panels::Layout(b.rows, b.columns, batches.tiles);
  const double panel_flops =
      2.0 * (static_cast<double>(a.rows) + kRowsPerRead) * static_cast<double>(b.rows * layout.width * words);
  const int threads = ThreadsFor(context, panel_flops * static_cast<double>(count * layout.count));

  // A piece is some rows times one panel. Each packs its panel again, so rows are divided only when they are
  // very many, or when there are too few panels to share out evenly.
  constexpr int64_t kMaxRows = 1024, kMinRows = 16;
  int64_t row_parts = CeilDiv(a.rows, kMaxRows);
  if (count * layout.count % threads != 0 && count * layout.count < 4 * threads) {
    row_parts = std::min(CeilDiv(row_parts, threads) * threads, CeilDiv(a.rows, kMinRows));
  }
  constexpr double kTaskFlops = 100e3;  // Smaller pieces go several to a task.
  const int64_t pieces = count * row_parts * layout.count;
  const int64_t tasks = CeilDiv(pieces, 1 + static_cast<int64_t>(kTaskFlops / panel_flops));
  return RunTasks(context, threads, tasks, b.rows * layout.width * words, [&](int64_t task, Scratch scratch) {
    for (int64_t piece = PartStart(pieces, tasks, task); piece < PartStart(pieces, tasks, task + 1);
         ++piece) {
      const int64_t panel = piece % layout.count, column = panel * layout.width;
      const int64_t part = piece / layout.count % row_parts, index = piece / layout.count / row_parts;
      const Matrix left = batches.Left(index), right = batches.Right(index);
      const Panels panels = Panels::ViewOrPack(right.Columns(column, layout.WidthOf(panel)), a.rows,
                                               scratch.memory, false, batches.tiles);
      const int64_t offset = (index * a.rows * b.columns + column) * words;
      MultiplyRows(Product::Of(left, panels, batches.out + offset, b.columns * words,
                               batches.epilogue.At(column, offset)),
                   PartStart(a.rows, row_parts, part), PartStart(a.rows, row_parts, part + 1));
    }
  });
}

}  // namespace

absl::Status Multiply(Context& context, const Batches& batches) {
  return &batches.tiles == &Tiles() && SuitsDots(batches.a_matrix, batches.b_matrix)
             ? MultiplyVectors(context, batches)
             : MultiplyMatrices(context, batches);
}

}  // namespace runnel::cpu::dense
