// Loops, and the rows that those with a counter read and write.
#include <algorithm>

#include "absl/cleanup/cleanup.h"
#include "core/dtypes.h"
#include "core/elements.h"
#include "frontends/stablehlo/arithmetic.h"
#include "frontends/stablehlo/importer.h"

namespace runnel::stablehlo {
namespace {

// Null for an argument, or a value from outside.
const Operation* DefinitionOf(const Region& region, int value) {
  const auto ends_before = [&](const Operation& operation) {
    return operation.first_result + operation.result_count <= value;
  };
  const auto found = std::partition_point(region.operations.begin(), region.operations.end(), ends_before);
  return found != region.operations.end() && found->first_result <= value ? &*found : nullptr;
}

bool IsInvariant(const Region& body, size_t position) {
  return body.operations.back().operands[position] == body.first_argument + static_cast<int>(position);
}

// The operation that uses a value, and as which operand, if there is just one such use.
std::optional<std::pair<const Operation*, size_t>> SoleUse(const Region& region, int value) {
  std::optional<std::pair<const Operation*, size_t>> use;
  for (const Operation& operation : region.operations) {
    for (const Region& inner : operation.regions) {
      if (std::binary_search(inner.captures.begin(), inner.captures.end(), value)) return std::nullopt;
    }
    for (size_t i = 0; i < operation.operands.size(); ++i) {
      if (operation.operands[i] == value && std::exchange(use, std::pair(&operation, i))) return std::nullopt;
    }
  }
  return use;
}

// If all that a region does with an argument is to update one row of it and return that: as which result.
std::optional<size_t> ReturnedWithOneRowUpdated(const Module& module, const Region& region, size_t argument,
                                                int calls_left) {
  if (argument >= region.argument_count) return std::nullopt;
  const auto use = SoleUse(region, region.first_argument + static_cast<int>(argument));
  if (!use) return std::nullopt;
  const auto [user, position] = *use;
  std::optional<size_t> result;
  if (user->name == "call" && calls_left > 0) {
    result = ReturnedWithOneRowUpdated(module, *CalleeOf(module, *user), position, calls_left - 1);
  } else if (user->name == "dynamic_update_slice" && position == 0 && user->operands.size() > 2 &&
             DimOrUnknown(module.TypeOf(user->operands[1]).shape, 0) == 1) {
    result = 0;
  }
  if (!result || *result >= user->result_count) return std::nullopt;
  const auto last = SoleUse(region, user->first_result + static_cast<int>(*result));
  return last && last->first == &region.operations.back() ? std::optional(last->second) : std::nullopt;
}

bool IsUnused(const Region& region, int value) {
  return std::none_of(region.operations.begin(), region.operations.end(), [&](const Operation& operation) {
    const auto captures = [&](const Region& inner) {
      return std::count(inner.captures.begin(), inner.captures.end(), value) > 0;
    };
    return std::count(operation.operands.begin(), operation.operands.end(), value) > 0 ||
           std::any_of(operation.regions.begin(), operation.regions.end(), captures);
  });
}

Sizes RowSizes(const Array& x) { return {x.sizes().begin() + 1, x.sizes().end()}; }

// As list ops take it, with -1 for an open size.
Value RowShape(const Array& x) {
  const Shape shape = KnownPart(RowSizes(x));
  return IntsConst(x.builder(), {shape.begin(), shape.end()}, DType::kInt32);
}

Value ListOfRows(const Array& x) { return Apply(OpId::kListFromTensor, {x.Dense(), RowShape(x)}); }

Array RowAt(Value list, Value index, const Array& stacked) {
  return {Apply(op::ListGetItem{stacked.dtype()}, {list, Cast(index, DType::kInt32), RowShape(stacked)}),
          RowSizes(stacked)};
}

// The body takes the sizes of the first values for those of all.
void CheckSizesStay(const Array& first, const Array& next) {
  RequireSameSizes(first.sizes(), next.sizes());
  for (int axis = 0; axis < first.rank(); ++axis) {
    if (first.size(axis) == next.size(axis)) continue;
    Check(Equal(first.size(axis).In(first.builder()), next.size(axis).In(first.builder())),
          "a loop's value changes its shape");
  }
}

bool IsIntegerScalar(const Item& item) {
  return item.members == nullptr && item.array.rank() == 0 && kIndices.contains(item.array.dtype());
}

}  // namespace

// A scalar that a loop's region computes from invariants alone.
std::optional<Item> Importer::Hoist(const Region& region, int value, const Frame& invariants, int depth) {
  const Operation* operation = DefinitionOf(region, value);
  if (operation == nullptr)
    return value < region.first_argument || invariants.items.contains(value)
               ? std::optional(invariants.at(value))
               : std::nullopt;
  constexpr std::string_view kHarmless[] = {"constant", "convert", "add", "subtract", "multiply"};
  if (depth == 0 || operation->operands.size() > 2 ||
      std::count(std::begin(kHarmless), std::end(kHarmless), operation->name) == 0)
    return std::nullopt;
  Frame operands;
  for (const int operand : operation->operands) {
    const std::optional<Item> item = Hoist(region, operand, invariants, depth - 1);
    if (!item) return std::nullopt;
    operands.items[operand] = *item;
  }
  return Lower(*operation, nullptr, operands).at(0);
}

std::optional<Importer::CountedLoop> Importer::FindCounter(const Operation& loop, const Items& initial,
                                                           const Frame& frame) {
  const Region &condition = loop.regions[0], &body = loop.regions[1];
  const Operation* test = DefinitionOf(condition, condition.operations.back().operands[0]);
  const Attribute* direction =
      test != nullptr && test->name == "compare" ? module_.Find(*test, "comparison_direction") : nullptr;
  if (direction == nullptr || direction->integer != static_cast<int64_t>(Direction::kLess) ||
      test->operands.size() != 2)
    return std::nullopt;
  const size_t counter = test->operands[0] - condition.first_argument;
  if (counter >= initial.size() || !IsIntegerScalar(initial[counter]) ||
      Size(initial[counter].array.Dense()) != 0)
    return std::nullopt;
  const Operation* step = DefinitionOf(body, body.operations.back().operands[counter]);
  if (step == nullptr || step->name != "add" || step->operands.size() != 2 ||
      step->operands[0] != body.first_argument + static_cast<int>(counter))
    return std::nullopt;
  const auto hoisted = [&](const Region& region, int value) -> std::optional<Size> {
    constexpr int kDeepest = 4;
    Frame invariants{&frame};
    for (size_t i = 0; i < initial.size(); ++i) {
      if (IsInvariant(body, i)) invariants.items[region.first_argument + static_cast<int>(i)] = initial[i];
    }
    const std::optional<Item> item = Hoist(region, value, invariants, kDeepest);
    return item && IsIntegerScalar(*item) ? std::optional(Size(item->array.Dense())) : std::nullopt;
  };
  const std::optional<Size> limit = hoisted(condition, test->operands[1]);
  return limit && hoisted(body, step->operands[1]) == Size(1) ? std::optional(CountedLoop{counter, *limit})
                                                              : std::nullopt;
}

Items Importer::LowerWhile(const Operation& loop, Items values, const Frame& frame) {
  const auto returns = [&](const Region& region, size_t count) {
    return region.argument_count == values.size() && !region.operations.empty() &&
           region.operations.back().operands.size() == count;
  };
  Require(loop.regions.size() == 2 && returns(loop.regions[0], 1) && returns(loop.regions[1], values.size()),
          "its condition and body do not suit its values");
  const Region &condition = loop.regions[0], &body = loop.regions[1];
  const std::optional<CountedLoop> counted =
      builder_.options().optimize ? FindCounter(loop, values, frame) : std::nullopt;
  std::vector<size_t> carried;
  Values initial;
  for (size_t i = 0; i < values.size(); ++i) {
    constexpr int kMostCalls = 3;
    const Array& x = ArrayOf(values[i]);
    const bool has_a_row_for_each_step =
        counted && x.rank() > 0 && x.size(0) == counted->limit && x.size(0) != 0;
    if (IsInvariant(body, i)) {
      // Lists that nothing reads are left out of the graph.
      if (has_a_row_for_each_step) values[i].rows = {ListOfRows(x), ListOfRows(Reversed(x, {0}))};
      continue;
    }
    values[i].rows = {};
    if (has_a_row_for_each_step && IsNeutral(x.stored(), ReduceKind::kSum) &&
        IsUnused(condition, condition.first_argument + static_cast<int>(i)) &&
        ReturnedWithOneRowUpdated(module_, body, i, kMostCalls) == i) {
      values[i].rows.written =
          Apply(op::ListReserve{x.dtype()}, {RowShape(x), Cast(x.size(0).In(builder_), DType::kInt32)});
    }
    carried.push_back(i);
    initial.push_back(values[i].rows.written ? values[i].rows.written : x.Dense());
  }
  // A loop may never end, and needs a value by which it can be kept.
  if (initial.empty()) initial.push_back(IntScalar(builder_, 0));

  const auto with = [&](const Values& current) {
    Items items = values;
    for (size_t k = 0; k < carried.size(); ++k) {
      Item& item = items[carried[k]];
      item.rows.written ? void(item.rows.written = current[k])
                        : void(item.array = Array(current[k], item.array.sizes()));
    }
    return items;
  };
  const auto goes_on = [&](const Values& current) {
    return DenseValues(LowerRegion(condition, with(current), &frame))[0];
  };
  const auto step = [&](Values current) {
    const Items args = with(current);
    if (counted) counters_.push_back({args[counted->counter].array.stored(), counted->limit});
    const absl::Cleanup leave = [&] { counters_.resize(counters_.size() - (counted ? 1 : 0)); };
    const Items next = LowerRegion(body, args, &frame);
    for (size_t k = 0; k < carried.size(); ++k) {
      const Item& item = next[carried[k]];
      CheckSizesStay(values[carried[k]].array, ArrayOf(item));
      values[carried[k]].rows.is_written_backward = item.rows.is_written_backward;
      current[k] = item.rows.written ? item.rows.written : item.array.Dense();
    }
    return current;
  };
  Items results = with(builder_.While(initial, goes_on, step));
  for (Item& result : results) {
    const Rows rows = std::exchange(result.rows, {});
    if (!rows.written) continue;
    const Array& type = result.array;
    const Array stacked(Apply(op::ListStack{type.dtype()}, {rows.written, RowShape(type)}), type.sizes());
    result.array = rows.is_written_backward ? Reversed(stacked, {0}) : stacked;
  }
  return results;
}

std::optional<Importer::LoopIndex> Importer::AsLoopIndex(Size index, const Size& length) const {
  if (counters_.empty() || counters_.back().limit != length) return std::nullopt;
  const Size counter(counters_.back().value), last = length - 1;
  const auto operand = [](const Size& x, OpId op, int position) {
    return !x.known() && x.value().op() == op && kIntegers.contains(x.value().inputs()[position].dtype())
               ? std::optional(Size(x.value().inputs()[position]))
               : std::nullopt;
  };
  // JAX wraps a negative index round, and clamps it. Neither changes one that is in range.
  if (operand(index, OpId::kMinimum, 1) == last) index = *operand(index, OpId::kMinimum, 0);
  if (operand(index, OpId::kMaximum, 1) == Size(0)) index = *operand(index, OpId::kMaximum, 0);
  if (const std::optional<Size> plain = operand(index, OpId::kSelect, 2)) {
    const Value test = index.value().inputs()[0];
    if (test.op() == OpId::kLess && kIndices.contains(test.inputs()[0].dtype()) &&
        Size(test.inputs()[0]) == *plain && Size(test.inputs()[1]) == 0)
      index = *plain;
  }
  if (index == counter) return LoopIndex{counters_.back().value, false};
  const auto is_difference = [&](const Size& x, const Size& a, const Size& b) {
    return operand(x, OpId::kSub, 0) == a && operand(x, OpId::kSub, 1) == b;
  };
  const bool is_backward =
      is_difference(index, last, counter) || (operand(index, OpId::kSub, 1) == Size(1) &&
                                              is_difference(*operand(index, OpId::kSub, 0), length, counter));
  return is_backward ? std::optional(LoopIndex{counters_.back().value, true}) : std::nullopt;
}

std::optional<Array> Importer::ReadRow(const Site& site, const Rows& rows) const {
  const Array& x = site.operand(0);
  Sizes starts, sizes;
  if (site.operation().name == "dynamic_slice") {
    starts = site.IndicesFrom(1);
    sizes = AsSizes(site.Ints("slice_sizes"));
  } else if (site.operation().name == "real_dynamic_slice" && site.SizesIn(3) == Sizes(x.rank(), 1)) {
    starts = site.SizesIn(1);
    sizes = site.SizesIn(2);
    for (size_t axis = 0; axis < std::min(starts.size(), sizes.size()); ++axis)
      sizes[axis] = sizes[axis] - starts[axis];
  }
  Sizes one_row = x.sizes();
  one_row[0] = 1;
  // A slice as large as its axis can only start at 0.
  const std::optional<LoopIndex> index =
      sizes == one_row && starts.size() == sizes.size() ? AsLoopIndex(starts[0], x.size(0)) : std::nullopt;
  if (!index) return std::nullopt;
  return RowAt(index->is_backward ? rows.backward : rows.forward, index->counter, x).Reshaped(one_row);
}

Item Importer::WriteRow(const Site& site, Item stacked) const {
  const Array &x = stacked.array, &update = site.operand(1);
  const Sizes starts = site.IndicesFrom(2);
  const Sizes clamped = ClampedStarts(x, starts, update.sizes());
  const std::optional<LoopIndex> index = AsLoopIndex(starts[0], x.size(0));
  const Value position = Cast(index ? index->counter : clamped[0].In(builder_), DType::kInt32);
  Array row = update.Reshaped(RowSizes(update));
  if (row.sizes() != RowSizes(x))
    row = Updated(RowAt(stacked.rows.written, position, x), row, {clamped.begin() + 1, clamped.end()});
  stacked.rows.written = Apply(op::ListSetItem{}, {stacked.rows.written, position, row.Dense()});
  stacked.rows.is_written_backward = index && index->is_backward;
  return stacked;
}

}  // namespace runnel::stablehlo
