#include "devices/cpu/dense/byte_weights.h"

#include <cmath>
#include <numeric>

#include "core/shapes.h"
#include "core/status.h"
#include "devices/cpu/dense/byte_codes.h"
#include "devices/cpu/dense/tasks.h"

namespace runnel::cpu::dense {
namespace {

// Calls visit(group) for the first `count` of evenly spread groups of columns, as float32 in scratch memory.
absl::Status ForGroups(const Context& context, const Weights& weights, const Matrix& matrix, int64_t count,
                       int threads, FunctionRef<void(int64_t first_column, const FloatGroup&)> visit) {
  const int64_t groups = CeilDiv(matrix.columns, kGroupColumns);
  return RunTasks(context, threads, count, matrix.rows * kGroupColumns, [&](int64_t task, Scratch scratch) {
    const int64_t first = task * groups / count * kGroupColumns,
                  width = std::min(kGroupColumns, matrix.columns - first);
    Tiles().pack(matrix.Columns(first, width), weights.scale() ? weights.scale() + first : nullptr,
                 scratch.memory);
    visit(first, {scratch.memory, matrix.rows, width, Tiles().Padded(width)});
  });
}

// Such a column is a designed filter, as in a mel bank. The graph may rely on its results' sign, and on
// results that are far smaller than the row's largest input.
bool HasColumnOfOneSign(const FloatGroup& group) {
  for (int64_t j = 0; j < group.width; ++j) {
    bool has_negative = false, has_positive = false;
    for (int64_t k = 0; k < group.depth && !(has_negative && has_positive); ++k) {
      has_negative |= group.data[k * group.stride + j] < 0;
      has_positive |= group.data[k * group.stride + j] > 0;
    }
    if (has_negative != has_positive) return true;
  }
  return false;
}

// Sets the factors and the means from a sample of the columns, and says whether bytes would be close enough.
absl::StatusOr<bool> Survey(const Context& context, const Weights& weights, const Matrix& matrix,
                            float* factors, float* means) {
  constexpr int64_t kMostGroups = 16;
  // Of a column's length. Rounding bell-shaped weights loses about 0.012.
  constexpr double kMostError = 0.04;
  const int64_t depth = matrix.rows, groups = std::min(CeilDiv(matrix.columns, kGroupColumns), kMostGroups);
  std::vector<double> sums(depth), squares(depth);
  double columns = 0;
  bool is_filter_bank = false;
  RETURN_IF_ERROR(ForGroups(context, weights, matrix, groups, 1, [&](int64_t, const FloatGroup& group) {
    AddRowMoments(group, sums.data(), squares.data());
    columns += static_cast<double>(group.width);
    is_filter_bank |= HasColumnOfOneSign(group);
  }));
  if (is_filter_bank) return false;
  for (int64_t k = 0; k < depth; ++k) {
    means[k] = static_cast<float>(sums[k] / columns);
    squares[k] = std::max(squares[k] / columns - double{means[k]} * means[k], 0.0);
  }
  const double typical = std::accumulate(squares.begin(), squares.end(), 0.0) / static_cast<double>(depth);
  if (!std::isfinite(typical) || typical == 0) return false;
  // Half of the unevenness moves to the inputs, by logarithms.
  for (int64_t k = 0; k < depth; ++k)
    factors[k] = static_cast<float>(std::pow(squares[k] / typical + 1e-12, 0.25));

  double squared_error = 0;
  RETURN_IF_ERROR(ForGroups(context, weights, matrix, groups, 1, [&](int64_t, const FloatGroup& group) {
    EvenOut(group, factors, means);
    squared_error += SumOfRelativeErrors(group);
  }));
  return squared_error / columns <= kMostError * kMostError;
}

// The step of which a column's weights are whole multiples that span 256 at most, and the multiple that has
// the code 0.
struct ColumnGrid {
  float step;
  int middle;
};

std::optional<ColumnGrid> FindGrid(const Matrix& column) {
  constexpr int kMostSteps = 255;
  const auto at = [&](int64_t k) { return column.data[k * column.row_stride]; };
  float low = 0, high = 0;
  for (int64_t k = 0; k < column.rows; ++k) low = std::min(low, at(k)), high = std::max(high, at(k));
  const auto holds = [&](float step) -> std::optional<ColumnGrid> {
    for (int64_t k = 0; k < column.rows; ++k) {
      if (!(std::abs(std::nearbyint(at(k) / step) * step - at(k)) <= kGridTolerance * std::abs(at(k))))
        return std::nullopt;
    }
    const float lowest = std::nearbyint(low / step), highest = std::nearbyint(high / step);
    if (!(highest - lowest <= kMostSteps)) return std::nullopt;
    return ColumnGrid{step, static_cast<int>(highest > INT8_MAX ? highest - INT8_MAX
                                                                : std::min<float>(lowest - INT8_MIN, 0))};
  };
  std::optional<ColumnGrid> grid = holds(1);  // So that sums of whole numbers stay exact.
  for (int steps = 1; !grid && steps <= kMostSteps; ++steps)
    grid = holds(std::max(high, -low) / static_cast<float>(steps));
  return grid;
}

// Sets each column's scale and offset, unless one has no grid.
bool FindGrids(const Matrix& matrix, float* scales, float* offsets) {
  for (int64_t j = 0; j < matrix.columns; ++j) {
    const std::optional<ColumnGrid> grid = FindGrid(matrix.Columns(j, 1));
    if (!grid) return false;
    scales[j] = grid->step;
    offsets[j] = grid->step * static_cast<float>(grid->middle);
  }
  return true;
}

}  // namespace

absl::StatusOr<std::optional<ByteWeights>> ByteWeights::Of(Context& context, const Weights& weights,
                                                           const Matrix& matrix, const ByteTiles& tiles,
                                                           Coding coding) {
  ByteWeights b{.tiles = &tiles, .coding = coding, .depth = matrix.rows, .columns = matrix.columns};
  if (const Tensor& filter = weights.source({}); filter.rank() > 2)
    b.taps = SizeOfAxes(filter.shape(), 0, filter.rank() - 2);
  const bool is_exact = coding == Coding::kExact;
  const int64_t row_floats = b.row_bytes(), columns = b.groups() * kGroupColumns;
  Tensor unused;  // The weights hold their packed forms.

  // The factors, the means, the columns' grids if there are any, and then the verdict.
  const int64_t verdict = 2 * row_floats + (is_exact ? 2 * columns : 0);
  const auto survey = [&](float* to) -> absl::Status {
    std::fill_n(to, verdict + 1, 0.0F);
    bool suits = false;
    if (is_exact) {
      for (float* ones : {to, to + row_floats}) std::fill_n(ones, b.depth, 1.0F);
      suits = FindGrids(matrix, to + 2 * row_floats, to + 2 * row_floats + columns);
    } else {
      ASSIGN_OR_RETURN(suits, Survey(context, weights, matrix, to, to + row_floats));
    }
    to[verdict] = suits ? 1 : 0;
    return absl::OkStatus();
  };
  ASSIGN_OR_RETURN(b.factors, weights.Packed(context, is_exact ? Weights::kGridForm : Weights::kMomentsForm,
                                             verdict + 1, unused, survey));
  if (b.factors[verdict] == 0) return std::nullopt;
  b.means = b.factors + row_floats;

  const auto pack = [&](float* to) {
    std::fill_n(to, 3 * columns, 0.0F);
    const int threads = ThreadsFor(context, kFlopsPerCopy * static_cast<double>(b.depth * columns));
    return ForGroups(context, weights, matrix, b.groups(), threads,
                     [&](int64_t first, const FloatGroup& group) {
                       const CodedGroup coded{
                           .scales = to + first,
                           .offsets = to + columns + first,
                           .sums = to + 2 * columns + first,
                           .codes = reinterpret_cast<int8_t*>(to + 3 * columns) + first * b.column_bytes()};
                       for (int64_t j = 0; j < group.width; ++j) {
                         const float *const grids = b.means + row_floats + first + j,
                                            factor = weights.scale() ? weights.scale()[first + j] : 1;
                         coded.scales[j] = is_exact ? grids[0] * factor : 1;
                         coded.offsets[j] = is_exact ? grids[columns] * factor : 1;
                       }
                       if (!is_exact) EvenOut(group, b.factors, b.means);
                       Encode(group, b, coded);
                     });
  };
  const int form = Weights::kFirstCodedForm + static_cast<int>(coding);
  ASSIGN_OR_RETURN(b.scales,
                   weights.Packed(context, form, columns * (3 + b.column_bytes() / 4), unused, pack));
  b.offsets = b.scales + columns;
  b.sums = b.offsets + columns;
  b.codes = reinterpret_cast<const int8_t*>(b.sums + columns);
  return b;
}

int ByteWeights::ThreadsToMultiply(const Context& context, int64_t rows) const {
  return ThreadsFor(
      context, 0.5 * (static_cast<double>(rows) + 8 * kRowsPerRead) * static_cast<double>(depth * columns));
}

}  // namespace runnel::cpu::dense
