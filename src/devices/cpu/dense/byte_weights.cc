#include "devices/cpu/dense/byte_weights.h"

#include <cmath>
#include <numeric>

#include "core/shapes.h"
#include "core/status.h"
#include "devices/cpu/dense/byte_codes.h"
#include "devices/cpu/dense/tasks.h"

namespace runnel::cpu::dense {
namespace {

// Calls visit(group) for `count` evenly spread groups of columns.
absl::Status SampleGroups(const Context& context, const Weights& weights, const Matrix& matrix, int64_t count,
                          FunctionRef<void(const FloatGroup&)> visit) {
  const int64_t groups = CeilDiv(matrix.columns, kGroupColumns);
  return RunTasks(context, 1, count, matrix.rows * kGroupColumns, [&](int64_t task, Scratch scratch) {
    visit(ReadGroup(weights, matrix, task * groups / count * kGroupColumns, scratch.memory));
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
absl::StatusOr<bool> FindMoments(const Context& context, const Weights& weights, const Matrix& matrix,
                                 bool has_means, float* factors, float* means) {
  constexpr int64_t kMostGroups = 16;
  // Of a column's length. Rounding bell-shaped weights loses about 0.012.
  constexpr double kMostError = 0.04;
  const int64_t depth = matrix.rows, groups = std::min(CeilDiv(matrix.columns, kGroupColumns), kMostGroups);
  std::vector<double> sums(depth), squares(depth);
  double columns = 0;
  bool is_filter_bank = false;
  RETURN_IF_ERROR(SampleGroups(context, weights, matrix, groups, [&](const FloatGroup& group) {
    AddRowMoments(group, sums.data(), squares.data());
    columns += static_cast<double>(group.width);
    is_filter_bank |= HasColumnOfOneSign(group);
  }));
  if (is_filter_bank) return false;
  for (int64_t k = 0; k < depth; ++k) {
    means[k] = has_means ? static_cast<float>(sums[k] / columns) : 0;
    squares[k] = std::max(squares[k] / columns - double{means[k]} * means[k], 0.0);
  }
  const double typical = std::accumulate(squares.begin(), squares.end(), 0.0) / static_cast<double>(depth);
  if (!std::isfinite(typical) || typical == 0) return false;
  // Half of the unevenness moves to the inputs, by logarithms.
  for (int64_t k = 0; k < depth; ++k)
    factors[k] = static_cast<float>(std::pow(squares[k] / typical + 1e-12, 0.25));

  double squared_error = 0;
  RETURN_IF_ERROR(SampleGroups(context, weights, matrix, groups, [&](const FloatGroup& group) {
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

// Sets what depends on the columns. `write` has the scales and the offsets to change, which start as ones.
absl::Status Pack(
    Context& context, const Weights& weights, int form, int64_t scratch_floats,
    FunctionRef<void(int64_t column, const FloatGroup&, float* scratch, const CodedGroup&)> write,
    ByteWeights& b) {
  const int64_t columns = b.padded_columns(), group_floats = b.depth * kGroupColumns;
  const auto pack = [&](float* to) {
    std::fill_n(to, 3 * columns, 0.0F);
    const int threads = ThreadsFor(context, kFlopsPerCopy * static_cast<double>(b.depth * columns));
    return RunTasks(
        context, threads, b.groups(), group_floats + scratch_floats, [&](int64_t task, Scratch scratch) {
          const int64_t first = task * kGroupColumns, width = std::min(kGroupColumns, b.columns - first);
          const FloatGroup group{scratch.memory, b.depth, width, Tiles().Padded(width)};
          const CodedGroup coded{
              .scales = to + first,
              .offsets = to + columns + first,
              .sums = to + 2 * columns + first,
              .codes = reinterpret_cast<int8_t*>(to + 3 * columns) + first * b.column_bytes()};
          for (float* ones : {coded.scales, coded.offsets}) std::fill_n(ones, width, 1.0F);
          write(first, group, scratch.memory + group_floats, coded);
          Encode(group, b, coded);
        });
  };
  Tensor unused;  // The weights hold their packed forms.
  ASSIGN_OR_RETURN(b.scales,
                   weights.Packed(context, form, columns * (3 + b.column_bytes() / 4), unused, pack));
  b.offsets = b.scales + columns;
  b.sums = b.offsets + columns;
  b.codes = reinterpret_cast<const int8_t*>(b.sums + columns);
  return absl::OkStatus();
}

}  // namespace

FloatGroup ReadGroup(const Weights& weights, const Matrix& matrix, int64_t column, float* memory) {
  const int64_t width = std::min(kGroupColumns, matrix.columns - column);
  Tiles().pack(matrix.Columns(column, width), weights.scale() ? weights.scale() + column : nullptr, memory);
  return {memory, matrix.rows, width, Tiles().Padded(width)};
}

absl::StatusOr<std::optional<ByteWeights>> ByteWeights::Survey(Context& context, const Weights& weights,
                                                               const Matrix& matrix, const ByteTiles& tiles,
                                                               Coding coding, bool has_means) {
  ByteWeights b{.tiles = &tiles, .coding = coding, .depth = matrix.rows, .columns = matrix.columns};
  const Tensor& source = weights.source({});
  const bool is_exact = coding == Coding::kExact;
  if (source.rank() > 2) b.taps = SizeOfAxes(source.shape(), 0, source.rank() - 2);

  // The factors, the means, and then the columns' grids or a filter's channels' factors. Last is the verdict.
  const int64_t rows = CeilDiv(b.depth, kChunk) * kChunk;
  const int64_t verdict =
      2 * rows + (is_exact ? 2 * b.padded_columns() : CeilDiv(b.channels(), kChunk) * kChunk);
  const auto survey = [&](float* to) -> absl::Status {
    std::fill_n(to, verdict + 1, 0.0F);
    float* const rest = to + 2 * rows;
    bool suits = false;
    if (is_exact) {
      for (float* ones : {to, to + rows}) std::fill_n(ones, b.depth, 1.0F);
      suits = FindGrids(matrix, rest, rest + b.padded_columns());
    } else {
      ASSIGN_OR_RETURN(suits, FindMoments(context, weights, matrix, has_means, to, to + rows));
      for (int64_t k = 0; k < b.depth; ++k) rest[k % b.channels()] += to[k] / static_cast<float>(b.taps);
    }
    to[verdict] = suits ? 1 : 0;
    return absl::OkStatus();
  };
  const int form = is_exact ? Weights::kGridForm : has_means ? Weights::kMomentsForm : Weights::kFactorsForm;
  Tensor unused;
  ASSIGN_OR_RETURN(b.factors, weights.Packed(context, form, verdict + 1, unused, survey));
  if (b.factors[verdict] == 0) return std::nullopt;
  b.means = b.factors + rows;
  if (is_exact) {
    b.scales = b.means + rows;
    b.offsets = b.scales + b.padded_columns();
  } else {
    b.channel_factors = b.means + rows;
  }
  return b;
}

absl::StatusOr<std::optional<ByteWeights>> ByteWeights::Of(Context& context, const Weights& weights,
                                                           const Matrix& matrix, const ByteTiles& tiles,
                                                           Coding coding, bool has_means) {
  ASSIGN_OR_RETURN(std::optional<ByteWeights> found,
                   Survey(context, weights, matrix, tiles, coding, has_means));
  if (!found) return std::nullopt;
  ByteWeights& b = *found;
  const auto write = [&](int64_t column, const FloatGroup& group, float* /*scratch*/,
                         const CodedGroup& coded) {
    ReadGroup(weights, matrix, column, group.data);
    if (coding == Coding::kExact) {
      for (int64_t j = 0; j < group.width; ++j) {
        const float factor = weights.scale() ? weights.scale()[column + j] : 1;
        coded.scales[j] = b.scales[column + j] * factor;
        coded.offsets[j] = b.offsets[column + j] * factor;
      }
    } else if (coding != Coding::kShorts) {
      EvenOut(group, b.factors, b.means);
    }
  };
  const int form = coding == Coding::kBytes && !has_means
                       ? Weights::kCorrectedForm
                       : Weights::kFirstCodedForm + static_cast<int>(coding);
  RETURN_IF_ERROR(Pack(context, weights, form, 0, write, b));
  return found;
}

absl::StatusOr<ByteWeights> ByteWeights::Derive(Context& context, const Weights& weights, int form,
                                                Coding new_coding, int64_t new_depth, int64_t new_columns,
                                                int64_t scratch_floats, GroupWriter write) const {
  ByteWeights b{.tiles = tiles,
                .coding = new_coding,
                .depth = new_depth,
                .columns = new_columns,
                .factors = channel_factors,
                .means = means};
  const auto write_floats = [&](int64_t column, const FloatGroup& group, float* scratch, const CodedGroup&) {
    write(column, group, scratch);
    if (new_coding != Coding::kShorts) EvenOut(group, b.factors, b.means);
  };
  RETURN_IF_ERROR(Pack(context, weights, form, scratch_floats, write_floats, b));
  return b;
}

int ByteWeights::ThreadsToMultiply(const Context& context, int64_t rows) const {
  return ThreadsFor(context, 0.5 * (static_cast<double>(rows) + 8 * kRowsPerRead) *
                                 static_cast<double>(depth * term_bytes() * columns));
}

}  // namespace runnel::cpu::dense
