#include "frontends/tensorflow/importer.h"

#include <algorithm>

#include "core/hash_map.h"
#include "formats/tensor_proto.h"
#include "frontends/tensorflow/gradient_overrides.h"
#include "frontends/tensorflow/import.h"
#include "graph/attr_reader.h"
#include "graph/core_ops.h"
#include "ops/host/attr_proto.h"
#include "ops/host/signature.h"
#include "passes/gradient/gradient.h"
#include "runnel/proto/graph.pb.h"

namespace runnel {

namespace {

using Kind = Step::Kind;

// A library may name a function's gradient, which takes its arguments and then its results' cotangents.
Values WithLibraryGradient(Builder& builder, const SourceFunction& function, const Values& args,
                           const Values& results) {
  for (const proto::GradientDef& named : SourceOf(function).proto().library().gradient()) {
    if (named.function_name() != function.name) continue;
    const SourceFunction gradient{named.gradient_func(), function.attrs, function.library};
    return builder.WithGradient(args, results, [gradient](Backward& backward) {
      Values operands = backward.inputs();
      for (size_t i = 0; i < backward.outputs().size(); ++i)
        operands.push_back(backward.cotangent(static_cast<int>(i)));
      const Values cotangents = ImportFunction(operands.front().builder(), gradient, operands);
      Require(cotangents.size() == backward.inputs().size(), "the gradient function ", gradient.name,
              " gives ", cotangents.size(), " results for ", backward.inputs().size(), " arguments");
      for (size_t i = 0; i < cotangents.size(); ++i) backward.Add(static_cast<int>(i), cotangents[i]);
    });
  }
  return results;
}

// The numbers below `count` that are not in `some`, in order.
std::vector<int64_t> AllBut(const std::vector<int>& some, size_t count) {
  const HashSet<int64_t> excluded(some.begin(), some.end());
  std::vector<int64_t> others;
  for (int64_t number = 0; number < static_cast<int64_t>(count); ++number) {
    if (!excluded.contains(number)) others.push_back(number);
  }
  return others;
}

bool IsCall(const Step& step) { return step.node != nullptr && step.node->op.ends_with("PartitionedCall"); }

}  // namespace

Values Import(Builder& builder, const SourceGraph& source, const Cut& cut, const Values& feeds) {
  Require(feeds.size() == cut.feeds.size(), "the request has ", cut.feeds.size(), " feeds, but got ",
          feeds.size());
  const SourceBody& body = source.main_body();
  return Importer(builder, source, body, OrThrow(body.Resolve(cut)), "", {}).Run(feeds);
}

Values ImportFunction(Builder& builder, const SourceFunction& function, const Values& args,
                      std::span<const int64_t> unread) {
  if (SourceOf(function).FindFunction(function.name) == nullptr && FindSignature(function.name) != nullptr) {
    return builder.Lower(function.name, args, function.attrs);
  }
  const std::string_view name = SourceOf(function).ImplementationOf(function.name);
  const SourceBody& body = *OrThrow(SourceOf(function).FunctionBody(name));
  const proto::FunctionDef& called = *SourceOf(function).FindFunction(function.name);
  Require(args.size() == body.call().feeds.size(), "function ", function.name, " takes ",
          body.call().feeds.size(), " arguments, but got ", args.size());
  const std::string& caller = builder.origin()->name;
  std::string prefix = (caller.empty() ? function.name : caller) + '/';
  const bool is_compiled = std::any_of(
      called.attr().begin(), called.attr().end(),
      [](const proto::AttrEntry& entry) { return entry.key() == kCompiledByXla && entry.value().b(); });
  Values results = Importer(builder, SourceOf(function), body, body.call(), std::move(prefix),
                            is_compiled ? function.attrs.With(kCompiledByXla, true) : function.attrs)
                       .Run(args, unread);
  // A function that was traced for a gradient gives more results, which only its own backward function reads.
  for (int i = static_cast<int>(results.size()); i < called.signature().output_arg_size(); ++i) {
    const DType dtype = OrThrow(DTypeFromProto(called.signature().output_arg(i).type()));
    results.push_back(builder.Fail(
        Unimplemented("the graph's gradient is that of ", function.name, ", but the CPU runs ", name),
        {dtype})[0]);
  }
  return WithLibraryGradient(builder, function, args, results);
}

Importer::Importer(Builder& builder, const SourceGraph& source, const SourceBody& body, const BodyCut& cut,
                   std::string prefix, Attrs bound)
    : builder_(builder),
      source_(source),
      body_(body),
      outline_(body, cut),
      prefix_(std::move(prefix)),
      bound_(std::move(bound)),
      outputs_(outline_.steps.size()),
      demands_(outline_.steps.size()) {}

Values Importer::Run(const Values& feeds, std::span<const int64_t> unread) {
  outputs_[outline_.feeds] = feeds;
  WatchOutputs(outline_.feeds);
  Evaluate(0, outline_.fetches, outline_.targets, unread);
  // A target of the request runs even if it is pure, so that it can fail.
  for (int target : prefix_.empty() ? outline_.targets : std::vector<int>()) {
    for (Value output : outputs_[target]) {
      if (output) builder_.Keep(output);
    }
  }
  Values results;
  for (Edge fetch : outline_.fetches) results.push_back(Fetch(fetch));
  return results;
}

Value Importer::Fetch(Edge edge) {
  const Step& step = outline_.steps[edge.node];
  const Value value = At(edge);
  if (step.node == nullptr) return value;
  const Builder::OriginScope origin(builder_, OriginOf(step));
  const Guard guard = outline_.GuardOf(edge);
  constexpr const char* kDead = "it has no value, as its branch was not taken";
  if (!value)
    Throw(AtNode(step.node->name, step.node->op, Invalid(guard.empty() ? "it has no output" : kDead)));
  if (!guard.empty()) Check(IsAlive(guard, {}), kDead);
  if (value.dtype() != DType::kResource) return value;
  const std::vector<DType> declared =
      DeclaredOutputs(*step.node->def, source_).value_or(std::vector<DType>());
  return edge.index < static_cast<int>(declared.size()) ? Dereference(value, declared[edge.index]) : value;
}

std::vector<int> Importer::Reach(int frame, const std::vector<Edge>& tensors, const std::vector<int>& targets,
                                 std::span<const int64_t> unread) {
  const int evaluation = ++evaluations_;
  std::vector<int> steps;
  bool is_needed = true;
  constexpr int kControl = -1;
  const auto visit = [&](Edge edge) {
    const Step& step = outline_.steps[edge.node];
    if (step.frame != frame || step.kind == Kind::kGiven) return;
    Demand& demand = demands_[edge.node];
    if (demand.evaluation != evaluation) {
      demand = {evaluation, is_needed};
      steps.push_back(edge.node);
    }
    if (!is_needed) return;
    demand.is_control |= edge.index == kControl;
    if (edge.index != kControl && IsCall(step)) demand.read.push_back(edge.index);
  };
  size_t next = 0;
  const auto spread = [&] {
    for (; next < steps.size(); ++next) {
      const Step& step = outline_.steps[steps[next]];
      for (Edge input : step.inputs) visit(input);
      for (int control : step.controls) visit({control, kControl});
    }
  };
  for (int64_t i = 0; i < std::ssize(tensors); ++i) {
    if (!std::binary_search(unread.begin(), unread.end(), i)) visit(tensors[i]);
  }
  for (int target : targets) visit({target, kControl});
  spread();
  is_needed = false;
  for (Edge tensor : tensors) visit(tensor);
  spread();
  return steps;
}

void Importer::Evaluate(int frame, const std::vector<Edge>& tensors, const std::vector<int>& targets,
                        std::span<const int64_t> unread) {
  std::vector<int> steps = Reach(frame, tensors, targets, unread);
  bool has_forks = false;
  for (int id : steps) {
    has_forks |= outline_.steps[id].kind == Kind::kSwitch;
    outputs_[id].clear();
  }
  std::sort(steps.begin(), steps.end(),
            [&](int a, int b) { return outline_.steps[a].rank < outline_.steps[b].rank; });

  Uses uses;
  if (has_forks) {
    for (int id : steps) {
      for (Edge read : Reads(outline_.steps[id])) uses[read.node].push_back({id, read.index});
    }
    for (Edge tensor : tensors) {
      uses[tensor.node].push_back({Use::kCaller, tensor.index});
      for (const SwitchArm& arm : outline_.GuardOf(tensor))
        uses[arm.choice.node].push_back({Use::kCaller, arm.choice.index});
    }
  }
  BuildGuarded(steps, {}, uses);
}

std::shared_ptr<const Origin> Importer::OriginOf(const Step& step) const {
  if (step.node == nullptr)
    return std::make_shared<Origin>(Origin{prefix_ + outline_.frames[step.inner_frame].name, "While"});
  return std::make_shared<Origin>(Origin{Cat(prefix_, step.node->name), std::string(step.node->op)});
}

Value Importer::At(Edge edge) const {
  const Values& outputs = outputs_[edge.node];
  if (outputs.empty()) return {};
  if (edge.index >= static_cast<int>(outputs.size())) {
    Throw(Invalid("node ", outline_.steps[edge.node].node->name, " has no output ", edge.index));
  }
  return outputs[edge.index];
}

Value Importer::PassedTo(const Step& consumer, Edge edge) const {
  const Value value = At(edge);
  if (!value || value.dtype() != DType::kResource || consumer.node->op.starts_with("Ref")) return value;
  return Dereference(value, AttrReader(TypeAttrs(*consumer.node->def)).GetOr("T", DType::kBool));
}

void Importer::BuildStep(int id) {
  const Step& step = outline_.steps[id];
  const Demand& demand = demands_[id];
  const Builder::OriginScope origin(builder_, OriginOf(step));
  const Builder::UnneededScope unneeded(builder_, !demand.is_needed);
  try {
    OrThrow(builder_.context().CheckInterrupt());
    Values inputs;
    inputs.reserve(step.inputs.size());
    for (Edge input : step.inputs) inputs.push_back(At(input));
    if (step.kind != Kind::kMerge && std::find(inputs.begin(), inputs.end(), Value()) != inputs.end()) {
      Require(!step.guard.empty(), "one of its inputs has no value");
      return;
    }
    switch (step.kind) {
      case Kind::kOp:
        outputs_[id] = BuildNode(step, demand, inputs);
        break;
      case Kind::kPass:
        outputs_[id].assign(step.inputs.size(), PassedTo(step, step.inputs[0]));
        break;
      case Kind::kSwitch:
        outputs_[id] = BuildSwitch(step);
        break;
      case Kind::kMerge:
        outputs_[id] = BuildMerge(step);
        break;
      default:
        outputs_[id] = BuildLoop(outline_.frames[step.inner_frame]);
    }
    // A control input runs for its errors too, but a call that is also read runs only as far as it is read.
    for (Value output : demand.is_control&& demand.read.empty() ? outputs_[id] : Values()) {
      if (output) builder_.KeepErrors(output);
    }
    WatchOutputs(id);
  } catch (const StatusError& error) {
    Throw(AtNode(builder_.origin()->name, builder_.origin()->op, error.status()));
  }
}

void Importer::WatchOutputs(int id) {
  const Values plain = outline_.steps[id].watched_outputs.empty() ? Values() : outputs_[id];
  for (int index : outline_.steps[id].watched_outputs) {
    // A variable is watched at its reads.
    if (At({id, index}) && plain[index].dtype() != DType::kResource)
      outputs_[id][index] = Watch(plain[index]);
  }
}

Values Importer::BuildNode(const Step& step, const Demand& demand, const Values& inputs) {
  const proto::NodeDef& node = *step.node->def;
  try {
    const Attrs bound = replication_.Bind(*step.node, bound_);
    Attrs attrs = replication_.WithCores(
        *step.node, OrThrow(AttrsFromProto(node, source_.shared_from_this(), bound, builder_.context())));
    if (const auto* outputs = attrs.Get<std::vector<DType>>("Tout");
        outputs != nullptr && !demand.read.empty())
      attrs = attrs.With(kUnreadOutputs, AllBut(demand.read, outputs->size()));
    if (source_.FindFunction(node.op()) == nullptr)
      return WithOverriddenGradient(body_, *step.node, attrs, inputs,
                                    builder_.Lower(node.op(), inputs, attrs));
    std::vector<DType> arguments;
    for (const auto& argument : source_.FindFunction(node.op())->signature().input_arg()) {
      const size_t i = arguments.size();
      const DType given = i < inputs.size() ? inputs[i].dtype() : DType::kInvalid;
      // Only a reference has another dtype than its argument, and the call reads it.
      const bool is_reference =
          given == DType::kResource && argument.type() != proto::DT_RESOURCE && inputs[i].type().contents;
      arguments.push_back(is_reference ? inputs[i].type().contents->dtype : given);
    }
    return builder_.Lower("PartitionedCall", inputs,
                          {{"f", SourceFunction{node.op(), attrs, source_.shared_from_this()}},
                           {"Tin", arguments},
                           {"Tout", OrThrow(DeclaredOutputs(node, source_))}});
  } catch (const StatusError& error) {
    // In a branch or a loop, a node is wrong only if it runs.
    const absl::StatusOr<std::vector<DType>> declared = DeclaredOutputs(node, source_);
    if (!builder_.in_body() || !absl::IsInvalidArgument(error.status()) || !declared.ok()) throw;
    return builder_.Fail(error.status(), *declared);
  }
}

Values Importer::BuildLoop(const Frame& frame) {
  const int frame_id = outline_.steps[frame.loop].inner_frame;
  for (int enter : frame.enters)
    outputs_[enter] = {PassedTo(outline_.steps[enter], outline_.steps[enter].inputs[0])};
  Values initial;
  std::vector<Edge> next;
  for (const Frame::Variable& variable : frame.variables) {
    initial.push_back(PassedTo(outline_.steps[variable.merge], {variable.enter, 0}));
    next.push_back({variable.next, 0});
  }
  const auto evaluate = [&](const Values& carried, bool goes_on, const std::vector<Edge>& tensors,
                            const std::vector<int>& targets) {
    for (size_t i = 0; i < carried.size(); ++i) outputs_[frame.variables[i].merge] = {carried[i]};
    outputs_[frame.loop_cond] = {builder_.Const(Tensor::Scalar(goes_on))};
    Evaluate(frame_id, tensors, targets);
    Values values;
    for (Edge tensor : tensors) {
      values.push_back(At(tensor));
      Require(static_cast<bool>(values.back()), "a value of the loop is in a branch that is never taken");
    }
    return values;
  };
  const Values last = builder_.While(
      initial,
      [&](const Values& carried) {
        const Values goes_on =
            evaluate(carried, true, {frame.condition}, outline_.steps[frame.loop_cond].controls);
        return Dereference(goes_on.front(), DType::kBool);
      },
      [&](const Values& carried) {
        Values values = evaluate(carried, true, next, {});
        for (size_t i = 0; i < values.size(); ++i)
          values[i] = PassedTo(outline_.steps[frame.variables[i].merge], next[i]);
        return values;
      });
  return evaluate(last, false, frame.exits, {});
}

Values SourceGraph::Call(Builder& builder, const SourceFunction& function, const Values& args) const {
  return ImportFunction(builder, function, args);
}

}  // namespace runnel
