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
// A function with jit_compile=True has this flag, which passes from `bound` to every node and function in it.
inline constexpr const char* kCompiledByXla = "_XlaMustCompile";
// The number of replicas that run a node, if there are several. It passes on in the same way.
inline constexpr const char* kReplicas = "_replicas";
// The number of the float8 dtype that a Cast gives.
inline constexpr const char* kFloat8Result = "_float8_result";

// The dtype that holds a type attribute's tensors in a node of that op. Those of float8 are float16, in the
// ops that only make, move or convert them. A variable of any dtype can be declared, as kInvalid.
absl::StatusOr<DType> DTypeWithin(std::string_view op, int number);

}  // namespace runnel
