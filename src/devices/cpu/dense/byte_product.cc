#include "devices/cpu/dense/byte_product.h"

#include <atomic>

#include "core/environment.h"
#include "core/shapes.h"
#include "core/status.h"
#include "devices/cpu/dense/byte_sums.h"
#include "devices/cpu/dense/tasks.h"

namespace runnel::cpu::dense {
namespace {

bool SuitsNibbles(const Matrix& matrix) {
  // A smaller matrix stays in the cache. A much wider one scores a vocabulary, where each error reaches the
  // answer.
  constexpr int64_t kLeastSize = 256 << 10, kMostWidening = 16;
  return matrix.rows * matrix.columns >= kLeastSize && matrix.columns <= kMostWidening * matrix.rows;
}

std::optional<Coding> BestCoding(const ByteTiles& tiles, Precision precision, const Matrix& matrix,
                                 ByteLayer::Kind kind, float step) {
  using enum ByteLayer::Kind;
  const bool is_shallow = matrix.rows < kLeastByteDepth;
  // Rows on a grid may be whole numbers whose sums the graph relies on, so they are multiplied exactly or in
  // float32.
  if (step > 0) return tiles.adds_pairs || is_shallow ? std::nullopt : std::optional(Coding::kExact);
  if (tiles.adds_pairs && matrix.columns < 2 * kLeastCodedSize) return std::nullopt;
  if (is_shallow || (kind == kHead && matrix.rows <= kMostShortDepth)) {
    // Shorts gain too little to repay their setting up on a few rows of small weights. In pairs they gain
    // only where it is the reading of the weights that takes the time.
    constexpr int64_t kLeastSize = 64 << 10;
    const bool gains = (kind == kImage || matrix.rows * matrix.columns >= kLeastSize) &&
                       (kind == kHead || !tiles.adds_pairs);
    return tiles.shorts != nullptr && gains ? std::optional(Coding::kShorts) : std::nullopt;
  }
  const bool has_nibbles = precision == Precision::kInt4 && kind == kDense && SuitsNibbles(matrix);
  return has_nibbles ? Coding::kNibbles : Coding::kBytes;
}

// With a correction, each image's rows are parted by themselves. Otherwise all rows are one image.
class ByteProduct {
 public:
  ByteProduct(const Context& context, const Product& product, const ByteLayer& layer,
              const BiasCorrection* correction)
      : context_(context),
        product_(product),
        b_(layer.b),
        correction_(correction),
        step_(layer.step),
        images_(correction != nullptr ? correction->images() : 1),
        rows_(product.a_rows.size() / images_),
        threads_(b_.ThreadsToMultiply(context, images_ * rows_)) {}

  absl::StatusOr<bool> Run() const {
    // A thread that has its own rows reads all the weights, and one that has its own columns reads all the
    // rows.
    const int64_t rows = images_ * rows_;
    const bool has_few_weights = b_.columns * b_.column_bytes() <= kCachedBytes || b_.columns <= rows;
    if (step_ > 0 || !has_few_weights || rows < kGroupRows * threads_) return RunByColumns();
    RETURN_IF_ERROR(RunByRows());
    return true;
  }

 private:
  static constexpr int64_t kCachedBytes = 256 << 10;

  struct Part {
    int64_t image, first, count;
  };

  // Each image has that many parts, which start on multiples of `unit`.
  Part PartAt(int64_t index, int64_t parts, int64_t unit) const {
    const auto start = [&](int64_t part) {
      return std::min(PartStart(CeilDiv(rows_, unit), parts, part) * unit, rows_);
    };
    const int64_t first = start(index % parts);
    return {index / parts, first, start(index % parts + 1) - first};
  }

  ByteWeights WeightsFor(const Part& part) const {
    return correction_ != nullptr ? correction_->For(part.image) : b_;
  }

  // Rows whose bytes stay in the second-level cache, beside the weights that pass through it.
  int64_t MostRows() const {
    return std::clamp<int64_t>((384 << 10) / b_.row_bytes() / kGroupRows, 1, 8) * kGroupRows;
  }

  bool Quantize(const Part& part, float* scratch, const ByteRows& to) const {
    const ByteWeights b = WeightsFor(part);
    for (int64_t done = 0; done < part.count; done += kGroupRows) {
      int64_t offsets[kGroupRows];
      const int64_t taken = std::min(kGroupRows, part.count - done);
      product_.a_rows.Offsets(part.image * rows_ + part.first + done, taken, offsets);
      if (!QuantizeRows(product_.a, std::span(offsets, taken), product_.runs, b, step_, scratch,
                        to.From(done)))
        return false;
    }
    return true;
  }

  void MultiplyGroups(const Part& part, const ByteRows& rows, int64_t begin, int64_t end,
                      std::span<const float> ahead = {}) const {
    const ByteWeights b = WeightsFor(part);
    const bool enters = b.tiles->enter != nullptr && part.count > kFewRows;
    if (enters) b.tiles->enter();
    const size_t share = ahead.size() / (end - begin);
    for (int64_t group = begin; group < end; ++group) {
      const int64_t column = group * kGroupColumns,
                    offset = (part.image * rows_ + part.first) * b.columns + column;
      MultiplyGroup(rows, part.count, b, group, product_.epilogue.At(column, offset), product_.out + offset,
                    b.columns, ahead.subspan(share * (group - begin), share));
    }
    if (enters) b.tiles->leave();
  }

  // Empty unless the part's rows follow each other in memory.
  std::span<const float> InputsOf(const Part& part) const {
    if (part.image == images_ || part.count == 0 || product_.runs.count > 1) return {};
    int64_t first = 0, last = 0;
    product_.a_rows.Offsets(part.image * rows_ + part.first, 1, &first);
    product_.a_rows.Offsets(part.image * rows_ + part.first + part.count - 1, 1, &last);
    if (last - first != (part.count - 1) * b_.depth) return {};
    return {product_.a + first, static_cast<size_t>(part.count * b_.depth)};
  }

