#include "runnel/extend/custom_op.h"

#include <re2/re2.h>

#include <algorithm>

#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "api/sessions.h"
#include "api/trace.h"
#include "core/append_only_list.h"
#include "core/environment.h"
#include "executor/plugins.h"
#include "frontends/tensorflow/lowering.h"
#include "ops/state/table.h"

namespace runnel {
namespace {

constexpr const char* kNodeName = "_node";

struct HeldResource final : Object {
  static constexpr std::string_view kKind = "a custom op's resource";
  std::string_view kind() const override { return kKind; }

  std::shared_ptr<Resource> resource;
};

struct Registered {
  CustomOp op;
  HostDef def;
  std::string inputs;  // What the signature's names point into.
  std::string outputs;
};

// Every custom op of the process, whichever sessions have it.
AppendOnlyList<std::unique_ptr<const Registered>>& CustomOps() {
  static auto* const kOps = new AppendOnlyList<std::unique_ptr<const Registered>>;
  return *kOps;
}

const Registered* FindCustomOp(std::string_view name) {
  const auto* found = CustomOps().Find([&](const auto& each) { return each->op.name == name; });
  return found == nullptr ? nullptr : found->get();
}

template <class Body>
auto CatchingExceptions(const Body& body) -> decltype(body()) {
  try {
    return body();
  } catch (const std::exception& error) {
    return absl::UnknownError(Cat("the op threw an exception: ", error.what()));
  }
}

// Plans trust the types of values, so whatever the user's code returns is checked.
class CustomNode final : public OpKernel {
 public:
  explicit CustomNode(const NodeSpec& node)
      : op_(FindCustomOp(node.op())->op), attrs_(node.attrs().With(kNodeName, std::string(node.name()))) {
    output_dtypes = node.outputs();
  }

  absl::Status Infer(Operands inputs, std::span<TensorType> outputs) const override {
    std::vector<Shape> shapes;
    for (const Operand& input : inputs) shapes.push_back(input.shape);
    return op_adaptor::Store(OutputShapes(shapes), outputs);
  }

  absl::Status Run(Context& context, std::span<Tensor> inputs, Outputs outputs) const override {
    std::vector<Shape> input_shapes;
    for (const Tensor& input : inputs) input_shapes.push_back(input.shape());
    ASSIGN_OR_RETURN(const std::vector<Shape> shapes, OutputShapes(input_shapes));
    for (size_t i = 0; i < outputs.size(); ++i) {
      outputs[i] = Tensor();
      if (!shapes[i].is_static()) continue;
      ASSIGN_OR_RETURN(outputs[i], context.Allocate(output_dtypes[i], shapes[i]));
    }
    RETURN_IF_ERROR(CatchingExceptions([&] { return op_.kernel(context, attrs_, inputs, outputs); }));
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (!outputs[i].has_value()) return Internal("the kernel did not set output ", i);
      if (outputs[i].dtype() == output_dtypes[i] && Compatible(outputs[i].shape(), shapes[i])) continue;
      return Internal("the kernel set output ", i, " to ", outputs[i].dtype(), outputs[i].shape(),
                      ", but the op declares ", output_dtypes[i], shapes[i]);
    }
    return absl::OkStatus();
  }

  Values Simplify(const Values& /*inputs*/) const override { return {}; }

  void Grad(Backward& backward) const override {
    const int64_t inputs = std::ssize(backward.inputs()), outputs = std::ssize(backward.outputs());
    Values known = backward.inputs();
    known.insert(known.end(), backward.outputs().begin(), backward.outputs().end());
    for (int i = 0; i < outputs; ++i) known.push_back(backward.cotangent(i));
    const GraphFunction rule(GraphFunction::Body([&](std::span<const Symbol> symbols) {
      const auto first_output = symbols.begin() + inputs, first_cotangent = first_output + outputs;
      return op_.gradient({.attrs = attrs_,
                           .inputs = {symbols.begin(), first_output},
                           .outputs = {first_output, first_cotangent},
                           .cotangents = {first_cotangent, symbols.end()}});
    }));
    const Values found = Trace::RecipeOf(rule)(known.front().builder(), known);
    Require(std::ssize(found) <= inputs, "the gradient gives ", found.size(), " cotangents for ", inputs,
            " inputs");
    for (int i = 0; i < std::ssize(found); ++i) {
      const Value input = backward.input(i);
      if (!backward.wants(i)) continue;
      Require(found[i].dtype() == input.dtype() && Compatible(found[i].shape(), input.shape()),
              "the gradient gives ", found[i].dtype(), found[i].shape(), " for input ", i, ", which is ",
              input.dtype(), input.shape());
      backward.Add(i, found[i]);
    }
  }

