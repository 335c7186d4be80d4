// TensorFlow Serving's calls, on a version that is already chosen.
#pragma once

#include <string>

#include "server/servable.h"

namespace runnel::server {

absl::Status Predict(Servable& servable, const pb::PredictRequest& request, Call& call,
                     pb::PredictResponse& response);
absl::Status Classify(Servable& servable, const pb::ExamplesRequest& request, Call& call,
                      pb::ClassificationResponse& response);
absl::Status Regress(Servable& servable, const pb::ExamplesRequest& request, Call& call,
                     pb::RegressionResponse& response);
absl::Status InferSeveral(Servable& servable, const pb::MultiInferenceRequest& request, Call& call,
                          pb::MultiInferenceResponse& response);

// The signature for a call of Predict.
absl::StatusOr<const Signature*> PredictSignature(const Servable& servable, std::string_view key);
void SetSpec(const Servable& servable, const std::string& signature, pb::ModelSpec& spec);

// Replays the warm-up file in the version's folder, or else prepares its signatures.
absl::Status WarmUp(Servable& servable, const std::string& folder, const RunOptions& options);

}  // namespace runnel::server