  absl::Status RunByRows() const {
    // Small weights cost nothing to read again, so few rows at a time keep the rest in the nearest cache.
    const int64_t most = b_.columns * b_.column_bytes() <= kCachedBytes / 2 ? kGroupRows : MostRows();
    const int64_t each = CeilDiv(threads_, images_), parts = CeilDiv(CeilDiv(rows_, most), each) * each;
    // Once a thread has such weights in its cache, it is the inputs that it waits for, unless they fit there
    // too.
    const bool are_inputs_far =
        most == kGroupRows && 4 * images_ * rows_ * b_.depth > 2 * kCachedBytes * threads_;
    const int64_t unit = b_.tiles->has_matrix_unit() ? kByteBlockRows : kRowsAtOnce;
    return RunTasks(
        context_, threads_, images_ * parts, RowScratch(b_) + ByteRows::FloatsFor(most, b_.row_bytes()),
        [&](int64_t task, Scratch scratch) {
          const Part part = PartAt(task, parts, unit);
          const ByteRows rows = ByteRows::In(scratch.memory + RowScratch(b_), most, b_.row_bytes());
          Quantize(part, scratch.memory, rows);
          const bool fetches_inputs = are_inputs_far && scratch.previous_task >= 0;
          MultiplyGroups(part, rows, 0, b_.groups(),
                         fetches_inputs ? InputsOf(PartAt(task + 1, parts, unit)) : std::span<const float>());
        });
  }

  absl::StatusOr<bool> RunByColumns() const {
    const int64_t image_floats = ByteRows::FloatsFor(rows_, b_.row_bytes());
    ASSIGN_OR_RETURN(Tensor storage, context_.Allocate(DType::kFloat32, {images_, image_floats}));
    const auto rows_of = [&, memory = storage.mutable_data<float>()](const Part& part) {
      return ByteRows::In(memory + part.image * image_floats, rows_, b_.row_bytes()).From(part.first);
    };
    const int64_t blocks = CeilDiv(rows_, kByteBlockRows);
    std::atomic<bool> is_exact = true;
    const int threads = ThreadsFor(context_, kFlopsPerCopy * static_cast<double>(images_ * rows_ * b_.depth));
    RETURN_IF_ERROR(
        RunTasks(context_, threads, images_ * blocks, RowScratch(b_), [&](int64_t task, Scratch scratch) {
          const Part part = PartAt(task, blocks, kByteBlockRows);
          if (!Quantize(part, scratch.memory, rows_of(part))) is_exact = false;
        }));
    if (!is_exact) return false;

    constexpr int64_t kTasksEach = 8;  // Enough for an idle thread to find one to take over.
    const int64_t groups = b_.groups(),
                  column_parts = std::min(groups, threads_ == 1 ? 1 : kTasksEach * threads_);
    const int64_t row_parts =
        std::max(CeilDiv(rows_, MostRows()), std::min(CeilDiv(threads_, images_ * column_parts), blocks));
    RETURN_IF_ERROR(RunTasks(context_, threads_, images_ * row_parts * column_parts, [&](int64_t task) {
      // With one part of the rows, threads share out the columns.
      const Part part = PartAt(task / column_parts, row_parts, kByteBlockRows);
      const int64_t columns = task % column_parts;
      MultiplyGroups(part, rows_of(part), PartStart(groups, column_parts, columns),
                     PartStart(groups, column_parts, columns + 1));
    }));
    return true;
  }

  const Context& context_;
  const Product& product_;
  const ByteWeights& b_;
  const BiasCorrection* correction_;
  const float step_;
  const int64_t images_, rows_;  // The rows of one image.
  const int threads_;
};

}  // namespace

const ByteTiles* ByteLayer::TilesFor(const Context& context, const Weights& weights, const Matrix& matrix,
                                     float step) {
  constexpr int64_t kMostDepth = INT32_MAX / (255 * 128);  // Whose sums cannot overflow.
  const Precision precision = context.environment().options().precision;
  const bool is_wanted = step > 0 || precision == Precision::kInt8 || precision == Precision::kInt4;
  const bool fits = std::min(matrix.rows, matrix.columns) >= kLeastCodedSize && matrix.rows <= kMostDepth;
  return is_wanted && fits && weights.is_constant() ? BestByteTiles() : nullptr;
}

std::optional<Coding> ByteLayer::CodingFor(const Context& context, const Weights& weights,
                                           const Matrix& matrix, Kind kind, float step) {
  const ByteTiles* tiles = TilesFor(context, weights, matrix, step);
  return tiles != nullptr ? BestCoding(*tiles, context.environment().options().precision, matrix, kind, step)
                          : std::nullopt;
}

absl::StatusOr<std::optional<ByteLayer>> ByteLayer::For(Context& context, const Weights& weights,
                                                        const Matrix& matrix, Kind kind, float step) {
  const std::optional<Coding> coding = CodingFor(context, weights, matrix, kind, step);
  if (!coding) return std::nullopt;
  ASSIGN_OR_RETURN(
      const std::optional<ByteWeights> b,
      ByteWeights::Of(context, weights, matrix, *BestByteTiles(), *coding, kind != Kind::kImage));
  if (!b) return std::nullopt;
  return ByteLayer{*b, step};
}

absl::StatusOr<bool> ByteLayer::Multiply(const Context& context, const Product& product,
                                         const BiasCorrection* correction) const {
  return ByteProduct(context, product, *this, correction).Run();
}

}  // namespace runnel::cpu::dense
