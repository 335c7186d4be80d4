#include "graph/builder.h"

#include <algorithm>

#include "absl/hash/hash.h"
#include "core/environment.h"
#include "core/exhaustion.h"
#include "core/limits.h"
#include "core/subnormals.h"
#include "graph/core_ops.h"
#include "graph/failures.h"
#include "graph/folding.h"
#include "graph/registry.h"
#include "graph/scope.h"
#include "graph/signature.h"
#include "graph/types.h"

namespace runnel {
namespace {

size_t Mix(size_t hash, size_t more) { return absl::Hash<std::pair<size_t, size_t>>()({hash, more}); }

// Agrees with Attr's equality, which compares only small tensors by their elements.
size_t HashOfConstant(const Tensor& value) {
  constexpr int64_t kLargestHashed = 256;
  const std::hash<std::string_view> hash_text;
  size_t hash = Mix(static_cast<size_t>(value.dtype()), value.size());
  if (value.size() > kLargestHashed) return Mix(hash, reinterpret_cast<uintptr_t>(value.data<std::byte>()));
  if (value.dtype() == DType::kString) {
    for (const std::string& text : value.values<std::string>()) hash = Mix(hash, hash_text(text));
    return hash;
  }
  return Mix(hash, hash_text({value.data<char>(), value.bytes().size()}));
}

size_t HashOfNode(std::string_view op, const Values& inputs, const Attrs& attrs) {
  size_t hash = std::hash<std::string_view>()(op);
  for (Value input : inputs) hash = Mix(hash, reinterpret_cast<uintptr_t>(&input.type()));
  for (const Attrs::Entry& entry : attrs.entries()) {
    if (const auto* number = entry.second.As<int64_t>()) hash = Mix(hash, *number);
  }
  return hash;
}

const Draft* FindDuplicate(const Scope& scope, size_t hash, std::string_view op, const Values& inputs,
                           const Attrs& attrs) {
  // Many nodes that differ only in attributes share a hash, and comparing with all would be quadratic.
  constexpr int kMostCompared = 16;
  int compared = 0;
  for (auto entry = scope.by_hash.find(hash);
       entry != scope.by_hash.end() && entry->first == hash && compared < kMostCompared;
       ++entry, ++compared) {
    const Draft& draft = *entry->second;
    if (draft.node.op == op && draft.inputs == inputs && draft.node.attrs == attrs) return &draft;
  }
  return nullptr;
}

std::vector<DType> DTypesOf(const Values& values) {
  std::vector<DType> dtypes;
  dtypes.reserve(values.size());
  for (Value value : values) dtypes.push_back(value.dtype());
  return dtypes;
}

}  // namespace

absl::StatusOr<std::shared_ptr<const Graph>> BuildGraph(Context& context, std::span<const TensorType> args,
                                                        const Recipe& recipe, const BuildOptions& options) {
  const FlushSubnormals flush;  // Folding runs kernels.
  try {
    return CatchingBadAlloc([&]() -> absl::StatusOr<std::shared_ptr<const Graph>> {
      Builder builder(context, options);
      Scope scope;
      const Builder::OpenScope open(builder, scope);
      Values values;
      for (const TensorType& type : args) values.push_back(builder.Arg(type));
      scope.results = recipe(builder, values);
      Captures none;
      scope.MarkLive(none);
      return scope.Finish(none);
    });
  } catch (const BuildError& error) {
    return error.status();
  }
}

Builder::Builder(Context& context, const BuildOptions& options)
    : context_(context), options_(options), origin_(std::make_shared<Origin>()) {}

Builder::~Builder() = default;

Values Builder::OutputsOf(const Draft& draft) {
  Values outputs;
  outputs.reserve(draft.node.outputs.size());
  for (size_t i = 0; i < draft.node.outputs.size(); ++i)
    outputs.push_back(Value(&draft, static_cast<int>(i)));
  return outputs;
}

bool Builder::IsOuter(Value value) const { return DraftOf(value).scope != open_.back(); }

void Builder::CountNode() {
  const int64_t limit = context_.environment().options().max_nodes;
  if (++node_count_ > limit) Throw(Exhausted("the graph grows past ", limit, " nodes; see --max-nodes"));
}

Draft& Builder::Append(Scope& scope, Node node, const Values& inputs) {
  CountNode();
  node.origin = origin_;
  scope.drafts.push_back({this, &scope, static_cast<int>(scope.drafts.size()), std::move(node), inputs});
  return scope.drafts.back();
}

Value Builder::Arg(const TensorType& type) {
  ++open_.back()->arg_count;
  return {&Append(*open_.back(), {.op = "Arg", .outputs = {type}}, {}), 0};
}

Value Builder::Const(Tensor value) {
  Scope& outermost = *open_.front();
  const size_t hash = HashOfConstant(value);
  TensorType type = TypeOf(value);
  const Attrs attrs{{"value", std::move(value)}};
  if (const Draft* same = FindDuplicate(outermost, hash, "Const", {}, attrs)) return {same, 0};
  Draft& draft = Append(outermost, {.op = "Const", .attrs = attrs, .outputs = {std::move(type)}}, {});
  draft.constant = attrs.Get<Tensor>("value");
  outermost.by_hash.emplace(hash, &draft);
  return {&draft, 0};
}

Values Builder::Add(std::string_view op, const Values& inputs, const Attrs& attrs) {
  const OpDef* def = context_.environment().ops().Find(op);
  if (def == nullptr) Throw(Unimplemented("Runnel has no op ", op));
  Attrs complete = attrs;
  std::vector<DType> declared;
  if (def->is_host) {
    Binding binding = Bind(SignatureOf(op), attrs, inputs, /*is_kernel=*/true);
    complete = binding.attrs;
    declared = std::move(binding.outputs);
  }

  Values operands = inputs;
  DType narrow = DType::kInvalid;
  for (Value& operand : operands) {
    if (!def->traits.widens || !kHalves.contains(operand.dtype())) continue;
    narrow = operand.dtype();
    operand = Cast(operand, DType::kFloat32);
  }

  NodeSpec spec(def->name, origin_->name, complete, DTypesOf(operands));
  if (def->is_host) {
    std::vector<DType> computed = declared;
    std::replace(computed.begin(), computed.end(), narrow, DType::kFloat32);
    spec.set_signature_outputs(std::move(computed));
  }
  std::shared_ptr<Op> parsed = def->parse(spec);
  parsed->def = def;
  Values outputs = AddParsed(std::move(parsed), operands, complete);

  for (size_t i = 0; narrow != DType::kInvalid && i < outputs.size(); ++i) {
    const bool was_narrow = def->is_host ? i < declared.size() && declared[i] == narrow : true;
    if (was_narrow && outputs[i].dtype() == DType::kFloat32) outputs[i] = Cast(outputs[i], narrow);
  }
  return outputs;
}

Values Builder::AddParsed(std::shared_ptr<const Op> op, const Values& inputs, const Attrs& attrs) {
  const OpDef& def = *op->def;
  absl::InlinedVector<Operand, 6> operands;
  for (Value input : inputs) {
    const std::vector<Tensor>& partials = DraftOf(input).partials;
    operands.emplace_back(input.type(), input.constant(),
                          partials.empty() ? nullptr : &partials[input.index()]);
  }
  std::vector<TensorType> types;
  for (DType dtype : op->output_dtypes) types.push_back({dtype});
  const bool is_valid = op->Infer(operands, types).ok();
  for (TensorType& type : types) {
    if (!is_valid || type.shape.rank() > kMaxRank) type = {type.dtype};
  }

  std::vector<Tensor> partials;
  if (is_valid) {
    if (auto results = FoldConstants(*op, operands, types, options_.optimize, context_)) {
      Values constants;
      for (Tensor& result : *results) constants.push_back(Const(std::move(result)));
      return StandingFor(inputs, std::move(constants));
    }
    partials = FoldPartially(*op, operands, types, context_);
    if (partials.size() == 1 && IsWhollyKnown(partials[0])) return StandingFor(inputs, {Const(partials[0])});
    if (options_.optimize) {
      if (Values simpler = op->Simplify(inputs); !simpler.empty())
        return StandingFor(inputs, std::move(simpler));
    }
  }

  // An op without a registered name holds a closure, which attributes do not tell apart.
  const bool may_merge =
      options_.optimize && IsPure(def.traits.effect) && context_.environment().ops().Find(def.name) == &def;
  const size_t hash = may_merge ? HashOfNode(def.name, inputs, attrs) : 0;
  const Draft* node = nullptr;
  for (auto scope = open_.rbegin(); may_merge && node == nullptr && scope != open_.rend(); ++scope) {
    node = FindDuplicate(**scope, hash, def.name, inputs, attrs);
  }
  if (node == nullptr) {
    Scope* home = open_.back();
    // A loop-invariant node runs even if its loop never does.
    if (home->is_loop && may_merge && is_valid && CannotFail(def, inputs)) {
      const auto is_inside = [&](Value input) { return DraftOf(input).scope == home; };
      while (home->is_loop && std::none_of(inputs.begin(), inputs.end(), is_inside))
        home = open_[home->depth - 1];
    }
    Draft& draft = Append(*home,
                          {.op = def.name,
                           .attrs = attrs,
                           .outputs = std::move(types),
                           .effect = def.traits.effect,
                           .kernel = op},
                          inputs);
    draft.is_valid = is_valid;
    draft.partials = std::move(partials);
    if (may_merge) home->by_hash.emplace(hash, &draft);
    node = &draft;
  }

  Values outputs = OutputsOf(*node);
  for (size_t i = 0; i < node->partials.size(); ++i) {
    if (IsWhollyKnown(node->partials[i])) outputs[i] = StandingFor(inputs, {Const(node->partials[i])})[0];
  }
  return outputs;
}

void Builder::KeepErrors(Value value) {
  if (keeps_errors_ && value.constant() == nullptr) DraftOf(value).scope->checked.push_back(value);
}

Values Builder::StandingFor(const Values& inputs, Values results) {
  if (!keeps_errors_ || results.empty()) return results;
  Scope& scope = *DraftOf(results[0]).scope;
  Draft& result = scope.drafts[DraftOf(results[0]).id];
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Value input = inputs[i];
    if (input.constant() != nullptr || (i < result.inputs.size() && result.inputs[i] == input)) continue;
    // Unrelated nodes share a constant, and a node cannot depend on a body within its scope.
    if (results.size() > 1 || result.constant != nullptr || DraftOf(input).scope->depth > scope.depth) {
      KeepErrors(input);
    } else if (input != results[0]) {
      result.bypassed.push_back(input);
    }
  }
  return results;
}

}  // namespace runnel