 private:
  absl::StatusOr<std::vector<Shape>> OutputShapes(std::span<const Shape> inputs) const {
    if (!op_.shape) return std::vector(output_dtypes.size(), Shape::UnknownRank());
    ASSIGN_OR_RETURN(std::vector<Shape> shapes,
                     CatchingExceptions([&] { return op_.shape(attrs_, inputs); }));
    if (shapes.size() == output_dtypes.size()) return shapes;
    return Internal("the op gives ", shapes.size(), " shapes for ", output_dtypes.size(), " outputs");
  }

  const CustomOp& op_;
  const Attrs attrs_;
};

// The arguments as signatures.inc would spell them.
absl::StatusOr<std::string> Spelled(const std::vector<std::string>& arguments) {
  std::vector<std::string> words;
  for (const std::string& argument : arguments) {
    std::string type;
    if (!RE2::FullMatch(argument, R"( *\w+ *: *(?:\w* *\* *)?(\w+) *)", &type)) {
      return Invalid("\"", argument, "\" is not NAME: TYPE");
    }
    if (type == "float" || type == "double" || type == "half") {
      return Invalid("\"", argument, "\" must spell its dtype as float16, float32 or float64");
    }
    words.push_back(absl::StrReplaceAll(argument, {{" ", ""}}));
  }
  return absl::StrJoin(words, " ");
}

absl::Status Register(CustomOp op) {
  if (op.name.empty() || !op.kernel) return Invalid("an op needs a name and a kernel");
  auto added = std::make_unique<Registered>();
  ASSIGN_OR_RETURN(added->inputs, Spelled(op.inputs));
  ASSIGN_OR_RETURN(added->outputs, Spelled(op.outputs));
  OpSignature signature = {ParseArguments(added->inputs), ParseArguments(added->outputs), op.defaults,
                           op.stateful};
  for (const auto* arguments : {&signature.inputs, &signature.outputs}) {
    for (const OpSignature::Argument& argument : *arguments)
      signature.is_stateful |= argument.dtype == DType::kResource;
  }
  added->def = {.name = op.name,
                .traits = {.effect = signature.is_stateful ? Effect::kWrites : Effect::kNone},
                .def = {.has_gradient = op.gradient != nullptr,
                        .parse = [](NodeSpec& node) -> std::shared_ptr<OpKernel> {
                          return std::make_shared<CustomNode>(node);
                        }}};
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  if (FindCustomOp(op.name) != nullptr || ProcessOps().FindHost(op.name) != nullptr ||
      FindLowering(ProcessOps(), op.name) != nullptr)
    return absl::AlreadyExistsError("there is an op of that name");
  AddSignature(op.name, std::move(signature));
  added->op = std::move(op);
  const HostDef& def = added->def;
  CustomOps().Add(std::move(added));
  if (!AddToLoadingPlugin(def)) ProcessOps().AddCustom(def);
  return absl::OkStatus();
}

}  // namespace

Resource::~Resource() = default;

absl::StatusOr<Tensor> FindOrCreateResource(Context& context, const Attrs& attrs,
                                            FunctionRef<std::shared_ptr<Resource>()> create) {
  const auto text = [&](const char* name) {
    return attrs.Get<std::string>(name) != nullptr ? *attrs.Get<std::string>(name) : "";
  };
  const std::string name =
      Cat(text("container"), "::", text("shared_name").empty() ? text(kNodeName) : text("shared_name"));
  State& state = context.environment().state();
  if (auto earlier = state.Find<HeldResource>(name)) return ResourceTensor(std::move(earlier));
  const auto held = std::make_shared<HeldResource>();
  held->resource = create();
  if (held->resource == nullptr) return Internal("the op made no resource");
  return ResourceTensor(state.FindOrCreate<HeldResource>(name, [&] { return held; }));
}

absl::StatusOr<std::shared_ptr<Resource>> ResourceOf(const Tensor& handle,
                                                     FunctionRef<bool(const Resource&)> is_wanted) {
  ASSIGN_OR_RETURN(const auto held, ObjectOf<HeldResource>(handle));
  if (!is_wanted(*held->resource)) return Invalid("the resource is of another kind");
  return held->resource;
}

absl::StatusOr<Tensor> FindInTable(Context& context, const Tensor& handle, const Tensor& keys,
                                   const Tensor& fallback) {
  ASSIGN_OR_RETURN(const auto table, ObjectOf<Table>(handle));
  return table->Find(context, keys, fallback);
}

absl::Status ExportTable(Context& context, const Tensor& handle, Tensor& keys, Tensor& values) {
  ASSIGN_OR_RETURN(const auto table, ObjectOf<Table>(handle));
  return table->Export(context, keys, values);
}

absl::Status RegisterOp(CustomOp op) {
  const std::string place = Cat("op ", op.name);
  return Within(place, Register(std::move(op)));
}

}  // namespace runnel
