#include "graph/registry.h"

#include <algorithm>
#include <stdexcept>
#include <unordered_map>

#include "ops/host/added_ops.h"

namespace runnel {
namespace {

struct TextHash {
  using is_transparent = void;
  size_t operator()(std::string_view text) const { return std::hash<std::string_view>()(text); }
};

template <class T>
using ByName = std::unordered_map<std::string, T, TextHash, std::equal_to<>>;

template <class T>
const T* FindIn(const ByName<T>& table, std::string_view name) {
  const auto found = table.find(name);
  return found == table.end() ? nullptr : &found->second;
}

template <class T>
void AddTo(ByName<T>& table, std::string name, T entry) {
  const auto [place, is_new] = table.try_emplace(std::move(name), std::move(entry));
  if (!is_new) throw std::logic_error("op " + place->first + " is registered twice");
}

}  // namespace

struct OpRegistry::Tables {
  std::array<OpDef, std::size(kAllOps)> core;
  ByName<HostDef> defs;
  ByName<Lowering> lowerings;
};

OpRegistry::OpRegistry() : tables_(std::make_unique<Tables>()) {}
OpRegistry::~OpRegistry() = default;

void OpRegistry::Define(OpId id, OpDef def) { tables_->core[static_cast<size_t>(id)] = def; }

void OpRegistry::DefineHost(std::string_view name, const OpTraits& traits, OpDef def, bool has_signature) {
  if (has_signature)
    Lower(name,
          [](SourceNode& node) { return node.builder().AddHost(node.op(), node.inputs(), node.attrs()); });
  AddTo(tables_->defs, std::string(name), {std::string(name), traits, has_signature, def});
}

const OpDef& OpRegistry::Find(OpId id) const { return tables_->core[static_cast<size_t>(id)]; }

void OpRegistry::AddLowering(std::string_view name, Lowering lowering) {
  AddTo(tables_->lowerings, std::string(name), std::move(lowering));
}

void OpRegistry::Refuse(std::string_view name, std::string reason) {
  AddLowering(name, {.refusal = std::move(reason)});
}

const HostDef* OpRegistry::FindHost(std::string_view name) const {
  const AddedOp* added = FindAddedOp(name);
  return added != nullptr ? &added->def : FindIn(tables_->defs, name);
}

const Lowering* OpRegistry::FindLowering(std::string_view name) const {
  const AddedOp* added = FindAddedOp(name);
  return added != nullptr ? &added->lowering : FindIn(tables_->lowerings, name);
}

std::vector<const HostDef*> OpRegistry::host_defs() const {
  std::vector<const HostDef*> all;
  for (const auto& [name, def] : tables_->defs) all.push_back(&def);
  std::sort(all.begin(), all.end(), [](const HostDef* a, const HostDef* b) { return a->name < b->name; });
  return all;
}

std::vector<std::string> OpRegistry::lowered_names() const {
  std::vector<std::string> names = AddedOpNames();
  for (const auto& [name, lowering] : tables_->lowerings) {
    if (lowering.refusal.empty()) names.push_back(name);
  }
  std::sort(names.begin(), names.end());
  return names;
}

}  // namespace runnel
