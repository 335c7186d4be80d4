// The public graph builder, over the Builder.
#pragma once

#include <memory>

#include "graph/builder.h"
#include "runnel/graph_builder.h"

namespace runnel {

// One call of a GraphFunction. Its Symbols keep it alive, so one that outlives the call is found out.
class Trace : public std::enable_shared_from_this<Trace> {
 public:
  // Hears of each op as the function spells it, before it is lowered.
  class Listener {
   public:
    virtual ~Listener() = default;
    virtual void OnOp(std::string_view op, std::span<const Symbol> inputs, const Attrs& attrs,
                      std::span<const Symbol> outputs) = 0;
    virtual void OnAlias(const Symbol& original, const Symbol& alias) = 0;
  };

  static Recipe RecipeOf(GraphFunction function);

  // These throw StatusError for a symbol of a trace that has ended, or of another.
  static Trace& Of(const Symbol& symbol);
  Value ValueOf(const Symbol& symbol) const;
  Values ValuesOf(std::span<const Symbol> symbols) const;
  std::vector<Symbol> SymbolsOf(const Values& values);
  Builder& builder() const { return *builder_; }

  static size_t IndexOf(const Symbol& symbol) { return symbol.index_; }  // Unique within a trace.
  Listener* listener() const { return listener_; }
  void set_listener(Listener* listener) { listener_ = listener; }

 private:
  Builder* builder_ = nullptr;  // Null once it has ended.
  Listener* listener_ = nullptr;
  Values values_;
};

}  // namespace runnel
