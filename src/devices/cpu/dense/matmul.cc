// MatMul: a layer whose weights are a constant matrix, and batched products of any two tensors.
#include "core/status.h"
#include "devices/cpu/dense/batches.h"
#include "devices/cpu/dense/bfloat16.h"
#include "devices/cpu/dense/byte_product.h"
#include "devices/cpu/dense/dots.h"
#include "devices/cpu/dense/epilogue_plan.h"
#include "devices/cpu/dense/grids.h"
#include "devices/cpu/dense/matchers.h"
#include "devices/cpu/dense/operand.h"
#include "devices/cpu/dense/row_parts.h"
#include "devices/cpu/dense/tasks.h"

namespace runnel::cpu::dense {
namespace {

class Linear final : public FastPath {
 public:
  Linear(RowParts rows, float grid_step, ByteLayer::Kind kind, Weights weights, bool transposed,
         EpiloguePlan epilogue)
      : rows_(std::move(rows)),
        grid_step_(grid_step),
        kind_(kind),
        epilogue_(std::move(epilogue)),
        weights_(std::move(weights)) {
    const Tensor& b = weights_.source({});
    const TileSet& tiles = TilesFor(b.dtype());
    matrix_ =
        Matrix::RowMajor(WordsOf(b), b.size() / b.shape().back(), b.shape().back()).OfWords(tiles.words);
    if (transposed) matrix_ = matrix_.Transposed();
    layout_ = Panels::Layout(matrix_.rows, matrix_.columns, tiles);
  }

  absl::Status Run(Context& context, std::span<Tensor> inputs, Tensor& output) const override {
    const int64_t depth = layout_.depth, columns = layout_.columns, words = layout_.tiles->words;
    const Tensor* left = rows_.Whole(inputs);
    std::optional<BoundRows> parts;
    if (left == nullptr) {
      ASSIGN_OR_RETURN(parts, rows_.Bind(context, inputs));
    }
    if (left != nullptr ? left->size() == 0 : !parts) return absl::OkStatus();
    Shape shape = left != nullptr ? left->shape() : parts->shape();
    std::optional<Epilogue> epilogue = epilogue_.Bind(inputs, columns);
    if (shape.rank() < weights_.source({}).rank() || shape.back() != depth || !epilogue)
      return absl::OkStatus();
    shape[shape.rank() - 1] = columns;
    RETURN_IF_ERROR(epilogue_.Prepare(context, inputs, shape, depth, output, *epilogue));
    if (!output.has_value()) return absl::OkStatus();

    Panels b = layout_;
    Tensor holder;
    if (output.dtype() == DType::kFloat32) {
      ASSIGN_OR_RETURN(const auto bytes, ByteLayer::For(context, weights_, matrix_, kind_, grid_step_));
      if (bytes) {
        ASSIGN_OR_RETURN(holder, parts ? parts->Assemble(context) : *left);
        const Matrix rows = Matrix::RowMajor(holder.data<float>(), output.size() / columns, depth);
        const absl::StatusOr<bool> is_done =
            bytes->Multiply(context, Product::Of(rows, b, MutableWordsOf(output), columns, *epilogue));
        if (!is_done.ok() || *is_done) return is_done.status();
      }
    }
    const bool in_pairs = output.dtype() == DType::kFloat32 && MultipliesPairs(context, depth);
    if (in_pairs) {
      ASSIGN_OR_RETURN(b, PackPairs(context, weights_, matrix_));
    } else {
      ASSIGN_OR_RETURN(b.data, weights_.Packed(context, 0, b.size(), holder, [&](float* packed) {
        return b.Pack(context, matrix_, weights_.scale(), packed);
      }));
    }
    const Matrix rows = Matrix::RowMajor(nullptr, output.size() / columns, b.depth).OfWords(words);
    Product product = Product::Of(rows, b, MutableWordsOf(output), columns * words, *epilogue);
    if (parts) {
      if (!in_pairs && SuitsBlocks(context, product)) return MultiplyBlocks(context, *parts, product);
      ASSIGN_OR_RETURN(holder, parts->Assemble(context));
      left = &holder;
    }
    if (in_pairs) {
      ASSIGN_OR_RETURN(holder, RoundToPairs(context, *left));
      left = &holder;
    }
    product.a = WordsOf(*left);
    return Multiply(context, product);
  }

 private:
  // The rows that are assembled at once: whole tiles of any height, which stay in the cache.
  static constexpr int64_t kBlockRows = 96;

  // Each block reads all the weights, and there must be enough for the threads.
  static bool SuitsBlocks(const Context& context, const Product& product) {
    return product.a_rows.size() >= 4 * kBlockRows * context.threads();
  }

