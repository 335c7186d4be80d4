// The engine for floats and Simd4. An active value is a number together with its pullback, whose type spells
// out the formula that computed it, so the compiler inlines a whole derivative. Begin with gradient.h.
#pragma once

#include <any>
#include <atomic>
#include <compare>
#include <concepts>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "runnel/differentiable.h"
#include "runnel/simd4.h"

namespace runnel {
namespace internal {

class Sweep;

// One assignment to a Var.
struct Statement {
  using Pull = std::function<void(const std::any& cotangent, Sweep&)>;

  explicit Statement(Pull pullback) : pull(std::move(pullback)) {}
  Statement(const Statement&) = delete;
  // A statement owns those that it read. They are freed from a list, as a long loop's would overflow the
  // stack.
  ~Statement() {
    static thread_local std::vector<Pull>* doomed = nullptr;
    if (doomed != nullptr) {
      doomed->push_back(std::exchange(pull, nullptr));
      return;
    }
    std::vector<Pull> list;
    doomed = &list;
    pull = nullptr;
    while (!list.empty()) {
      const Pull next = std::exchange(list.back(), nullptr);
      list.pop_back();
    }
    doomed = nullptr;
  }

  static inline std::atomic<uint64_t> count = 0;
  const uint64_t order = count++;
  Pull pull;
};

// One pass from a function's result back to its argument.
class Sweep {
 public:
  Sweep(const void* owner, void* gradient) : owner_(owner), gradient_(gradient) {}

  // Null for any other differentiation than `owner`'s, to which the argument is a constant.
  void* GradientOf(const void* owner) const { return owner == owner_ ? gradient_ : nullptr; }

  // A statement waits until all of its readers have added to its cotangent.
  template <class Tangent>
  [[gnu::noinline]] void Postpone(const Statement& statement, const Tangent& cotangent) {
    if (waiting_ == nullptr) waiting_ = std::make_unique<Waiting>();
    auto& [known, sum] = (*waiting_)[statement.order];
    if (std::exchange(known, &statement) == nullptr) {
      sum = cotangent;
    } else {
      MoveAlong(std::any_cast<Tangent&>(sum), cotangent);
    }
  }

  void Finish() {
    while (waiting_ != nullptr && !waiting_->empty()) PullLatest();
  }

 private:
  using Waiting = std::map<uint64_t, std::pair<const Statement*, std::any>, std::greater<>>;

  [[gnu::noinline]] void PullLatest() {
    const Waiting::node_type latest = waiting_->extract(waiting_->begin());
    latest.mapped().first->pull(latest.mapped().second, *this);
  }

  const void* owner_;
  void* gradient_;
  std::unique_ptr<Waiting> waiting_;
};

template <class T>
inline constexpr bool kIsSimd4 = false;
template <class T>
inline constexpr bool kIsSimd4<Simd4<T>> = true;

}  // namespace internal

// A T that depends on the argument being differentiated by. Take and hold one as `auto`.
template <Differentiable T, class Pull>
class Active {
 public:
  using Primal = T;

  Active(T value, Pull pull) : value_(std::move(value)), pull_(std::move(pull)) {}
  // Spelled out, since a compiler copies a trivial type as one block, and then cannot keep its parts in
  // registers.
  Active(const Active& other) : value_(other.value_), pull_(other.pull_) {}
  Active(Active&& other) noexcept : value_(std::move(other.value_)), pull_(std::move(other.pull_)) {}
  Active& operator=(const Active&) = default;
  Active& operator=(Active&&) noexcept = default;
  ~Active() = default;

  // The plain value, through which no derivative flows.
  const T& value() const { return value_; }
  auto operator[](int lane) const requires internal::kIsSimd4<T>;

  // Runnel's own.
  void PullBack(const TangentOf<T>& cotangent, internal::Sweep& sweep) const {
    pull_(cotangent, value_, sweep);
  }

