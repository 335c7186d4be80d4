// Reading and writing the diagonals of matrices.
#include "graph/define.h"
#include "ops/array/copy.h"
#include "ops/array/parts.h"
#include "ops/array/rules.h"

namespace runnel {
namespace {

// Diagonals `lowest` to `highest`, where 0 is the main one and those above it are positive. They are packed
// highest first, in rows as long as the longest; one diagonal alone has no such axis.
struct Band {
  int64_t lowest = 0;
  int64_t highest = 0;
  bool upper_at_end = false;  // Whether a shorter diagonal ends its row, rather than begins it.
  bool lower_at_end = false;

  static Band Read(const AttrReader& node) {
    return {node.Int("lowest"), node.Int("highest"), node.Bool("upper_at_end"), node.Bool("lower_at_end")};
  }
  Attrs ToAttrs() const {
    return {{"lowest", lowest},
            {"highest", highest},
            {"upper_at_end", upper_at_end},
            {"lower_at_end", lower_at_end}};
  }
  int64_t count() const { return highest - lowest + 1; }

  absl::StatusOr<Shape> PackedShape(const Shape& matrices) const {
    RETURN_IF_ERROR(RequireRankAtLeast(matrices, 2, "the input"));
    if (!matrices.has_rank()) return matrices;
    const int64_t rows = DimOrUnknown(matrices, -2);
    const int64_t columns = matrices.back();
    for (const int64_t k : {lowest, highest}) {
      if ((k < 0 && Known(rows) && -k >= rows) || (k > 0 && Known(columns) && k >= columns)) {
        return Invalid("shape ", matrices, " has no diagonal ", k);
      }
    }
    Shape shape = SubShape(matrices, 0, matrices.rank() - 2);
    if (count() > 1) shape.push_back(count());
    shape.push_back(Known(rows) && Known(columns) ? std::min(rows + std::min<int64_t>(highest, 0),
                                                             columns - std::max<int64_t>(lowest, 0))
                                                  : Shape::kUnknown);
    return shape;
  }

  // Calls `copy` with each diagonal's sizes, and its places among the matrices and in the packed tensor.
  void ForEach(const Shape& matrices, const Shape& packed,
               FunctionRef<void(const Dims&, const Strided&, const Strided&)> copy) const {
    if (packed.num_elements() == 0) return;
    const int64_t rows = DimOrUnknown(matrices, -2);
    const int64_t columns = matrices.back();
    const int64_t longest = packed.back();
    for (int64_t k = highest; k >= lowest; --k) {
      const int64_t row = std::max<int64_t>(-k, 0);
      const int64_t column = std::max<int64_t>(k, 0);
      const int64_t length = std::min(rows - row, columns - column);
      const bool at_end = k > 0 ? upper_at_end : lower_at_end;
      copy({SizeOfAxes(matrices, 0, matrices.rank() - 2), length},
           {row * columns + column, {rows * columns, columns + 1}},
           {(highest - k) * longest + (at_end ? longest - length : 0), {count() * longest, 1}});
    }
  }
};

Value Diagonals(Value x, Value padding, const Band& band) {
  return ApplyHost("Diagonals", {x, padding}, band.ToAttrs());
}

Value SetDiagonals(Value x, Value packed, const Band& band) {
  return ApplyHost("SetDiagonals", {x, packed}, band.ToAttrs());
}

struct DiagonalsOp {
  Band band;

  static DiagonalsOp Parse(NodeSpec& node) {
    node.ExpectSame(0, 1);
    return {Band::Read(node)};
  }
  absl::StatusOr<Shape> Infer(const Shape& x, const Shape& padding) const {
    RETURN_IF_ERROR(WithRank(padding, 0, "the padding value").status());
    return band.PackedShape(x);
  }
  absl::Status Run(Context& context, const Tensor& x, const Tensor& padding, Tensor& out) const {
    if (band.count() > 1) FillAll(context, padding, out);
    band.ForEach(x.shape(), out.shape(),
                 [&](const Dims& sizes, const Strided& matrix, const Strided& packed) {
                   CopyStrided(context, sizes, x, matrix, out, packed);
                 });
    return absl::OkStatus();
  }
  void Grad(Backward& backward) const {
    backward.Add(0, SetDiagonals(ZerosLike(backward.input(0)), backward.cotangent(), band));
  }
};

struct SetDiagonalsOp {
  Band band;

