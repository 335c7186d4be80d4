#include "cli/command.h"

#include "absl/strings/cord.h"

namespace runnel::cli {
namespace {

constexpr const char* kWrongCallPayload = "runnel/wrong-call";

}  // namespace

absl::Status WrongCall(absl::Status status) {
  status.SetPayload(kWrongCallPayload, absl::Cord());
  return status;
}

bool IsWrongCall(const absl::Status& status) { return status.GetPayload(kWrongCallPayload).has_value(); }

}  // namespace runnel::cli
