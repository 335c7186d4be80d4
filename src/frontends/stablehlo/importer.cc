#include "frontends/stablehlo/importer.h"

#include <algorithm>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/match.h"
#include "core/dtypes.h"
#include "core/environment.h"
#include "core/limits.h"
#include "core/shapes.h"
#include "ops/array/rules.h"

namespace runnel::stablehlo {
namespace {

Item Token(Builder& builder) { return {Array(builder.Const(Tensor::Scalar(true)))}; }

bool PassesOperandsOn(std::string_view operation) {
  return operation == "optimization_barrier" || operation == "builtin.unrealized_conversion_cast" ||
         operation == "sdy.sharding_constraint" || operation == "sdy.reshard";
}

void RequireSupported(const Type& type) {
  if (type.kind == Type::Kind::kTensor && type.dtype == DType::kInvalid)
    Throw(Unimplemented("Runnel has no type ", type.name));
}

// Checks an item against its type, and gives it the sizes that only the type knows.
void Conform(Item& item, const Type& type) {
  RequireSupported(type);
  if (type.kind != Type::Kind::kTensor) return;
  const Array& x = ArrayOf(item);
  const Shape shape = KnownPart(x.sizes());
  Require(x.dtype() == type.dtype && Compatible(shape, type.shape), "expected ", type.dtype, type.shape,
          ", but got ", x.dtype(), shape);
  if (Refines(shape, type.shape)) return;
  Sizes sizes = x.sizes();
  for (int axis = 0; axis < x.rank(); ++axis)
    sizes[axis] = Known(type.shape[axis]) ? type.shape[axis] : sizes[axis];
  item.array = Array(x.stored(), x.layout(), sizes);
}

// Core ops refuse some operands that give an empty result, such as an image smaller than its window.
std::optional<Items> EmptyResults(Builder& builder, const Module& module, const Operation& operation) {
  Items results;
  for (int i = 0; i < operation.result_count; ++i) {
    const Type& type = module.TypeOf(operation.first_result + i);
    if (type.kind != Type::Kind::kTensor || type.shape.num_elements() != 0 || !type.shape.is_static())
      return std::nullopt;
    results.push_back({Filled(ZeroOf(builder, type.dtype), AsSizes(type.shape.dims()))});
  }
  return results.empty() || operation.name == "custom_call" ? std::nullopt : std::optional(results);
}

Value AsArgument(Value arg, const Type& type) {
  RequireSupported(type);
  Require(type.kind == Type::Kind::kTensor, "the module takes a ", type.name,
          ", which a graph cannot give it");
  Require(arg.dtype() == type.dtype && Compatible(arg.shape(), type.shape), "the module takes ", type.dtype,
          type.shape, ", but is given ", arg.dtype(), arg.shape());
  return EnsureShape(arg, type.shape);
}

}  // namespace

const Item& Frame::at(int value) const {
  for (const Frame* frame = this; frame != nullptr; frame = frame->outer) {
    if (const auto found = frame->items.find(value); found != frame->items.end()) return found->second;
  }
  Throw(Invalid("a value is used outside its region"));
}

const Array& ArrayOf(const Item& item) {
  if (item.members != nullptr) Throw(Unimplemented("a tuple stands where Runnel takes only tensors"));
  return item.array;
}

Values DenseValues(const Items& items) {
  Values values;
  for (const Item& item : items) values.push_back(ArrayOf(item).Dense());
  return values;
}

bool IsStructural(std::string_view operation) {
  constexpr std::string_view kNames[] = {"call",         "composite", "while", "case",
                                         "if",           "return",    "tuple", "get_tuple_element",
                                         "create_token", "after_all"};
  return PassesOperandsOn(operation) || std::count(std::begin(kNames), std::end(kNames), operation) > 0;
}

Items Importer::LowerRegion(const Region& region, const Items& args, const Frame* outer) {
  const absl::Cleanup leave = [this] { --depth_; };
  if (++depth_ > kMaxNesting) Throw(Exhausted("functions nest deeper than ", kMaxNesting));
  OrThrow(builder_.context().CheckInterrupt());
  RequireLength(args.size(), region.argument_count, "the arguments");
  Require(!region.operations.empty() && region.operations.back().name == "return",
          "a region must end with a return");
  Frame frame{outer};
  for (int i = 0; i < region.argument_count; ++i)
    Conform(frame.items[region.first_argument + i] = args[i], module_.TypeOf(region.first_argument + i));
  for (const Operation& operation : std::span(region.operations).first(region.operations.size() - 1)) {
    Items results = Lower(operation, &operation + 1, frame);
    for (int i = 0; i < operation.result_count; ++i)
      frame.items[operation.first_result + i] = std::move(results[i]);
  }
  Items results;
  for (const int value : region.operations.back().operands) results.push_back(frame.at(value));
  return results;
}

Items Importer::Lower(const Operation& operation, const Operation* next, const Frame& frame) {
  // Most operations add no node, so calls that multiply must be counted here.
  const int64_t limit = builder_.context().environment().options().max_nodes;
  if (++operation_count_ > limit)
    Throw(Exhausted("the graph grows past ", limit, " nodes; see the option max_nodes"));
  constexpr size_t kLongestName = 300;
  const std::string_view own = module_.NameAt(operation.location).substr(0, kLongestName);
  // Within a function, some versions of JAX repeat the scopes around it, and others do not.
  std::string name = own.empty()                                 ? scope_
                     : scope_.empty() || own.starts_with("jit(") ? std::string(own)
                                                                 : Cat(scope_, "/", own);
  const std::string_view target = operation.name == "custom_call" ? TargetOf(module_, operation) : "";
  const auto origin = std::make_shared<const Origin>(
      Origin{name.empty() ? builder_.origin()->name : name,
             std::string(target.empty() ? operation.name : target.substr(0, kLongestName))});
  const Builder::OriginScope within(builder_, origin);
  const absl::Cleanup leave = [this, outer = scope_]() mutable { scope_ = std::move(outer); };
  if (operation.regions.empty() && name.size() <= kLongestName) scope_ = std::move(name);
  try {
    Items operands;
    for (const int value : operation.operands) operands.push_back(frame.at(value));
    for (int i = 0; i < operation.result_count; ++i)
      RequireSupported(module_.TypeOf(operation.first_result + i));
    Items results = LowerUnchecked(operation, next, std::move(operands), frame);
    RequireLength(results.size(), operation.result_count, "its results");
    for (int i = 0; i < operation.result_count; ++i)
      Conform(results[i], module_.TypeOf(operation.first_result + i));
    return results;
  } catch (const StatusError& error) {
    Throw(AtNode(origin->name, origin->op, error.status()));
  }
}

Items Importer::LowerUnchecked(const Operation& operation, const Operation* next, Items operands,
                               const Frame& frame) {
  const std::string_view name = operation.name;
  if (const Rule* rule = FindRule(module_, operation)) {
    if (std::optional<Items> empty = EmptyResults(builder_, module_, operation);
        empty && (operands.empty() || !operands[0].rows.written))
      return *empty;
    Arrays arrays;
    for (const Item& operand : operands) arrays.push_back(ArrayOf(operand));
    const auto trace = [&](const Region& region) { return Trace(region, frame); };
    const Site site(builder_, module_, options_, operation, next, std::move(arrays), trace);
    if (!operands.empty() && operands[0].rows.written) return {WriteRow(site, operands[0])};
    if (!operands.empty() && operands[0].rows.forward) {
      if (std::optional<Array> row = ReadRow(site, operands[0].rows)) return {{*row}};
    }
    Items results;
    for (Array& result : (*rule)(site)) results.push_back({std::move(result)});
    return results;
  }
  if (const Region* callee = CalleeOf(module_, operation)) return LowerRegion(*callee, operands);
  if (PassesOperandsOn(name)) return operands;
  if (name == "while") return LowerWhile(operation, std::move(operands), frame);
  if (name == "case" || name == "if") return LowerBranches(operation, operands, frame);
  // Effects keep the order of their operations, which tokens only state again.
  if (name == "create_token" || name == "after_all") return {Token(builder_)};
  if (name == "tuple") {
    const auto is_tuple = [](const Item& member) { return member.members != nullptr; };
    const auto holds_tuples = [&](const Item& member) {
      return is_tuple(member) && std::any_of(member.members->begin(), member.members->end(), is_tuple);
    };
    if (std::any_of(operands.begin(), operands.end(), holds_tuples))
      Throw(Unimplemented("tuples nest deeper than 2"));
    return {{.members = std::make_shared<const Items>(std::move(operands))}};
  }
  if (name == "get_tuple_element") {
    const Attribute* index = module_.Find(operation, "index");
    Require(operands.size() == 1 && operands[0].members != nullptr && index != nullptr &&
                index->integer >= 0 && index->integer < std::ssize(*operands[0].members),
            "the tuple has no such element");
    return {(*operands[0].members)[index->integer]};
  }
  Throw(Unimplemented("Runnel has no such StableHLO ", name == "custom_call" ? "custom call" : "op"));
}

Items Importer::LowerBranches(const Operation& operation, const Items& operands, const Frame& frame) {
  RequireLength(operands.size(), 1, "its operands");
  const Value choice = DenseValues(operands)[0];
  const auto count = static_cast<int>(operation.regions.size());
  Require(choice.rank() == 0 && (operation.name == "case" || count == 2),
          "it needs a scalar, and its branches");
  const auto branch = [&](int index) {
    return DenseValues(LowerRegion(operation.regions[index], {}, &frame));
  };
  const Values values = operation.name == "case"
                            ? builder_.Case(choice, count, branch)
                            : builder_.If(
                                  choice, [&] { return branch(0); }, [&] { return branch(1); });
  Items results;
  for (const Value value : values) results.push_back({Array(value)});
  return results;
}

ScalarFunction Importer::Trace(const Region& region, const Frame& frame) {
  std::vector<DType> parameters;
  for (int i = 0; i < region.argument_count; ++i) {
    const Type& type = module_.TypeOf(region.first_argument + i);
    RequireSupported(type);
    Require(type.kind == Type::Kind::kTensor, "its body must take scalars");
    parameters.push_back(type.dtype);
  }
  Values captured, unknown;
  for (const int value : region.captures) captured.push_back(ArrayOf(frame.at(value)).Dense());
  std::copy_if(captured.begin(), captured.end(), std::back_inserter(unknown),
               [](Value x) { return x.constant() == nullptr; });
  const auto recipe = [&](Builder& builder, const Values& args) {
    Items scalars;
    auto arg = args.begin();
    while (scalars.size() < parameters.size()) scalars.push_back({Array(*arg++)});
    Frame around;
    for (size_t i = 0; i < captured.size(); ++i)
      around.items[region.captures[i]] = {
          Array(captured[i].constant() != nullptr ? builder.Const(*captured[i].constant()) : *arg++)};
    CallOptions options = options_;
    options.call_function = nullptr;  // It builds into the outer graph.
    return DenseValues(
        Importer(builder, module_, options, operation_count_, depth_).LowerRegion(region, scalars, &around));
  };
  return {builder_, parameters, recipe, unknown};
}

std::optional<int64_t> CallOptions::PlatformIndex() const {
  if (platforms.size() < 2) return std::nullopt;
  const auto cpu = std::find_if(platforms.begin(), platforms.end(),
                                [](const std::string& name) { return absl::EqualsIgnoreCase(name, "cpu"); });
  return cpu == platforms.end() ? 0 : cpu - platforms.begin();
}

Values Import(Builder& builder, const Module& module, const Values& args, const CallOptions& options) {
  const Region& main = module.Function("main");
  const std::optional<int64_t> platform = options.PlatformIndex();
  Items items;
  size_t given = 0;
  for (int i = 0; i < main.argument_count; ++i) {
    const Type& type = module.TypeOf(main.first_argument + i);
    if (type.kind == Type::Kind::kToken) {
      items.push_back(Token(builder));
    } else if (i == 0 && platform) {
      Require(kIndices.contains(type.dtype),
              "a module for several platforms must first take the index of one");
      items.push_back({Array(IntScalar(builder, *platform, type.dtype))});
    } else {
      Require(given < args.size(), "the module takes more than ", args.size(), " arguments");
      items.push_back({Array(AsArgument(args[given++], type))});
    }
  }
  Require(given == args.size(), "the module takes ", given, " arguments, but is given ", args.size());
  int64_t operation_count = 0;
  const Items results = Importer(builder, module, options, operation_count, 0).LowerRegion(main, items);
  Values values;
  for (size_t i = 0; i < results.size(); ++i) {
    if (module.TypeOf(main.operations.back().operands[i]).kind != Type::Kind::kToken)
      values.push_back(ArrayOf(results[i]).Dense());
  }
  return values;
}

}  // namespace runnel::stablehlo
