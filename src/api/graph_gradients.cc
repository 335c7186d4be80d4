// Gradients as nodes of a GraphDef. The nodes between the sources and the results become a function, and a
// SymbolicGradient node differentiates it, so TensorFlow can read the graph too.
#include <map>
#include <set>

#include "api/new_nodes.h"
#include "core/dtypes.h"
#include "frontends/tensorflow/import.h"
#include "frontends/tensorflow/source_body.h"
#include "ops/host/signature.h"
#include "runnel/graph_def.h"
#include "runnel/proto/graph.pb.h"

namespace runnel {
namespace {

class GradientWriter {
 public:
  GradientWriter(const SourceGraph& source, std::string prefix)
      : source_(source),
        nodes_(source.main_body().nodes()),
        prefix_(std::move(prefix)),
        function_(*added_.mutable_library()->add_function()) {
    std::string name;
    for (int number = 0; name.empty() || source.FindFunction(name) != nullptr; ++number)
      name = Cat("differentiated_", number);
    function_.mutable_signature()->set_name(name);
  }

  std::string Write(const std::vector<std::string>& ys, const std::vector<std::string>& xs,
                    const std::vector<std::string>& weights) {
    Require(weights.empty() || weights.size() == ys.size(), "there are ", weights.size(), " weights for ",
            ys.size(), " results");
    std::vector<Key> results, sources;
    for (const std::string& y : ys) results.push_back(Find(y));
    for (const std::string& x : xs) sources.push_back(Find(x));
    FindInside({sources.begin(), sources.end()}, results);
    std::vector<size_t> places;
    places.reserve(sources.size());
    for (const Key& x : sources) places.push_back(AddSource(x));
    for (const int id : inside_) Copy(id);

    std::vector<std::string> seeds;
    std::vector<DType> seed_dtypes;
    for (const Key& y : results) {
      const DType dtype = seed_dtypes.emplace_back(DTypeOf(y));
      const std::string name = Cat("result_", seeds.size());
      AddArgument(name, dtype, *function_.mutable_signature()->add_output_arg());
      (*function_.mutable_ret())[name] = Inner(y);
      seeds.push_back(weights.empty()
                          ? AddOuter(Cat("ones_", seeds.size()), "OnesLike", {NameOf(y)}, {{"T", dtype}})
                          : weights[seeds.size()]);
    }
    std::vector<DType> all = dtypes_;
    all.insert(all.end(), seed_dtypes.begin(), seed_dtypes.end());
    arguments_.insert(arguments_.end(), seeds.begin(), seeds.end());
    const std::string call = AddOuter(
        "SymbolicGradient", "SymbolicGradient", arguments_,
        {{"Tin", all}, {"Tout", gradient_dtypes_}, {"f", SourceFunction{function_.signature().name()}}});
    for (size_t i = 0; i < places.size(); ++i)
      AddOuter(Cat("x_", i), "Identity", {Cat(call, ":", places[i])}, {{"T", gradient_dtypes_[places[i]]}});
    return added_.SerializeAsString();
  }

 private:
  using Key = std::pair<int, int>;  // A node and one of its outputs.

  Key Find(const std::string& tensor) const {
    const Edge edge = OrThrow(source_.main_body().FindTensor(tensor));
    return {edge.node, edge.index};
  }
  std::string NameOf(Key tensor) const { return Cat(nodes_[tensor.first].name, ":", tensor.second); }
  DType DTypeOf(Key tensor) const { return OrThrow(DeclaredType(source_, NameOf(tensor))).dtype; }

  // The nodes on a path from a source to a result, along tensors that can carry a derivative.
  void FindInside(const std::set<Key>& sources, const std::vector<Key>& results) {
    std::multimap<Key, int> readers;
    std::set<int> needed;
    std::vector<Key> pending = results;
    while (!pending.empty()) {
      const int id = pending.back().first;
      pending.pop_back();
      if (!needed.insert(id).second) continue;
      for (const Edge input : nodes_[id].inputs)
        readers.emplace(pending.emplace_back(input.node, input.index), id);
    }
    for (pending.assign(sources.begin(), sources.end()); !pending.empty();) {
      const Key tensor = pending.back();
      pending.pop_back();
      if (!(kDifferentiable | kHandles).contains(DTypeOf(tensor))) continue;
      for (auto [reader, end] = readers.equal_range(tensor); reader != end; ++reader) {
        const BodyNode& node = nodes_[reader->second];
        if (node.op.ends_with("Switch") || node.op.ends_with("Enter"))
          Throw(Unimplemented("node ", node.name,
                              ": a gradient through TF1 control flow cannot be added to a graph"));
        if (!inside_.insert(reader->second).second) continue;
        for (int output = OrThrow(OutputCount(source_, node.name)) - 1; output >= 0; --output)
          pending.emplace_back(reader->second, output);
      }
    }
  }

