#include "devices/cpu/dense/integer_product.h"

#include <algorithm>

#include "core/shapes.h"
#include "core/status.h"
#include "devices/cpu/dense/byte_rows.h"
#include "devices/cpu/dense/tasks.h"

namespace runnel::cpu::dense {
namespace {

// Sums wrap, as the portable kernel's do.
class Int8Product {
 public:
  explicit Int8Product(const Matrix& matrix)
      : b_{.tiles = BestByteTiles(),
           .coding = Coding::kExact,
           .depth = matrix.rows,
           .columns = matrix.columns} {}

  // Each column's sum, and then the panels.
  int64_t packed_words() const { return b_.padded_columns() * (1 + b_.column_bytes() / 4); }

  absl::Status Pack(const Context& context, const int8_t* weights, const Matrix& matrix,
                    uint32_t* packed) const {
    std::fill_n(packed, packed_words(), 0);
    const int64_t width = b_.tiles->width;
    const int threads = ThreadsFor(context, kFlopsPerCopy * static_cast<double>(b_.depth * b_.columns));
    return RunTasks(context, threads, CeilDiv(b_.columns, width), [&](int64_t panel) {
      const int64_t first = panel * width, count = std::min(width, b_.columns - first);
      int8_t* const codes =
          reinterpret_cast<int8_t*>(packed + b_.padded_columns()) + first * b_.column_bytes();
      for (int64_t k = 0; k < b_.depth; ++k) {
        for (int64_t j = 0; j < count; ++j) {
          const int8_t weight = weights[k * matrix.row_stride + (first + j) * matrix.column_stride];
          codes[(k / 4 * width + j) * 4 + k % 4] = weight;
          packed[first + j] += static_cast<uint32_t>(int32_t{weight});
        }
      }
    });
  }

  absl::Status Run(const Context& context, const Tensor& a, const uint32_t* packed, uint32_t* out) const {
    const int64_t count = a.size() / b_.depth, row_groups = CeilDiv(count, kGroupRows);
    ASSIGN_OR_RETURN(Tensor storage,
                     context.Allocate(DType::kFloat32, {ByteRows::FloatsFor(count, b_.row_bytes())}));
    const ByteRows rows = ByteRows::In(storage.mutable_data<float>(), count, b_.row_bytes());
    RETURN_IF_ERROR(
        RunTasks(context, ThreadsFor(context, static_cast<double>(a.size())), row_groups, [&](int64_t group) {
          for (int64_t row = group * kGroupRows; row < std::min(count, (group + 1) * kGroupRows); ++row)
            CopyRow(a.data<int8_t>() + row * b_.depth, rows.bytes + ByteRowOffset(row, rows.row_bytes));
        }));

    constexpr int64_t kTaskRows = 8 * kGroupRows;
    const int threads = b_.ThreadsToMultiply(context, count);
    return RunTasks(context, threads, CeilDiv(count, kTaskRows) * b_.groups(), [&](int64_t task) {
      const int64_t first = task / b_.groups() * kTaskRows, end = std::min(count, first + kTaskRows);
      if (b_.tiles->enter != nullptr) b_.tiles->enter();
      for (int64_t row = first; row < end; row += kGroupRows) {
        MultiplyStrips(rows.From(row).bytes, std::min(kGroupRows, end - row), packed,
                       task % b_.groups() * kGroupColumns, out + row * b_.columns);
      }
      if (b_.tiles->leave != nullptr) b_.tiles->leave();
    });
  }

 private:
  // What is added to each number of a row, so that an instruction can take it as unsigned.
  uint8_t shift() const { return b_.tiles->flip ^ 0x80; }

  // What lies past the depth meets weights of zero.
  void CopyRow(const int8_t* from, uint8_t* to) const {
    const uint8_t flip = shift();
    for (int64_t k = 0; k < b_.depth; k += kChunk, to += kByteBlockRows * kChunk)
      std::transform(from + k, from + std::min(k + kChunk, b_.depth), to,
                     [=](uint8_t x) { return x ^ flip; });
  }

  void MultiplyStrips(const uint8_t* a, int64_t rows, const uint32_t* packed, int64_t column,
                      uint32_t* out) const {
    const int64_t width = std::min(kGroupColumns, b_.columns - column);
    alignas(64) uint32_t sums[kGroupRows * kGroupColumns];
    for (int64_t j = 0; j < width; j += b_.tiles->width) {
      ByteStrip strip{.a = a,
                      .rows = rows,
                      .depth = b_.tile_depth(),
                      .b = reinterpret_cast<const int8_t*>(packed + b_.padded_columns()) +
                           (column + j) * b_.column_bytes(),
                      .out = reinterpret_cast<float*>(sums + j),
                      .stride = kGroupColumns};
      b_.tiles->bytes(strip);
    }
    uint32_t excess[kGroupColumns];
    for (int64_t j = 0; j < kGroupColumns; ++j) excess[j] = shift() * packed[column + j];
    for (int64_t row = 0; row < rows; ++row) {
      const uint32_t* const from = sums + row * kGroupColumns;
      std::transform(from, from + width, excess, out + row * b_.columns + column, std::minus());
    }
  }

  const ByteWeights b_;  // Only its layout.
};

}  // namespace

bool MultipliesInt8() { return BestByteTiles() != nullptr && !BestByteTiles()->adds_pairs; }

absl::Status MultiplyInt8(Context& context, const Tensor& a, const Weights& weights, const Matrix& matrix,
                          int32_t* out) {
  const Int8Product product(matrix);
  const auto pack = [&](float* to) {
    return product.Pack(context, weights.source({}).data<int8_t>(), matrix, reinterpret_cast<uint32_t*>(to));
  };
  Tensor unused;  // The weights hold their packed form.
  ASSIGN_OR_RETURN(const float* packed,
                   weights.Packed(context, Weights::kFirstCodedForm, product.packed_words(), unused, pack));
  return product.Run(context, a, reinterpret_cast<const uint32_t*>(packed), reinterpret_cast<uint32_t*>(out));
}

}  // namespace runnel::cpu::dense
