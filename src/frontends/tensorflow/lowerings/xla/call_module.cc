// XlaCallModule, in which JAX exports a whole function.
#include <algorithm>

#include "core/environment.h"
#include "core/state.h"
#include "frontends/stablehlo/import.h"
#include "frontends/tensorflow/import.h"
#include "frontends/tensorflow/lowerings/families.h"
#include "ops/text/hashes.h"

namespace runnel {
namespace {

// A session reads each module once, so that all its plans share the constants, and the weights packed from
// them.
struct ReadModule final : Object {
  static constexpr std::string_view kKind = "a StableHLO module";
  std::string_view kind() const override { return kKind; }

  std::shared_ptr<const stablehlo::Module> module;
};

std::shared_ptr<const stablehlo::Module> ModuleOf(const SourceNode& node) {
  const Context& context = node.builder().context();
  const std::string& bytes = node.String("module");
  const std::string key = Cat(bytes.size(), ":", Fingerprint64(bytes));
  State& state = context.environment().state();
  if (const auto earlier = state.Find<ReadModule>(key)) return earlier->module;
  auto read = std::make_shared<ReadModule>();
  read->module = OrThrow(stablehlo::ReadModule(bytes, &context));
  return state.FindOrCreate<ReadModule>(key, [&] { return read; })->module;
}

Values LowerCallModule(SourceNode& node) {
  using Strings = std::vector<std::string>;
  if (!node.Get<Strings>("dim_args_spec").empty())
    Throw(Unimplemented("the module takes its open sizes as arguments, as before 2023; export it again"));
  const Strings& disabled = node.Get<Strings>("disabled_checks");
  const auto& functions = node.Get<std::vector<SourceFunction>>("function_list");
  const stablehlo::CallOptions options = {
      .platforms = node.Get<Strings>("platforms"),
      .checks_shapes = std::count(disabled.begin(), disabled.end(), "shape_assertions") == 0,
      .call_function = [&](int64_t index, const Values& args) {
        Require(index >= 0 && index < std::ssize(functions), "function_list has no entry ", index);
        return ImportFunction(node.builder(), functions[index], args);
      }};
  Values results = stablehlo::Import(node.builder(), *ModuleOf(node), node.inputs(), options);
  Require(results.size() == node.output_dtypes().size(), "the module gives ", results.size(),
          " results, and not ", node.output_dtypes().size());
  return results;
}

}  // namespace

void AddCallModuleLowerings(Lowerings& ops) { ops.Lower("XlaCallModule", LowerCallModule); }

}  // namespace runnel
