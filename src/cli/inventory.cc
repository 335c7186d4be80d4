// `runnel ops` and `runnel devices`.
#include "runnel/inventory.h"

#include "absl/strings/str_join.h"
#include "cli/command.h"
#include "cli/print.h"
#include "cli/status.h"
#include "runnel/tensor_io.h"

namespace runnel::cli {
namespace {

class OpsCommand : public Command {
 public:
  Usage Declare() override { return {.name = "ops", .summary = "List the TensorFlow ops that Runnel runs"}; }

  absl::Status Run(const Settings& settings) override {
    ASSIGN_OR_RETURN(const std::vector<OpInfo> ops, ListOps(settings.session));
    std::vector<std::vector<std::string>> rows = {{"op", "gradient", "devices"}};
    for (const OpInfo& op : ops) {
      if (settings.json) {
        RETURN_IF_ERROR(PrintJson({{"op", op.name}, {"gradient", op.has_gradient}, {"devices", op.devices}}));
      } else {
        rows.push_back({op.name, op.has_gradient ? "yes" : "no", absl::StrJoin(op.devices, ", ")});
      }
    }
    return settings.json ? absl::OkStatus() : PrintLine(FormatTable(rows));
  }
};

class DevicesCommand : public Command {
 public:
  Usage Declare() override {
    return {.name = "devices", .summary = "List the devices and the hardware found"};
  }

  absl::Status Run(const Settings& settings) override {
    ASSIGN_OR_RETURN(const std::vector<DeviceInfo> devices, ListDevices(settings.session));
    for (const auto& [name, description] : devices) {
      RETURN_IF_ERROR(PrintLine(settings.json ? JsonText({{"device", name}, {"description", description}})
                                              : Cat(name, ": ", description)));
    }
    return absl::OkStatus();
  }
};

}  // namespace

std::unique_ptr<Command> MakeOpsCommand() { return std::make_unique<OpsCommand>(); }
std::unique_ptr<Command> MakeDevicesCommand() { return std::make_unique<DevicesCommand>(); }

}  // namespace runnel::cli
