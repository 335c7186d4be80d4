// Attributes to and from their form in a GraphDef.
#pragma once

#include "absl/status/statusor.h"
#include "ops/host/function_library.h"
#include "runnel/extend/attrs.h"
#include "runnel/extend/context.h"

namespace runnel {
namespace proto {
class AttrValue;
class NodeDef;
}  // namespace proto

// The attributes of a node of `source`, which may be null for one that names no function, without the hints
// (such as "_output_shapes") that change no result. `bound` holds the values for the "$name" attributes of a
// function's body.
absl::StatusOr<Attrs> AttrsFromProto(const proto::NodeDef& node,
                                     const std::shared_ptr<const FunctionLibrary>& source, const Attrs& bound,
                                     Context& context);

absl::Status AttrToProto(const Attr& attr, proto::AttrValue& out);

// Quantized dtypes become the integers that store them. A node whose "T" or "dtypes" has one gains this list
// of TensorFlow's own numbers, for the ops that write them to files.
inline constexpr const char* kStoredDTypes = "_stored_dtypes";

}  // namespace runnel
