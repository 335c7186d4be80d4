// Writing small graphs in C++. A function of Exprs is traced, not run: its operators record ops, which Runnel
// then optimises as it would a model's.
//
//   dataset.Map([](runnel::Expr<int64_t> i) { return (i * 3 + 1).Cast<float>(); });
//   dataset.Map([](runnel::Expr<std::string> s) { return runnel::CallOp<int32_t>("StringLength", {s}); });
//
// A function may be traced several times, on any thread, so it must have no other effect. An op that cannot
// be built ends the trace with an exception, which the function must let through: its caller gets a status.
#pragma once

#include <concepts>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "runnel/export.h"
#include "runnel/scalar.h"
#include "runnel/tensor.h"

namespace runnel {

class Trace;

// A tensor of any dtype in the graph that is being traced. Using it after that trace is an error.
class RUNNEL_API Symbol {
 public:
  DType dtype() const;
  Shape shape() const;  // As far as it is known.

  // A constant in the same graph.
  Symbol Constant(Tensor value) const;
  // An error if that dtype cannot hold it; see Scalar::ToTensor.
  Symbol Constant(Scalar value, DType dtype) const;

 protected:
  void RequireDType(DType dtype) const;

 private:
  friend class Trace;
  Symbol(std::shared_ptr<Trace> trace, size_t index) : trace_(std::move(trace)), index_(index) {}

  std::shared_ptr<Trace> trace_;
  size_t index_;
};

template <class T>
concept SymbolType = std::derived_from<std::decay_t<T>, Symbol>;

using OpAttr = std::variant<bool, int64_t, float, std::string, DType, Shape, std::vector<int64_t>>;
using OpAttrs = std::vector<std::pair<std::string, OpAttr>>;

// The outputs of any TensorFlow op that Runnel has. It needs at least one input. Attributes that follow from
// the inputs, and defaults, may be left out.
RUNNEL_API std::vector<Symbol> CallOp(std::string_view op, const std::vector<Symbol>& inputs,
                                      const OpAttrs& attrs = {});

template <ElementType T>
class Expr;

// The first output of such an op, which must be of Ts.
template <ElementType T>
Expr<T> CallOp(std::string_view op, const std::vector<Symbol>& inputs, const OpAttrs& attrs = {}) {
  return Expr<T>(CallOp(op, inputs, attrs).at(0));
}

// A tensor of Ts, of any shape. Operators work on each element, with NumPy's broadcasting, and take a plain T
// on either side. Integers divide as in C++.
template <ElementType T>
class Expr : public Symbol {
 public:
  explicit Expr(Symbol symbol) : Symbol(std::move(symbol)) { RequireDType(kDTypeOf<T>); }

  template <ElementType To>
  Expr<To> Cast() const {
    return CallOp<To>("Cast", {*this}, {{"DstT", kDTypeOf<To>}});
  }

  // An Expr or a constant.
  class Operand {
   public:
    Operand(const Expr& expr) : symbol_(expr) {}
    Operand(T value) : value_(std::move(value)) {}
    Symbol In(const Symbol& graph) const {
      return symbol_ ? *symbol_ : graph.Constant(Tensor::Scalar(value_));
    }

   private:
    friend class Expr;
    std::optional<Symbol> symbol_;
    T value_{};
  };

  friend Expr operator+(const Operand& a, const Operand& b) { return Binary<T>("Add", a, b); }
  friend Expr operator-(const Operand& a, const Operand& b) { return Binary<T>("Sub", a, b); }
  friend Expr operator*(const Operand& a, const Operand& b) { return Binary<T>("Mul", a, b); }
  friend Expr operator/(const Operand& a, const Operand& b) { return Binary<T>("Div", a, b); }
  friend Expr operator%(const Operand& a, const Operand& b) { return Binary<T>("Mod", a, b); }
  friend Expr<bool> operator==(const Operand& a, const Operand& b) { return Binary<bool>("Equal", a, b); }
  friend Expr<bool> operator!=(const Operand& a, const Operand& b) { return Binary<bool>("NotEqual", a, b); }
  friend Expr<bool> operator<(const Operand& a, const Operand& b) { return Binary<bool>("Less", a, b); }
  friend Expr<bool> operator<=(const Operand& a, const Operand& b) { return Binary<bool>("LessEqual", a, b); }
  friend Expr<bool> operator>(const Operand& a, const Operand& b) { return Binary<bool>("Less", b, a); }
  friend Expr<bool> operator>=(const Operand& a, const Operand& b) { return Binary<bool>("LessEqual", b, a); }
  // These two always compute both sides.
  friend Expr operator&&(const Operand& a, const Operand& b) { return Binary<T>("LogicalAnd", a, b); }
  friend Expr operator||(const Operand& a, const Operand& b) { return Binary<T>("LogicalOr", a, b); }
  Expr operator-() const { return CallOp<T>("Neg", {*this}); }
  Expr operator!() const { return CallOp<T>("LogicalNot", {*this}); }

