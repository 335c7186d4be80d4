#include "frontends/tensorflow/saved_model/meta_graph.h"

#include <algorithm>
#include <set>

#include "core/shapes.h"
#include "core/status.h"
#include "formats/tensor_proto.h"
#include "runnel/proto/meta_graph.pb.h"

namespace runnel {
namespace {

constexpr std::string_view kInternalPrefix = "__saved_model_";
constexpr std::string_view kInitOpSignature = "__saved_model_init_op";

const proto::CollectionDef& Collection(const proto::MetaGraphDef& meta, std::string_view key) {
  for (const auto& entry : meta.collection_def()) {
    if (entry.key() == key) return entry.value();
  }
  return proto::CollectionDef::default_instance();
}

// The graph is believed over the signature, whose dtypes and shapes were often filled in by hand.
void AddDense(const SourceGraph& source, std::string name, const std::string& tensor,
              const proto::TensorInfo& claimed, std::vector<TensorInfo>& tensors) {
  const TensorType declared = DeclaredType(source, tensor).value_or(TensorType());
  Shape shape = Shape::UnknownRank();
  if (claimed.has_tensor_shape()) shape = ShapeFromProto(claimed.tensor_shape()).value_or(shape);
  tensors.push_back({.name = std::move(name),
                     .tensor = WithOutputIndex(tensor),
                     .dtype = declared.dtype != DType::kInvalid
                                  ? declared.dtype
                                  : DTypeFromProto(claimed.dtype()).value_or(DType::kInvalid),
                     .shape = Merge(declared.shape, shape).value_or(declared.shape)});
}

// The depth of composite values is within the parser's limit.
void AddParts(const SourceGraph& source, const std::string& key, const proto::TensorInfo& info,
              std::vector<TensorInfo>& tensors) {
  if (info.has_coo_sparse()) {
    const auto& sparse = info.coo_sparse();
    AddDense(source, key + ".indices", sparse.indices_tensor_name(), {}, tensors);
    AddDense(source, key + ".values", sparse.values_tensor_name(), {}, tensors);
    AddDense(source, key + ".dense_shape", sparse.dense_shape_tensor_name(), {}, tensors);
  } else if (info.has_composite_tensor()) {
    const auto& parts = info.composite_tensor().components();
    for (int i = 0; i < parts.size(); ++i) AddParts(source, Cat(key, ".", i), parts[i], tensors);
  } else {
    AddDense(source, key, info.name(), info, tensors);
  }
}

template <class Entries>
std::vector<TensorInfo> ReadTensors(const SourceGraph& source, const Entries& entries) {
  std::vector<TensorInfo> tensors;
  for (const auto& entry : entries) AddParts(source, entry.key(), entry.value(), tensors);
  std::sort(tensors.begin(), tensors.end(),
            [](const TensorInfo& a, const TensorInfo& b) { return a.name < b.name; });
  return tensors;
}

absl::Status AddSignature(const std::string& key, const proto::SignatureDef& def, Namespace& names) {
  const Signature& signature = names.signatures.emplace_back(
      Signature{key, ReadTensors(*names.source, def.inputs()), ReadTensors(*names.source, def.outputs())});
  for (const auto& entry : def.defaults()) {
    for (const TensorInfo& input : signature.inputs) {
      if (input.name != entry.key()) continue;
      ASSIGN_OR_RETURN(names.defaults[input.tensor], TensorFromProto(entry.value(), nullptr));
    }
  }
  return absl::OkStatus();
}

// The graph holds each asset's path on its author's disk, which the path beside the model replaces.
void AddAssets(const ModelFile& file, Namespace& names) {
  std::vector<proto::AssetFileDef> assets(file.meta->asset_file_def().begin(),
                                          file.meta->asset_file_def().end());
  for (const auto& packed : Collection(*file.meta, "saved_model_assets").any_list().value()) {
    if (proto::AssetFileDef asset; asset.ParseFromString(packed.value())) assets.push_back(asset);
  }
  const std::string folder = file.folder + "/assets/";
  for (const proto::AssetFileDef& asset : assets) {
    const std::string tensor = WithOutputIndex(asset.tensor_info().name());
    // Tools that prune a graph leave its list of assets as it was.
    if (DeclaredType(*names.source, tensor).ok())
      names.assets[tensor] = Tensor::Scalar(folder + asset.filename());
  }
}

}  // namespace

absl::StatusOr<Namespace> ReadNamespace(const ModelFile& file) {
  Namespace names;
  ASSIGN_OR_RETURN(names.source, SourceGraph::Create(file.graph));
  for (const auto& entry : file.meta->signature_def()) {
    if (entry.key().starts_with(kInternalPrefix)) continue;
    RETURN_IF_ERROR(Within(Cat("signature ", entry.key()), AddSignature(entry.key(), entry.value(), names)));
  }
  std::sort(names.signatures.begin(), names.signatures.end(),
            [](const Signature& a, const Signature& b) { return a.key < b.key; });
  if (file.format == ModelFormat::kSavedModel && !file.path.empty()) AddAssets(file, names);
  return names;
}

std::string InitOpOf(const ModelFile& file) {
  if (file.format != ModelFormat::kSavedModel) return "";
  for (const auto& entry : file.meta->signature_def()) {
    if (entry.key() == kInitOpSignature && !entry.value().outputs().empty()) {
      return std::string(NodeOf(entry.value().outputs(0).value().name()));
    }
  }
  for (const char* key : {"saved_model_main_op", "legacy_init_op"}) {
    const auto& nodes = Collection(*file.meta, key).node_list().value();
    if (!nodes.empty()) return std::string(NodeOf(nodes[0]));
  }
  return "";
}

std::vector<std::string> GroupedNodes(const SourceGraph& source, const std::string& node) {
  std::vector<std::string> workers;
  std::vector<std::string_view> names = {node};
  std::set<std::string_view> seen = {node};
  for (size_t next = 0; next < names.size(); ++next) {
    const proto::NodeDef* def = source.FindNode(names[next]);
    if (def == nullptr) continue;
    if (def->op() != "NoOp") {
      workers.push_back(def->name());
      continue;
    }
    for (const std::string& input : def->input()) {
      if (seen.insert(NodeOf(input)).second) names.push_back(NodeOf(input));
    }
  }
  return workers;
}

}  // namespace runnel
