#include "cli/completions.h"

#include "absl/strings/str_replace.h"
#include "cli/print.h"
#include "cli/status.h"

namespace runnel::cli {
namespace {

std::string Bash(const std::vector<Usage>& usages) {
  std::string names, cases;
  for (const Usage& usage : usages) {
    names += usage.name + " ";
    cases += Cat("      ", usage.name, ") words='--help");
    for (const Flag& flag : usage.flags) cases += flag.name.starts_with('-') ? " " + flag.name : "";
    cases += "' ;;\n";
  }
  return Cat(R"(_runnel() {
  local word=${COMP_WORDS[COMP_CWORD]} words=
  if ((COMP_CWORD == 1)); then
    words=')",
             names, R"(--help --version'
  elif [[ $word == -* ]]; then
    case ${COMP_WORDS[1]} in
)",
             cases, R"sh(    esac
  fi
  COMPREPLY=($(compgen -W "$words" -- "$word"))
}
complete -o default -F _runnel runnel)sh");
}

std::string Fish(const std::vector<Usage>& usages) {
  const auto quoted = [](const std::string& text) {
    return Cat('\'', absl::StrReplaceAll(text, {{"'", "\\'"}}), '\'');
  };
  std::string text = "complete -c runnel -l help";
  for (const Usage& usage : usages) {
    text += Cat("\ncomplete -c runnel -f -n __fish_use_subcommand -a ", usage.name, " -d ",
                quoted(usage.summary));
    for (const Flag& flag : usage.flags) {
      if (!flag.name.starts_with("--")) continue;
      text += Cat("\ncomplete -c runnel -n '__fish_seen_subcommand_from ", usage.name, "' -l ",
                  flag.name.substr(2), flag.value_name.empty() ? "" : " -r", " -d ", quoted(flag.help));
    }
  }
  return text;
}

class CompletionsCommand : public Command {
 public:
  explicit CompletionsCommand(const std::vector<Usage>& usages) : usages_(usages) {}

  Usage Declare() override {
    return {.name = "completions",
            .summary = "Print a script that makes a shell complete subcommands and flags",
            .flags = {{"SHELL", "", "bash, zsh or fish", &shell_}},
            .examples = {"source <(runnel completions bash)", "runnel completions fish | source"}};
  }

  absl::Status Run(const Settings& /*settings*/) override {
    if (shell_ == "bash") return PrintLine(Bash(usages_));
    if (shell_ == "zsh") return PrintLine("autoload -U +X bashcompinit && bashcompinit\n" + Bash(usages_));
    if (shell_ == "fish") return PrintLine(Fish(usages_));
    return WrongCall(Invalid("there are completions for bash, zsh and fish, but not for ", shell_));
  }

 private:
  const std::vector<Usage>& usages_;
  std::string shell_;
};

}  // namespace

std::unique_ptr<Command> MakeCompletionsCommand(const std::vector<Usage>& usages) {
  return std::make_unique<CompletionsCommand>(usages);
}

}  // namespace runnel::cli
