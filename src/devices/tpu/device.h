// The devices "tpu" and "gpu". A number after a colon chooses a chip. Anything else there is a topology: the
// device then compiles each cluster for chips that are not there, and computes it on the host.
#pragma once

#include "runnel/extend/plugin.h"

namespace runnel::tpu {

absl::StatusOr<std::unique_ptr<Device>> MakeDevice(std::string_view name, const SessionOptions& options);

}  // namespace runnel::tpu
