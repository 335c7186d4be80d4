// The Open Inference Protocol, apart from its transports.
#pragma once

#include <string>
#include <vector>

#include "server/proto/inference.pb.h"
#include "server/service.h"

namespace runnel::server {

// The protocol's "FP32", "BYTES" and so on.
absl::StatusOr<DType> DTypeNamed(std::string_view datatype);
absl::StatusOr<std::string_view> DatatypeOf(DType dtype);

// An empty version is the newest.
absl::StatusOr<pb::ModelSpec> SpecOf(std::string_view name, std::string_view version);

inference::ServerMetadataResponse DescribeServer();
absl::StatusOr<inference::ModelMetadataResponse> DescribeModel(const Repository& repository,
                                                               const pb::ModelSpec& spec);

// Fails for a parameter that would change the answer and is not implemented.
absl::Status CheckParameter(std::string_view key);
// Servable::Run, holding the feeds to the declared shapes.
absl::StatusOr<NamedTensors> Infer(Servable& servable, std::string_view signature_key,
                                   const NamedTensors& feeds, std::vector<std::string> fetches, Call& call);
absl::Status InferProto(Servable& servable, const inference::ModelInferRequest& request, Call& call,
                        inference::ModelInferResponse& response);

}  // namespace runnel::server
