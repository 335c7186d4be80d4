#include "frontends/stablehlo/array.h"

#include <algorithm>
#include <numeric>

#include "core/limits.h"
#include "core/shapes.h"
#include "core/status.h"

namespace runnel::stablehlo {
namespace {

Axes WithoutUnits(Axes layout) {
  std::erase(layout, kNoAxis);
  return layout;
}

// The layouts differ only in their axes of size 1.
Value MoveUnits(Value x, const Axes& from, const Axes& to) {
  if (from == to) return x;
  if (x.shape().is_static()) {
    std::vector<int64_t> sizes;
    for (const int64_t axis : to) sizes.push_back(axis == kNoAxis ? 1 : x.shape()[IndexIn(from, axis)]);
    return Reshape(x, sizes);
  }
  Axes units;
  for (int64_t i = 0; i < std::ssize(from); ++i) {
    if (from[i] == kNoAxis) units.push_back(i);
  }
  if (!units.empty()) x = Squeeze(x, units);
  for (int64_t i = 0; i < std::ssize(to); ++i) {
    if (to[i] == kNoAxis) x = ExpandDims(x, i);
  }
  return x;
}

Sizes SizesOfValue(Value x) {
  Require(x.rank() >= 0, "the operands' shapes do not fit, or a rank is unknown");
  Sizes sizes;
  for (int axis = 0; axis < x.rank(); ++axis) {
    // Modules hold sizes as int32.
    sizes.push_back(Known(x.shape()[axis])
                        ? Size(x.shape()[axis])
                        : Size(Gather(ShapeOf(x, DType::kInt32), IntScalar(x.builder(), axis))));
  }
  return sizes;
}

int64_t CountStored(const Array& x) { return std::ssize(WithoutUnits(x.layout())); }

}  // namespace

Array::Array(Value value) : Array(value, SizesOfValue(value)) {}

Array::Array(Value value, const Sizes& sizes) : Array(value, AllAxes(std::ssize(sizes)), sizes) {}

Array::Array(Value stored, const Axes& layout, Sizes sizes) : layout_(layout), sizes_(std::move(sizes)) {
  Require(sizes_.size() <= kMaxRank, "rank ", sizes_.size(), " is above the limit of ", kMaxRank);
  for (const Size& size : sizes_) Require(size.number() >= 0, "the size ", size.number(), " is negative");
  const Shape expected = KnownPart(SizesOf(layout_));
  Require(Compatible(stored.shape(), expected), "expected shape ", expected, ", but got ", stored.shape());
  stored_ = EnsureShape(stored, expected);
  Require(stored_.rank() == expected.rank(), "the operands' shapes do not fit");
  for (int i = 0; i < expected.rank(); ++i) {
    if (layout_[i] == kNoAxis) continue;
    if (Known(stored_.shape()[i])) sizes_[layout_[i]] = stored_.shape()[i];
    if (sizes_[layout_[i]] == 1) layout_[i] = kNoAxis;
  }
}

Sizes Array::SizesOf(const Axes& axes) const {
  Sizes sizes;
  for (const int64_t axis : axes) sizes.push_back(axis == kNoAxis ? 1 : sizes_[axis]);
  return sizes;
}

int64_t Array::PositionOf(int64_t axis) const { return axis == kNoAxis ? kNoAxis : IndexIn(layout_, axis); }

Axes Array::CheapOrder() const {
  const Axes stored = WithoutUnits(layout_);
  if (std::is_sorted(stored.begin(), stored.end())) return AllAxes(rank());
  const Axes others = OtherAxes(rank(), stored);
  if (std::ssize(layout_) != rank()) return Chain(others, stored);
  Axes order = layout_;
  auto other = others.begin();
  for (int64_t& axis : order) axis = axis == kNoAxis ? *other++ : axis;
  return order;
}

Value Array::Arranged(const Axes& layout, bool keeps_rank) const {
  Axes to = layout;
  for (int64_t& axis : to) axis = PositionOf(axis) == kNoAxis ? kNoAxis : axis;
  while (!keeps_rank && to.size() > layout_.size() && to.front() == kNoAxis) to.erase(to.begin());
  const Axes stored = WithoutUnits(layout_);
  if (stored == WithoutUnits(to)) return MoveUnits(stored_, layout_, to);
  // The Transpose comes last, where a product can take it in.
  const Axes from =
      layout_.size() == to.size() ? layout_ : Chain(Axes(to.size() - stored.size(), kNoAxis), stored);
  Axes perm;
  auto unit = from.begin();
  for (const int64_t axis : to) {
    if (axis == kNoAxis) unit = std::find(unit, from.end(), kNoAxis);
    perm.push_back(axis == kNoAxis ? unit++ - from.begin() : IndexIn(from, axis));
  }
  return Transpose(MoveUnits(stored_, layout_, from), perm);
}

Value Array::Broadcastable(const Axes& layout) const { return Arranged(layout, false); }

Value Array::Dense(const Axes& layout) const {
  const auto is_stored = [&](int64_t axis) {
    return axis == kNoAxis || size(axis) == 1 || PositionOf(axis) != kNoAxis;
  };
  if (std::all_of(layout.begin(), layout.end(), is_stored)) return Arranged(layout, true);
  return BroadcastTo(Broadcastable(layout), JoinSizes(builder(), SizesOf(layout)));
}

Value Array::Dense() const { return Dense(AllAxes(rank())); }

Array Array::Materialized() const {
  if (CountStored(*this) + std::count(sizes_.begin(), sizes_.end(), 1) == rank()) return *this;
  const Axes order = CheapOrder();
  return {Dense(order), order, sizes_};
}

Array Array::Transposed(const Axes& perm) const {
  RequireLength(perm.size(), rank(), "the permutation");
  RequireAxes(perm, rank(), "the permutation");
  Axes layout = layout_;
  for (int64_t& axis : layout) axis = IndexIn(perm, axis);
  return {stored_, layout, SizesOf(perm)};
}

Array Array::Broadcasted(const Axes& axes, const Sizes& sizes) const {
  RequireLength(axes.size(), rank(), "the broadcast's axes");
  RequireAxes(axes, std::ssize(sizes), "the broadcast's axes");
  Axes layout = layout_;
  Sizes stored_sizes;
  bool may_expand = false;
  for (int64_t& axis : layout) {
    stored_sizes.push_back(axis == kNoAxis ? 1 : sizes[axes[axis]]);
    if (axis == kNoAxis) continue;
    may_expand |= !size(axis).known() && size(axis) != stored_sizes.back();
    axis = axes[axis];
  }
  return {may_expand ? BroadcastTo(stored_, JoinSizes(builder(), stored_sizes)) : stored_, layout, sizes};
}

Array Array::Reshaped(const Sizes& sizes) const {
  const int64_t count = KnownPart(sizes_).num_elements(), new_count = KnownPart(sizes).num_elements();
  Require(Compatible(count, new_count), "cannot reshape ", KnownPart(sizes_), " to ", KnownPart(sizes));
  if (CountStored(*this) == 0) return {stored_, layout_, sizes};
  const auto long_axes = [](const Sizes& of) {
    Axes axes = AllAxes(std::ssize(of));
    std::erase_if(axes, [&](int64_t axis) { return of[axis] == 1; });
    return axes;
  };
  const Axes from = long_axes(sizes_), to = long_axes(sizes);
  // The count stays, so a single pair that is not known to be equal must be.
  int unequal = from.size() == to.size() && count != 0 ? 0 : 2;
  for (size_t i = 0; unequal < 2 && i < from.size(); ++i) unequal += size(from[i]) == sizes[to[i]] ? 0 : 1;
  if (unequal >= 2) return {WithSizes(Dense(), sizes), sizes};
  Axes layout = layout_;
  for (int64_t& axis : layout) axis = axis == kNoAxis ? kNoAxis : to[IndexIn(from, axis)];
  return {stored_, layout, sizes};
}

Array Elementwise(const Arrays& arrays, FunctionRef<Value(const Values&)> function) {
  // The array that stores the most sets the layout, so a transposition passes through for nothing.
  const Array* leader = &arrays.at(0);
  Sizes sizes;
  Axes stored;
  for (const Array& x : arrays) {
    if (sizes.empty()) sizes = x.sizes();
    if (x.rank() > 0) RequireSameSizes(x.sizes(), sizes);
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (x.size(axis).known()) sizes[axis] = x.size(axis);
      if (x.PositionOf(axis) != kNoAxis && IndexIn(stored, axis) == kNoAxis) stored.push_back(axis);
    }
    if (std::pair(CountStored(x), x.layout().size()) >
        std::pair(CountStored(*leader), leader->layout().size()))
      leader = &x;
  }
  Axes layout = CountStored(*leader) == std::ssize(stored) ? leader->layout() : AllAxes(std::ssize(sizes));
  for (int64_t& axis : layout) axis = IndexIn(stored, axis) == kNoAxis ? kNoAxis : axis;
  Values operands;
  int rank = 0;
  for (const Array& x : arrays) rank = std::max(rank, operands.emplace_back(x.Broadcastable(layout)).rank());
  layout.erase(layout.begin(), layout.end() - rank);
  return {function(operands), layout, sizes};
}

