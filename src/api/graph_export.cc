#include <re2/re2.h>

#include <set>

#include "api/new_nodes.h"
#include "api/plan_impl.h"
#include "api/sessions.h"
#include "api/trace.h"
#include "ops/host/signature.h"
#include "runnel/graph_def.h"
#include "runnel/proto/graph.pb.h"

namespace runnel {
namespace {

class GraphWriter final : public Trace::Listener {
 public:
  // `reserved` are the names of the inputs and outputs.
  explicit GraphWriter(std::span<const std::string> reserved) {
    for (const std::string& name : reserved) {
      Require(RE2::FullMatch(name, "[A-Za-z0-9.][A-Za-z0-9_./>-]*"), "TensorFlow allows no node the name \"",
              name, '"');
      Require(taken_.insert(name).second, "two inputs or outputs are named ", name);
    }
    graph_.mutable_versions()->set_producer(kProducerVersion);
  }

  void AddInput(const TensorInfo& input, const Symbol& symbol) {
    AddNode(input.name, "Placeholder", {}, {{"dtype", input.dtype}, {"shape", input.shape}});
    tensors_[Trace::IndexOf(symbol)] = input.name;
  }
  void AddOutput(const std::string& name, const Symbol& symbol) {
    AddNode(name, "Identity", {&symbol, 1}, {{"T", symbol.dtype()}});
  }

  void OnOp(std::string_view op, std::span<const Symbol> inputs, const Attrs& attrs,
            std::span<const Symbol> outputs) override {
    std::string name;
    while (name.empty() || !taken_.insert(name).second) name = Cat(op, '_', ++counter_);
    const bool is_constant = inputs.empty();
    AddNode(
        name, op, inputs,
        is_constant
            ? attrs
            : Bind(SignatureOf(op), attrs, Trace::Of(inputs[0]).ValuesOf(inputs), /*is_kernel=*/false).attrs);
    for (size_t i = 0; i < outputs.size(); ++i) tensors_[Trace::IndexOf(outputs[i])] = Cat(name, ':', i);
  }
  void OnAlias(const Symbol& original, const Symbol& alias) override {
    tensors_[Trace::IndexOf(alias)] = TensorOf(original);
  }

  absl::StatusOr<std::string> Serialize() const {
    if (graph_.ByteSizeLong() > INT32_MAX) return Exhausted("a GraphDef cannot hold more than 2 GB");
    return graph_.SerializeAsString();
  }

 private:
  std::string TensorOf(const Symbol& symbol) const {
    const auto found = tensors_.find(Trace::IndexOf(symbol));
    if (found == tensors_.end()) Throw(Unimplemented("a function that calls a plan cannot be saved"));
    return found->second;
  }

  void AddNode(const std::string& name, std::string_view op, std::span<const Symbol> inputs,
               const Attrs& attrs) {
    proto::NodeDef& node = *graph_.add_node();
    node.set_name(name);
    node.set_op(std::string(op));
    for (const Symbol& input : inputs) node.add_input(TensorOf(input));
    AddAttrs(attrs, node);
  }

  proto::GraphDef graph_;
  std::set<std::string> taken_;
  std::map<size_t, std::string> tensors_;  // By a symbol's index.
  int64_t counter_ = 0;
};

}  // namespace

absl::StatusOr<std::string> ToGraphDef(GraphFunction function, const std::vector<TensorInfo>& inputs,
                                       const std::vector<std::string>& outputs) {
  return Catching([&]() -> absl::StatusOr<std::string> {
    if (inputs.empty()) return Invalid("the function needs an input");
    std::vector<std::string> names = outputs;
    std::vector<TensorType> types;
    for (const TensorInfo& input : inputs) {
      if (input.dtype == DType::kInvalid) return Invalid("input ", input.name, " needs a dtype");
      names.push_back(input.name);
      types.push_back({input.dtype, input.shape});
    }
    std::optional<GraphWriter> writer;
    const GraphFunction recorded(GraphFunction::Body([&](std::span<const Symbol> args) {
      Trace::Of(args[0]).set_listener(&writer.emplace(names));
      for (size_t i = 0; i < args.size(); ++i) writer->AddInput(inputs[i], args[i]);
      std::vector<Symbol> results = function.body()(args);
      Require(results.size() == outputs.size(), "the function gives ", results.size(), " results, but ",
              outputs.size(), " are named");
      for (size_t i = 0; i < results.size(); ++i) writer->AddOutput(outputs[i], results[i]);
      return results;
    }));
    ASSIGN_OR_RETURN(const std::shared_ptr<Session> session, NewSession({.threads = 1}));
    Context context(session->environment());
    RETURN_IF_ERROR(BuildGraph(context, types, Trace::RecipeOf(recorded), {.optimize = false}).status());
    return writer->Serialize();
  });
}

}  // namespace runnel
