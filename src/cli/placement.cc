#include "cli/placement.h"

#include <cstdlib>
#include <map>

#include "cli/print.h"
#include "cli/status.h"
#include "runnel/extend/plugin.h"
#include "runnel/tensor_io.h"

namespace runnel::cli {
namespace {

absl::StatusOr<std::vector<Placement>> Place(const PlannedShapes& planned, const Settings& settings) {
  // What initialised the model is not part of the request.
  const auto earlier = std::ssize(PlacementsOf(planned.plan));
  RETURN_IF_ERROR(planned.plan.Explain(planned.shapes, settings.run).status());
  std::vector<Placement> placements = PlacementsOf(planned.plan);
  placements.erase(placements.begin(), placements.begin() + earlier);
  return placements;
}

std::string ToJson(const Placement& placement, bool with_code) {
  Json json = {{"node", placement.node}, {"on_device", placement.on_device}, {"detail", placement.detail}};
  if (placement.memory_bytes >= 0) json["memory_bytes"] = placement.memory_bytes;
  if (!placement.file.empty()) json["file"] = placement.file;
  if (with_code && !placement.code.empty()) json["code"] = placement.code;
  return JsonText(json);
}

std::string ToText(const std::vector<Placement>& placements, bool with_code) {
  constexpr int64_t kKibibyte = 1024;
  std::string text = "on the device:";
  int clusters = 0;
  std::map<std::string, std::vector<std::string>> left;
  for (const Placement& placement : placements) {
    if (!placement.on_device) {
      left[placement.detail].push_back(placement.node);
      continue;
    }
    text += Cat("\n  cluster ", ++clusters, ", from ", placement.node, ": ", placement.detail);
    if (placement.memory_bytes >= 0)
      text +=
          Cat("; compiles, and needs ", (placement.memory_bytes + kKibibyte - 1) / kKibibyte, " KiB a chip");
    if (!placement.file.empty()) text += Cat("; written to ", placement.file);
    if (with_code) text += Cat("\n", placement.code);
  }
  text += Cat(clusters == 0 ? " nothing" : "", "\non the host:", left.empty() ? " nothing" : "");
  for (const auto& [reason, nodes] : left)
    text += Cat("\n  ", nodes.front(), nodes.size() > 1 ? Cat(" and ", nodes.size() - 1, " more") : "", ": ",
                reason);
  return text;
}

class CompileCommand : public Command {
 public:
  Usage Declare() override {
    Usage usage{
        .name = "compile",
        .summary = "Compile a model for a TPU or GPU that need not be there, and say what memory it needs",
        .examples = {"runnel compile saved_model/ --topology v5e:2x2 --feed image=@image.npy"}};
    flags_.Declare(usage);
    usage.flags.push_back(
        {"--topology", "NAME", "TPU chips, such as v5e:2x2 or v4:2x2x1; or a GPU, a100 or h100", &topology_});
    usage.flags.push_back({"--out", "DIR", "Write the executables there, for RUNNEL_TPU_CACHE", &out_});
    return usage;
  }

  absl::Status Run(const Settings& given) override {
    if (topology_.find_first_not_of("0123456789") == std::string::npos)
      return WrongCall(Invalid("compile needs a --topology, such as v5e:2x2 or h100"));
    if (!out_.empty()) setenv("RUNNEL_TPU_CACHE", out_.c_str(), /*overwrite=*/1);
    Settings settings = given;
    settings.session.device = Cat(topology_.find(':') == std::string::npos ? "gpu:" : "tpu:", topology_);
    ASSIGN_OR_RETURN(const Model model, flags_.model.Load(settings));
    ASSIGN_OR_RETURN(const PlannedShapes planned, PlanForShapes(model, flags_, settings));
    for (size_t i = 0; i < planned.shapes.size(); ++i) {
      if (planned.shapes[i].is_static()) continue;
      return Invalid("an accelerator compiles for fixed shapes, so a --feed must give that of ",
                     planned.plan.inputs()[i].ToString());
    }
    return ShowPlacement(planned, settings, /*with_code=*/false);
  }

 private:
  RunFlags flags_;
  std::string topology_;
  std::string out_;
};

}  // namespace

absl::StatusOr<PlannedShapes> PlanForShapes(const Model& model, const RunFlags& flags,
                                            const Settings& settings) {
  ASSIGN_OR_RETURN(const Request request, flags.RequestWithEveryInput(model));
  RETURN_IF_ERROR(flags.init.Run(model, flags.model, settings));
  ASSIGN_OR_RETURN(Plan plan, model.Compile(request, settings.run));
  std::vector<Shape> shapes;
  for (const TensorInfo& input : plan.inputs()) {
    shapes.push_back(input.shape);
    if (!flags.model.FeedFor(input)) continue;
    ASSIGN_OR_RETURN(const std::vector<Tensor> feed, flags.model.ReadFeeds({input}, settings));
    shapes.back() = feed[0].shape();
  }
  return PlannedShapes{std::move(plan), std::move(shapes)};
}

absl::Status ShowPlacement(const PlannedShapes& planned, const Settings& settings, bool with_code) {
  ASSIGN_OR_RETURN(const std::vector<Placement> placements, Place(planned, settings));
  if (!settings.json) return PrintLine(ToText(placements, with_code));
  for (const Placement& placement : placements) RETURN_IF_ERROR(PrintLine(ToJson(placement, with_code)));
  return absl::OkStatus();
}

std::unique_ptr<Command> MakeCompileCommand() { return std::make_unique<CompileCommand>(); }

}  // namespace runnel::cli
