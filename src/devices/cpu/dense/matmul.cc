// MatMul: a layer whose weights are a constant matrix, and batched products of any two tensors.
#include "core/status.h"
#include "devices/cpu/dense/bfloat16.h"
#include "devices/cpu/dense/dots.h"
#include "devices/cpu/dense/epilogue_plan.h"
#include "devices/cpu/dense/matchers.h"
#include "devices/cpu/dense/operand.h"
#include "devices/cpu/dense/tasks.h"

namespace runnel::cpu::dense {
namespace {

class Linear final : public FastPath {
 public:
  // The rows are the first input.
  Linear(Weights weights, bool transposed, EpiloguePlan epilogue)
      : epilogue_(std::move(epilogue)), weights_(std::move(weights)) {
    const Tensor& b = weights_.source({});
    matrix_ = Matrix::RowMajor(b.data<float>(), b.size() / b.shape().back(), b.shape().back());
    if (transposed) matrix_ = matrix_.Transposed();
    layout_ = Panels::Layout(matrix_.rows, matrix_.columns);
  }

  absl::Status Run(Context& context, std::span<Tensor> inputs, Tensor& output) const override {
    const Tensor& a = inputs[0];
    const int64_t depth = layout_.depth, columns = layout_.columns;
    std::optional<Epilogue> epilogue = epilogue_.Bind(inputs, columns);
    if (a.rank() < weights_.source({}).rank() || a.size() == 0 || a.shape().back() != depth || !epilogue)
      return absl::OkStatus();
    Shape shape = a.shape();
    shape[a.rank() - 1] = columns;
    RETURN_IF_ERROR(epilogue_.Prepare(context, inputs, shape, depth, output, *epilogue));
    if (!output.has_value()) return absl::OkStatus();

    Panels b = layout_;
    Tensor holder;
    Matrix rows = Matrix::RowMajor(a.data<float>(), a.size() / depth, depth);
    if (MultipliesPairs(context, depth)) {
      ASSIGN_OR_RETURN(b, PackPairs(context, weights_, matrix_));
      ASSIGN_OR_RETURN(holder, RoundToPairs(context, a));
      rows = Matrix::RowMajor(holder.data<float>(), rows.rows, b.depth);
    } else {
      ASSIGN_OR_RETURN(b.data, weights_.Packed(context, 0, b.size(), holder, [&](float* packed) {
        return b.Pack(context, matrix_, weights_.scale(), packed);
      }));
    }
    return Multiply(context, Product::Of(rows, b, output.mutable_data<float>(), columns, *epilogue));
  }

 private:
  EpiloguePlan epilogue_;
  Weights weights_;
  Matrix matrix_;
  Panels layout_;
};

struct Batches {
  Matrix Left(int64_t index) const { return a_matrix.Moved(a.OffsetOf(batch, index)); }
  Matrix Right(int64_t index) const { return b_matrix.Moved(b.OffsetOf(batch, index)); }

  const Strided &a, &b;
  Matrix a_matrix, b_matrix;  // The first of each.
  const Shape& batch;
  int64_t count;
  float* out;
  Epilogue epilogue;
};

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
  const int64_t count = batches.count;
  const Panels layout = Panels::Layout(b.rows, b.columns);
  const double panel_flops =
      2.0 * (static_cast<double>(a.rows) + kRowsPerRead) * static_cast<double>(b.rows * layout.width);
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
  return RunTasks(context, threads, tasks, b.rows * layout.width, [&](int64_t task, Scratch scratch) {
    for (int64_t piece = PartStart(pieces, tasks, task); piece < PartStart(pieces, tasks, task + 1);
         ++piece) {
      const int64_t panel = piece % layout.count, column = panel * layout.width;
      const int64_t part = piece / layout.count % row_parts, index = piece / layout.count / row_parts;
      const Matrix left = batches.Left(index), right = batches.Right(index);
      const Panels panels =
          Panels::ViewOrPack(right.Columns(column, layout.WidthOf(panel)), a.rows, scratch.memory);
      const int64_t offset = index * a.rows * b.columns + column;
      MultiplyRows(
          Product::Of(left, panels, batches.out + offset, b.columns, batches.epilogue.At(column, offset)),
          PartStart(a.rows, row_parts, part), PartStart(a.rows, row_parts, part + 1));
    }
  });
}

class BatchedProduct final : public FastPath {
 public:
  BatchedProduct(Operand a, Operand b, EpiloguePlan epilogue)
      : a_(std::move(a)), b_(std::move(b)), epilogue_(std::move(epilogue)) {}

