// Makes an Op from a struct, reading from its methods' signatures what to unpack. See define.h.
#pragma once

#include <array>
#include <tuple>
#include <type_traits>
#include <utility>

#include "graph/op_kernel.h"

namespace runnel::op_adaptor {

enum class Role : uint8_t { kInput, kInputs, kOutput, kOutputs };

template <class P>
inline constexpr Role kRoleOf = std::is_same_v<P, Tensor&>                                 ? Role::kOutput
                                : std::is_same_v<P, Outputs>                               ? Role::kOutputs
                                : std::is_same_v<P, Inputs> || std::is_same_v<P, Operands> ? Role::kInputs
                                                                                           : Role::kInput;

// Where one parameter's arguments lie among the inputs, or the outputs.
struct Place {
  size_t before = 0;        // Single parameters on its side that come earlier.
  bool after_list = false;  // Whether that side's list does too.
  size_t singles = 0;       // On its side, in all.

  constexpr size_t start(size_t count) const { return before + (after_list ? count - singles : 0); }
};

template <class... Ps>
struct Layout {
  static constexpr std::array<Role, sizeof...(Ps)> kRoles = {kRoleOf<Ps>...};
  static constexpr size_t Count(Role role, size_t end = sizeof...(Ps)) {
    size_t count = 0;
    for (size_t i = 0; i < end; ++i) count += kRoles[i] == role ? 1 : 0;
    return count;
  }
  static constexpr Place PlaceOf(size_t position) {
    const bool input = kRoles[position] == Role::kInput || kRoles[position] == Role::kInputs;
    const Role single = input ? Role::kInput : Role::kOutput;
    return {Count(single, position), Count(input ? Role::kInputs : Role::kOutputs, position) > 0,
            Count(single)};
  }
};

template <class P, class In>
decltype(auto) Pick(Place place, std::span<In> inputs, Outputs outputs) {
  if constexpr (kRoleOf<P> == Role::kOutput) {
    return outputs[place.start(outputs.size())];
  } else if constexpr (kRoleOf<P> == Role::kOutputs) {
    return outputs.subspan(place.before, outputs.size() - place.singles);
  } else if constexpr (kRoleOf<P> == Role::kInputs) {
    return P(inputs.subspan(place.before, inputs.size() - place.singles));
  } else if constexpr (std::is_same_v<P, Tensor>) {
    return std::move(inputs[place.start(inputs.size())]);
  } else if constexpr (std::is_same_v<P, const Shape&>) {
    return (inputs[place.start(inputs.size())].shape);
  } else {
    return inputs[place.start(inputs.size())];
  }
}

// Calls a method, static or not, whose parameters after `Leading` are unpacked.
template <class Method, class... Leading>
struct Unpacker;
template <class R, class... Ps>
struct Unpacker<R (*)(Ps...)> {
  using Parameters = Layout<Ps...>;
  template <class In, class Call>
  static R Invoke(std::span<In> inputs, Outputs outputs, const Call& call) {
    return [&]<size_t... kAt>(std::index_sequence<kAt...>) {
      return call(
          Pick<Ps>(std::integral_constant<Place, Parameters::PlaceOf(kAt)>::value, inputs, outputs)...);
    }
    (std::index_sequence_for<Ps...>());
  }
};
template <class R, class... Ps>
struct Unpacker<R (*)(Context&, Ps...), Context> : Unpacker<R (*)(Ps...)> {};
template <class R, class T, class... Ps, class... Leading>
struct Unpacker<R (T::*)(Ps...) const, Leading...> : Unpacker<R (*)(Ps...), Leading...> {};

void CheckCount(std::string_view what, size_t count, size_t singles, bool has_list);
absl::Status Store(absl::StatusOr<Shape> result, std::span<TensorType> outputs);
absl::Status Store(absl::StatusOr<std::vector<Shape>> result, std::span<TensorType> outputs);
absl::Status Store(absl::StatusOr<TensorType> result, std::span<TensorType> outputs);
absl::Status Store(absl::StatusOr<std::vector<TensorType>> result, std::span<TensorType> outputs);
// Runs the shape rule on real tensors, and allocates each output whose shape it gives in full.
absl::Status InferAndAllocate(const OpKernel& op, Context& context, Inputs inputs, Outputs outputs);

template <class T>
class Adapted final : public OpKernel {
 public:
  static constexpr bool kHasGradient = requires { &T::Grad; };

  static std::shared_ptr<OpKernel> Parse(NodeSpec& node) {
    using Parameters = typename Unpacker<decltype(&T::Run), Context>::Parameters;
    CheckCount("inputs", node.input_count(), Parameters::Count(Role::kInput),
               Parameters::Count(Role::kInputs) > 0);
    std::shared_ptr<OpKernel> op(new Adapted(node));
    op->output_dtypes = node.outputs();
    CheckCount("outputs", op->output_dtypes.size(), Parameters::Count(Role::kOutput),
               Parameters::Count(Role::kOutputs) > 0);
    return op;
  }

  absl::Status Run(Context& context, std::span<Tensor> inputs, Outputs outputs) const override {
    if constexpr (kHasShapeRule && !kMakesOwnOutputs) {
      RETURN_IF_ERROR(InferAndAllocate(*this, context, inputs, outputs));
    }
    return Unpacker<decltype(&T::Run), Context>::Invoke(inputs, outputs, [&](auto&&... args) {
      return op_.Run(context, std::forward<decltype(args)>(args)...);
    });
  }

  absl::Status Infer(Operands inputs, std::span<TensorType> outputs) const override {
    if constexpr (kHasShapeRule) {
      const auto infer = [&](const auto&... args) { return op_.Infer(args...); };
      return Store(Unpacker<decltype(&T::Infer)>::Invoke(inputs, {}, infer), outputs);
    } else {
      return absl::OkStatus();
    }
  }

  Values Simplify(const Values& inputs) const override {
    if constexpr (requires { &T::Simplify; }) {
      return op_.Simplify(inputs);
    } else {
      return {};
    }
  }

  void Grad(Backward& backward) const override {
    if constexpr (kHasGradient) op_.Grad(backward);
  }

  std::optional<Values> Decompose(const Values& inputs) const override {
    if constexpr (kHasDecomposition) {
      return op_.Decompose(inputs);
    } else {
      return std::nullopt;
    }
  }
  bool has_decomposition() const override { return kHasDecomposition; }

 private:
  static constexpr bool kHasDecomposition = requires { &T::Decompose; };
  static constexpr bool kHasShapeRule = requires { &T::Infer; };
  static constexpr bool kMakesOwnOutputs = requires { requires T::kMakesOwnOutputs; };

  static T Make(NodeSpec& node) {
    if constexpr (requires { &T::Parse; }) {
      return T::Parse(node);
    } else {
      return T{};
    }
  }
  explicit Adapted(NodeSpec& node) : op_(Make(node)) {}

  const T op_;
};

}  // namespace runnel::op_adaptor
