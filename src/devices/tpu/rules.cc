#include "devices/tpu/rules.h"

#include <algorithm>
#include <set>

namespace runnel::tpu {
namespace {

// Larger constants are parameters, so that they stay out of the program's text.
constexpr int64_t kLargestLiteral = 64;

// Sizes are int32 on the device.
bool FitsDevice(const Shape& shape) {
  double elements = 1;
  for (const int64_t size : shape) elements *= static_cast<double>(std::max<int64_t>(size, 1));
  return elements <= INT32_MAX;
}

Ints IntsOf(const Tensor* tensor) {
  Ints values;
  const auto read = [&]<class... T>(T...) {
    ((tensor->dtype() == kDTypeOf<T> ? values.assign(tensor->data<T>(), tensor->data<T>() + tensor->size())
                                     : void()),
     ...);
  };
  read(int8_t{}, int16_t{}, int32_t{}, int64_t{}, uint8_t{}, uint16_t{}, uint32_t{}, uint64_t{});
  return values;
}

Value LowerConst(Emitter& emit, const Tensor& tensor) {
  Value value{"", tensor.dtype(), tensor.shape()};
  if (kDeviceTypes.contains(tensor.dtype()))
    value =
        tensor.size() <= kLargestLiteral ? emit.Literal(tensor) : emit.Parameter(value.type(), {{tensor}});
  value.constant = &tensor;
  return value;
}

Value LowerReplicatedInput(Emitter& emit, const Graph& graph, const Node& node) {
  std::vector<Module::Source> sources;
  for (const Edge input : node.inputs) {
    const Tensor* constant = graph.constant(input);
    sources.push_back(constant != nullptr ? Module::Source{*constant} : Module::Source{{}, input.node});
  }
  return emit.Parameter(node.outputs[0], std::move(sources));
}

// Applies a rule to the dtypes that the op computes in. A product of bfloat16 alone stays narrow, since that
// is what a TPU multiplies.
Values LowerWidened(Emitter& emit, const Rule& rule, const Node& node, Values inputs) {
  if (node.op.traits().product) {
    const DType accumulator = node.outputs[0].dtype;
    for (int i = 0; i < std::ssize(inputs); ++i) {
      const bool is_factor = std::count(rule.deciding.begin(), rule.deciding.end(), i) == 0;
      if (is_factor && inputs[i].dtype != DType::kBFloat16) inputs[i] = emit.Convert(inputs[i], accumulator);
    }
  }
  const auto is_narrow = [](const Value& input) { return kHalves.contains(input.dtype); };
  if (!node.op.traits().widens || std::none_of(inputs.begin(), inputs.end(), is_narrow))
    return rule.lower({emit, node, std::move(inputs)});
  for (Value& input : inputs) {
    if (is_narrow(input)) input = emit.Convert(input, DType::kFloat32);
  }
  Node wide = node;
  for (TensorType& output : wide.outputs) {
    if (kHalves.contains(output.dtype)) output.dtype = DType::kFloat32;
  }
  Values outputs = rule.lower({emit, wide, std::move(inputs)});
  for (size_t i = 0; i < outputs.size(); ++i) outputs[i] = emit.Convert(outputs[i], node.outputs[i].dtype);
  return outputs;
}

// Arguments and constants are made when they are first read, as many only decide shapes or word an error.
Values LowerNodes(Emitter& emit, const Graph& graph, const Values& args) {
  std::vector<Values> values(graph.nodes.size());
  for (size_t i = 0; i < args.size(); ++i) values[i] = {args[i]};
  const auto read = [&](const std::vector<Edge>& edges) {
    Values found;
    for (const Edge edge : edges) {
      Values& outputs = values[edge.node];
      const TensorType& type = graph.type(edge);
      if (outputs.empty() && type.dtype == DType::kResource) {
        outputs = {LowerHandle(emit, graph, edge)};
      } else if (outputs.empty() && edge.node >= graph.arg_count) {
        outputs = {LowerConst(emit, *graph.constant(edge))};
      } else if (outputs.empty()) {
        outputs = {kDeviceTypes.contains(type.dtype) ? emit.Parameter(type, {{{}, edge.node}})
                                                     : Value{"", type.dtype, type.shape}};
      }
      found.push_back(outputs[edge.index]);
    }
    return found;
  };
  for (size_t id = graph.arg_count; id < graph.nodes.size(); ++id) {
    const Node& node = graph.nodes[id];
    if (node.op == OpId::kReplicatedInput) {
      if (node.outputs[0].dtype != DType::kResource) values[id] = {LowerReplicatedInput(emit, graph, node)};
    } else if (node.op != OpId::kConst) {
      values[id] = LowerNode(emit, node, read(node.inputs));
    }
  }
  return read(graph.results);
}

}  // namespace

int Resolved(int64_t axis, int rank) { return static_cast<int>(axis < 0 ? axis + rank : axis); }

Ints Resolved(const Ints& axes, int rank) {
  std::set<int64_t> distinct;
  for (const int64_t axis : axes) distinct.insert(Resolved(axis, rank));
  return {distinct.begin(), distinct.end()};
}

Ints Site::ConstantInts(int input) const {
  Need(inputs[input].constant != nullptr, "its input ", input, " decides a shape, and is not a constant");
  return IntsOf(inputs[input].constant);
}

void Site::Check(const Value& holds, std::string_view cause) const {
  emit.Check(holds, node.origin ? Cat(node.origin->name, " (", node.origin->op, "): ", cause) : Cat(cause));
}

Value Site::CheckedIndex(const Value& index, int64_t count) const {
  const Ints known = index.constant != nullptr ? IntsOf(index.constant) : Ints{-1};
  if (std::all_of(known.begin(), known.end(), [&](int64_t each) { return each >= 0 && each < count; }))
    return emit.Convert(index, DType::kInt32);
  const Value wide = ElementSize(index.dtype) < 4 ? emit.Convert(index, DType::kInt32) : index;
  const Value is_natural = emit.Compare("GE", wide, emit.Like(wide, 0));
  Check(emit.Map("and", {is_natural, emit.Compare("LT", wide, emit.Like(wide, count))}),
        Cat("an index is not in [0, ", count, ")"));
  return emit.Convert(wide, DType::kInt32);
}

const Rule* Rules::Find(OpId op) const {
  const auto found = rules_.find(op);
  return found == rules_.end() ? nullptr : &found->second;
}

const Rules& AllRules() {
  static const Rules* const kRules = [] {
    auto* rules = new Rules;
    AddArrayRules(*rules);
    AddControlRules(*rules);
    AddElementwiseRules(*rules);
    AddNetworkRules(*rules);
    AddReductionRules(*rules);
    AddStateRules(*rules);
    return rules;
  }();
  return *kRules;
}

TensorType BufferType(const TensorType& type) {
  if (type.dtype != DType::kVariant || type.contents == nullptr) return type;
  TensorType buffer{type.contents->dtype, type.contents->shape};
  const TensorType* items = type.contents->contents.get();
  if (buffer.shape.is_static() || items == nullptr || items->dtype == DType::kInvalid) return buffer;
  if (items->shape.has_rank() && items->shape.rank() == buffer.shape.rank() - 1) {
    for (int i = 0; i < items->shape.rank(); ++i)
      buffer.shape[i + 1] = std::max(buffer.shape[i + 1], items->shape[i]);
  }
  return buffer;
}

bool IsBlankList(const TensorType& type) {
  if (type.dtype != DType::kVariant || type.contents == nullptr) return false;
  const TensorType& stacked = *type.contents;
  return stacked.contents != nullptr && stacked.contents->dtype == DType::kInvalid &&
         stacked.shape.rank() > 0 && stacked.shape[0] != Shape::kUnknown && !stacked.shape.is_static();
}

Values LowerNode(Emitter& emit, const Node& node, Values inputs) {
  const Rule* rule = AllRules().Find(node.op.id());
  for (const Value& input : inputs) Need(FitsDevice(input.shape), "its input is too large");
  bool is_empty = !node.outputs.empty() && !rule->runs_when_empty;
  for (const TensorType& output : node.outputs) {
    const TensorType buffer = BufferType(output);
    Need(buffer.shape.is_static() || IsBlankList(output),
         "its shape depends on values, or its inputs do not fit");
    Need(FitsDevice(buffer.shape), "its output is too large");
    is_empty &= output.shape.num_elements() == 0;
  }
  Values outputs;
  if (is_empty) {
    for (const TensorType& output : node.outputs) outputs.push_back(emit.Fill(0, output));
    return outputs;
  }
  outputs = LowerWidened(emit, *rule, node, std::move(inputs));
  for (size_t i = 0; i < outputs.size(); ++i) {
    Need(outputs[i].type() == BufferType(node.outputs[i]), "StableHLO would give it the shape ",
         outputs[i].shape);
  }
  return outputs;
}

Values LowerBody(Emitter& emit, const Graph& body, const Values& args) {
  for (const Node& node : body.nodes)
    Need(node.op != OpId::kReplicatedInput && node.op != OpId::kReplicatedOutput,
         "it holds a replicated computation");
  return LowerNodes(emit, body, args);
}

Module LowerGraph(const Graph& graph, int replicas, const std::string& precision, Context& context) {
  Emitter emit(precision, context);
  const Values values = LowerNodes(emit, graph, {});
  Values outputs;
  std::map<std::string, int> positions;
  std::vector<Module::Result> results;
  for (size_t i = 0; i < values.size(); ++i) {
    const auto [position, is_new] = positions.try_emplace(values[i].name, outputs.size());
    if (is_new) outputs.push_back(values[i]);
    const Edge edge = graph.results[i];
    results.push_back({position->second,
                       graph.nodes[edge.node].op == OpId::kReplicatedOutput ? edge.index : 0,
                       values[i].type()});
  }
  Module module = std::move(emit).Finish(std::move(outputs));
  module.results = std::move(results);
  module.replicas = replicas;
  for (const Node& node : graph.nodes) {
    const auto* output = node.As<op::ReplicatedOutput>();
    if (output == nullptr || output->cores.empty()) continue;
    Need(module.cores.empty() || module.cores == output->cores,
         "its computations have different device assignments");
    module.cores = output->cores;
  }
  for (const Module::Variable& variable : module.variables)
    Need(std::ssize(variable.handles) == replicas, "its replicas share a variable");
  return module;
}

}  // namespace runnel::tpu
