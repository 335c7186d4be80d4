#include "cli/command.h"
#include "cli/model_flags.h"
#include "cli/print.h"
#include "cli/status.h"

namespace runnel::cli {
namespace {

class GradCommand : public Command {
 public:
  Usage Declare() override {
    Usage usage{.name = "grad",
                .summary = "Print the gradient of an output's sum",
                .examples = {"runnel grad saved_model/ --feed image=@image.npy --of logits --wrt image",
                             "runnel grad model.meta --feed x=@x.npy --of loss --wrt dense/kernel"}};
    model_.Declare(usage);
    init_.Declare(usage);
    usage.flags.push_back({"--of", "NAME", "The tensor whose sum is differentiated", &of_});
    usage.flags.push_back({"--wrt", "NAME", "A tensor or variable to differentiate by", &wrt_});
    return usage;
  }

  absl::Status Run(const Settings& settings) override {
    if (of_.empty() || wrt_.empty()) return WrongCall(Invalid("grad needs --of and at least one --wrt"));
    ASSIGN_OR_RETURN(Request request, model_.BaseRequest());
    request.fetches = {of_};
    ASSIGN_OR_RETURN(const Model model, model_.Load(settings));
    RETURN_IF_ERROR(init_.Run(model, model_, settings));
    ASSIGN_OR_RETURN(const Plan plan, model.CompileGradient(request, wrt_, settings.run));
    ASSIGN_OR_RETURN(const std::vector<Tensor> feeds, model_.ReadFeeds(plan.inputs(), settings));
    ASSIGN_OR_RETURN(const std::vector<Tensor> results, plan.RunInOrder(feeds, settings.run));
    NamedTensors gradients;
    for (size_t i = 0; i < wrt_.size(); ++i) gradients.Add(wrt_[i], results[i]);
    return PrintOutputs(gradients, settings.json);
  }

 private:
  ModelFlags model_;
  InitFlags init_;
  std::string of_;
  std::vector<std::string> wrt_;
};

}  // namespace

std::unique_ptr<Command> MakeGradCommand() { return std::make_unique<GradCommand>(); }

}  // namespace runnel::cli