Array Filled(Value scalar, const Sizes& sizes) { return {scalar, {}, sizes}; }

Array Positions(Builder& builder, DType dtype, const Sizes& sizes, int64_t axis) {
  RequireAxes({axis}, std::ssize(sizes), "the axis");
  const Value positions = Range(IntScalar(builder, 0), sizes[axis].In(builder), IntScalar(builder, 1));
  return {Cast(positions, dtype), {axis}, sizes};
}

Value WithSizes(Value x, const Sizes& sizes) {
  const Shape shape = KnownPart(sizes);
  const bool has_one_gap = std::count(shape.begin(), shape.end(), Shape::kUnknown) == 1 &&
                           std::count(shape.begin(), shape.end(), 0) == 0;
  return has_one_gap ? Reshape(x, Axes(shape.begin(), shape.end()))
                     : Reshape(x, JoinSizes(x.builder(), sizes));
}

Axes AllAxes(int64_t rank) {
  Axes axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

Axes OtherAxes(int64_t rank, const Axes& axes) {
  Axes others = AllAxes(rank);
  std::erase_if(others, [&](int64_t axis) { return IndexIn(axes, axis) != kNoAxis; });
  return others;
}

Axes Chain(Axes first, const Axes& second, const Axes& third) {
  first.insert(first.end(), second.begin(), second.end());
  first.insert(first.end(), third.begin(), third.end());
  return first;
}

int64_t IndexIn(const Axes& axes, int64_t axis) {
  const auto found = std::find(axes.begin(), axes.end(), axis);
  return found == axes.end() ? kNoAxis : found - axes.begin();
}

void RequireAxes(const Axes& axes, int64_t rank, std::string_view what) {
  for (int64_t i = 0; i < std::ssize(axes); ++i) {
    Require(axes[i] >= 0 && axes[i] < rank && IndexIn(axes, axes[i]) == i, what, " ", axes,
            " must be distinct axes below ", rank);
  }
}

void RequireLength(size_t length, int64_t expected, std::string_view what) {
  Require(static_cast<int64_t>(length) == expected, what, " must have ", expected, " entries, not ", length);
}

void RequireSameSizes(const Sizes& a, const Sizes& b) {
  if (a == b) return;
  Require(Compatible(KnownPart(a), KnownPart(b)), "the shapes ", KnownPart(a), " and ", KnownPart(b),
          " differ");
}

}  // namespace runnel::stablehlo