 private:
  T value_;
  Pull pull_;
};

namespace internal {

template <class X>
concept IsActive = requires(const X& x) {
  typename X::Primal;
  &X::PullBack;
};

template <class X>
const auto& PrimalOf(const X& x) {
  if constexpr (IsActive<X>) {
    return x.value();
  } else {
    return x;
  }
}
template <class X>
using Primal = std::remove_cvref_t<decltype(PrimalOf(std::declval<const X&>()))>;

// These hold of plain and of active values.
template <class X>
concept IsFloat = std::floating_point<Primal<X>>;
template <class X>
concept IsLanes = kIsSimd4<Primal<X>> && Differentiable<Primal<X>>;
template <class X>
concept IsNumeric = std::is_arithmetic_v<Primal<X>> || IsLanes<X>;
template <class A, class B>
concept AreOperands = (IsActive<A> || IsActive<B>)&&IsNumeric<A>&& IsNumeric<B>;

template <class X, class Tangent>
void PullBack(const X& x, const Tangent& cotangent, Sweep& sweep) {
  if constexpr (IsActive<X>) x.PullBack(cotangent, sweep);
}

// y, which was computed from xs. `rule(dy, y, xs...)` gives the cotangent of each, as a tuple if they are
// several.
template <class Y, class Rule, class... Xs>
auto Compose(Y y, const Rule& rule, const Xs&... xs) {
  if constexpr ((IsActive<Xs> || ...)) {
    return Active(std::move(y), [rule, xs...](const TangentOf<Y>& dy, const Y& value, Sweep& sweep) {
      const auto pull = [&](const auto&... dxs) { (internal::PullBack(xs, dxs, sweep), ...); };
      if constexpr (sizeof...(Xs) == 1) {
        pull(rule(dy, value, PrimalOf(xs)...));
      } else {
        std::apply(pull, rule(dy, value, PrimalOf(xs)...));
      }
    });
  } else {
    return y;
  }
}

inline void CheckLane(int lane) {
  if (lane < 0 || lane >= 4)
    throw StatusError(absl::OutOfRangeError("a Simd4 has no lane " + std::to_string(lane)));
}

}  // namespace internal

// A float in every lane.
template <internal::IsFloat X>
auto Splat(const X& x) {
  const auto rule = [](const auto& dy, const auto& /*y*/, auto /*x*/) { return Sum(dy); };
  return internal::Compose(Simd4<internal::Primal<X>>(internal::PrimalOf(x)), rule, x);
}

template <internal::IsActive X>
requires internal::IsLanes<X>
auto Sum(const X& x) {
  const auto rule = [](auto dy, auto /*y*/, const auto& /*x*/) { return Splat(dy); };
  return internal::Compose(Sum(x.value()), rule, x);
}

template <Differentiable T, class Pull>
auto Active<T, Pull>::operator[](int lane) const requires internal::kIsSimd4<T> {
  internal::CheckLane(lane);
  const auto rule = [lane](auto dy, auto /*y*/, const T& /*x*/) {
    return T(lane == 0 ? dy : 0, lane == 1 ? dy : 0, lane == 2 ? dy : 0, lane == 3 ? dy : 0);
  };
  return internal::Compose(value_[lane], rule, *this);
}

// A Simd4 with one lane replaced.
template <internal::IsLanes X, class Number>
requires std::is_arithmetic_v<internal::Primal<Number>>
auto WithLane(const X& x, int lane, const Number& number) {
  internal::CheckLane(lane);
  internal::Primal<X> y = internal::PrimalOf(x);
  y[lane] = internal::PrimalOf(number);
  const auto rule = [lane](const auto& dy, const auto& /*y*/, const auto& /*x*/, auto /*number*/) {
    auto dx = dy;
    dx[lane] = 0;
    return std::tuple(dx, dy[lane]);
  };
  return internal::Compose(y, rule, x, number);
}

namespace internal {

// An operand as an R. Constants take the precision of the active side.
template <class R, class X>
auto Promote(const X& x) {
  if constexpr (!IsActive<X>) {
    return static_cast<R>(x);
  } else if constexpr (kIsSimd4<R> && IsFloat<X>) {
    return Splat(x);
  } else {
    static_assert(std::same_as<Primal<X>, R>, "active operands must have the same precision");
    return x;
  }
}

template <class A, class B, class Operation, class Rule>
auto Arithmetic(const A& a, const B& b, Operation operation, const Rule& rule) {
  using R = Primal<std::conditional_t<IsLanes<A> || (!IsLanes<B> && IsActive<A>), A, B>>;
  const auto left = Promote<R>(a);
  const auto right = Promote<R>(b);
  return Compose(operation(PrimalOf(left), PrimalOf(right)), rule, left, right);
}

}  // namespace internal

template <class A, class B>
requires internal::AreOperands<A, B>
auto operator+(const A& a, const B& b) {
  return internal::Arithmetic(a, b, std::plus(),
                              [](const auto& dy, const auto&...) { return std::tuple(dy, dy); });
}

template <class A, class B>
requires internal::AreOperands<A, B>
auto operator-(const A& a, const B& b) {
  return internal::Arithmetic(a, b, std::minus(),
                              [](const auto& dy, const auto&...) { return std::tuple(dy, -dy); });
}

template <class A, class B>
requires internal::AreOperands<A, B>
auto operator*(const A& a, const B& b) {
  const auto rule = []<class R>(const R& dy, const R& /*y*/, const R& left, const R& right) {
    return std::tuple(dy * right, dy * left);
  };
  return internal::Arithmetic(a, b, std::multiplies(), rule);
}

template <class A, class B>
requires internal::AreOperands<A, B>
auto operator/(const A& a, const B& b) {
  const auto rule = []<class R>(const R& dy, const R& /*y*/, const R& left, const R& right) {
    // One division, which the compiler shares with the rules of roots and logarithms.
    const R inverse = 1 / right, by_left = dy * inverse;
    return std::tuple(by_left, -by_left * (left * inverse));
  };
  return internal::Arithmetic(a, b, std::divides(), rule);
}

template <internal::IsActive X>
requires internal::IsNumeric<X>
auto operator-(const X& x) {
  return internal::Compose(
      -x.value(), [](const auto& dy, const auto&...) { return -dy; }, x);
}

// Floats compare by value, so a function may branch on them.
template <class A, class B>
requires internal::AreOperands<A, B>
bool operator==(const A& a, const B& b) { return internal::PrimalOf(a) == internal::PrimalOf(b); }

template <class A, class B>
requires internal::AreOperands<A, B> std::partial_ordering operator<=>(const A& a, const B& b) {
  return internal::PrimalOf(a) <=> internal::PrimalOf(b);
}

namespace internal {

struct SharedPull {
  template <class Tangent, class T>
  void operator()(const Tangent& cotangent, const T& /*value*/, Sweep& sweep) const {
    if (statement != nullptr) sweep.Postpone(*statement, cotangent);
  }

