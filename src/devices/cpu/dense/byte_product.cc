#include "devices/cpu/dense/byte_product.h"

#include <atomic>

#include "core/environment.h"
#include "core/shapes.h"
#include "core/status.h"
#include "devices/cpu/dense/byte_rows.h"
#include "devices/cpu/dense/tasks.h"

namespace runnel::cpu::dense {
namespace {

bool GainsFromBytes(const ByteTiles& tiles, const Matrix& matrix, ByteLayer::Kind kind) {
  constexpr int64_t kMostDepth = INT32_MAX / (255 * 128);  // Whose sums cannot overflow.
  // Rounding a row costs as much as a few dozen float32 columns, and finishing a column as much as a few
  // dozen terms.
  // Few terms also leave their errors little chance to cancel.
  constexpr int64_t kLeastDepth = 128;
  if (matrix.rows < kLeastDepth || matrix.columns < (tiles.adds_pairs ? 128 : 64) || matrix.rows > kMostDepth)
    return false;
  // Winograd's method saves more than pairs do.
  return kind != ByteLayer::Kind::kWinogradConv || !tiles.adds_pairs;
}

bool SuitsNibbles(const Matrix& matrix, ByteLayer::Kind kind) {
  // A smaller matrix stays in the cache. A much wider one scores a vocabulary, where each error reaches the
  // answer.
  constexpr int64_t kLeastSize = 256 << 10, kMostWidening = 16;
  return kind == ByteLayer::Kind::kDense && matrix.rows * matrix.columns >= kLeastSize &&
         matrix.columns <= kMostWidening * matrix.rows;
}

class ByteProduct {
 public:
  ByteProduct(const Context& context, const Product& product, const ByteLayer& layer)
      : context_(context),
        product_(product),
        b_(layer.b),
        step_(layer.step),
        rows_(product.a_rows.size()),
        threads_(b_.ThreadsToMultiply(context, rows_)) {}

  absl::StatusOr<bool> Run() const {
    // A thread that has its own rows reads all the weights, and one that has its own columns reads all the
    // rows.
    constexpr int64_t kCachedBytes = 256 << 10;
    const bool has_few_weights = b_.columns * b_.column_bytes() <= kCachedBytes || b_.columns <= rows_;
    if (step_ > 0 || !has_few_weights || rows_ < kGroupRows * threads_) return RunByColumns();
    RETURN_IF_ERROR(RunByRows());
    return true;
  }

 private:
  int64_t RowScratch() const { return kRowsAtOnce * b_.row_bytes(); }

  // Rows whose bytes stay in the second-level cache, beside the weights that pass through it.
  int64_t MostRows() const {
    return std::clamp<int64_t>((384 << 10) / b_.row_bytes() / kGroupRows, 1, 8) * kGroupRows;
  }

  bool Quantize(int64_t first, int64_t count, float* scratch, const ByteRows& to) const {
    for (int64_t done = 0; done < count; done += kByteBlockRows) {
      int64_t offsets[kByteBlockRows];
      const int64_t taken = std::min(kByteBlockRows, count - done);
      product_.a_rows.Offsets(first + done, taken, offsets);
      if (!QuantizeRows(product_.a, std::span(offsets, taken), product_.runs, b_, step_, scratch,
                        to.From(done)))
        return false;
    }
    return true;
  }

  void MultiplyGroups(const ByteRows& rows, int64_t first, int64_t count, int64_t begin, int64_t end) const {
    const int64_t offset = first * b_.columns;
    if (b_.tiles->enter != nullptr && count > kFewRows) b_.tiles->enter();
    for (int64_t group = begin; group < end; ++group)
      MultiplyGroup(rows, count, b_, group, product_.epilogue.At(0, offset), product_.out + offset);
    if (b_.tiles->leave != nullptr && count > kFewRows) b_.tiles->leave();
  }

  // The first row of a part. Parts start on blocks.
  int64_t RowOf(int64_t part, int64_t parts) const {
    return std::min(PartStart(CeilDiv(rows_, kByteBlockRows), parts, part) * kByteBlockRows, rows_);
  }