  static SetDiagonalsOp Parse(NodeSpec& node) {
    node.ExpectSame(0, 1);
    return {Band::Read(node)};
  }
  absl::StatusOr<Shape> Infer(const Shape& x, const Shape& diagonals) const {
    ASSIGN_OR_RETURN(const Shape expected, band.PackedShape(x));
    if (Compatible(expected, diagonals)) return x;
    return Invalid("matrices of shape ", x, " need diagonals of shape ", expected, ", not ", diagonals);
  }
  static constexpr bool kMakesOwnOutputs = true;
  absl::Status Run(Context& context, Tensor x, const Tensor& diagonals, Tensor& out) const {
    RETURN_IF_ERROR(Infer(x.shape(), diagonals.shape()).status());
    ASSIGN_OR_RETURN(out, MakeExclusive(context, std::move(x)));
    band.ForEach(out.shape(), diagonals.shape(),
                 [&](const Dims& sizes, const Strided& matrix, const Strided& packed) {
                   CopyStrided(context, sizes, diagonals, packed, out, matrix);
                 });
    return absl::OkStatus();
  }
  void Grad(Backward& backward) const {
    const Value dy = backward.cotangent();
    backward.Add(0, SetDiagonals(dy, ZerosLike(backward.input(1)), band));
    backward.Add(1, Diagonals(dy, ScalarLike(dy, 0), band));
  }
};

Band BandOf(const SourceNode& node, int input) {
  const Tensor& k = node.constant(input);
  Require(k.rank() <= 1 && k.size() >= 1 && k.size() <= 2, "k must be one or two numbers, but its shape is ",
          k.shape());
  Band band{IntAt(k, 0), IntAt(k, k.size() - 1)};
  Require(band.lowest <= band.highest, "the first of k may not be above the second, but k is ", IntsOf(k));
  if (node.Has("align")) {
    const int align = node.Choice("align", {"LEFT_LEFT", "LEFT_RIGHT", "RIGHT_LEFT", "RIGHT_RIGHT"});
    band.upper_at_end = align / 2 == 1;
    band.lower_at_end = align % 2 == 1;
  }
  return band;
}

Value DiagonalMatrices(Value diagonals) {
  const Value shape = Concat({ShapeOf(diagonals), Flatten(DimOf(diagonals, -1))}, 0);
  return SetDiagonals(Zeros(shape, diagonals.dtype()), diagonals, {});
}

Value MainDiagonals(Value x) { return Diagonals(x, ZeroOf(x.builder(), x.dtype()), {}); }

Value LowerMatrixDiagV2(SourceNode& node) {
  const Value diagonals = node.input(0);
  const Band band = BandOf(node, 1);
  const Value longest = DimOf(diagonals, -1);
  Value fewest_rows = longest - IntScalar(node.builder(), std::min<int64_t>(band.highest, 0));
  Value fewest_columns = longest + IntScalar(node.builder(), std::max<int64_t>(band.lowest, 0));
  const int64_t rows = node.ConstantInt(2);
  const int64_t columns = node.ConstantInt(3);
  if (rows == -1 && columns == -1) fewest_rows = fewest_columns = Maximum(fewest_rows, fewest_columns);
  const Value matrix = Stack({rows == -1 ? fewest_rows : IntScalar(node.builder(), rows),
                              columns == -1 ? fewest_columns : IntScalar(node.builder(), columns)});
  const Value shape = Concat({SubVector(ShapeOf(diagonals), 0, band.count() > 1 ? -2 : -1), matrix}, 0);
  return SetDiagonals(Fill(shape, StopGradient(AsScalar(node.input(4)))), diagonals, band);
}

Value LowerDiagPart(Value x) {
  const int half = x.rank() / 2;
  Require(half > 0 && x.rank() % 2 == 0, "the rank must be even and positive, but the shape is ", x.shape());
  const Value shape = ShapeOfAxes(x, 0, half);
  Check(Equal(shape, ShapeOfAxes(x, half, x.rank())), "the two halves of the input's shape differ");
  const Value size = SizeOfAxes(x, 0, half);
  return Reshape(MainDiagonals(Reshape(x, Stack({size, size}))), shape);
}

// Whether each distance is within `limit`, which is no limit when it is negative.
Value WithinBand(Value distances, Value limit, Value size, std::string_view what) {
  const Value wide = Int64(OfRank(limit, 0));
  if (!IsAll(wide, 0) && !IsAll(wide, -1))
    Check(LessEqual(wide, size), Cat(what, " is larger than the matrix"));
  return LessEqual(distances, Select(Less(wide, ScalarLike(wide, 0)), size, wide));
}

Value LowerBandPart(Value x, Value lower, Value upper) {
  const Value rows = DimOf(x, -2);
  const Value columns = DimOf(x, -1);
  const Value below = ExpandDims(Iota(rows), 1) - Iota(columns);
  const Value kept =
      And(WithinBand(below, lower, rows, "num_lower"), WithinBand(-below, upper, columns, "num_upper"));
  return Select(kept, x, ZeroOf(x.builder(), x.dtype()));
}

}  // namespace

void RegisterDiagonalOps(OpRegistry& ops) {
  ops.Private<DiagonalsOp>("Diagonals");
  ops.Private<SetDiagonalsOp>("SetDiagonals");

  for (const std::string name : {"Matrix", "BatchMatrix"}) {
    ops.Lower(name + "Diag", DiagonalMatrices);
    ops.Lower(name + "DiagPart", MainDiagonals);
    ops.Lower(name + "SetDiag", [](Value x, Value diagonals) { return SetDiagonals(x, diagonals, {}); });
    ops.Lower(name + "BandPart", LowerBandPart);
  }
  for (const std::string version : {"V2", "V3"}) {
    ops.Lower("MatrixDiag" + version, LowerMatrixDiagV2, {.needs = {.constants = {1, 2, 3}}});
    ops.Lower(
        "MatrixDiagPart" + version,
        [](SourceNode& node) { return Diagonals(node.input(0), AsScalar(node.input(2)), BandOf(node, 1)); },
        {.needs = {.constants = {1}}});
    ops.Lower("MatrixSetDiag" + version,
              [](SourceNode& node) { return SetDiagonals(node.input(0), node.input(1), BandOf(node, 2)); },
              {.needs = {.constants = {2}}});
  }
  ops.Lower("Diag", [](Value x) {
    return Reshape(DiagonalMatrices(Flatten(x)), Concat({ShapeOf(x), ShapeOf(x)}, 0));
  });
  ops.Lower("DiagPart", LowerDiagPart, {.needs = {.ranks = true}});
}

}  // namespace runnel
