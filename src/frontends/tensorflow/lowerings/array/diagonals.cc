// Lowerings onto the ops of ops/array/diagonals.cc.
#include "ops/array/diagonals.h"

#include "frontends/tensorflow/lowerings/families.h"
#include "ops/array/rules.h"

namespace runnel {
namespace {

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

void AddDiagonalsLowerings(Lowerings& ops) {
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
