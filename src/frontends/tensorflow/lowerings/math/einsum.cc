// Einsum, as a MatMul between as few transposes as its equation allows.
#include <algorithm>
#include <string>

#include "core/limits.h"
#include "frontends/tensorflow/lowerings/families.h"
#include "ops/array/rules.h"
#include "ops/math/math_ops.h"

namespace runnel {
namespace {

// One for each axis. The axes of an ellipsis count back from its end, from kEllipsis on.
using Label = int64_t;
using Labels = std::vector<Label>;
constexpr Label kEllipsis = 256;

bool Has(const Labels& labels, Label label) {
  return std::find(labels.begin(), labels.end(), label) != labels.end();
}
int AxisOf(const Labels& labels, Label label) {
  return static_cast<int>(std::find(labels.begin(), labels.end(), label) - labels.begin());
}

// The labels that are, or are not, among `others`, in their own order.
Labels Filter(const Labels& labels, const Labels& others, bool among = true) {
  Labels kept;
  for (const Label label : labels) {
    if (Has(others, label) == among) kept.push_back(label);
  }
  return kept;
}

Labels Join(Labels first, const Labels& second, const Labels& third = {}) {
  first.insert(first.end(), second.begin(), second.end());
  first.insert(first.end(), third.begin(), third.end());
  return first;
}

Labels ParseLabels(std::string_view text, int ellipsis_rank) {
  Labels labels;
  const size_t dots = text.find("...");
  for (size_t i = 0; i < text.size(); ++i) {
    if (i == dots) {
      for (int back = ellipsis_rank - 1; back >= 0; --back) labels.push_back(kEllipsis + back);
      i += 2;
      continue;
    }
    Require(text[i] != '.' && text[i] != ',', "subscripts \"", text, "\" hold a stray '", text[i], "'");
    labels.push_back(static_cast<unsigned char>(text[i]));
  }
  return labels;
}

struct Term {
  Value value;
  Labels labels;

  Value Size(Label label) const { return DimOf(value, AxisOf(labels, label)); }

  Value InOrder(const Labels& order) const {
    if (order == labels) return value;
    Axes perm;
    for (const Label label : order) perm.push_back(AxisOf(labels, label));
    return Transpose(value, perm);
  }

  // Transposed, and with an axis of size 1 for each label that it lacks.
  Value AlignedWith(const Labels& order) const {
    Value aligned = InOrder(Filter(order, labels));
    for (int axis = 0; axis < std::ssize(order); ++axis) {
      if (!Has(labels, order[axis])) aligned = ExpandDims(aligned, axis);
    }
    return aligned;
  }

  Values Sizes(const Labels& group) const {
    Values sizes;
    for (const Label label : group) sizes.push_back(Size(label));
    return sizes;
  }

  Value Product(const Labels& group) const {
    Value product = IntScalar(value.builder(), 1);
    for (const Value size : Sizes(group)) product = product * size;
    return product;
  }
};

// Gives Reshape a constant wherever a -1 can stand for the one size that is unknown.
Value ReshapeTo(Value x, const Values& sizes) {
  std::vector<int64_t> known;
  for (const Value size : sizes)
    known.push_back(size.constant() == nullptr ? -1 : IntAt(*size.constant(), 0));
  const auto unknowns = std::count(known.begin(), known.end(), -1);
  return unknowns == 0 || (unknowns == 1 && !Has(known, 0)) ? Reshape(x, known) : Reshape(x, Stack(sizes));
}

// Named axes do not broadcast.
void CheckSizes(const std::vector<Term>& terms) {
  std::vector<Value> sizes(kEllipsis);
  for (const Term& term : terms) {
    for (int axis = 0; axis < std::ssize(term.labels); ++axis) {
      const Label label = term.labels[axis];
      if (label >= kEllipsis) continue;
      const Value size = DimOf(term.value, axis);
      const Value earlier = std::exchange(sizes[label], size);
      if (!earlier || earlier == size) continue;
      const std::string message = Cat("the axes labelled '", static_cast<char>(label), "' differ in size");
      if (earlier.constant() == nullptr || size.constant() == nullptr) {
        Check(Equal(earlier, size), message);
      } else {
        const int64_t expected = IntAt(*earlier.constant(), 0);
        Require(expected == IntAt(*size.constant(), 0), message, ": ", expected, " and ",
                IntAt(*size.constant(), 0));
      }
    }
  }
}

// Takes the diagonal of axes that share a label.
Term WithoutRepeats(const Term& term) {
  const int rank = term.value.rank();
  for (int repeat = 0; repeat < rank; ++repeat) {
    const Label label = term.labels[repeat];
    const int first = AxisOf(term.labels, label);
    if (first == repeat) continue;
    Axes others;
    Labels labels;
    Values sizes;
    for (int axis = 0; axis < rank; ++axis) {
      if (axis == first || axis == repeat) continue;
      others.push_back(axis);
      labels.push_back(term.labels[axis]);
      sizes.push_back(DimOf(term.value, axis));
    }
    const Value size = term.Size(label);
    sizes.push_back(size * size);
    const Value flat = ReshapeTo(Transpose(term.value, Join(others, {first, repeat})), sizes);
    return WithoutRepeats({Gather(flat, Iota(size) * (size + 1), rank - 2), Join(labels, {label})});
  }
  return term;
}

Term SumOutAllBut(const Term& term, const Labels& needed) {
  Axes axes;
  for (const Label label : Filter(term.labels, needed, false)) axes.push_back(AxisOf(term.labels, label));
  return axes.empty() ? term : Term{Reduce(ReduceKind::kSum, term.value, axes), Filter(term.labels, needed)};
}

// An order for each group of axes in the product [batch, rows, inner] x [batch, inner, columns].
struct Layout {
  Labels batch, rows, inner, columns;

