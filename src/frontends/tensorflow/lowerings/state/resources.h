// What the lowerings of ops on variables, tables and mutexes share.
#pragma once

#include <string>

#include "frontends/tensorflow/source_node.h"

namespace runnel {

// The name under which the session keeps a node's resource.
inline std::string SharedName(const SourceNode& node) {
  const std::string& shared = node.String("shared_name");
  const std::string& name = shared.empty() ? node.name() : shared;
  const std::string& container = node.String("container");
  return container.empty() || container == "localhost" ? name : Cat(container, "::", name);
}

// The outputs of an op that changes the variable at input 0: the reference again, or none for a resource.
inline Values UpdatedReference(const SourceNode& node) {
  return node.output_dtypes().empty() ? Values{} : Values{node.input(0)};
}

}  // namespace runnel
