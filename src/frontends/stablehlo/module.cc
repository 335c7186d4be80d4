#include "frontends/stablehlo/module.h"

#include "core/status.h"

namespace runnel::stablehlo {

const Attribute* Module::Find(const Attribute& dictionary, std::string_view name) const {
  if (dictionary.kind != Attribute::Kind::kDictionary) return nullptr;
  for (size_t i = 0; i < dictionary.items.size(); i += 2) {
    if (attributes[dictionary.items[i]].text == name) return &attributes[dictionary.items[i + 1]];
  }
  return nullptr;
}

const Attribute* Module::Find(const Operation& operation, std::string_view name) const {
  for (size_t i = 0; i < operation.properties.size(); ++i) {
    if (operation.property_names[i] == name) return &attributes[operation.properties[i]];
  }
  return operation.dictionary == kAbsent ? nullptr : Find(attributes[operation.dictionary], name);
}

const Region& Module::Function(std::string_view name) const {
  const auto found = functions.find(name);
  Require(found != functions.end(), "the module has no function ", name);
  return found->second->regions[0];
}

std::string_view Module::NameAt(int position) const {
  if (position == kAbsent) return {};
  const Attribute* location = &attributes[position];
  // Newer versions of JAX wrap the name in the primitive's, as "add:".
  for (int level = 0; level < 2 && location->kind == Attribute::Kind::kLocation; ++level) {
    const std::string_view name = attributes[location->items[0]].text;
    if (!name.ends_with(':')) return name;
    location = &attributes[location->items[1]];
  }
  return {};
}

}  // namespace runnel::stablehlo