  static void AddArgument(const std::string& name, DType dtype, proto::OpDef::ArgDef& argument) {
    argument.set_name(name);
    argument.set_type(static_cast<proto::DataType>(dtype));
  }

  std::string AddInput(const std::string& outer, Key like) {
    const DType dtype = dtypes_.emplace_back(DTypeOf(like));
    const BodyNode& node = nodes_[like.first];
    gradient_dtypes_.push_back(
        node.op == "VarHandleOp" ? OrThrow(DTypeFromTensorFlow(AttrOf(*node.def, "dtype").type())) : dtype);
    std::string name = Cat("argument_", arguments_.size());
    AddArgument(name, dtype, *function_.mutable_signature()->add_input_arg());
    arguments_.push_back(outer);
    return name;
  }

  // One that depends on another source is computed inside, and a zero is added to it to differentiate by.
  size_t AddSource(Key x) {
    if (const auto [known, is_new] = places_.try_emplace(x, arguments_.size()); !is_new) return known->second;
    if (!inside_.contains(x.first)) {
      Inner(x);
      return places_[x];
    }
    const Attrs type = {{"T", DTypeOf(x)}};
    const std::string number = Cat(arguments_.size()), computed = Inner(x);
    const std::string zero = AddInput(AddOuter("zeros_" + number, "ZerosLike", {NameOf(x)}, type), x);
    Fill(*function_.add_node_def(), "moved_" + number, "AddV2", {computed, zero}, type);
    names_[x] = Cat("moved_", number, ":z:0");
    return places_[x];
  }

  // A tensor's name in the function.
  std::string Inner(Key tensor) {
    if (const auto known = names_.find(tensor); known != names_.end()) return known->second;
    if (!inside_.contains(tensor.first)) return names_[tensor] = AddInput(NameOf(tensor), tensor);
    const BodyNode& node = nodes_[tensor.first];
    int index = tensor.second;
    if (const proto::FunctionDef* callee = source_.FindFunction(node.op))
      return Cat("node_", tensor.first, ":", callee->signature().output_arg().at(index).name(), ":0");
    const OpSignature& signature = SignatureOf(node.op);
    for (const OpSignature::Argument& output : signature.outputs) {
      const auto count = static_cast<int>(Expand(output, signature, TypeAttrs(*node.def)).size());
      if (index < count) return Cat("node_", tensor.first, ":", output.name, ":", index);
      index -= count;
    }
    Throw(NotFound("there is no tensor ", NameOf(tensor)));
  }

  void Copy(int id) {
    proto::NodeDef copy = *nodes_[id].def;
    copy.set_name(Cat("node_", id));
    copy.clear_input();
    for (const Edge input : nodes_[id].inputs) copy.add_input(Inner({input.node, input.index}));
    *function_.add_node_def() = std::move(copy);
  }

  static void Fill(proto::NodeDef& node, const std::string& name, const char* op,
                   const std::vector<std::string>& inputs, const Attrs& attrs) {
    node.set_name(name);
    node.set_op(op);
    for (const std::string& input : inputs) node.add_input(input);
    AddAttrs(attrs, node);
  }

  std::string AddOuter(const std::string& name, const char* op, const std::vector<std::string>& inputs,
                       const Attrs& attrs) {
    Fill(*added_.add_node(), Cat(prefix_, "/", name), op, inputs, attrs);
    return Cat(prefix_, "/", name);
  }

  const SourceGraph& source_;
  const std::vector<BodyNode>& nodes_;
  const std::string prefix_;
  proto::GraphDef added_;
  proto::FunctionDef& function_;
  std::set<int> inside_;
  std::map<Key, std::string> names_;
  std::map<Key, size_t> places_;  // Of the sources among the arguments.
  std::vector<std::string> arguments_;
  std::vector<DType> dtypes_, gradient_dtypes_;
};

}  // namespace

absl::StatusOr<GraphDef> GraphDef::WithGradients(const std::string& prefix,
                                                 const std::vector<std::string>& ys,
                                                 const std::vector<std::string>& xs,
                                                 const std::vector<std::string>& weights) const {
  if (empty() || ys.empty() || xs.empty()) return Invalid("a gradient needs a result and a source");
  return Catching([&] { return Import(GradientWriter(*source_, prefix).Write(ys, xs, weights), {}); });
}

}  // namespace runnel
