#include "api/examples.h"

#include <re2/re2.h>

#include <algorithm>

#include "api/sessions.h"
#include "core/files.h"
#include "rows/stream.h"

namespace runnel {
namespace {

void AddFeatures(const Attrs& schema, std::vector<TensorInfo>& features) {
  for (const auto& [keys, types] : {std::pair("dense_keys", "dense_types"),
                                    {"sparse_keys", "sparse_types"},
                                    {"ragged_keys", "ragged_value_types"}}) {
    const std::vector<std::string>& names = *schema.Get<std::vector<std::string>>(keys);
    const std::vector<DType>& dtypes = *schema.Get<std::vector<DType>>(types);
    const std::vector<Shape>& shapes = *schema.Get<std::vector<Shape>>("dense_shapes");
    for (size_t i = 0; i < names.size(); ++i) {
      if (std::any_of(features.begin(), features.end(),
                      [&](const TensorInfo& known) { return known.name == names[i]; }))
        continue;
      features.push_back({.name = names[i],
                          .dtype = dtypes[i],
                          .shape = keys == std::string_view("dense_keys") ? shapes[i] : Shape::OfRank(1)});
    }
  }
}

// An object, or a list of them, that is neither bytes nor a tensor.
bool StartsWithFeatures(std::string_view json) {
  static const LazyRE2 kFirstKey = {R"re(^\x{feff}?\s*\[?\s*\{\s*"([^"]*)")re"};
  std::string key;
  if (!RE2::PartialMatch({json.data(), json.size()}, *kFirstKey, &key)) return false;
  const auto has = [&](std::string_view quoted) { return json.find(quoted) != std::string_view::npos; };
  return key != "b64" && !(has(R"("dtype")") && has(R"("shape")") && has(R"("values")"));
}

}  // namespace

void FindFeatures(Context& context, const Recipe& recipe, std::vector<TensorInfo>& inputs) {
  std::vector<TensorType> types;
  types.reserve(inputs.size());
  for (const TensorInfo& input : inputs) types.push_back({input.dtype, input.shape});
  const auto graph = BuildGraph(context, types, recipe, {});
  if (!graph.ok()) return;  // The run will say why.
  const std::vector<Node>& nodes = (*graph)->nodes;
  for (const Node& node : nodes) {
    if (node.op != OpId::kHost || node.op.name() != "ParseFeatures") continue;
    int source = node.inputs[0].node;
    while (nodes[source].op == OpId::kReshape || nodes[source].op.traits().view)
      source = nodes[source].inputs[0].node;
    if (source < (*graph)->arg_count) AddFeatures(node.As<op::Host>()->attrs, inputs[source].features);
  }
}

absl::StatusOr<std::optional<Tensor>> ReadExampleFeed(std::string_view value, const TensorInfo& input,
                                                      int64_t max_memory) {
  if (input.features.empty()) return std::nullopt;
  rows::RowSpec spec{.inputs = {input}};
  spec.inputs[0].shape = Shape::OfRank(1);
  if (value.starts_with('@')) {
    const std::string path(value.substr(1));
    const std::string_view format = rows::FormatOfName(path);
    const bool is_json = format == "jsonl";
    if (is_json ? !StartsWithFeatures(FileSystem().Read(path).value_or(""))
                : format != "csv" && format != "tsv" && !rows::StartsWithRecord(path))
      return std::nullopt;
    spec.files = {{path}};
  } else {
    if (!StartsWithFeatures(value)) return std::nullopt;
    spec.files = {{.path = "the JSON", .contents = std::make_shared<std::string>(value)}};
  }
  ASSIGN_OR_RETURN(const std::shared_ptr<Session> session,
                   NewSession({.threads = 1, .max_memory = max_memory}));
  Context context(session->environment());
  rows::RowStream stream(std::move(spec));
  std::vector<std::string> examples;
  for (Reservation held;;) {
    ASSIGN_OR_RETURN(const bool more, stream.Advance(context));
    if (!more) break;
    std::vector<rows::Batch> batches;
    std::vector<rows::BadRow> bad;
    RETURN_IF_ERROR(stream.Decode(context, batches, bad));
    if (!bad.empty()) return stream.ErrorOf(bad[0]);
    for (std::string& example : batches[0].inputs[0].mutable_values<std::string>()) {
      RETURN_IF_ERROR(held.Add(context.environment().allocator(), sizeof(example) + example.size()));
      examples.push_back(std::move(example));
    }
  }
  const Tensor all = Tensor::Vector(examples);
  const int64_t count = all.size();
  return input.shape.rank() == 0 && count == 1 ? all.View({})
         : input.shape.rank() == 2             ? all.View({count, 1})
                                               : all;
}

}  // namespace runnel
