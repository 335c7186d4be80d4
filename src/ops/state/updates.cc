// Atomic updates of a variable, whole or in slices, where its elements lie.
#include "graph/define.h"
#include "ops/state/register.h"
#include "ops/state/resources.h"

namespace runnel {
namespace {

enum class Kind : uint8_t { kSet, kAdd, kSub, kMul, kDiv, kMin, kMax };

// Integers wrap around, narrow floats compute as float, and other types as themselves.
template <class T>
auto Widen(T x) {
  if constexpr (kIsHalf<T>) {
    return static_cast<float>(x);
  } else if constexpr (std::is_integral_v<T>) {
    return static_cast<uint64_t>(x);
  } else {
    return x;
  }
}

template <class T>
T Quotient(T a, T b) {
  if constexpr (!std::is_integral_v<T>) {
    return T(Widen(a) / Widen(b));
  } else {
    return std::is_signed_v<T> && b == T(-1) ? T(0 - Widen(a)) : T(a / b);
  }
}

template <class T>
bool IsLess(T a, T b) {
  if constexpr (kIsComplex<T>) {
    return false;
  } else if constexpr (kIsHalf<T>) {
    return Widen(a) < Widen(b);
  } else {
    return a < b;
  }
}

// Combines `count` elements into as many of the variable's. A `step` of 0 repeats the first.
template <class T>
void Combine(Kind kind, T* __restrict to, const T* __restrict from, int64_t step, int64_t count) {
  const auto each = [&](auto combine) {
    constexpr int kSlotBlock = std::is_same_v<T, float> ? 8 : 1;  // A fixed count, which -O2 vectorises.
    int64_t i = 0;
    for (; kSlotBlock > 1 && step == 1 && i + kSlotBlock <= count; i += kSlotBlock) {
      for (int lane = 0; lane < kSlotBlock; ++lane) to[i + lane] = combine(to[i + lane], from[i + lane]);
    }
    for (; i < count; ++i) to[i] = combine(to[i], from[i * step]);
  };
  switch (kind) {
    case Kind::kAdd:
      return each([](T a, T b) { return T(Widen(a) + Widen(b)); });
    case Kind::kSub:
      return each([](T a, T b) { return T(Widen(a) - Widen(b)); });
    case Kind::kMul:
      return each([](T a, T b) { return T(Widen(a) * Widen(b)); });
    case Kind::kDiv:
      return each([](T a, T b) { return Quotient(a, b); });
    case Kind::kMin:
      return each([](T a, T b) { return IsLess(b, a) ? b : a; });
    case Kind::kMax:
      return each([](T a, T b) { return IsLess(a, b) ? b : a; });
    case Kind::kSet:
      return;
  }
}

// Combines elements of `updates` from `from` on into `value` from `to` on. A scalar is repeated.
absl::Status CombineRange(Kind kind, Tensor& value, int64_t to, const Tensor& updates, int64_t from,
                          int64_t count) {
  const int64_t step = updates.rank() == 0 ? 0 : 1;
  if (kind == Kind::kSet) {
    step == 0 ? FillElements(updates, value, to, count) : CopyElements(updates, from, value, to, count);
    return absl::OkStatus();
  }
  return Dispatch<kNumeric | kHalves>(value.dtype(), [&]<class T>() {
    Combine(kind, value.mutable_data<T>() + to, updates.data<T>() + from * step, step, count);
  });
}

Kind ParseKind(NodeSpec& node, int updates) {
  node.Expect(0, DType::kResource);
  node.NoOutputs();
  const auto kind = static_cast<Kind>(node.Choice("kind", {"set", "add", "sub", "mul", "div", "min", "max"}));
  const bool orders = kind == Kind::kMin || kind == Kind::kMax;
  if (kind != Kind::kSet) node.Expect(updates, (orders ? kReal : kNumeric) | kHalves);
  return kind;
}

// Combines a value of the variable's shape into it. The attribute "kind" is "add" or "sub".
struct UpdateVariable {
  Kind kind;

  static UpdateVariable Parse(NodeSpec& node) {
    const Kind kind = ParseKind(node, 1);
    Require(kind == Kind::kAdd || kind == Kind::kSub, "kind must be add or sub");
    return {kind};
  }
  absl::Status Run(Context& context, const Tensor& handle, const Tensor& delta) const {
    return UpdateInPlace(context, handle, delta.dtype(), [&](Tensor& value) {
      if (value.shape() != delta.shape()) {
        return Invalid("the variable has shape ", value.shape(), ", but its update ", delta.shape());
      }
      return CombineRange(kind, value, 0, delta, 0, value.size());
    });
  }
  std::optional<Values> Decompose(const Values& inputs) const {
    const Value delta = inputs[1], value = ReadIfHolds(inputs[0], delta.dtype());
    if (!value || value.shape() != delta.shape()) return std::nullopt;
    AssignVariable(inputs[0], kind == Kind::kAdd ? value + delta : value - delta);
    return Values();
  }
};

// Combines `updates` into slices of a variable, in order. With the attribute "nd", the last axis of the
// indices holds coordinates; otherwise each index names a row, and a scalar update serves for all.
struct ScatterVariable {
  Kind kind;
  bool nd;
  bool skip_bad_indices;

