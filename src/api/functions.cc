#include "runnel/functions.h"

#include <nlohmann/json.hpp>

#include "api/model_impl.h"
#include "formats/tensor_proto.h"
#include "frontends/tensorflow/source_body.h"
#include "runnel/graph_def.h"
#include "runnel/proto/python_functions.pb.h"

namespace runnel {
namespace {

proto::PythonFunctions PythonSideOf(const Model& model) {
  proto::PythonFunctions functions;
  if (!functions.ParseFromString(model.impl()->file().meta->object_graph_def().SerializeAsString()))
    functions.Clear();
  return functions;
}

// The parser bounds the depth.
nlohmann::json JsonOf(const proto::PythonValue& value) {
  using Json = nlohmann::json;
  using enum proto::PythonValue::KindCase;
  Json items = Json::array(), fields = Json::object();
  for (const auto& item : (value.has_list_value() ? value.list_value() : value.tuple_value()).values())
    items.push_back(JsonOf(item));
  for (const auto& pair :
       value.has_dict_value() ? value.dict_value().fields() : value.named_tuple_value().values()) {
    items.push_back(fields[pair.key()] = JsonOf(pair.value()));
  }
  const auto tagged = [](const char* tag, Json content) { return Json::object({{tag, std::move(content)}}); };
  switch (value.kind_case()) {
    case kNoneValue:
      return tagged("value", nullptr);
    case kFloat64Value:
      return tagged("value", value.float64_value());
    case kInt64Value:
      return tagged("value", value.int64_value());
    case kStringValue:
      return tagged("value", value.string_value());
    case kBoolValue:
      return tagged("value", value.bool_value());
    case kListValue:
      return tagged("list", items);
    case kTupleValue:
    case kNamedTupleValue:
      return tagged("tuple", items);
    case kDictValue:
      return tagged("dict", fields);
    case kTensorSpecValue: {
      const Shape shape = ShapeFromProto(value.tensor_spec_value().shape()).value_or(Shape::UnknownRank());
      return tagged(
          "tensor",
          {{"dtype", DTypeName(DTypeFromProto(value.tensor_spec_value().dtype()).value_or(DType::kInvalid))},
           {"shape", shape.has_rank() ? Json(std::vector<int64_t>(shape.begin(), shape.end())) : Json()}});
    }
    default:
      return Json::object();
  }
}

std::string TextOf(const nlohmann::json& json) {
  return json.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

// The graph's tensor for an object that a function captures. The signatures' calls show most of them.
absl::StatusOr<std::string> TensorOfObject(const Model& model, const proto::PythonFunctions& functions,
                                           int id) {
  const SourceGraph& source = *model.impl()->source();
  for (const proto::NodeDef& call : source.proto().node()) {
    const auto trace = functions.concrete_functions().find(AttrOf(call, "f").func().name());
    if (trace == functions.concrete_functions().end()) continue;
    const auto& captures = trace->second.bound_inputs();
    const auto position = AttrOf(call, "Tin").list().type_size() -
                          (captures.end() - std::find(captures.begin(), captures.end(), id));
    if (std::count(captures.begin(), captures.end(), id) > 0 && position >= 0 && position < call.input_size())
      return call.input(static_cast<int>(position));
  }
  const auto& objects = model.impl()->file().meta->object_graph_def().nodes();
  if (id >= 0 && id < objects.size()) {
    const std::string& name =
        objects[id].has_variable() ? objects[id].variable().name() : objects[id].constant().operation();
    // Variables may share a name, and then only the first has the node of that name.
    const auto has_name = [&](const proto::SavedObject& object) { return object.variable().name() == name; };
    if (source.FindNode(name) != nullptr && std::count_if(objects.begin(), objects.end(), has_name) <= 1)
      return name;
  }
  return Unimplemented("it uses object ", id,
                       ", which no signature uses; export the function as a signature");
}

absl::StatusOr<CompiledFunction> CompileTrace(const Model& model, const std::string& name,
                                              const RunOptions& run) {
  const proto::PythonFunctions functions = PythonSideOf(model);
  const auto trace = functions.concrete_functions().find(name);
  const proto::FunctionDef* function = model.impl()->source()->FindFunction(name);
  if (trace == functions.concrete_functions().end() || function == nullptr)
    return NotFound("the model has no such function");
  const auto& captures = trace->second.bound_inputs();
  const int given = function->signature().input_arg_size() - captures.size();
  if (given < 0) return Invalid("it captures more values than it takes");

  proto::GraphDef added;
  const auto add_attr = [](proto::NodeDef& node, const char* key) {
    proto::AttrEntry& entry = *node.add_attr();
    entry.set_key(key);
    return entry.mutable_value();
  };
  proto::NodeDef& call = *added.add_node();
  call.set_name("runnel_call");
  call.set_op("StatefulPartitionedCall");
  add_attr(call, "f")->mutable_func()->set_name(name);
  auto &takes = *add_attr(call, "Tin")->mutable_list(), &gives = *add_attr(call, "Tout")->mutable_list();
  Request request;
  for (const auto& argument : function->signature().input_arg()) {
    takes.add_type(argument.type());
    if (const int capture = call.input_size() - given; capture >= 0) {
      ASSIGN_OR_RETURN(*call.add_input(), TensorOfObject(model, functions, captures[capture]));
      continue;
    }
    proto::NodeDef& placeholder = *added.add_node();
    placeholder.set_name(request.feeds.emplace_back(Cat("runnel_call/", argument.name())));
    placeholder.set_op("Placeholder");
    add_attr(placeholder, "dtype")->set_type(argument.type());
    call.add_input(placeholder.name());
  }
  for (const auto& result : function->signature().output_arg()) {
    gives.add_type(result.type());
    request.fetches.push_back(Cat(call.name(), ":", request.fetches.size()));
  }
  if (request.fetches.empty()) request.targets = {call.name()};
  ASSIGN_OR_RETURN(const GraphDef whole, GraphDef(model).Import(added.SerializeAsString(), {}));
  const Model extended = whole.Extending(model);
  ASSIGN_OR_RETURN(const RequestInfo info, extended.Describe(request));
  ASSIGN_OR_RETURN(Plan plan, extended.Compile(request, run));
  return CompiledFunction{std::move(plan), info.may_keep_feeds};
}

}  // namespace

std::vector<SavedFunction> ListFunctions(const Model& model) {
  const proto::PythonFunctions functions = PythonSideOf(model);
  std::vector<SavedFunction> listed;
  if (functions.nodes().empty()) return listed;
  for (const proto::ObjectReference& child : functions.nodes(0).children()) {
    if (child.node_id() < 0 || child.node_id() >= functions.nodes_size()) continue;
    const auto& function = functions.nodes(child.node_id()).function();
    nlohmann::json parameters = nlohmann::json::object();
    for (const auto& pair : function.function_spec().fullargspec().named_tuple_value().values())
      parameters[pair.key()] = JsonOf(pair.value());
    for (const std::string& name : function.concrete_functions()) {
      const auto trace = functions.concrete_functions().find(name);
      if (trace == functions.concrete_functions().end()) continue;
      listed.push_back({child.local_name(), name, TextOf({{"dict", parameters}}),
                        function.function_spec().is_method(),
                        TextOf(JsonOf(trace->second.canonicalized_input_signature())),
                        TextOf(JsonOf(trace->second.output_signature()))});
    }
  }
  return listed;
}

absl::StatusOr<CompiledFunction> CompileFunction(const Model& model, const std::string& trace,
                                                 const RunOptions& run) {
  absl::StatusOr<CompiledFunction> plan = Catching([&] { return CompileTrace(model, trace, run); });
  return plan.ok() ? plan : Within(Cat("function ", trace), plan.status());
}

}  // namespace runnel
