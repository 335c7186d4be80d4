// TensorFlow's parsers of Example and SequenceExample, lowered onto the core ops of features.cc.
//
// They differ in what they call things, and in whether the keys are inputs or attributes.
#include <algorithm>

#include "frontends/tensorflow/lowerings/families.h"

namespace runnel {
namespace {

using Keys = std::vector<std::string>;
using DTypes = std::vector<DType>;

// The keys of that name, from an attribute or from constant inputs; none if the op has no such keys.
Keys KeysOf(const SourceNode& node, const std::string& name, bool are_inputs) {
  if (!are_inputs) return node.GetOr<Keys>(name, {});
  Keys keys;
  for (const Value input : node.list(name)) {
    const std::span<const std::string> values = input.constant()->values<std::string>();
    keys.insert(keys.end(), values.begin(), values.end());
  }
  return keys;
}

// The attributes of a core op, from those that start with `prefix`.
Attrs SchemaOf(const SourceNode& node, const std::string& prefix, std::string_view dense_types,
               bool key_inputs) {
  const bool has_ragged = node.op().ends_with("V2");
  return {{"sparse_keys", KeysOf(node, prefix + "sparse_keys", key_inputs)},
          {"sparse_types", node.Get<DTypes>(prefix + "sparse_types")},
          {"dense_keys", KeysOf(node, prefix + "dense_keys", key_inputs)},
          {"dense_types", node.Get<DTypes>(dense_types)},
          {"dense_shapes", node.Get<std::vector<Shape>>(prefix + "dense_shapes")},
          {"ragged_keys", KeysOf(node, prefix + "ragged_keys", has_ragged)},
          {"ragged_value_types", has_ragged ? node.Get<DTypes>(prefix + "ragged_value_types") : DTypes{}},
          {"ragged_split_types", has_ragged ? node.Get<DTypes>(prefix + "ragged_split_types") : DTypes{}}};
}

// The messages, which the ops before V2 want in one rank.
Value Serialized(const SourceNode& node) {
  if (node.op().ends_with("V2")) return node.input(0);
  return EnsureShape(node.input(0), Shape::OfRank(node.op().starts_with("ParseSingle") ? 0 : 1));
}

Values AddParseFeatures(const SourceNode& node, const std::string& prefix, std::string_view dense_types,
                        bool key_inputs) {
  Values inputs = node.list(prefix + "dense_defaults");
  inputs.insert(inputs.begin(), Serialized(node));
  const Attrs schema = SchemaOf(node, prefix, dense_types, key_inputs);
  return node.builder().AddHost("ParseFeatures", inputs, schema.With("is_context", !prefix.empty()));
}

// Whether each dense feature list may be missing: V2 gives flags, and the others name the lists.
std::vector<bool> OptionalLists(const SourceNode& node, const Keys& dense_keys, bool key_inputs) {
  const std::string name = "feature_list_dense_missing_assumed_empty";
  if (node.op().ends_with("V2")) {
    const std::span<const bool> flags = node.input(name).constant()->values<bool>();
    return {flags.begin(), flags.end()};
  }
  const Keys named = KeysOf(node, name, key_inputs);
  std::vector<bool> optional;
  for (const std::string& key : dense_keys)
    optional.push_back(std::count(named.begin(), named.end(), key) > 0);
  return optional;
}

Values LowerWithKnownKeys(SourceNode& node) {
  const bool key_inputs = node.op() != "ParseSingleExample" && node.op() != "ParseSequenceExample";
  if (node.op().find("Sequence") == std::string_view::npos)
    return AddParseFeatures(node, "", "Tdense", key_inputs);
  Values outputs = AddParseFeatures(node, "context_", "Tcontext_dense", key_inputs);
  const Attrs schema = SchemaOf(node, "feature_list_", "feature_list_dense_types", key_inputs);
  const Keys& dense_keys = *schema.Get<Keys>("dense_keys");
  Values lists = node.builder().AddHost("ParseFeatureLists", {Serialized(node)},
                                        schema.With("optional", OptionalLists(node, dense_keys, key_inputs)));
  if (node.op() == "ParseSingleSequenceExample")
    lists.resize(lists.size() - dense_keys.size());  // No lengths.
  outputs.insert(outputs.end(), lists.begin(), lists.end());
  return outputs;
}

// The old ops take each key as an input of its own, so only the node can say which inputs must be known.
Values LowerWithKeyLists(SourceNode& node) {
  const bool sequence = node.op() == "ParseSingleSequenceExample";
  const size_t after =
      sequence ? node.list("context_dense_defaults").size() + 1 : node.list("dense_defaults").size();
  Needs needs;
  bool known = true;
  for (int i = sequence ? 1 : 2; i + after < node.inputs().size(); ++i) {
    needs.constants.push_back(i);
    known &= node.input(i).constant() != nullptr;
  }
  if (known) return LowerWithKnownKeys(node);
  return node.builder().Defer(
      node.inputs(), needs, node.output_dtypes(),
      [op = std::string(node.op()), attrs = node.attrs()](Builder& builder, const Values& inputs) {
        return builder.Lower(op, inputs, attrs);
      });
}

}  // namespace

void AddExamplesLowerings(Lowerings& ops) {
  ops.Lower("ParseExample", LowerWithKeyLists);
  ops.Lower("ParseExampleV2", LowerWithKnownKeys, {.needs = {.constants = {2, 3, 4}}});
  ops.Lower("ParseSingleExample", LowerWithKnownKeys);
  ops.Lower("ParseSequenceExample", LowerWithKnownKeys);
  ops.Lower("ParseSequenceExampleV2", LowerWithKnownKeys, {.needs = {.constants = {2, 3, 4, 5, 6, 7, 8}}});
  ops.Lower("ParseSingleSequenceExample", LowerWithKeyLists);
}

}  // namespace runnel
