// Differentiating C++ functions:
//
//   const auto energy = [](const auto& x) { return Sum(x * x) * x[0]; };
//   absl::StatusOr<runnel::Simd4<float>> slope = runnel::Gradient(energy, runnel::Simd4<float>(1, 2, 3, 4));
//
// `f` is a generic lambda of one Differentiable argument, whose tuples and vectors arrive as tuples and
// vectors. What their parts are depends on whether any is a Tensor:
//   - If none is, they are Active values (active.h). `f` runs once, and its derivative is inlined. This
//     needs no linking to Runnel, and gives first derivatives only.
//   - Otherwise all are Expr<T> (graph_builder.h), where T is float unless the call says Gradient<double>.
//     `f` is traced and compiled at each call; derivatives.h compiles once for many.
#pragma once

#include <array>
#include <cmath>
#include <concepts>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "runnel/active.h"
#include "runnel/derivatives.h"
#include "runnel/differentiable.h"
#include "runnel/graph_builder.h"
#include "runnel/simd4.h"

namespace runnel {

// ---- Functions of a float, of each lane of a Simd4, or of each element of an Expr; plain or active.

namespace internal {

template <class X>
concept IsTraced = std::derived_from<X, Symbol>;
template <class X>
concept IsReal = IsFloat<X> || IsLanes<X> || IsTraced<X>;
template <class X>
concept IsTensor = std::same_as<Primal<X>, Tensor>;

template <class X, class Function>
X EachLane(const X& x, const Function& function) {
  if constexpr (kIsSimd4<X>) {
    return X(function(x[0]), function(x[1]), function(x[2]), function(x[3]));
  } else {
    return function(x);
  }
}

inline constexpr auto kSin = [](auto x) { return std::sin(x); };
inline constexpr auto kCos = [](auto x) { return std::cos(x); };

template <class X, class Function, class Rule>
auto Elementwise(const X& x, std::string_view op, const Function& function, const Rule& rule) {
  if constexpr (IsTraced<X>) {
    return X(CallOp(op, {x}).front());
  } else {
    return Compose(EachLane(PrimalOf(x), function), rule, x);
  }
}

}  // namespace internal

// clang-format off
template <internal::IsReal X>
auto Sqrt(const X& x) {
  return internal::Elementwise(x, "Sqrt", [](auto a) { return std::sqrt(a); },
                               [](const auto& dy, const auto& y, const auto& /*a*/) { return dy * (1 / y / 2); });
}

template <internal::IsReal X>
auto Exp(const X& x) {
  return internal::Elementwise(x, "Exp", [](auto a) { return std::exp(a); },
                               [](const auto& dy, const auto& y, const auto& /*a*/) { return dy * y; });
}

template <internal::IsReal X>
auto Log(const X& x) {
  return internal::Elementwise(x, "Log", [](auto a) { return std::log(a); },
                               [](const auto& dy, const auto& /*y*/, const auto& a) { return dy / a; });
}

template <internal::IsReal X>
auto Tanh(const X& x) {
  return internal::Elementwise(x, "Tanh", [](auto a) { return std::tanh(a); },
                               [](const auto& dy, const auto& y, const auto& /*a*/) { return dy * (1 - y * y); });
}

// clang-format on

template <internal::IsReal X>
auto Sin(const X& x) {
  return internal::Elementwise(x, "Sin", internal::kSin,
                               [](const auto& dy, const auto& /*y*/, const auto& a) {
                                 return dy * internal::EachLane(a, internal::kCos);
                               });
}

template <internal::IsReal X>
auto Cos(const X& x) {
  return internal::Elementwise(x, "Cos", internal::kCos,
                               [](const auto& dy, const auto& /*y*/, const auto& a) {
                                 return -dy * internal::EachLane(a, internal::kSin);
                               });
}

// Of all its elements.
template <ElementType T>
Expr<T> Sum(const Expr<T>& x) {
  const Symbol flat = CallOp<T>("Reshape", {x, x.Constant(Tensor::Vector<int32_t>({-1}))});
  return CallOp<T>("Sum", {flat, x.Constant(Tensor::Scalar<int32_t>(0))});
}

// `function` with a derivative of your own. `function(xs...)` takes plain values or Exprs, and
// `pullback(dy, y, xs...)` gives the cotangent of each of xs, as a std::tuple if they are several. Either may
// throw StatusError. The result is called like `function`, and on active values too.
template <class Function, class Pullback>
auto WithDerivative(Function function, Pullback pullback) {
  return [function = std::move(function), pullback = std::move(pullback)]<class... Xs>(const Xs&... xs) {
    auto y = function(internal::PrimalOf(xs)...);
    using Y = decltype(y);
    if constexpr (internal::IsTraced<Y>) {
      const std::function traced = [pullback](Y dy, Y value, Xs... inputs) {
        return pullback(dy, value, inputs...);
      };
      return Y(WithPullback(y, {xs...}, GraphFunction(traced)));
    } else {
      return internal::Compose(std::move(y), pullback, xs...);
    }
  };
}

// ---- The bridge from floats and Simd4 to tensors and models. These throw StatusError.

namespace internal {

template <class X>
Tensor Pack(const X& x, const Shape& shape) {
  if constexpr (kIsSimd4<X>) {
    const std::array lanes = {x[0], x[1], x[2], x[3]};
    return ValueOrThrow(Tensor::Copy<decltype(x[0])>(lanes, shape));
  } else {
    return ValueOrThrow(Tensor::Copy<X>({&x, 1}, shape));
  }
}

template <class T>
const T* ElementsOf(const Tensor& tensor, int64_t count) {
  if (tensor.has_value() && tensor.dtype() == kDTypeOf<T> && tensor.size() == count) return tensor.data<T>();
  throw StatusError(absl::InvalidArgumentError(
      "expected " + std::to_string(count) + " of " + std::string(DTypeName(kDTypeOf<T>)) +
      ", but the tensor is " + std::string(DTypeName(tensor.dtype())) + tensor.shape().ToString()));
}

template <class X>
X Unpack(const Tensor& tensor) {
  if constexpr (kIsSimd4<X>) {
    const auto* lanes = ElementsOf<decltype(Sum(X()))>(tensor, 4);
    return X(lanes[0], lanes[1], lanes[2], lanes[3]);
  } else {
    return *ElementsOf<X>(tensor, 1);
  }
}

// The cotangent of each of the inputs of a plan that has one output.
inline std::vector<Tensor> PullBackPlan(const Plan& vjp, std::vector<Tensor> inputs,
                                        const Tensor& cotangent) {
  const size_t count = inputs.size();
  if (vjp.inputs().size() > count) inputs.push_back(cotangent);
  const std::vector<Tensor> results = ValueOrThrow(vjp.RunInOrder(inputs));
  inputs.resize(count);
  auto next = results.begin() + 1;
  for (Tensor& input : inputs) {
    const bool has_one = next != results.end() && next->dtype() == input.dtype();
    input = has_one ? *next++ : ZeroTangentInitializer(input)();
  }
  return inputs;
}

}  // namespace internal

// A float or a Simd4, plain or active, as a tensor. `shape` must have as many elements.
template <class X>
requires internal::IsFloat<X> || internal::IsLanes<X>
auto ToTensor(const X& x, const Shape& shape = internal::IsLanes<X> ? Shape{4} : Shape{}) {
  const auto rule = [](const Tensor& dy, const auto&...) {
    return internal::Unpack<internal::Primal<X>>(dy);
  };
  return internal::Compose(internal::Pack(internal::PrimalOf(x), shape), rule, x);
}

// The reverse, from a tensor of that dtype and number of elements: FromTensor<Simd4<float>>(x).
template <class To, internal::IsTensor X>
requires internal::IsFloat<To> || internal::IsLanes<To>
auto FromTensor(const X& x) {
  const auto rule = [](const To& dy, const To& /*y*/, const Tensor& from) {
    return internal::Pack(dy, from.shape());
  };
  return internal::Compose(internal::Unpack<To>(internal::PrimalOf(x)), rule, x);
}

// The output of a plan that has one, for tensors that are plain or active. Its pullback runs
// CompileVjp(plan).
template <internal::IsTensor... Xs>
auto CallPlan(const Plan& plan, const Xs&... xs) {
  if (plan.outputs().size() != 1) {
    throw StatusError(absl::InvalidArgumentError("the plan must have one output, but has " +
                                                 std::to_string(plan.outputs().size())));
  }
  const auto rule = [plan](const Tensor& dy, const Tensor& /*y*/, const auto&... inputs) {
    const std::vector<Tensor> dxs = internal::PullBackPlan(CompileVjp(plan), {inputs...}, dy);
    if constexpr (sizeof...(Xs) == 1) {
      return dxs[0];
    } else {
      const auto gather = [&]<size_t... kAt>(std::index_sequence<kAt...>) { return std::tuple(dxs[kAt]...); };
      return gather(std::index_sequence_for<Xs...>());
    }
  };
  const std::vector<Tensor> inputs = {internal::PrimalOf(xs)...};
  return internal::Compose(internal::ValueOrThrow(plan.RunInOrder(inputs)).front(), rule, xs...);
}

// Its first output, which must be of Ts, while tracing.
template <ElementType T, internal::IsTraced... Others>
Expr<T> CallPlan(const Plan& plan, const Expr<T>& x, const Others&... others) {
  return Expr<T>(CallPlan(plan, std::vector<Symbol>{x, others...}).at(0));
}

// ---- The two engines.

template <class Y, class Pullback>
struct ValueAndPullback {
  Y value;
  Pullback pullback;
};

namespace internal {

template <class X>
inline constexpr bool kIsTuple = false;
template <class... Xs>
inline constexpr bool kIsTuple<std::tuple<Xs...>> = true;
template <class X>
inline constexpr bool kIsVector = false;
template <class X>
inline constexpr bool kIsVector<std::vector<X>> = true;
template <class X>
inline constexpr bool kHoldsTensor = std::same_as<X, Tensor>;
template <class... Xs>
inline constexpr bool kHoldsTensor<std::tuple<Xs...>> = (kHoldsTensor<Xs> || ...);
template <class X>
inline constexpr bool kHoldsTensor<std::vector<X>> = kHoldsTensor<X>;

// x with each part that is no tuple or vector replaced, in order, by `visit(part, locate)`. `locate` finds
// the same part in anything that is laid out like x.
template <class X, class Visit, class Locate = std::identity>
auto MapParts(const X& x, const Visit& visit, const Locate& locate = {}) {
  if constexpr (kIsTuple<X>) {
    const auto part = [&]<size_t kAt>(std::integral_constant<size_t, kAt>) {
      return MapParts(
          std::get<kAt>(x), visit, [locate](auto& whole) -> auto& { return std::get<kAt>(locate(whole)); });
    };
    return [&]<size_t... kAt>(std::index_sequence<kAt...>) {
      return std::tuple<decltype(part(std::integral_constant<size_t, kAt>()))...>{
          part(std::integral_constant<size_t, kAt>())...};
    }
    (std::make_index_sequence<std::tuple_size_v<X>>());
  } else if constexpr (kIsVector<X>) {
    const auto part = [&](size_t i) {
      return MapParts(
          x[i], visit, [ locate, i ](auto& whole) -> auto& {
            auto& items = locate(whole);
            if (i >= items.size())
              throw StatusError(absl::InvalidArgumentError("a cotangent has too few values"));
            return items[i];
          });
    };
    std::vector<decltype(part(0))> parts;
    parts.reserve(x.size());
    for (size_t i = 0; i < x.size(); ++i) parts.push_back(part(i));
    return parts;
  } else {
    return visit(x, locate);
  }
}

template <class Body>
auto CatchingStatus(const Body& body) -> absl::StatusOr<decltype(body())> {
  try {
    return body();
  } catch (const StatusError& error) {
    return error.status();
  }
}

// Its address tells one differentiation from another that it is nested in.
template <class F, class X>
inline constexpr char kOwner = 0;

template <class F, class X>
auto Inlined(const F& f, const X& x) {
  auto y = f(MapParts(x, []<class Part>(const Part& part, const auto& locate) {
    return Active(part, [locate](const TangentOf<Part>& cotangent, const Part& /*value*/, Sweep& sweep) {
      if (void* gradient = sweep.GradientOf(&kOwner<F, X>))
        MoveAlong(locate(*static_cast<TangentOf<X>*>(gradient)), cotangent);
    });
  }));
  auto value = MapParts(y, [](const auto& part, const auto& /*locate*/) { return PrimalOf(part); });
  auto pullback = [y = std::move(y), zero = ZeroTangentInitializer(x)](const TangentOf<decltype(value)>& dy) {
    TangentOf<X> gradient = zero();
    Sweep sweep(&kOwner<F, X>, &gradient);
    MapParts(y, [&](const auto& part, const auto& locate) {
      PullBack(part, locate(dy), sweep);
      return true;
    });
    sweep.Finish();
    return gradient;
  };
  return ValueAndPullback<decltype(value), decltype(pullback)>{std::move(value), std::move(pullback)};
}

template <class F, class X>
[[gnu::flatten]] inline TangentOf<X> InlinedGradient(const F& f, const X& x) {
  return Inlined(f, x).pullback(1);
}

// `f` as a plan, with the inputs at which it is differentiated.
template <class X>
class Traced {
 public:
  template <class T, class F>
  [[gnu::noinline]] Traced(std::type_identity<T> /*element*/, const F& f, const X& x)
      : x_(x), plan_(Compile<T>(f)) {}

