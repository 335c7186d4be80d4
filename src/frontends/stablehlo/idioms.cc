#include "frontends/stablehlo/idioms.h"

#include <span>

#include "core/dtypes.h"
#include "core/elements.h"
#include "core/shapes.h"
#include "frontends/stablehlo/array.h"

namespace runnel::stablehlo {
namespace {

bool MayRecognize(Value a, Value b) {
  return a.builder().options().optimize && kFloating.contains(a.dtype()) && a.dtype() == b.dtype();
}

// An operand of x, if x is that op. These take and give null Values, so that they chain.
Value OperandOf(Value x, OpId op, int position = 0) {
  return x && x.op() == op ? x.inputs()[position] : Value();
}

Value ReducedBy(Value x, ReduceKind kind) {
  const auto* reduce = x ? x.As<op::Reduce>() : nullptr;
  return reduce != nullptr && reduce->kind == kind && reduce->keep_dims ? x.inputs()[0] : Value();
}

// Whether x is that one number, and leaves the shape of `other` as it is.
bool IsNumber(Value x, double number, Value other) {
  return x && x.constant() != nullptr && x.constant()->size() == 1 && x.rank() <= other.rank() &&
         RealAt(*x.constant(), 0) == number;
}

Value MatchMean(Value sum, Value count) {
  const Value x = ReducedBy(sum, ReduceKind::kSum);
  if (!x) return {};
  const Axes& axes = sum.As<op::Reduce>()->axes;
  int64_t terms = 1;
  for (const int64_t axis : axes) terms = MultiplyDims(terms, DimOrUnknown(x.shape(), axis));
  return terms > 0 && IsNumber(count, static_cast<double>(terms), sum)
             ? Reduce(ReduceKind::kMean, x, axes, true)
             : Value();
}

// 1 / (1 + exp(-x)).
Value MatchSigmoid(Value one, Value sum) {
  if (!IsNumber(one, 1, sum) || !IsNumber(OperandOf(sum, OpId::kAdd, 0), 1, OperandOf(sum, OpId::kAdd, 1)))
    return {};
  const Value negated = OperandOf(sum.inputs()[1], OpId::kExp);
  return negated ? Sigmoid(-negated) : Value();
}

// `shifted` is x - max(x), and `total` is sum(exp(shifted)) along the same axis.
Value MatchSoftmax(OpId op, Value shifted, Value total) {
  const Value x = OperandOf(shifted, OpId::kSub, 0), largest = OperandOf(shifted, OpId::kSub, 1);
  if (!x || ReducedBy(largest, ReduceKind::kMax) != x ||
      OperandOf(ReducedBy(total, ReduceKind::kSum), OpId::kExp) != shifted) {
    return {};
  }
  const Axes& axes = total.As<op::Reduce>()->axes;
  if (axes.size() != 1 || axes[0] < 0 || axes[0] >= x.rank() || axes != largest.As<op::Reduce>()->axes)
    return {};
  Axes swap = AllAxes(x.rank());
  std::swap(swap[axes[0]], swap.back());
  return Transpose(Apply(op, {Transpose(x, swap)}), swap);
}

Value Polynomial(Value x, std::span<const double> highest_first) {
  Value sum = ScalarLike(x, highest_first[0]);
  for (const double coefficient : highest_first.subspan(1)) sum = sum * x + coefficient;
  return sum;
}

// StableHLO expands a float32 erfc into Cephes's three polynomials. The builder merges equal nodes, so
// building the same again gives the very same Values if, and only if, they are that expansion.
bool IsErfcOf(Value x, Value is_small, Value small, Value large) {
  constexpr double kErf[] = {7.853861353153693E-5,  -8.010193625184903E-4, 5.188327685732524E-3,
                             -2.685381193529856E-2, 1.128358514861418E-1,  -3.761262582423300E-1,
                             1.128379165726710E+0};
  constexpr double kNear[] = {2.326819970068386E-2,  -1.387039388740657E-1, 3.687424674597105E-1,
                              -5.824733027278666E-1, 6.210004621745983E-1,  -4.944515323274145E-1,
                              3.404879937665872E-1,  -2.741127028184656E-1, 5.638259427386472E-1};
  constexpr double kFar[] = {-1.047766399936249E+1, 1.297719955372516E+1,  -7.495518717768503E+0,
                             2.921019019210786E+0,  -1.015265279202700E+0, 4.218463358204948E-1,
                             -2.820767439740514E-1, 5.641895067754075E-1};
  constexpr double kLowestExponent = -88.72283905206835;
  const auto below = [](Value a, double bound) { return Less(a, ScalarLike(a, bound)); };
  const Value square = x * x;
  if (is_small != below(Abs(x), 1) || small != 1 - x * Polynomial(square, kErf)) return false;
  const Value series = Select(below(Abs(x), 2), Polynomial(1 / square, kNear), Polynomial(1 / square, kFar));
  const Value tail =
      Select(below(-square, kLowestExponent), ScalarLike(x, 0), Exp(-square) * (1 / Abs(x)) * series);
  return large == Select(below(x, 0), 2 - tail, tail);
}

}  // namespace

Value RecognizeQuotient(Value a, Value b) {
  if (!MayRecognize(a, b)) return {};
  if (const Value mean = MatchMean(a, b)) return mean;
  if (const Value sigmoid = MatchSigmoid(a, b)) return sigmoid;
  return MatchSoftmax(OpId::kSoftmax, OperandOf(a, OpId::kExp), b);
}

Value RecognizeDifference(Value a, Value b) {
  return MayRecognize(a, b) ? MatchSoftmax(OpId::kLogSoftmax, a, OperandOf(b, OpId::kLog)) : Value();
}

Value RecognizeSelection(Value condition, Value a, Value b) {
  const Value x = OperandOf(OperandOf(condition, OpId::kLess), OpId::kAbs);
  const bool may_be = x && MayRecognize(x, a) && x.dtype() == DType::kFloat32 && b.op() == OpId::kSelect;
  return may_be && IsErfcOf(x, condition, a, b) ? Erfc(x) : Value();
}

}  // namespace runnel::stablehlo
