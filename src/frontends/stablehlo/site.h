// What a rule sees of the operation that it lowers, and the tables of rules.
#pragma once

#include <functional>
#include <string_view>

#include "core/hash_map.h"
#include "frontends/stablehlo/array_ops.h"
#include "frontends/stablehlo/module.h"

namespace runnel::stablehlo {

struct CallOptions;

// Methods throw for what is missing or of another kind.
class Site {
 public:
  using Tracer = FunctionRef<ScalarFunction(const Region&)>;

  Site(Builder& builder, const Module& module, const CallOptions& options, const Operation& operation,
       const Operation* next, Arrays operands, Tracer tracer);

  Builder& builder() const { return builder_; }
  const Module& module() const { return module_; }
  const CallOptions& options() const { return options_; }
  const Operation& operation() const { return operation_; }
  const Operation* next() const { return next_; }  // In the same region, or null.

  const Arrays& operands() const { return operands_; }
  const Array& operand(size_t position) const;
  Arrays Operands(size_t first, size_t count) const;
  Value Scalar(size_t position) const;
  Sizes SizesIn(size_t position) const;   // The elements of a short integer operand.
  Sizes IndicesFrom(size_t first) const;  // The scalars from there on.

  const Type& result(int position = 0) const;
  // Its type's. The sizes that the type leaves open must be among `open`, at the same positions.
  Sizes ResultSizes(int position = 0, const Sizes& open = {}) const;

  // A custom call's are also looked for in its backend's configuration, and a composite's among its own.
  const Attribute* Find(std::string_view name) const;
  const Attribute& Get(std::string_view name, Attribute::Kind kind) const;
  int64_t Int(std::string_view name) const { return Get(name, Attribute::Kind::kInteger).integer; }
  std::string_view Text(std::string_view name) const { return Get(name, Attribute::Kind::kString).text; }
  Axes Ints(std::string_view name) const;
  Axes IntsOrNone(std::string_view name) const { return Find(name) != nullptr ? Ints(name) : Axes(); }

  ScalarFunction Body(size_t region = 0) const;
  ScalarFunction CalledComputation() const;

 private:
  Builder& builder_;
  const Module& module_;
  const CallOptions& options_;
  const Operation& operation_;
  const Operation* next_;
  Arrays operands_;
  Tracer tracer_;
};

// The elements of a short list of integers or booleans.
Axes IntsOf(const Module& module, const Attribute& list);
// What a custom call, a composite or a call names. Empty for other operations.
std::string_view TargetOf(const Module& module, const Operation& operation);
// The function that a call or a composite stands for. Null for other operations.
const Region* CalleeOf(const Module& module, const Operation& operation);

using Rule = std::function<Arrays(const Site&)>;
// Ops are under their names, and the targets of custom calls and composites under theirs after an "@".
using Rules = HashMap<std::string, Rule>;

// Null if there is none. A composite then runs its decomposition.
const Rule* FindRule(const Module& module, const Operation& operation);

void AddElementwiseRules(Rules& rules);
void AddArrayRules(Rules& rules);
void AddCustomCallRules(Rules& rules);
void AddLinearAlgebraRules(Rules& rules);

}  // namespace runnel::stablehlo