  absl::Status Run(Context& context, std::span<Tensor> inputs, Tensor& output) const override {
    const std::optional<Strided> a = a_.Layout(inputs), b = b_.Layout(inputs);
    if (!a || !b) return absl::OkStatus();
    const Matrix left = a->MatrixAt(a_.data(inputs)), right = b->MatrixAt(b_.data(inputs));
    const absl::StatusOr<Shape> batch = Broadcast(a->batch(), b->batch());
    std::optional<Epilogue> epilogue = epilogue_.Bind(inputs, right.columns);
    if (left.columns != right.rows || !batch.ok() || !epilogue) return absl::OkStatus();
    RETURN_IF_ERROR(epilogue_.Prepare(context, inputs, Concatenate(*batch, {left.rows, right.columns}),
                                      left.columns, output, *epilogue));
    if (!output.has_value()) return absl::OkStatus();
    Batches batches{*a,       *b, left, right, *batch, batch->num_elements(), output.mutable_data<float>(),
                    *epilogue};
    if (b->shape.num_elements() == right.rows * right.columns && a->is_row_major()) {
      batches.a_matrix =
          Matrix::RowMajor(left.data, left.rows * std::exchange(batches.count, 1), left.columns);
    }
    return SuitsDots(batches.a_matrix, right) ? MultiplyVectors(context, batches)
                                              : MultiplyMatrices(context, batches);
  }

 private:
  Operand a_, b_;
  EpiloguePlan epilogue_;
};

}  // namespace

void ClaimMatMul(Fusion fusion, WeightCache& cache, int node) {
  const Node& product = fusion.node(node);
  const auto [transpose_a, transpose_b, accumulator] = *product.As<op::MatMul>();
  const int64_t depth = DepthOf(fusion.graph(), product);
  Edge output = {node, 0};
  fusion.IgnoreShapeUses();
  fusion.Take(node);
  fusion.AddLabel("matmul");
  fusion.AddProducts(fusion.shape(output), depth);
  // One column is not worth packing.
  const bool is_vector = DimOrUnknown(fusion.shape(output), -1) == 1 && depth >= kLeastDotDepth;
  if (HasConstantWeights(fusion.graph(), product) && !is_vector) {
    const Tensor& matrix = *fusion.constant(product.inputs[1]);
    fusion.AddInput(product.inputs[0]);
    EpiloguePlan epilogue = MatchEpilogue(fusion, output, {.weights = &matrix});
    Weights weights(cache, matrix, std::move(epilogue.weight_scale), transpose_b ? "transposed" : "matrix");
    return fusion.Commit(output,
                         std::make_unique<Linear>(std::move(weights), transpose_b, std::move(epilogue)));
  }
  const auto take_operand = [&](Edge edge, bool transposed) {
    MatrixLayout layout = fusion.TakeTransposes(edge, transposed);
    return Operand{fusion.AddInput(edge), std::move(layout)};
  };
  Operand a = take_operand(product.inputs[0], transpose_a), b = take_operand(product.inputs[1], transpose_b);
  EpiloguePlan epilogue = MatchEpilogue(fusion, output);
  fusion.Commit(output, std::make_unique<BatchedProduct>(std::move(a), std::move(b), std::move(epilogue)));
}

}  // namespace runnel::cpu::dense
