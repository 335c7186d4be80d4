// Datasets as the GraphDefs that DatasetToGraphV2 writes, and other uses of their protobuf forms.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "ops/data/dataset.h"
#include "ops/host/function_library.h"

namespace runnel::data {

absl::StatusOr<std::string> DatasetToGraph(Context& context, const Dataset& dataset);

// Of the stages, their arguments and their functions' bodies, but not of any name. The same in every release.
uint64_t Fingerprint(const Dataset& dataset);
// The same with what the captured variables and tables hold.
uint64_t FingerprintWithState(Context& context, const Dataset& dataset);

// The function and all that it calls, each once, in an order that no name affects.
std::vector<const proto::FunctionDef*> ReachableFunctions(const SourceFunction& function);
// Whether the function, or one that it calls, has a node whose op passes the test.
bool FunctionUses(const SourceFunction& function, FunctionRef<bool(std::string_view op)> test);

// A tensor as a TensorProto's bytes, and back.
absl::StatusOr<std::string> EncodeTensor(const Tensor& tensor);
absl::StatusOr<Tensor> DecodeTensor(Context& context, std::string_view bytes);
// A stage as a NodeDef's bytes, and back. `library` holds its functions, and may be null if it has none.
// These throw StatusError.
std::string EncodeStage(const Stage& stage);
StagePtr DecodeStage(Context& context, std::string_view bytes,
                     const std::shared_ptr<const FunctionLibrary>& library, std::span<const Tensor> args);

}  // namespace runnel::data
