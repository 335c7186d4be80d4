// The manual page, from the subcommands' own descriptions.
#include "cli/manual.h"

#include <algorithm>

#include "absl/strings/str_replace.h"
#include "cli/print.h"
#include "cli/status.h"

namespace runnel::cli {
namespace {

// The first escape keeps a line from being read as a request.
std::string Roff(const std::string& text) {
  return "\\&" + absl::StrReplaceAll(text, {{"\\", "\\e"}, {"-", "\\-"}, {"'", "\\(aq"}});
}

std::string ManualEntry(const Flag& flag) {
  return Cat(".TP\n\\fB", Roff(flag.name), "\\fR \\fI", Roff(flag.value_name), "\\fR\n", Roff(flag.help),
             "\n");
}

class ManualCommand : public Command {
 public:
  explicit ManualCommand(const std::vector<Usage>& usages) : usages_(usages) {}

  Usage Declare() override {
    return {.name = "manual", .summary = "Print the manual page", .examples = {"runnel manual | man -l -"}};
  }

  absl::Status Run(const Settings& /*settings*/) override {
    // This subcommand has no flags but those that all have.
    const std::vector<Flag>& common = std::find_if(usages_.begin(), usages_.end(), [](const Usage& usage) {
                                        return usage.name == "manual";
                                      })->flags;
    std::string page =
        ".TH RUNNEL 1 \"\" \"runnel " RUNNEL_VERSION
        "\"\n.SH NAME\nrunnel \\- run TensorFlow's models and input pipelines, without TensorFlow\n"
        ".SH SYNOPSIS\n.B runnel\n.I SUBCOMMAND\n.RI [ OPTION ]...\n.SH SUBCOMMANDS\n";
    for (const Usage& usage : usages_) {
      page += Cat(".SS ", usage.name, "\n", Roff(usage.summary), ".\n");
      for (size_t i = 0; i + common.size() < usage.flags.size(); ++i) page += ManualEntry(usage.flags[i]);
      if (!usage.examples.empty()) page += ".PP\n.EX\n";
      for (const std::string& example : usage.examples) page += Roff(example) + "\n";
      if (!usage.examples.empty()) page += ".EE\n";
    }
    page += ".SH OPTIONS OF EVERY SUBCOMMAND\n";
    for (const Flag& flag : common) page += ManualEntry(flag);
    return PrintLine(page + ".SH EXIT STATUS\n0 on success, 1 on a failure, and 2 on a wrong call.");
  }

 private:
  const std::vector<Usage>& usages_;
};

}  // namespace

std::unique_ptr<Command> MakeManualCommand(const std::vector<Usage>& usages) {
  return std::make_unique<ManualCommand>(usages);
}

}  // namespace runnel::cli
