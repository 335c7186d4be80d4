// A StableHLO module as its file has it: MLIR bytecode in the versioned dialect, VHLO.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/hash_map.h"
#include "runnel/tensor.h"

namespace runnel {
class Context;
}

namespace runnel::stablehlo {

// Types, attributes and values refer to each other by their positions in the Module, which are all valid.
inline constexpr int kAbsent = -1;

struct Type {
  enum class Kind : uint8_t { kOther, kElement, kTensor, kToken, kTuple };

  Kind kind = Kind::kOther;
  std::string_view name = "of another dialect";  // For a tensor, that of its elements.
  DType dtype = DType::kInvalid;                 // It stays so for elements that Runnel lacks.
  int bits = 0;
  Shape shape;
};

struct Attribute {
  // Booleans and enums are integers. A named location is its name.
  enum class Kind : uint8_t { kOther, kInteger, kFloat, kString, kTensor, kArray, kDictionary, kLocation };

  Kind kind = Kind::kOther;
  int64_t integer = 0;
  double real = 0;
  std::string_view text;
  std::vector<int> items;  // A dictionary's keys and values alternate. A location has its name and its child.
  int type = kAbsent;      // Of a tensor.
  Tensor tensor;           // A scalar where all the elements are equal.
};

struct Operation;

struct Region {
  int first_argument = 0;  // Arguments are consecutive values, as are an operation's results.
  int argument_count = 0;
  std::vector<int> argument_locations;  // Each may be absent.
  std::vector<Operation> operations;
  std::vector<int> captures;  // The values from around it that it, or a region within it, uses.
};

struct Operation {
  // "add" for vhlo.add_v1. Another dialect's op, or a version that is too new, has its name in full.
  std::string_view name;
  std::vector<int> operands;
  int first_result = 0;
  int result_count = 0;
  std::vector<Region> regions;
  int location = kAbsent;
  int dictionary = kAbsent;
  std::span<const std::string_view> property_names;
  std::vector<int> properties;
};

struct Module {
  Module() = default;
  Module(const Module&) = delete;  // Its names point into it.

  // Null if there is none.
  const Attribute* Find(const Operation& operation, std::string_view name) const;
  const Attribute* Find(const Attribute& dictionary, std::string_view name) const;
  // Throws unless there is one.
  const Region& Function(std::string_view name) const;
  const Type& TypeOf(int value) const { return types[value_types[value]]; }
  // What JAX calls an argument, or an operation with the scopes around it; or nothing.
  std::string_view NameAt(int location) const;

  std::string strings;
  std::vector<std::unique_ptr<std::string>> full_names;
  std::vector<Type> types;
  std::vector<Attribute> attributes;
  std::vector<int> value_types;
  Region top;
  HashMap<std::string_view, const Operation*> functions;
};

bool IsBytecode(std::string_view bytes);

// Constants are allocated from `context`. Without one, all but the scalars are checked and left empty.
absl::StatusOr<std::shared_ptr<const Module>> ReadModule(std::string_view bytes, const Context* context);

}  // namespace runnel::stablehlo
