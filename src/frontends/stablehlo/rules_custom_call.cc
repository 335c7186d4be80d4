// The custom calls that JAX writes, but for linear algebra.
#include "absl/strings/numbers.h"
#include "core/elements.h"
#include "core/status.h"
#include "frontends/stablehlo/import.h"
#include "frontends/stablehlo/site.h"
#include "ops/array/rules.h"

namespace runnel::stablehlo {
namespace {

// A message such as "expected {0}, got {1}", as pieces of text and the operands that it names.
Values MessageParts(const Site& site) {
  Values parts;
  std::string_view rest = site.Text("error_message");
  const auto add_text = [&](size_t length) {
    parts.push_back(site.builder().Const(Tensor::Scalar(std::string(rest.substr(0, length)))));
  };
  for (size_t open = rest.find('{'); open != std::string_view::npos; open = rest.find('{')) {
    const size_t close = rest.find('}', open);
    size_t position = 0;
    if (close == std::string_view::npos ||
        !absl::SimpleAtoi(ToAbsl(rest.substr(open + 1, close - open - 1)), &position))
      break;
    add_text(open);
    parts.push_back(site.Scalar(position + 1));
    rest.remove_prefix(close + 1);
  }
  add_text(rest.size());
  return parts;
}

Arrays LowerShapeAssertion(const Site& site) {
  const Value holds = site.Scalar(0);
  Require(holds.dtype() == DType::kBool, "an assertion takes a bool");
  if (!site.options().checks_shapes || (holds.constant() != nullptr && IntAt(*holds.constant(), 0) != 0))
    return {};
  Values inputs = MessageParts(site);
  const auto is_constant = [](Value x) { return x.constant() != nullptr; };
  // The nodes that follow may not even build on such shapes.
  if (is_constant(holds) && !site.builder().in_body() &&
      std::all_of(inputs.begin(), inputs.end(), is_constant)) {
    std::string message;
    for (const Value part : inputs) {
      const Tensor& value = *part.constant();
      message += value.dtype() == DType::kString ? *value.data<std::string>() : Cat(Size(part).number());
    }
    Throw(Invalid(message));
  }
  inputs.insert(inputs.begin(), holds);
  site.builder().Add(op::Assert{}, inputs);
  return {};
}

Arrays TopOfLastAxis(const Site& site, const Size& k) {
  return TopOf(site.operand(0), k, site.operand(0).rank() - 1);
}

// Exact, as XLA's is on the CPU. The operands are the inputs, and then an initial value for each.
Arrays ApproximateTop(const Site& site, const Size& k) {
  const int64_t axis = site.Int("reduction_dim");
  RequireAxes({axis}, site.operand(0).rank(), "reduction_dim");
  Arrays results = Sorted(site.Operands(0, site.operation().result_count), axis, site.CalledComputation());
  const int64_t declared = DimOrUnknown(site.result().shape, axis);
  for (Array& x : results) x = SlicedAlong(x, axis, 0, Known(declared) ? declared : k);
  return results;
}

Arrays LowerDynamicReduceWindow(const Site& site) {
  const size_t count = site.operation().result_count, lists = 2 * count;
  const Windows windows = {site.SizesIn(lists), site.SizesIn(lists + 1), site.SizesIn(lists + 2),
                           site.SizesIn(lists + 3), site.SizesIn(lists + 4)};
  return ReducedWindows(site.Operands(0, count), site.Operands(count, count), windows,
                        site.CalledComputation());
}

// Its contents are unspecified. With open sizes, the last operand is its shape.
Arrays LowerAllocateBuffer(const Site& site) {
  const Sizes open = site.operands().empty() ? Sizes() : site.SizesIn(site.operands().size() - 1);
  return {Filled(ZeroOf(site.builder(), site.result().dtype), site.ResultSizes(0, open))};
}

Arrays LowerFunctionCall(const Site& site) {
  Require(site.options().call_function != nullptr, "the module calls TensorFlow, but lies in no graph");
  const bool has_token =
      site.Find("has_token_input_output") != nullptr && site.Int("has_token_input_output") != 0;
  const size_t shapes = site.IntsOrNone("indices_of_shape_operands").size();
  Values args;
  for (size_t i = has_token ? 1 : 0; i + shapes < site.operands().size(); ++i)
    args.push_back(site.operand(i).Dense());
  Arrays results = has_token ? Arrays{site.operand(0)} : Arrays();
  for (const Value result : site.options().call_function(site.Int("called_index"), args)) {
    const Shape& declared = site.result(static_cast<int>(results.size())).shape;
    results.emplace_back(EnsureShape(result, declared));
  }
  return results;
}

}  // namespace

void AddCustomCallRules(Rules& rules) {
  for (const char* name :
       {"@Sharding", "@annotate_device_placement", "@LayoutConstraint", "@xla.sdy.FuncResultSharding"})
    rules[name] = [](const Site& site) { return site.Operands(0, 1); };
  rules["@shape_assertion"] = LowerShapeAssertion;
  for (const char* name : {"@chlo.top_k", "@mhlo.topk"})
    rules[name] = [](const Site& site) { return TopOfLastAxis(site, site.Int("k")); };
  rules["@stablehlo.dynamic_top_k"] = [](const Site& site) {
    return TopOfLastAxis(site, Size(site.Scalar(1)));
  };
  rules["@ApproxTopK"] = [](const Site& site) { return ApproximateTop(site, site.Int("top_k")); };
  rules["@stablehlo.dynamic_approx_top_k"] = [](const Site& site) {
    return ApproximateTop(site, Size(site.Scalar(size_t{2} * site.operation().result_count)));
  };
  rules["@stablehlo.dynamic_reduce_window"] = LowerDynamicReduceWindow;
  rules["@stablehlo.dynamic_rng_bit_generator"] = [](const Site& site) {
    return RandomBits(site.Int("rng_algorithm"), site.operand(0), site.result(1).dtype,
                      site.ResultSizes(1, site.SizesIn(1)));
  };
  rules["@AllocateBuffer"] = LowerAllocateBuffer;
  rules["@tf.call_tf_function"] = LowerFunctionCall;
}

}  // namespace runnel::stablehlo
