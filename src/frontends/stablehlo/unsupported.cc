// Finds what a module needs and Runnel lacks, without building it.
#include <algorithm>
#include <map>
#include <set>

#include "core/dtypes.h"
#include "core/elements.h"
#include "core/limits.h"
#include "frontends/stablehlo/importer.h"

namespace runnel::stablehlo {
namespace {

// Another platform's branches hold its own custom calls, and never run. So this follows the platform's index
// through the few ops with which JAX picks a branch.
class UnsupportedFinder {
 public:
  using Numbers = std::vector<std::optional<int64_t>>;

  explicit UnsupportedFinder(const Module& module) : module_(module) {}

  const std::set<std::string>& found() const { return found_; }

  Numbers Visit(const Region& region, const Numbers& args, int depth) {
    if (depth > kMaxNesting) Throw(Exhausted("functions nest deeper than ", kMaxNesting));
    for (int i = 0; i < region.argument_count; ++i)
      Define(region.first_argument + i, i < std::ssize(args) ? args[i] : std::nullopt);
    for (const Operation& operation : region.operations) {
      Numbers operands;
      for (const int value : operation.operands) operands.push_back(known_[value]);
      if (operation.name == "return") return operands;
      Numbers results = VisitOperation(operation, operands, depth);
      results.resize(operation.result_count);
      for (int i = 0; i < operation.result_count; ++i) Define(operation.first_result + i, results[i]);
    }
    return {};
  }

 private:
  void Define(int value, std::optional<int64_t> number) {
    known_[value] = number;
    const Type& type = module_.TypeOf(value);
    if (type.kind == Type::Kind::kTensor && type.dtype == DType::kInvalid)
      found_.insert(Cat("the type ", type.name));
  }

  Numbers VisitOperation(const Operation& operation, const Numbers& operands, int depth) {
    const std::string_view name = operation.name;
    const Attribute* value = name == "constant" ? module_.Find(operation, "value") : nullptr;
    if (value != nullptr && value->tensor.has_value() && kIndices.contains(value->tensor.dtype()) &&
        value->tensor.rank() == 0)
      return {IntAt(value->tensor, 0)};
    if (name == "convert") return operands;
    if (name == "clamp" && operands.size() == 3 && operands[0] && operands[1] && operands[2])
      return {std::min(std::max(*operands[1], *operands[0]), *operands[2])};
    if (name == "case" && operands.size() == 1 && operands[0] && !operation.regions.empty())
      return Visit(operation.regions[std::min<size_t>(*operands[0], operation.regions.size() - 1)], {},
                   depth + 1);
    if (FindRule(module_, operation) == nullptr) {
      if (const Region* callee = CalleeOf(module_, operation)) return VisitFunction(*callee, operands, depth);
      if (name == "custom_call") {
        found_.insert(Cat("the custom call ", TargetOf(module_, operation)));
      } else if (!IsStructural(name)) {
        found_.insert(Cat(name.find('.') == std::string_view::npos ? "stablehlo." : "", name));
      }
    }
    for (const Region& region : operation.regions) Visit(region, {}, depth + 1);
    return {};
  }

  // Each function is visited for a few lists of arguments, and then once for any.
  Numbers VisitFunction(const Region& function, Numbers args, int depth) {
    constexpr size_t kMostVisits = 4;
    std::map<Numbers, Numbers>& visits = visits_[&function];
    if (!visits.contains(args) && visits.size() >= kMostVisits) args.clear();
    if (const auto earlier = visits.find(args); earlier != visits.end()) return earlier->second;
    Numbers results = Visit(function, args, depth + 1);
    return visits[args] = std::move(results);
  }

  const Module& module_;
  Numbers known_ = Numbers(module_.value_types.size());
  std::map<const Region*, std::map<Numbers, Numbers>> visits_;
  std::set<std::string> found_;
};

}  // namespace

absl::StatusOr<std::vector<std::string>> FindUnsupported(const Module& module, const CallOptions& options) {
  return Catching([&]() -> absl::StatusOr<std::vector<std::string>> {
    UnsupportedFinder finder(module);
    finder.Visit(module.Function("main"), {options.PlatformIndex()}, 0);
    return std::vector<std::string>(finder.found().begin(), finder.found().end());
  });
}

}  // namespace runnel::stablehlo
