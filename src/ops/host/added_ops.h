// Ops that the program or a plugin adds while the process runs. Every registry has them, and none is removed.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "graph/registry.h"
#include "ops/host/signature.h"

namespace runnel {

struct AddedOp {
  virtual ~AddedOp() = default;

  HostDef def;
  Lowering lowering;
  OpSignature signature;
};

// These are thread-safe. AddOp returns false if it was given that name before.
bool AddOp(std::unique_ptr<const AddedOp> op);
const AddedOp* FindAddedOp(std::string_view name);
std::vector<std::string> AddedOpNames();

// Arguments as signatures.inc spells them, which must outlive the result.
std::vector<OpSignature::Argument> ParseArguments(std::string_view text);

}  // namespace runnel
