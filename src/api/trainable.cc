// Which of a model's variables its author meant to be trained.
#include <algorithm>
#include <set>

#include "api/model_impl.h"
#include "core/dtypes.h"
#include "runnel/proto/meta_graph.pb.h"
#include "runnel/training.h"

namespace runnel {
namespace {

// The number of an object's attribute, or -1.
int ChildNamed(const proto::SavedObject& object, std::string_view name) {
  for (const proto::ObjectReference& child : object.children()) {
    if (child.local_name() == name) return child.node_id();
  }
  return -1;
}

// Keras freezes a layer without changing its variables' own flags. It shows only in the lists that an export,
// a model or a layer keeps: a variable that is among its `variables` but not its `trainable_variables`.
std::set<int> FrozenObjects(const proto::SavedObjectGraph& graph) {
  const auto items_of = [&](int list) {
    std::set<int> items;
    if (list < 0 || list >= graph.nodes_size()) return items;
    for (const proto::ObjectReference& item : graph.nodes(list).children()) items.insert(item.node_id());
    return items;
  };
  std::set<int> frozen;
  for (const proto::SavedObject& object : graph.nodes()) {
    // LoRA's base weights, for a file that has no such lists.
    if (ChildNamed(object, "lora_kernel_a") >= 0) frozen.insert(ChildNamed(object, "_kernel"));
    if (ChildNamed(object, "lora_embeddings_a") >= 0) frozen.insert(ChildNamed(object, "_embeddings"));
    const int trainable_list = ChildNamed(object, "trainable_variables"),
              whole_list = ChildNamed(object, "variables");
    if (trainable_list < 0) continue;
    std::set<int> owned = items_of(whole_list);
    const bool speaks_for_all = whole_list < 0 && &object == &graph.nodes(0);
    for (int id = 0; speaks_for_all && id < graph.nodes_size(); ++id) owned.insert(id);
    const std::set<int> trainable = items_of(trainable_list);
    std::set_difference(owned.begin(), owned.end(), trainable.begin(), trainable.end(),
                        std::inserter(frozen, frozen.end()));
  }
  return frozen;
}

// The nodes of the variables that the file marks trainable, or nothing if it does not say.
std::optional<std::set<std::string>> MarkedTrainable(const Model::Impl& model) {
  const proto::MetaGraphDef& meta = *model.file().meta;
  std::set<std::string> nodes;
  if (const auto& objects = meta.object_graph_def().nodes(); !objects.empty()) {
    const std::set<int> frozen = FrozenObjects(meta.object_graph_def());
    for (const CapturedVariable& captured : CapturedVariables(*model.source(), meta)) {
      if (captured.object >= 0 && captured.object < objects.size() &&
          objects[captured.object].variable().trainable() && !frozen.contains(captured.object))
        nodes.insert(captured.node->name());
    }
    return nodes;
  }
  bool lists_variables = false;
  for (const auto& collection : meta.collection_def()) {
    lists_variables |= collection.key().ends_with("variables");
    if (collection.key() != "trainable_variables") continue;
    for (const std::string& tensor : collection.value().node_list().value()) nodes.emplace(NodeOf(tensor));
    for (const std::string& bytes : collection.value().bytes_list().value()) {
      if (proto::VariableDef def; def.ParseFromString(bytes)) nodes.emplace(NodeOf(def.variable_name()));
    }
  }
  return lists_variables ? std::optional(std::move(nodes)) : std::nullopt;
}

}  // namespace

std::vector<TensorInfo> TrainableVariables(const Model& model) {
  const std::optional<std::set<std::string>> marked = MarkedTrainable(*model.impl());
  std::vector<TensorInfo> variables = model.Describe().variables;
  std::erase_if(variables, [&](const TensorInfo& variable) {
    return !(kFloating | kHalves).contains(variable.dtype) ||
           (marked && !marked->contains(std::string(NodeOf(variable.tensor))));
  });
  return variables;
}

}  // namespace runnel