  [[gnu::noinline]] Tensor Value() const { return ValueOrThrow(plan_.RunInOrder(Inputs())).front(); }

  [[gnu::noinline]] TangentOf<X> operator()(const Tensor& dy) const {
    const std::vector<Tensor> parts = PullBackPlan(CompileVjp(plan_), Inputs(), dy);
    auto next = parts.begin();
    return MapParts(x_, [&]<class Part>(const Part& /*part*/, const auto& /*locate*/) {
      if constexpr (IsTensor<Part>) {
        return *next++;
      } else {
        return Unpack<Part>(*next++);
      }
    });
  }

 private:
  std::vector<Tensor> Inputs() const {
    std::vector<Tensor> inputs;
    MapParts(x_, [&]<class Part>(const Part& part, const auto& /*locate*/) {
      if constexpr (IsTensor<Part>) {
        return inputs.emplace_back(part).has_value();
      } else {
        return inputs.emplace_back(ToTensor(part)).has_value();
      }
    });
    return inputs;
  }

  template <class T, class F>
  Plan Compile(const F& f) const {
    std::vector<TensorInfo> inputs;
    for (const Tensor& input : Inputs())
      inputs.push_back(
          {.name = std::to_string(inputs.size()), .dtype = input.dtype(), .shape = input.shape()});
    const GraphFunction::Body body = [f, x = x_](std::span<const Symbol> args) {
      auto next = args.begin();
      return std::vector<Symbol>{f(MapParts(x, [&](const auto&...) { return Expr<T>(*next++); }))};
    };
    return ValueOrThrow(CompileFunction(GraphFunction(body), std::move(inputs)));
  }