  // The elements that a transpose would move, roughly. A constant is transposed only once, when planning.
  static double Moves(const Term& term, const Labels& batch, const Labels& one, const Labels& other) {
    if (term.labels == Join(batch, one, other) || term.labels == Join(batch, other, one)) return 0;
    return term.value.constant() == nullptr ? 1 : 0.01;
  }

  double Cost(const Term& left, const Term& right, const Labels& output) const {
    const Labels result = Join(batch, rows, columns);
    // A transpose that leaves the last axis in place moves whole rows.
    const double last = result == output ? 0 : result.back() == output.back() ? 1 : 1.5;
    // Devices pack a constant on the right ahead of time.
    const double unpacked = left.value.constant() != nullptr && right.value.constant() == nullptr ? 0.1 : 0;
    return Moves(left, batch, rows, inner) + Moves(right, batch, inner, columns) + last + unpacked;
  }
};

Layout BestLayout(const Term& left, const Term& right, const Labels& output) {
  const Labels shared = Filter(left.labels, right.labels);
  const Labels batch = Filter(shared, output);
  const Labels inner = Filter(shared, output, false);
  const Labels rows = Filter(left.labels, shared, false);
  const Labels columns = Filter(right.labels, shared, false);
  Layout best = {batch, rows, inner, columns};
  for (const Labels& batch_order : {batch, Filter(right.labels, batch), Filter(output, batch)}) {
    for (const Labels& row_order : {rows, Filter(output, rows)}) {
      for (const Labels& inner_order : {inner, Filter(right.labels, inner)}) {
        for (const Labels& column_order : {columns, Filter(output, columns)}) {
          const Layout layout = {batch_order, row_order, inner_order, column_order};
          if (layout.Cost(left, right, output) < best.Cost(left, right, output)) best = layout;
        }
      }
    }
  }
  return best;
}

// Whether the term is better held as [batch, second, first] than as [batch, first, second].
bool PrefersSwapped(const Term& term, const Labels& batch, const Labels& first, const Labels& second) {
  if (term.labels == Join(batch, first, second)) return false;
  return term.labels == Join(batch, second, first) || Has(first, term.labels.back());
}

Value AsMatrices(const Term& term, const Labels& batch, const Labels& rows, const Labels& columns) {
  const Value ordered = term.InOrder(Join(batch, rows, columns));
  if (rows.size() == 1 && columns.size() == 1) return ordered;
  Values sizes = term.Sizes(batch);
  sizes.push_back(term.Product(rows));
  sizes.push_back(term.Product(columns));
  return ReshapeTo(ordered, sizes);
}

Term Multiply(const Term& left, const Term& right, const Layout& layout) {
  const auto& [batch, rows, inner, columns] = layout;
  const bool transpose_a = PrefersSwapped(left, batch, rows, inner);
  const bool transpose_b = PrefersSwapped(right, batch, inner, columns);
  // Against a single matrix, all but the last of the rows' axes can stay as leading axes.
  const bool keeps_rows = batch.empty() && !transpose_a && !rows.empty();
  const Labels leading = keeps_rows ? Labels(rows.begin(), rows.end() - 1) : batch;
  const Labels merged_rows = keeps_rows ? Labels{rows.back()} : rows;
  const Value a = transpose_a ? AsMatrices(left, leading, inner, merged_rows)
                              : AsMatrices(left, leading, merged_rows, inner);
  const Value b =
      transpose_b ? AsMatrices(right, batch, columns, inner) : AsMatrices(right, batch, inner, columns);
  Term product = {MatMul(a, b, transpose_a, transpose_b), Join(batch, rows, columns)};
  if (merged_rows.size() == 1 && columns.size() == 1) return product;
  Values sizes = product.Sizes(leading);
  for (const Value size : left.Sizes(merged_rows)) sizes.push_back(size);
  for (const Value size : right.Sizes(columns)) sizes.push_back(size);
  product.value = ReshapeTo(product.value, sizes);
  return product;
}

Term Contract(const Term& first, const Term& second, const Labels& output) {
  const Term a = SumOutAllBut(first, Join(second.labels, output));
  const Term b = SumOutAllBut(second, Join(first.labels, output));
  if (Filter(a.labels, output, false).empty()) return {a.AlignedWith(output) * b.AlignedWith(output), output};
  const Layout straight = BestLayout(a, b, output);
  const Layout swapped = BestLayout(b, a, output);
  return swapped.Cost(b, a, output) < straight.Cost(a, b, output) ? Multiply(b, a, swapped)
                                                                  : Multiply(a, b, straight);
}

// A label that the output repeats puts the values on a diagonal, among zeros.
Value Arrange(const Term& term, const Labels& output) {
  constexpr Label kRepeats = 2 * kEllipsis;
  Labels distinct = output;
  for (int axis = 0; axis < std::ssize(output); ++axis) {
    if (AxisOf(output, output[axis]) != axis) distinct[axis] = kRepeats + axis;
  }
  Value result = term.AlignedWith(distinct);
  for (int axis = 0; axis < std::ssize(output); ++axis) {
    if (distinct[axis] == output[axis]) continue;
    const Value positions = Iota(term.Size(output[axis]));
    const Value along_first = Term{positions, {output[axis]}}.AlignedWith(distinct);
    const Value along_repeat = Term{positions, {distinct[axis]}}.AlignedWith(distinct);
    result = KeepWhere(Equal(along_first, along_repeat), result);
  }
  return result;
}

Value LowerEinsum(SourceNode& node) {
  const std::string_view equation = node.String("equation");
  const size_t arrow = equation.find("->");
  Require(arrow != std::string_view::npos, "the equation \"", equation, "\" has no \"->\"");
  const size_t comma = equation.substr(0, arrow).find(',');
  std::vector<std::string_view> subscripts = {equation.substr(0, std::min(comma, arrow))};
  if (comma < arrow) subscripts.push_back(equation.substr(comma + 1, arrow - comma - 1));
  Require(subscripts.size() == node.inputs().size(), "the equation \"", equation, "\" does not suit ",
          node.inputs().size(), " inputs");

  std::vector<Term> terms;
  Labels given;
  int ellipsis_rank = 0;
  for (size_t i = 0; i < subscripts.size(); ++i) {
    const Value input = node.inputs()[i];
    const int unnamed = input.rank() - static_cast<int>(ParseLabels(subscripts[i], 0).size());
    terms.push_back({input, ParseLabels(subscripts[i], unnamed)});
    Require(std::ssize(terms[i].labels) == input.rank(), "subscripts \"", subscripts[i],
            "\" do not suit shape ", input.shape());
    ellipsis_rank = std::max(ellipsis_rank, unnamed);
    given = Join(given, terms[i].labels);
  }
  const Labels output = ParseLabels(equation.substr(arrow + 2), ellipsis_rank);
  Require(output.size() <= kMaxRank, "the output has too many axes");
  Require(Filter(output, given, false).empty(), "the output of \"", equation,
          "\" has a label that no input has");
  Require(ellipsis_rank == 0 || Has(output, kEllipsis), "the output of \"", equation, "\" needs an ellipsis");
  CheckSizes(terms);

  Labels distinct;
  for (const Label label : output) {
    if (!Has(distinct, label)) distinct.push_back(label);
  }
  const Term first = WithoutRepeats(terms[0]);
  return Arrange(
      terms.size() == 1 ? SumOutAllBut(first, distinct) : Contract(first, WithoutRepeats(terms[1]), distinct),
      output);
}

}  // namespace

void AddEinsumLowerings(Lowerings& ops) { ops.Lower("Einsum", LowerEinsum, {.needs = {.ranks = true}}); }

}  // namespace runnel