  // This where `condition` holds, and `otherwise` elsewhere.
  Expr Where(const Expr<bool>& condition, const Operand& otherwise) const {
    return CallOp<T>("SelectV2", {condition, *this, otherwise.In(*this)});
  }

 private:
  template <class Result>
  static Expr<Result> Binary(std::string_view op, const Operand& a, const Operand& b) {
    const Symbol& graph = a.symbol_ ? *a.symbol_ : b.symbol_.value();
    return CallOp<Result>(op, {a.In(graph), b.In(graph)});
  }
};

// A tensor whose shape is the integer vector `shape`, with `value` everywhere.
template <ElementType T>
Expr<T> Fill(const Symbol& shape, Scalar value) {
  return CallOp<T>("Fill", {shape, shape.Constant(value, kDTypeOf<T>)});
}

// `x` with that many elements of `value` before and after it along each axis.
template <ElementType T>
Expr<T> Pad(const Expr<T>& x, const std::vector<std::pair<int64_t, int64_t>>& counts, Scalar value = 0) {
  std::vector<int64_t> flat;
  for (const auto& [before, after] : counts) flat.insert(flat.end(), {before, after});
  const Symbol paddings = x.Constant(Tensor::Vector(flat).View({static_cast<int64_t>(counts.size()), 2}));
  return CallOp<T>("PadV2", {x, paddings, x.Constant(value, kDTypeOf<T>)});
}

// The vector from `start` up to, and without, the scalar `limit`.
template <ElementType T>
Expr<T> Range(Scalar start, const Expr<T>& limit, Scalar step = 1) {
  return CallOp<T>("Range", {limit.Constant(start, kDTypeOf<T>), limit, limit.Constant(step, kDTypeOf<T>)});
}

// The same up to a number, in the graph that `any` belongs to.
template <ElementType T>
Expr<T> Range(const Symbol& any, Scalar start, Scalar limit, Scalar step = 1) {
  return Range(start, Expr<T>(any.Constant(limit, kDTypeOf<T>)), step);
}

// A function that builds a graph.
class RUNNEL_API GraphFunction {
 public:
  using Body = std::function<std::vector<Symbol>(std::span<const Symbol>)>;

  explicit GraphFunction(Body body) : body_(std::move(body)) {}
  // From a function of Exprs or Symbols that returns one, or a std::tuple of them.
  template <class Result, SymbolType... Args>
  explicit GraphFunction(std::function<Result(Args...)> function)
      : body_([function = std::move(function)](std::span<const Symbol> args) {
          RequireCount(args.size(), sizeof...(Args));
          return Flatten(Call(function, args, std::index_sequence_for<Args...>()));
        }) {}

  const Body& body() const { return body_; }

 private:
  template <class Result, class... Args, size_t... kAt>
  static Result Call(const std::function<Result(Args...)>& function, std::span<const Symbol> args,
                     std::index_sequence<kAt...> /*positions*/) {
    return function(std::decay_t<Args>(args[kAt])...);
  }
  static void RequireCount(size_t given, size_t taken);
  static std::vector<Symbol> Flatten(const Symbol& result) { return {result}; }
  template <class... Results>
  static std::vector<Symbol> Flatten(const std::tuple<Results...>& results) {
    return std::apply([](const Results&... each) { return std::vector<Symbol>{each...}; }, results);
  }

  Body body_;
};

}  // namespace runnel
