#include "cli/command.h"

#include "absl/strings/cord.h"

namespace runnel::cli {
namespace {

constexpr const char* kWrongCall = "runnel/wrong-call";

}  // namespace

absl::Status WrongCall(absl::Status status) {
  status.SetPayload(kWrongCall, absl::Cord());
  return status;
}

bool IsWrongCall(const absl::Status& status) { return status.GetPayload(kWrongCall).has_value(); }

}  // namespace runnel::cli
