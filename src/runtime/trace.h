// The public graph builder, over the Builder.
#pragma once

#include <memory>

#include "graph/builder.h"
#include "runnel/graph_builder.h"

namespace runnel {

// One call of a GraphFunction. Its Symbols keep it alive, so one that outlives the call is found out.
class Trace : public std::enable_shared_from_this<Trace> {
 public:
  static Recipe RecipeOf(GraphFunction function);

  // These throw BuildError for a symbol of a trace that has ended, or of another.
  static Trace& Of(const Symbol& symbol);
  Value ValueOf(const Symbol& symbol) const;
  Values ValuesOf(std::span<const Symbol> symbols) const;
  std::vector<Symbol> SymbolsOf(const Values& values);
  Builder& builder() const { return *builder_; }

 private:
  Builder* builder_ = nullptr;  // Null once it has ended.
  Values values_;
};

}  // namespace runnel
