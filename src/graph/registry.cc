#include "graph/registry.h"

#include <array>

#include "core/append_only_list.h"
#include "core/hash_map.h"

namespace runnel {

struct OpRegistry::Tables {
  std::array<OpDef, std::size(kAllOps)> core;
  HashMap<std::string, std::unique_ptr<const HostDef>> host;
  AppendOnlyList<const HostDef*> custom;
};

OpRegistry::OpRegistry(const Frontend& frontend) : frontend_(frontend), tables_(std::make_unique<Tables>()) {}
OpRegistry::~OpRegistry() = default;

std::unique_ptr<OpRegistry> OpRegistry::Extending(const OpRegistry& base) {
  auto ops = std::make_unique<OpRegistry>(base.frontend_);
  ops->base_ = &base;
  return ops;
}

void OpRegistry::Define(OpId id, OpDef def) { tables_->core[static_cast<size_t>(id)] = def; }

void OpRegistry::DefineHost(std::string_view name, const OpTraits& traits, OpDef def, bool has_signature) {
  auto host = std::make_unique<const HostDef>(HostDef{std::string(name), traits, has_signature, def});
  if (!tables_->host.try_emplace(std::string(name), std::move(host)).second)
    Throw(Internal("op ", name, " is defined twice"));
}

void OpRegistry::AddCustom(const HostDef& def) { tables_->custom.Add(&def); }

const OpDef& OpRegistry::Find(OpId id) const {
  return base_ != nullptr ? base_->Find(id) : tables_->core[static_cast<size_t>(id)];
}

const HostDef* OpRegistry::FindHost(std::string_view name) const {
  if (const auto found = tables_->host.find(name); found != tables_->host.end()) return found->second.get();
  if (const auto* custom = tables_->custom.Find([&](const HostDef* def) { return def->name == name; }))
    return *custom;
  return base_ == nullptr ? nullptr : base_->FindHost(name);
}

std::vector<const HostDef*> OpRegistry::host_defs() const {
  std::vector<const HostDef*> all = base_ == nullptr ? std::vector<const HostDef*>() : base_->host_defs();
  for (const auto& [name, def] : tables_->host) all.push_back(def.get());
  tables_->custom.Find([&](const HostDef* def) {
    all.push_back(def);
    return false;
  });
  return all;
}

}  // namespace runnel