  X x_;
  Plan plan_;
};

}  // namespace internal

// A status or a ValueAndPullback: f(x), and a callable from a cotangent of that to a status or a cotangent of
// x. An inlined `f` may return tuples and vectors. A traced one returns one Expr and is run again by each
// pullback, so what it refers to must outlive them.
template <class T = float, class F, Differentiable X>
[[gnu::flatten]] auto ValueWithPullback(const F& f, const X& x) {
  const auto checked = []<class Y>(Y value, auto unchecked) {
    auto pullback = [unchecked = std::move(unchecked)](const TangentOf<Y>& dy) {
      return internal::CatchingStatus([&] { return unchecked(dy); });
    };
    return ValueAndPullback<Y, decltype(pullback)>{std::move(value), std::move(pullback)};
  };
  return internal::CatchingStatus([&] {
    if constexpr (internal::kHoldsTensor<X>) {
      const internal::Traced<X> traced(std::type_identity<T>(), f, x);
      return checked(traced.Value(), traced);
    } else {
      auto found = internal::Inlined(f, x);
      return checked(std::move(found.value), std::move(found.pullback));
    }
  });
}

// The gradient of `f` at x. It returns a float, or a Simd4 or an Expr, whose sum is then differentiated.
template <class T = float, class F, Differentiable X>
[[gnu::always_inline]] inline absl::StatusOr<TangentOf<X>> Gradient(const F& f, const X& x) {
  // Spelled out here, so that the status costs nothing where the compiler sees that nothing throws.
  try {
    if constexpr (internal::kHoldsTensor<X>) {
      const auto summed = [&](const auto& parts) { return Sum(f(parts)); };
      return internal::Traced<X>(std::type_identity<T>(), summed, x)(Tensor::Scalar<T>(1));
    } else {
      return internal::InlinedGradient(f, x);
    }
  } catch (const StatusError& error) {
    return error.status();
  }
}

}  // namespace runnel