  static ScatterVariable Parse(NodeSpec& node) {
    node.Expect(1, kIndices);
    return {ParseKind(node, 2), node.Bool("nd"),
            node.GetOr<std::string>("bad_indices_policy", "") == "IGNORE"};
  }

  absl::Status Run(Context& context, const Tensor& handle, const Tensor& indices,
                   const Tensor& updates) const {
    if (kind == Kind::kDiv && kIntegers.contains(updates.dtype())) {
      for (int64_t i = 0; i < updates.size(); ++i) {
        if (IntAt(updates, i) == 0) return Invalid("updates must not hold 0, as they divide integers");
      }
    }
    return UpdateInPlace(context, handle, updates.dtype(), [&](Tensor& value) -> absl::Status {
      RETURN_IF_ERROR(RequireRankAtLeast(value.shape(), 1, "the variable"));
      if (nd) RETURN_IF_ERROR(RequireRankAtLeast(indices.shape(), 1, "indices"));
      // A vector of indices for ScatterNd is a list of rows, as in the other form.
      const bool coordinates = nd && indices.rank() > 1;
      const int64_t depth = coordinates ? indices.shape().back() : 1;
      if (depth > value.rank()) {
        return Invalid("indices of shape ", indices.shape(), " do not fit a variable of shape ",
                       value.shape());
      }
      const Shape places = SubShape(indices.shape(), 0, indices.rank() - (coordinates ? 1 : 0));
      const Shape slice = SubShape(value.shape(), static_cast<int>(depth));
      const Shape expected = Concatenate(places, slice);
      if (updates.shape() != expected && (nd || updates.rank() != 0)) {
        return Invalid("updates must have shape ", expected, ", but have ", updates.shape(), "; indices are ",
                       indices.shape(), " and the variable is ", value.shape());
      }
      // Every index is checked before anything is written.
      ASSIGN_OR_RETURN(const Tensor targets, Locate(context, indices, places, depth, value.shape()));
      const int64_t size = slice.num_elements();
      for (int64_t i = 0; i < targets.size(); ++i) {
        const int64_t target = targets.data<int64_t>()[i];
        if (target >= 0) RETURN_IF_ERROR(CombineRange(kind, value, target * size, updates, i * size, size));
      }
      return absl::OkStatus();
    });
  }

  // Only for whole rows that are set, added or subtracted.
  std::optional<Values> Decompose(const Values& inputs) const {
    const Value rows = inputs[1], updates = inputs[2], value = ReadIfHolds(inputs[0], updates.dtype());
    if (!value || nd || skip_bad_indices || kind > Kind::kSub || value.rank() < 1 ||
        updates.shape() != Concatenate(rows.shape(), SubShape(value.shape(), 1)))
      return std::nullopt;
    AssignVariable(inputs[0], ScatterNd(kind == Kind::kSet ? ScatterKind::kSet : ScatterKind::kAdd, value,
                                        ExpandDims(rows, -1), kind == Kind::kSub ? -updates : updates));
    return Values();
  }

  // The number of the slice that each index names, or -1 for one to skip.
  absl::StatusOr<Tensor> Locate(Context& context, const Tensor& indices, const Shape& places, int64_t depth,
                                const Shape& shape) const {
    ASSIGN_OR_RETURN(const Tensor wide, AsInt64(context, indices));
    ASSIGN_OR_RETURN(Tensor targets, context.Allocate(DType::kInt64, places));
    for (int64_t i = 0; i < targets.size(); ++i) {
      const std::span<const int64_t> index = wide.values<int64_t>().subspan(i * depth, depth);
      int64_t target = 0;
      for (int axis = 0; axis < depth && target >= 0; ++axis) {
        target = index[axis] >= 0 && index[axis] < shape[axis] ? target * shape[axis] + index[axis] : -1;
      }
      if (target < 0 && !skip_bad_indices) {
        return Invalid("index ", index, " is out of range for a variable of shape ", shape);
      }
      targets.mutable_data<int64_t>()[i] = target;
    }
    return targets;
  }
};

}  // namespace

void RegisterVariableUpdateOps(OpRegistry& ops) {
  ops.Private<UpdateVariable>("UpdateVariable", traits::kVariableUpdate);
  ops.Private<ScatterVariable>("ScatterVariable", traits::kVariableUpdate);
}

}  // namespace runnel