  static absl::Status MultiplyBlocks(const Context& context, const BoundRows& rows, const Product& whole) {
    const int64_t words = whole.b.tiles->words, out_stride = whole.b.columns * words;
    const auto run = [&](int64_t block, Scratch scratch) {
      const int64_t first = block * kBlockRows, count = std::min(kBlockRows, rows.count() - first);
      rows.Copy(first, count, reinterpret_cast<std::byte*>(scratch.memory));
      Multiply(Product::Of(Matrix::RowMajor(scratch.memory, count, whole.b.depth).OfWords(words), whole.b,
                           whole.out + first * out_stride, out_stride,
                           whole.epilogue.At(0, first * out_stride)));
    };
    return RunTasks(context, ThreadsFor(context, whole.flops()), CeilDiv(rows.count(), kBlockRows),
                    kBlockRows * whole.b.depth * words, run);
  }

  RowParts rows_;
  float grid_step_;
  ByteLayer::Kind kind_;
  EpiloguePlan epilogue_;
  Weights weights_;
  Matrix matrix_;
  Panels layout_;
};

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
    const TileSet& tiles = TilesFor(output.dtype());
    Batches batches{*a,        *b,   left, right, *batch, batch->num_elements(), MutableWordsOf(output),
                    *epilogue, tiles};
    if (b->shape.num_elements() == right.rows * right.columns && a->is_row_major(tiles.words)) {
      batches.a_matrix =
          Matrix::RowMajor(left.data, left.rows * std::exchange(batches.count, 1), left.columns)
              .OfWords(tiles.words);
    }
    return Multiply(context, batches);
  }

 private:
  Operand a_, b_;
  EpiloguePlan epilogue_;
};

// Whether the rows are images that were pooled whole.
ByteLayer::Kind KindOf(const Fusion& fusion, Edge rows) {
  while (fusion.node(rows.node).op.traits().view) rows = fusion.node(rows.node).inputs[0];
  const Node& node = fusion.node(rows.node);
  const bool is_pooled = (node.op == OpId::kReduce || node.op == OpId::kPool) &&
                         fusion.shape(node.inputs[0]).rank() >= 4 &&
                         (fusion.shape(rows).rank() == 2 || DimOrUnknown(fusion.shape(rows), -2) == 1);
  return is_pooled ? ByteLayer::Kind::kHead : ByteLayer::Kind::kDense;
}

}  // namespace

void ClaimLinear(Fusion fusion, WeightCache& cache, int node, bool transposed) {
  const Node& product = fusion.node(node);
  const Tensor& matrix = *fusion.constant(product.inputs[1]);
  Edge output = {node, 0};
  RowParts rows = RowParts::Match(fusion, product.inputs[0]);
  EpiloguePlan epilogue = MatchEpilogue(fusion, output, {.weights = &matrix});
  Weights weights(cache, matrix, std::move(epilogue.weight_scale), transposed ? "transposed" : "matrix");
  fusion.Commit(output,
                std::make_unique<Linear>(std::move(rows), GridStepOf(fusion.graph(), product.inputs[0]),
                                         KindOf(fusion, product.inputs[0]), std::move(weights), transposed,
                                         std::move(epilogue)));
}

void ClaimMatMul(Fusion fusion, WeightCache& cache, int node) {
  const Node& product = fusion.node(node);
  const auto [transpose_a, transpose_b, accumulator] = *product.As<op::MatMul>();
  const int64_t depth = DepthOf(fusion.graph(), product);
  Edge output = {node, 0};
  fusion.IgnoreShapeUses();
  fusion.Take(node);
  fusion.AddLabel("matmul");
  fusion.AddProducts(fusion.shape(output), depth);
  const bool has_weights = HasConstantWeights(fusion.graph(), product);
  if (fusion.graph().type(product.inputs[1]).dtype != accumulator ||
      fusion.graph().type(product.inputs[0]).dtype != accumulator) {
    if (has_weights) ClaimNarrowLinear(fusion, cache, node);
    return;
  }
  // One column is not worth packing.
  const bool is_vector = accumulator == DType::kFloat32 && DimOrUnknown(fusion.shape(output), -1) == 1 &&
                         depth >= kLeastDotDepth;
  if (has_weights && !is_vector) return ClaimLinear(fusion, cache, node, transpose_b);
  Operand a = Operand::Take(fusion, product.inputs[0], transpose_a);
  Operand b = Operand::Take(fusion, product.inputs[1], transpose_b);
  EpiloguePlan epilogue = MatchEpilogue(fusion, output);
  fusion.Commit(output, std::make_unique<BatchedProduct>(std::move(a), std::move(b), std::move(epilogue)));
}

}  // namespace runnel::cpu::dense