  std::shared_ptr<const Statement> statement;  // Null for a constant.
};

}  // namespace internal

// An active T of one type whatever computed it: for loops, branches and containers, and for a value with many
// readers, which is then pulled back through once and not once for each. Each assignment allocates.
template <Differentiable T>
class Var : public Active<T, internal::SharedPull> {
  using Base = Active<T, internal::SharedPull>;

 public:
  Var(T constant = T()) : Base(std::move(constant), {}) {}
  template <class Pull>
  Var(const Active<T, Pull>& x) : Base(x.value(), {Record(x)}) {}

  Var& operator+=(const auto& x) { return *this = *this + x; }
  Var& operator-=(const auto& x) { return *this = *this - x; }
  Var& operator*=(const auto& x) { return *this = *this * x; }
  Var& operator/=(const auto& x) { return *this = *this / x; }

  // A lane as it was read. Assigning to it writes the Var's.
  template <class Read>
  class Lane : public Read {
   public:
    Lane(Read read, Var& whole, int lane) : Read(std::move(read)), whole_(whole), lane_(lane) {}
    Lane(const Lane&) = default;

    void operator=(const Lane& x) && { Write(x); }
    void operator=(const auto& x) && { Write(x); }
    void operator+=(const auto& x) && { Write(*this + x); }
    void operator-=(const auto& x) && { Write(*this - x); }
    void operator*=(const auto& x) && { Write(*this * x); }
    void operator/=(const auto& x) && { Write(*this / x); }

   private:
    void Write(const auto& x) { whole_ = WithLane(whole_, lane_, x); }
    Var& whole_;
    int lane_;
  };

  using Base::operator[];
  auto operator[](int lane) requires internal::kIsSimd4<T> {
    auto read = Base::operator[](lane);
    return Lane<decltype(read)>(std::move(read), *this, lane);
  }

 private:
  template <class Pull>
  [[gnu::noinline]] static std::shared_ptr<const internal::Statement> Record(const Active<T, Pull>& x) {
    return std::make_shared<internal::Statement>([x](const std::any& cotangent, internal::Sweep& sweep) {
      x.PullBack(std::any_cast<const TangentOf<T>&>(cotangent), sweep);
    });
  }
};

template <class T, class Pull>
Var(const Active<T, Pull>&) -> Var<T>;

}  // namespace runnel
