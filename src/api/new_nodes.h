// Writing the nodes of a GraphDef.
#pragma once

#include "runnel/extend/attrs.h"

namespace runnel {
namespace proto {
class NodeDef;
}  // namespace proto

// TensorFlow 2.16's. A lower one would have newer readers apply the rules of old graphs.
inline constexpr int kProducerVersion = 1766;

void AddAttrs(const Attrs& attrs, proto::NodeDef& node);  // Throws StatusError.

}  // namespace runnel
