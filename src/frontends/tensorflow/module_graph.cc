#include "frontends/tensorflow/module_graph.h"

#include <algorithm>
#include <set>

#include "absl/strings/ascii.h"
#include "core/status.h"
#include "frontends/stablehlo/import.h"
#include "frontends/stablehlo/site.h"
#include "ops/host/attr_proto.h"
#include "runnel/proto/meta_graph.pb.h"

namespace runnel {
namespace {

// JAX names a leaf by its path, as in params['dense'][0], which becomes params.dense.0.
std::string KeyFor(std::string_view path, std::string fallback, std::set<std::string>& taken) {
  constexpr size_t kLongestKey = 200;
  std::string key;
  bool ends_word = false;
  for (const char letter : path.substr(0, kLongestKey)) {
    const bool is_separator = !absl::ascii_isalnum(letter) && letter != '_';
    if (!is_separator) key += Cat(ends_word && !key.empty() ? "." : "", std::string_view(&letter, 1));
    ends_word = is_separator;
  }
  if (key.empty() || absl::ascii_isdigit(key[0]) || taken.contains(key)) key = std::move(fallback);
  while (!taken.insert(key).second) key += '_';
  return key;
}

// With open sizes or several platforms, `main` only passes its arguments on to the function that names them.
std::string_view ArgumentPath(const stablehlo::Module& module, int argument) {
  const stablehlo::Region& main = module.Function("main");
  if (const std::string_view own = module.NameAt(main.argument_locations[argument]); !own.empty()) return own;
  for (const stablehlo::Operation& operation : main.operations) {
    if (operation.name != "call" || stablehlo::TargetOf(module, operation) != "_wrapped_jax_export_main")
      continue;
    const std::vector<int>& locations = stablehlo::CalleeOf(module, operation)->argument_locations;
    const std::vector<int>& operands = operation.operands;
    const size_t position =
        std::find(operands.begin(), operands.end(), main.first_argument + argument) - operands.begin();
    return position < std::min(operands.size(), locations.size()) ? module.NameAt(locations[position]) : "";
  }
  return {};
}

std::string_view ResultPath(const stablehlo::Module& module, size_t result) {
  const stablehlo::Attribute* all = module.Find(*module.functions.at("main"), "res_attrs");
  if (all == nullptr || result >= all->items.size()) return {};
  const stablehlo::Attribute* info = module.Find(module.attributes[all->items[result]], "jax.result_info");
  std::string_view path = info != nullptr ? info->text : "";
  constexpr std::string_view kRoot = "result";
  if (path.starts_with(kRoot)) path.remove_prefix(kRoot.size());
  return path;
}

void SetAttrs(proto::NodeDef& node, const Attrs& attrs) {
  for (const auto& [name, value] : attrs.entries()) {
    proto::AttrEntry& entry = *node.add_attr();
    entry.set_key(name);
    OrThrow(AttrToProto(value, *entry.mutable_value()));
  }
}

void AddToSignature(proto::SignatureDef::TensorEntry& entry, const std::string& key,
                    const std::string& tensor, const stablehlo::Type& type) {
  if (type.kind != stablehlo::Type::Kind::kTensor || type.dtype == DType::kInvalid)
    Throw(Unimplemented(key, " has the type ", type.name, ", which Runnel lacks"));
  entry.set_key(key);
  proto::TensorInfo& info = *entry.mutable_value();
  info.set_name(tensor);
  info.set_dtype(static_cast<proto::DataType>(type.dtype));
  info.mutable_tensor_shape()->set_unknown_rank(!type.shape.has_rank());
  for (const int64_t size : type.shape) info.mutable_tensor_shape()->add_dim()->set_size(size);
}

void BuildAround(const JaxExport& exported, proto::MetaGraphDef& meta) {
  const auto module = OrThrow(stablehlo::ReadModule(exported.module, nullptr));
  const stablehlo::Region& main = module->Function("main");
  Require(!main.operations.empty(), "the module's function main is empty");
  meta.add_signature_def()->set_key("serving_default");
  proto::SignatureDef& signature = *meta.mutable_signature_def(0)->mutable_value();
  proto::NodeDef call;
  call.set_name("main");
  call.set_op("XlaCallModule");
  std::vector<DType> inputs, outputs;
  std::vector<Shape> shapes;
  std::set<std::string> taken = {call.name()};
  for (int i = exported.platforms.size() > 1 ? 1 : 0; i < main.argument_count; ++i) {
    const stablehlo::Type& type = module->TypeOf(main.first_argument + i);
    if (type.kind == stablehlo::Type::Kind::kToken) continue;
    const std::string key = KeyFor(ArgumentPath(*module, i), Cat("input_", inputs.size()), taken);
    AddToSignature(*signature.add_inputs(), key, key + ":0", type);
    proto::NodeDef& placeholder = *meta.mutable_graph_def()->add_node();
    placeholder.set_name(key);
    placeholder.set_op("Placeholder");
    SetAttrs(placeholder, {{"dtype", type.dtype}, {"shape", type.shape}});
    call.add_input(key);
    inputs.push_back(type.dtype);
  }
  taken.clear();
  const std::vector<int>& results = main.operations.back().operands;
  for (size_t i = 0; i < results.size(); ++i) {
    const stablehlo::Type& type = module->TypeOf(results[i]);
    if (type.kind == stablehlo::Type::Kind::kToken) continue;
    AddToSignature(*signature.add_outputs(),
                   KeyFor(ResultPath(*module, i), Cat("output_", outputs.size()), taken),
                   Cat("main:", outputs.size()), type);
    outputs.push_back(type.dtype);
    shapes.push_back(type.shape);
  }
  constexpr int64_t kCallingConvention = 10;
  SetAttrs(call, {{"Tin", inputs},
                  {"Tout", outputs},
                  {"Sout", shapes},
                  {"version", kCallingConvention},
                  {"module", exported.module},
                  {"platforms", exported.platforms}});
  *meta.mutable_graph_def()->add_node() = std::move(call);
  // In older graphs, a placeholder's empty shape means an unknown one.
  constexpr int kProducer = 22;
  meta.mutable_graph_def()->mutable_versions()->set_producer(kProducer);
}

}  // namespace

absl::Status WrapModuleInGraph(ModelFile& file) {
  if (file.module == nullptr) return absl::OkStatus();
  return Catching([&] {
    auto meta = std::make_shared<proto::MetaGraphDef>();
    BuildAround(*file.module, *meta);
    file.graph = {meta, &meta->graph_def()};
    file.meta = std::move(meta);
    file.module = nullptr;
    return absl::OkStatus();
  });
}

}  // namespace runnel
