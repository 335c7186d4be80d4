#include "graph/builder.h"

#include <algorithm>

#include "absl/cleanup/cleanup.h"
#include "absl/hash/hash.h"
#include "core/environment.h"
#include "core/limits.h"
#include "core/status.h"
#include "core/subnormals.h"
#include "graph/core_ops.h"
#include "graph/failures.h"
#include "graph/folding.h"
#include "graph/registry.h"
#include "graph/scope.h"
#include "graph/types.h"
#include "graph/widening.h"

namespace runnel {
namespace {

size_t HashOfNode(const Op& op, const Values& inputs) {
  size_t hash = op.Hash();
  for (Value input : inputs) hash = absl::HashOf(hash, &input.type());
  return hash;
}

const PendingNode* FindDuplicate(const Scope& scope, size_t hash, const Op& op, const Values& inputs) {
  // Many nodes that differ only in parameters share a hash, and comparing with all would be quadratic.
  constexpr int kMostCompared = 16;
  const auto latest = scope.by_hash.find(hash);
  const PendingNode* other = latest == scope.by_hash.end() ? nullptr : latest->second;
  for (int compared = 0; other != nullptr && compared < kMostCompared; other = other->same_hash, ++compared) {
    if (other->inputs == inputs && other->node.op == op) return other;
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
  return Catching([&]() -> absl::StatusOr<std::shared_ptr<const Graph>> {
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
}

Builder::Builder(Context& context, const BuildOptions& options)
    : context_(context), options_(options), origin_(std::make_shared<Origin>()) {}

Builder::~Builder() = default;

Values Builder::OutputsOf(const PendingNode& entry) {
  Values outputs;
  outputs.reserve(entry.node.outputs.size());
  for (size_t i = 0; i < entry.node.outputs.size(); ++i)
    outputs.push_back(Value(&entry, static_cast<int>(i)));
  return outputs;
}

bool Builder::IsOuter(Value value) const { return NodeOf(value).scope != open_.back(); }

void Builder::CountNode() {
  const int64_t limit = context_.environment().options().max_nodes;
  if (++node_count_ > limit)
    Throw(Exhausted("the graph grows past ", limit, " nodes; see the option max_nodes"));
}

PendingNode& Builder::Append(Scope& scope, Node node, const Values& inputs) {
  CountNode();
  node.origin = origin_;
  scope.entries.push_back({this, &scope, static_cast<int>(scope.entries.size()), std::move(node), inputs});
  return scope.entries.back();
}

Value Builder::Arg(const TensorType& type) {
  ++open_.back()->arg_count;
  return {&Append(*open_.back(), {.op = OpId::kArg, .outputs = {type}}, {}), 0};
}

Value Builder::Const(Tensor value) {
  Scope& outermost = *open_.front();
  TensorType type = TypeOf(value);
  const Op op = op::Const{std::move(value)};
  const size_t hash = op.Hash();
  if (const PendingNode* same = FindDuplicate(outermost, hash, op, {})) return {same, 0};
  PendingNode& entry = Append(outermost, {.op = op, .outputs = {std::move(type)}}, {});
  entry.constant = &op.As<op::Const>()->value;
  entry.same_hash = std::exchange(outermost.by_hash[hash], &entry);
  return {&entry, 0};
}

std::shared_ptr<const OpKernel> Builder::MakeKernel(const Op& op, std::vector<DType> inputs,
                                                    const std::vector<DType>* declared_outputs) const {
  const OpRegistry& ops = context_.environment().ops();
  const OpDef& def = op == OpId::kHost ? ops.FindHost(op.name())->def : ops.Find(op.id());
  if (def.parse == nullptr) Throw(Internal("a node of ", op.name(), " cannot be added by itself"));
  NodeSpec spec(op, origin_->name, std::move(inputs));
  if (declared_outputs != nullptr) spec.set_signature_outputs(*declared_outputs);
  std::shared_ptr<OpKernel> kernel = def.parse(spec);
  kernel->has_gradient = def.has_gradient;
  return kernel;
}

Values Builder::Add(const Op& op, const Values& inputs) {
  if (!op.is_complete()) Throw(Internal(op.name(), " needs its parameters"));
  if (const auto* host = op.As<op::Host>()) return AddHost(host->name, inputs, host->attrs);
  const std::vector<DType> dtypes = DTypesOf(inputs), wide = WideDTypes(op, dtypes);
  std::shared_ptr<const OpKernel> kernel = MakeKernel(op, wide);
  if (wide != dtypes) kernel = std::make_shared<WideningKernel>(*this, op, std::move(kernel), dtypes);
  return AddNode(op, std::move(kernel), inputs);
}

Values Builder::AddHost(std::string_view name, const Values& inputs, const Attrs& attrs) {
  const HostDef* def = context_.environment().ops().FindHost(name);
  if (def == nullptr) Throw(Unimplemented("Runnel has no op ", name));
  if (!def->has_signature) return AddHost(op::Host{def->name, attrs, def->traits}, inputs, std::nullopt);
  Frontend::HostNode node = context_.environment().ops().frontend().Complete(name, inputs, attrs);
  return AddHost(op::Host{def->name, node.attrs, def->traits}, inputs, std::move(node.outputs));
}

Values Builder::Lower(std::string_view op, const Values& inputs, const Attrs& attrs) {
  const absl::Cleanup leave = [this] { --lowering_depth_; };
  if (++lowering_depth_ > kMaxNesting) Throw(Exhausted("functions nest deeper than ", kMaxNesting));
  CountNode();
  return context_.environment().ops().frontend().Lower(*this, op, inputs, attrs);
}

// No device takes a host op, so one that widens does so at once.
Values Builder::AddHost(const Op& op, const Values& inputs,
                        std::optional<std::vector<DType>> declared_outputs) {
  Values operands = inputs;
  DType narrow = DType::kInvalid;
  for (Value& operand : operands) {
    if (!op.traits().widens || !kHalves.contains(operand.dtype())) continue;
    narrow = operand.dtype();
    operand = Cast(operand, DType::kFloat32);
  }
  std::vector<DType> computed = declared_outputs.value_or(std::vector<DType>());
  std::replace(computed.begin(), computed.end(), narrow, DType::kFloat32);
  Values outputs =
      AddNode(op, MakeKernel(op, DTypesOf(operands), declared_outputs ? &computed : nullptr), operands);
  for (size_t i = 0; narrow != DType::kInvalid && i < outputs.size(); ++i) {
    const bool was_narrow = !declared_outputs || (i < computed.size() && (*declared_outputs)[i] == narrow);
    if (was_narrow && outputs[i].dtype() == DType::kFloat32) outputs[i] = Cast(outputs[i], narrow);
  }
  return outputs;
}

Values Builder::AddNode(const Op& op, std::shared_ptr<const OpKernel> kernel, const Values& inputs,
                        Effect effect) {
  absl::InlinedVector<Operand, 6> operands;
  for (Value input : inputs) {
    const std::vector<Tensor>& partials = NodeOf(input).partials;
    operands.emplace_back(input.type(), input.constant(),
                          partials.empty() ? nullptr : &partials[input.index()]);
  }
  std::vector<TensorType> types;
  for (DType dtype : kernel->output_dtypes) types.push_back({dtype});
  const bool is_valid = kernel->Infer(operands, types).ok();
  for (TensorType& type : types) {
    if (!is_valid || type.shape.rank() > kMaxRank) type = {type.dtype};
  }

  std::vector<Tensor> partials;
  if (is_valid) {
    if (auto results = IsPure(effect) ? FoldConstants(*kernel, operands, types, options_.optimize, context_)
                                      : std::nullopt) {
      Values constants;
      for (Tensor& result : *results) constants.push_back(Const(std::move(result)));
      return StandingFor(inputs, std::move(constants));
    }
    partials = FoldPartially(op, *kernel, operands, types, context_);
    if (partials.size() == 1 && IsWhollyKnown(partials[0])) return StandingFor(inputs, {Const(partials[0])});
    if (options_.optimize) {
      if (Values simpler = kernel->Simplify(inputs); !simpler.empty())
        return StandingFor(inputs, std::move(simpler));
    }
  }

  const bool may_merge = options_.optimize && IsPure(effect) && !op.traits().unique;
  const size_t hash = may_merge ? HashOfNode(op, inputs) : 0;
  const PendingNode* node = nullptr;
  for (auto scope = open_.rbegin(); may_merge && node == nullptr && scope != open_.rend(); ++scope) {
    node = FindDuplicate(**scope, hash, op, inputs);
  }
  if (node == nullptr) {
    Scope* home = open_.back();
    // A loop-invariant node runs even if its loop never does.
    if (home->is_loop && may_merge && is_valid && CannotFail(op, inputs)) {
      const auto is_inside = [&](Value input) { return NodeOf(input).scope == home; };
      while (home->is_loop && std::none_of(inputs.begin(), inputs.end(), is_inside))
        home = open_[home->depth - 1];
    }
    PendingNode& entry =
        Append(*home, {.op = op, .outputs = std::move(types), .effect = effect, .kernel = std::move(kernel)},
               inputs);
    entry.is_valid = is_valid;
    entry.partials = std::move(partials);
    if (may_merge) entry.same_hash = std::exchange(home->by_hash[hash], &entry);
    node = &entry;
  }

  Values outputs = OutputsOf(*node);
  for (size_t i = 0; i < node->partials.size(); ++i) {
    if (IsWhollyKnown(node->partials[i])) outputs[i] = StandingFor(inputs, {Const(node->partials[i])})[0];
  }
  return outputs;
}

void Builder::KeepErrors(Value value) {
  if (keeps_errors_ && value.constant() == nullptr) NodeOf(value).scope->checked.push_back(value);
}

Values Builder::StandingFor(const Values& inputs, Values results) {
  if (!keeps_errors_ || results.empty()) return results;
  Scope& scope = *NodeOf(results[0]).scope;
  PendingNode& result = scope.entries[NodeOf(results[0]).id];
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Value input = inputs[i];
    if (input.constant() != nullptr || (i < result.inputs.size() && result.inputs[i] == input)) continue;
    // Unrelated nodes share a constant, and a node cannot depend on a body within its scope.
    if (results.size() > 1 || result.constant != nullptr || NodeOf(input).scope->depth > scope.depth) {
      KeepErrors(input);
    } else if (input != results[0]) {
      result.bypassed.push_back(input);
    }
  }
  return results;
}

}  // namespace runnel
