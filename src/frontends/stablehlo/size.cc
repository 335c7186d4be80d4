#include "frontends/stablehlo/size.h"

#include <algorithm>
#include <limits>

#include "core/dtypes.h"
#include "core/elements.h"
#include "core/limits.h"
#include "core/status.h"

namespace runnel::stablehlo {
namespace {

// Sizes pass between int32 and int64, and must be known again afterwards.
Value WithoutWidening(Value x) {
  const auto widens = [](Value cast) {
    return cast.op() == OpId::kCast && cast.dtype() == DType::kInt64 &&
           cast.inputs()[0].dtype() == DType::kInt32;
  };
  if (x.op() == OpId::kCast && x.dtype() == DType::kInt32 && widens(x.inputs()[0])) x = x.inputs()[0];
  return widens(x) ? x.inputs()[0] : x;
}

Size Computed(OpId op, const Size& a, const Size& b) {
  Builder& builder = (a.known() ? b : a).value().builder();
  return Size(Apply(op, {a.In(builder), b.In(builder)}));
}

Size Checked(bool overflows, const int64_t& result) {
  Require(!overflows, "a size overflows");
  return result;
}

Size ElementAt(Value list, int64_t index, int depth) {
  if (const Tensor* constant = list.constant()) return IntAt(*constant, index);
  if (list.rank() == 0) return Size(list);
  const Values& inputs = list.inputs();
  const auto is_static = [](Value input) { return input.shape().is_static(); };
  if (depth > 0 && !inputs.empty() && std::all_of(inputs.begin(), inputs.end(), is_static)) {
    const auto element = [&](int input) {
      return ElementAt(inputs[input], inputs[input].shape().num_elements() == 1 ? 0 : index, depth - 1);
    };
    const bool is_size_cast =
        list.op() == OpId::kCast && inputs[0].dtype() == DType::kInt32 && list.dtype() == DType::kInt64;
    const bool repeats = list.op() == OpId::kBroadcastTo && inputs[0].shape().num_elements() == 1;
    if (list.op().traits().view || is_size_cast || repeats) return element(0);
    if (const auto* concat = list.As<op::Concat>(); concat != nullptr && concat->axis == 0) {
      for (const Value part : inputs) {
        if (index < part.shape().num_elements()) return ElementAt(part, index, depth - 1);
        index -= part.shape().num_elements();
      }
    }
    if (list.rank() == 1 && kIndices.contains(list.dtype())) {
      if (list.op() == OpId::kAdd) return element(0) + element(1);
      if (list.op() == OpId::kSub) return element(0) - element(1);
      if (list.op() == OpId::kMaximum) return Max(element(0), element(1));
      if (list.op() == OpId::kMinimum) return Min(element(0), element(1));
    }
  }
  return Size(Gather(Reshape(list, Axes{-1}), IntScalar(list.builder(), index)));
}

// Only what is sure without knowing the values.
bool IsAtLeastZero(const Size& size) {
  return size.known() ? size.number() >= 0
                      : size.value().op() == OpId::kGather && size.value().inputs()[0].op() == OpId::kShape;
}

}  // namespace

Size::Size(Value scalar) {
  Require(kIntegers.contains(scalar.dtype()) && scalar.rank() == 0,
          "a size or an index must be an integer scalar");
  if (scalar.dtype() == DType::kUInt64) scalar = Minimum(scalar, 0x1p62);  // So that it stays positive.
  if (const Tensor* constant = scalar.constant()) {
    number_ = IntAt(*constant, 0);
  } else {
    value_ = WithoutWidening(scalar);
  }
}

Value Size::In(Builder& builder) const {
  return known() ? IntScalar(builder, number_) : Cast(value_, DType::kInt64);
}

Size operator+(const Size& a, const Size& b) {
  if (a == 0 || b == 0) return a == 0 ? b : a;
  if (!a.known() || !b.known()) return Computed(OpId::kAdd, a, b);
  int64_t sum = 0;
  return Checked(__builtin_add_overflow(a.number(), b.number(), &sum), sum);
}

Size operator-(const Size& a, const Size& b) {
  if (a == b || b == 0) return a == b ? 0 : a;
  // A slice's limit is its start plus its size.
  if (!a.known() && a.value().op() == OpId::kAdd) {
    const Size first(a.value().inputs()[0]), second(a.value().inputs()[1]);
    if (first == b || second == b) return first == b ? second : first;
  }
  if (!a.known() || !b.known()) return Computed(OpId::kSub, a, b);
  int64_t difference = 0;
  return Checked(__builtin_sub_overflow(a.number(), b.number(), &difference), difference);
}

Size operator*(const Size& a, const Size& b) {
  if (a == 0 || b == 0) return 0;
  if (a == 1 || b == 1) return a == 1 ? b : a;
  if (!a.known() || !b.known()) return Computed(OpId::kMul, a, b);
  int64_t product = 0;
  return Checked(__builtin_mul_overflow(a.number(), b.number(), &product), product);
}

Size operator/(const Size& a, const Size& b) {
  Require(!b.known() || b.number() > 0, "a stride, a count or a window's size must be positive");
  if (b == 1) return a;
  if (!a.known() || !b.known()) return Computed(OpId::kFloorDiv, a, b);
  return a.number() / b.number() - (a.number() % b.number() < 0 ? 1 : 0);
}

Size operator%(const Size& a, const Size& b) { return b == 1 ? 0 : a - a / b * b; }

Size Max(const Size& a, const Size& b) {
  if (a.known() && b.known()) return std::max(a.number(), b.number());
  if (a == b || (b == 0 && IsAtLeastZero(a))) return a;
  return a == 0 && IsAtLeastZero(b) ? b : Computed(OpId::kMaximum, a, b);
}

Size Min(const Size& a, const Size& b) {
  if (a.known() && b.known()) return std::min(a.number(), b.number());
  return a == b ? a : Computed(OpId::kMinimum, a, b);
}

Size ProductOf(const Sizes& sizes) {
  Size product = 1;
  for (const Size& size : sizes) product = product * size;
  return product;
}

Sizes SplitIntoSizes(Value list) {
  constexpr int kDeepest = 8;
  const int64_t count = list.shape().num_elements();
  Require(kIntegers.contains(list.dtype()) && count >= 0 && count <= int64_t{2} * kMaxRank,
          "expected a short list of integers, but got ", list.dtype(), list.shape());
  Sizes sizes;
  for (int64_t i = 0; i < count; ++i) sizes.push_back(ElementAt(list, i, kDeepest));
  return sizes;
}

Value JoinSizes(Builder& builder, const Sizes& sizes) {
  if (std::all_of(sizes.begin(), sizes.end(), std::mem_fn(&Size::known))) {
    std::vector<int64_t> numbers;
    for (const Size& size : sizes) numbers.push_back(size.number());
    return IntsConst(builder, numbers);
  }
  Values scalars;
  for (const Size& size : sizes) scalars.push_back(size.In(builder));
  return Stack(scalars);
}

Shape KnownPart(const Sizes& sizes) {
  Shape shape;
  for (const Size& size : sizes) shape.push_back(size.known() ? size.number() : Shape::kUnknown);
  return shape;
}

Values Repeat(const Size& count, Values state, FunctionRef<Values(const Size&, const Values&)> step) {
  constexpr int64_t kMostUnrolled = 9;  // A window of 3 by 3.
  if (count.known() && count.number() <= kMostUnrolled) {
    for (int64_t k = 0; k < count.number(); ++k) state = step(k, state);
    return state;
  }
  Builder& builder = state.at(0).builder();
  const Value limit = count.In(builder);
  state.push_back(IntScalar(builder, 0));
  state = builder.While(
      state, [&](const Values& current) { return Less(current.back(), limit); },
      [&](const Values& current) {
        Values next = step(Size(current.back()), {current.begin(), current.end() - 1});
        next.push_back(current.back() + 1);
        return next;
      });
  state.pop_back();
  return state;
}

}  // namespace runnel::stablehlo