  absl::Status RunByRows() const {
    // Small weights cost nothing to read again, so few rows at a time keep the rest in the nearest cache.
    const int64_t most = b_.columns * b_.column_bytes() <= 128 << 10 ? kGroupRows : MostRows();
    const int64_t parts = CeilDiv(CeilDiv(rows_, most), threads_) * threads_;
    return RunTasks(context_, threads_, parts, RowScratch() + ByteRows::FloatsFor(most, b_.row_bytes()),
                    [&](int64_t part, Scratch scratch) {
                      const int64_t first = RowOf(part, parts), count = RowOf(part + 1, parts) - first;
                      const ByteRows rows = ByteRows::In(scratch.memory + RowScratch(), most, b_.row_bytes());
                      Quantize(first, count, scratch.memory, rows);
                      MultiplyGroups(rows, first, count, 0, b_.groups());
                    });
  }

  absl::StatusOr<bool> RunByColumns() const {
    ASSIGN_OR_RETURN(Tensor storage,
                     context_.Allocate(DType::kFloat32, {ByteRows::FloatsFor(rows_, b_.row_bytes())}));
    const ByteRows rows = ByteRows::In(storage.mutable_data<float>(), rows_, b_.row_bytes());
    const int64_t blocks = CeilDiv(rows_, kByteBlockRows);
    std::atomic<bool> is_exact = true;
    const int threads = ThreadsFor(context_, kFlopsPerCopy * static_cast<double>(rows_ * b_.depth));
    RETURN_IF_ERROR(RunTasks(context_, threads, blocks, RowScratch(), [&](int64_t block, Scratch scratch) {
      const int64_t first = RowOf(block, blocks);
      if (!Quantize(first, RowOf(block + 1, blocks) - first, scratch.memory, rows.From(first)))
        is_exact = false;
    }));
    if (!is_exact) return false;

    constexpr int64_t kTasksEach = 8;  // Enough for an idle thread to find one to take over.
    const int64_t groups = b_.groups(),
                  column_parts = std::min(groups, threads_ == 1 ? 1 : kTasksEach * threads_);
    const int64_t row_parts =
        std::max(CeilDiv(rows_, MostRows()), std::min(CeilDiv(threads_, column_parts), blocks));
    RETURN_IF_ERROR(RunTasks(context_, threads_, row_parts * column_parts, [&](int64_t task) {
      // With one part of the rows, threads share out the columns.
      const int64_t part = task / column_parts, first = RowOf(part, row_parts), columns = task % column_parts;
      MultiplyGroups(rows.From(first), first, RowOf(part + 1, row_parts) - first,
                     PartStart(groups, column_parts, columns), PartStart(groups, column_parts, columns + 1));
    }));
    return true;
  }

  const Context& context_;
  const Product& product_;
  const ByteWeights& b_;
  const float step_;
  const int64_t rows_;
  const int threads_;
};

}  // namespace

bool ByteLayer::IsWanted(const Context& context, float step) {
  const Precision precision = context.environment().options().precision;
  return step > 0 || precision == Precision::kInt8 || precision == Precision::kInt4;
}

absl::StatusOr<std::optional<ByteLayer>> ByteLayer::For(Context& context, const Weights& weights,
                                                        const Matrix& matrix, Kind kind, float step) {
  if (!IsWanted(context, step) || !weights.is_constant()) return std::nullopt;
  const ByteTiles* tiles = BestByteTiles();
  if (tiles == nullptr || !GainsFromBytes(*tiles, matrix, kind)) return std::nullopt;
  // Rows on a grid may be whole numbers whose sums the graph relies on, so they are multiplied exactly or in
  // float32.
  if (step > 0 && tiles->adds_pairs) return std::nullopt;
  const Precision precision = context.environment().options().precision;
  const Coding coding = step > 0                                                      ? Coding::kExact
                        : precision == Precision::kInt4 && SuitsNibbles(matrix, kind) ? Coding::kNibbles
                                                                                      : Coding::kBytes;
  ASSIGN_OR_RETURN(const std::optional<ByteWeights> b,
                   ByteWeights::Of(context, weights, matrix, *tiles, coding));
  if (!b) return std::nullopt;
  return ByteLayer{*b, step};
}

absl::StatusOr<bool> ByteLayer::Multiply(const Context& context, const Product& product) const {
  return ByteProduct(context, product, *this).Run();
}

}  // namespace runnel::cpu::dense
