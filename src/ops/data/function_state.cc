#include "ops/data/function_state.h"

#include <algorithm>

#include "core/environment.h"
#include "core/variable.h"
#include "ops/data/graph_def.h"
#include "ops/data/stages.h"
#include "ops/host/signature.h"
#include "ops/random/counter.h"
#include "ops/state/table.h"
#include "runnel/proto/graph.pb.h"

namespace runnel::data {
namespace {

bool WritesResource(std::string_view op) {
  constexpr std::string_view kStarts[] = {"Assign",
                                          "IteratorGetNext",
                                          "LookupTableInsert",
                                          "LookupTableRemove",
                                          "LookupTableImport",
                                          "ResourceApply",
                                          "ResourceCountUpTo",
                                          "ResourceScatter",
                                          "ResourceSparseApply",
                                          "ResourceStridedSliceAssign",
                                          "Rng",
                                          "Stateful"};
  return op != "StatefulPartitionedCall" &&
         std::any_of(std::begin(kStarts), std::end(kStarts),
                     [&](std::string_view start) { return op.starts_with(start); });
}

// Their names start with the stage's, which is left out, so that a state fits any export of its pipeline.
void CheckpointCounters(Archive& archive, const Stage& stage) {
  struct Saved {
    std::string name;
    std::vector<int64_t> position;
  };
  State& state = archive.pull().environment().state();
  const std::string prefix = stage.name.empty() || stage.name.ends_with('/') ? stage.name : stage.name + '/';
  std::vector<Saved> counters;
  for (const auto& [name, counter] : state.List(RandomCounter::kKind)) {
    if (!name.starts_with(prefix)) continue;
    if (archive.restoring()) state.Erase(RandomCounter::kKind, name);
    const Philox next = static_cast<RandomCounter&>(*counter).Reserve(0);
    counters.push_back({name.substr(prefix.size()),
                        {static_cast<int64_t>(next.key()), static_cast<int64_t>(next.counter_low()),
                         static_cast<int64_t>(next.counter_high())}});
  }
  archive.List("counters", counters, [&](Saved& saved) {
    archive.Field("", saved.name);
    archive.Field("", saved.position);
    archive.Check(saved.position.size() == 3, "a random stream is not three numbers");
    state.FindOrCreate<RandomCounter>(prefix + saved.name, [&] {
      return std::make_shared<RandomCounter>(Philox(saved.position[0], saved.position[1], saved.position[2]));
    });
  });
}

void CheckpointResource(Archive& archive, Object* resource) {
  if (auto* variable = dynamic_cast<Variable*>(resource)) {
    Tensor value = variable->Read().value_or(Tensor());
    if (!archive.Flag("initialized", value.has_value())) return;
    archive.Field("variable", value);
    if (archive.restoring()) OrThrow(variable->Assign(std::move(value)));
  } else if (auto* table = dynamic_cast<Table*>(resource)) {
    if (table->spec().form == Table::Form::kStatic) return;
    Tensor keys, values;
    if (!archive.restoring()) OrThrow(table->Export(archive.pull(), keys, values));
    archive.Field("keys", keys);
    archive.Field("values", values);
    if (archive.restoring()) OrThrow(table->Import(archive.pull(), keys, values));
  } else if (resource != nullptr && resource->kind() != kSeedGeneratorKind) {
    Throw(Unimplemented("an iterator whose function changes ", resource->kind(), " cannot be saved"));
  }
}

}  // namespace

StateUse StateUseOf(const SourceFunction& function) {
  StateUse use;
  for (const proto::FunctionDef* reached : ReachableFunctions(function)) {
    for (const proto::NodeDef& node : reached->node_def()) {
      const OpSignature* signature = FindSignature(node.op());
      if (signature == nullptr || !signature->is_stateful) continue;
      use.writes |= WritesResource(node.op());
      use.names_variables |= node.op() == "VarHandleOp";
      use.makes_seeded_stages |=
          std::any_of(signature->inputs.begin(), signature->inputs.end(),
                      [](const OpSignature::Argument& input) { return input.name == "seed2"; });
      if (signature->defaults.Find("seed2") == nullptr) continue;
      use.draws = true;
      use.has_seeds |= std::any_of(node.attr().begin(), node.attr().end(), [](const proto::AttrEntry& attr) {
        return attr.key().starts_with("seed") && attr.value().i() != 0;
      });
    }
  }
  return use;
}

void CheckpointFunctionState(Archive& archive, const Dataset& root) {
  for (std::vector<const Dataset*> pending = {&root}; !pending.empty();) {
    const Dataset& dataset = *pending.back();
    pending.pop_back();
    for (const DatasetPtr& nested : dataset.nested()) pending.push_back(nested.get());
    const Functions& functions = dataset.stage()->functions;
    if (functions.empty()) continue;
    CheckpointCounters(archive, *dataset.stage());
    bool writes = false;
    for (const auto& [name, function] : functions) {
      writes |= function->state_use().writes;
      if (function->state_use().writes && function->state_use().names_variables)
        Throw(dataset.Blame(Unimplemented(
            "its function changes a variable that it does not capture, which cannot be saved")));
    }
    for (const Tensor& argument : dataset.arguments()) {
      if (!writes || argument.dtype() != DType::kResource) continue;
      for (const Handle& resource : argument.values<Handle>()) CheckpointResource(archive, resource.get());
    }
  }
}

}  // namespace runnel::data
