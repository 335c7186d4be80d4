#include "frontends/stablehlo/site.h"

#include "core/dtypes.h"
#include "core/elements.h"
#include "core/limits.h"
#include "core/status.h"

namespace runnel::stablehlo {

Site::Site(Builder& builder, const Module& module, const CallOptions& options, const Operation& operation,
           const Operation* next, Arrays operands, Tracer tracer)
    : builder_(builder),
      module_(module),
      options_(options),
      operation_(operation),
      next_(next),
      operands_(std::move(operands)),
      tracer_(tracer) {}

const Array& Site::operand(size_t position) const {
  Require(position < operands_.size(), "operand ", position, " is missing");
  return operands_[position];
}

Arrays Site::Operands(size_t first, size_t count) const {
  Require(count > 0, "it needs more operands");
  Arrays some;
  for (size_t i = 0; i < count; ++i) some.push_back(operand(first + i));
  return some;
}

Value Site::Scalar(size_t position) const {
  Require(operand(position).rank() == 0, "operand ", position, " must be a scalar");
  return operand(position).Dense();
}

Sizes Site::SizesIn(size_t position) const { return SplitIntoSizes(operand(position).Dense()); }

Sizes Site::IndicesFrom(size_t first) const {
  Sizes indices;
  for (size_t i = first; i < operands_.size(); ++i) indices.emplace_back(Scalar(i));
  return indices;
}

const Type& Site::result(int position) const {
  Require(position < operation_.result_count, "result ", position, " is missing");
  const Type& type = module_.TypeOf(operation_.first_result + position);
  Require(type.kind == Type::Kind::kTensor, "result ", position, " must be a tensor");
  return type;
}

Sizes Site::ResultSizes(int position, const Sizes& open) const {
  const Shape& shape = result(position).shape;
  Require(shape.has_rank(), "its result has no rank");
  Sizes sizes = AsSizes(shape.dims());
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    if (sizes[axis] != Shape::kUnknown) continue;
    Require(axis < open.size(), "its result's shape ", shape, " must be fixed");
    sizes[axis] = open[axis];
  }
  return sizes;
}

const Attribute* Site::Find(std::string_view name) const {
  if (const Attribute* own = module_.Find(operation_, name)) return own;
  for (const char* holder : {"backend_config", "mhlo.backend_config", "mhlo.attributes", "tf.backend_config",
                             "composite_attributes"}) {
    const Attribute* dictionary = module_.Find(operation_, holder);
    if (const Attribute* held = dictionary != nullptr ? module_.Find(*dictionary, name) : nullptr)
      return held;
  }
  return nullptr;
}

const Attribute& Site::Get(std::string_view name, Attribute::Kind kind) const {
  const Attribute* attribute = Find(name);
  Require(attribute != nullptr && attribute->kind == kind, "its attribute ", name,
          " is missing or of another kind");
  return *attribute;
}

Axes Site::Ints(std::string_view name) const { return IntsOf(module_, Get(name, Attribute::Kind::kTensor)); }

ScalarFunction Site::Body(size_t region) const {
  Require(region < operation_.regions.size(), "its body is missing");
  return tracer_(operation_.regions[region]);
}

ScalarFunction Site::CalledComputation() const {
  const std::vector<int>& names = Get("called_computations", Attribute::Kind::kArray).items;
  RequireLength(names.size(), 1, "called_computations");
  return tracer_(module_.Function(module_.attributes[names[0]].text));
}

Axes IntsOf(const Module& module, const Attribute& list) {
  Require(list.kind == Attribute::Kind::kTensor && (kIntegers | DType::kBool).contains(list.tensor.dtype()) &&
              module.types[list.type].shape.num_elements() <= int64_t{2} * kMaxRank,
          "expected a short list of integers");
  Axes numbers(module.types[list.type].shape.num_elements());
  for (int64_t i = 0; i < std::ssize(numbers); ++i)
    numbers[i] = IntAt(list.tensor, list.tensor.rank() == 0 ? 0 : i);
  return numbers;
}

std::string_view TargetOf(const Module& module, const Operation& operation) {
  const Attribute* target = operation.name == "custom_call" ? module.Find(operation, "call_target_name")
                            : operation.name == "composite" ? module.Find(operation, "name")
                            : operation.name == "call"      ? module.Find(operation, "callee")
                                                            : nullptr;
  return target != nullptr ? target->text : std::string_view();
}

const Region* CalleeOf(const Module& module, const Operation& operation) {
  if (operation.name == "call") return &module.Function(TargetOf(module, operation));
  if (operation.name != "composite") return nullptr;
  const Attribute* name = module.Find(operation, "decomposition");
  return &module.Function(name != nullptr ? name->text : "");
}

const Rule* FindRule(const Module& module, const Operation& operation) {
  static const Rules* const kRules = [] {
    auto* rules = new Rules;
    for (const auto add : {AddElementwiseRules, AddArrayRules, AddCustomCallRules, AddLinearAlgebraRules})
      add(*rules);
    return rules;
  }();
  const bool has_target = operation.name == "custom_call" || operation.name == "composite";
  const auto found =
      has_target ? kRules->find(Cat("@", TargetOf(module, operation))) : kRules->find(operation.name);
  return found == kRules->end() ? nullptr : &found->second;
}

}  // namespace runnel::stablehlo
