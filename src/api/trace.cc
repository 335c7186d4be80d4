#include "api/trace.h"

namespace runnel {

Recipe Trace::RecipeOf(GraphFunction function) {
  return [function = std::move(function)](Builder& builder, const Values& args) {
    const auto trace = std::make_shared<Trace>();
    trace->builder_ = &builder;
    const auto end = [](Trace* ended) { ended->builder_ = nullptr; };
    const std::unique_ptr<Trace, decltype(end)> running(trace.get(), end);
    try {
      return trace->ValuesOf(function.body()(trace->SymbolsOf(args)));
    } catch (const StatusError&) {
      throw;
    } catch (const std::exception& error) {
      Throw(absl::UnknownError(Cat("the function threw an exception: ", error.what())));
    }
  };
}

Trace& Trace::Of(const Symbol& symbol) {
  Require(symbol.trace_ != nullptr && symbol.trace_->builder_ != nullptr,
          "a symbol was kept after its trace ended");
  return *symbol.trace_;
}

Value Trace::ValueOf(const Symbol& symbol) const {
  Require(&Of(symbol) == this, "a symbol belongs to another graph");
  return values_[symbol.index_];
}

Values Trace::ValuesOf(std::span<const Symbol> symbols) const {
  Values values;
  for (const Symbol& symbol : symbols) values.push_back(ValueOf(symbol));
  return values;
}

std::vector<Symbol> Trace::SymbolsOf(const Values& values) {
  std::vector<Symbol> symbols;
  for (Value value : values) {
    symbols.push_back({shared_from_this(), values_.size()});
    values_.push_back(value);
  }
  return symbols;
}

DType Symbol::dtype() const { return Trace::Of(*this).ValueOf(*this).dtype(); }
Shape Symbol::shape() const { return Trace::Of(*this).ValueOf(*this).shape(); }

Symbol Symbol::Constant(Tensor value) const {
  Require(value.has_value(), "a constant needs a value");
  Trace& trace = Trace::Of(*this);
  const std::vector<Symbol> outputs = trace.SymbolsOf({trace.builder().Const(value)});
  if (trace.listener() != nullptr)
    trace.listener()->OnOp("Const", {}, {{"dtype", value.dtype()}, {"value", value}}, outputs);
  return outputs[0];
}

Symbol Symbol::Constant(Scalar value, DType dtype) const { return Constant(OrThrow(value.ToTensor(dtype))); }

void Symbol::RequireDType(DType dtype) const {
  Require(this->dtype() == dtype, "the function expects ", dtype, ", but the value is ", this->dtype());
}

std::vector<Symbol> CallOp(std::string_view op, const std::vector<Symbol>& inputs, const OpAttrs& attrs) {
  Require(!inputs.empty(), op, " needs an input, to tell which graph it is in");
  Trace& trace = Trace::Of(inputs[0]);
  const Builder::OriginScope origin(
      trace.builder(), std::make_shared<Origin>(Origin{trace.builder().origin()->name, std::string(op)}));
  std::vector<Attrs::Entry> entries;
  for (const auto& [name, attr] : attrs) {
    entries.emplace_back(name, std::visit([](const auto& value) { return Attr(value); }, attr));
  }
  const Attrs given(std::move(entries));
  std::vector<Symbol> outputs = trace.SymbolsOf(trace.builder().Lower(op, trace.ValuesOf(inputs), given));
  if (trace.listener() != nullptr) trace.listener()->OnOp(op, inputs, given, outputs);
  return outputs;
}

void GraphFunction::RequireCount(size_t given, size_t taken) {
  Require(given == taken, "the function takes ", taken, " arguments, but is given ", given);
}

}  // namespace runnel
