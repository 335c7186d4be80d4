// How VHLO, and what a module needs of MLIR's builtin dialect, are encoded.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "frontends/stablehlo/module.h"

namespace runnel::stablehlo {

// The bytes of a type or an attribute. `dialect` is empty for one that is stored as text.
struct Encoded {
  std::string_view dialect;
  std::string_view bytes;
};

// Fills the module's types and attributes. Throws.
void DecodeTables(std::span<const Encoded> types, std::span<const Encoded> attributes,
                  std::span<const std::string_view> strings, const Context* context, Module& module);

// The names of the properties of an op such as "gather_v2", in the order in which they are stored. Null for a
// later version of an op than those known here.
const std::vector<std::string_view>* PropertyNames(std::string_view versioned_op);

}  // namespace runnel::stablehlo
