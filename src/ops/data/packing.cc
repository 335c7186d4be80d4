// Elements that hold sparse and ragged tensors, each packed into one variant component.
#include <map>

#include "graph/define.h"
#include "ops/data/stages.h"

namespace runnel::data {
namespace {

Value PackSparse(Value indices, Value values, Value shape) {
  return indices.builder().Lower("SerializeSparse", {indices, values, shape},
                                 {{"out_type", DType::kVariant}})[0];
}

Value Keys(Builder& builder, const std::vector<std::string>& keys) {
  return builder.Const(Tensor::Vector(keys));
}

Values ParseExamples(Builder& builder, const AttrReader& attrs, const Values& args) {
  using Names = std::vector<std::string>;
  const auto& sparse = attrs.Get<Names>("sparse_keys");
  const auto& dense = attrs.Get<Names>("dense_keys");
  const auto ragged = attrs.GetOr<Names>("ragged_keys", {});
  Require(args.size() > dense.size(), "each of the ", dense.size(), " dense keys needs a default");
  const auto defaults = args.end() - std::ssize(dense);
  Values serialized;
  for (auto part = args.begin(); part != defaults; ++part)
    serialized.push_back(Reshape(*part, std::vector<int64_t>{-1}));
  Values inputs = {Concat(serialized, 0), Keys(builder, {}), Keys(builder, sparse), Keys(builder, dense),
                   Keys(builder, ragged)};
  inputs.insert(inputs.end(), defaults, args.end());
  std::vector<Attrs::Entry> entries = {{"num_sparse", static_cast<int64_t>(sparse.size())}};
  for (const char* name : {"sparse_types", "dense_shapes", "ragged_value_types", "ragged_split_types"}) {
    entries.emplace_back(name, attrs.Has(name) ? *attrs.attrs().Find(name) : Attr(std::vector<DType>()));
  }
  const Values parsed = builder.Lower("ParseExampleV2", inputs, Attrs(std::move(entries)));
  Require(parsed.size() == 3 * sparse.size() + dense.size() + 2 * ragged.size(), "each key needs one dtype");

  // The components are in the order of their keys.
  std::map<std::string, Value> features;
  const auto add = [&](const std::string& key, Value feature) {
    Require(features.emplace(key, feature).second, "the key '", key, "' is given twice");
  };
  auto next = parsed.begin();
  for (const std::string& key : sparse) {
    add(key, PackSparse(next[0], next[std::ssize(sparse)], next[2 * std::ssize(sparse)]));
    ++next;
  }
  next += 2 * std::ssize(sparse);
  for (const std::string& key : dense) add(key, *next++);
  for (const std::string& key : ragged) {
    const Attrs packing = {
        {"RAGGED_RANK", 1}, {"batched_input", false}, {"Tsplits", next[std::ssize(ragged)].dtype()}};
    add(key, builder.Lower("RaggedTensorToVariant", {next[std::ssize(ragged)], next[0]}, packing)[0]);
    ++next;
  }
  Values results;
  for (const auto& feature : features) results.push_back(feature.second);
  return results;
}

}  // namespace

Recipe ParseExampleRecipe(const Attrs& attrs) {
  return [attrs](Builder& builder, const Values& args) {
    return ParseExamples(builder, AttrReader(attrs), args);
  };
}

Recipe PackSparseRecipe() {
  return
      [](Builder& /*builder*/, const Values& args) { return Values{PackSparse(args[0], args[1], args[2])}; };
}

}  // namespace runnel::data
