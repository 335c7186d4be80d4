#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <algorithm>

#include "cli/command.h"
#include "cli/completions.h"
#include "cli/manual.h"
#include "cli/placement.h"
#include "cli/print.h"
#include "cli/status.h"
#include "cli/stopping.h"
#include "runnel/inventory.h"

namespace runnel::cli {
namespace {

constexpr int kFailure = 1;
constexpr int kWrongCall = 2;

std::vector<std::unique_ptr<Command>> MakeCommands(const std::vector<Usage>& usages) {
  std::vector<std::unique_ptr<Command>> commands;
  commands.push_back(MakeRunCommand());
  commands.push_back(MakeGradCommand());
  commands.push_back(MakeDataCommand());
  commands.push_back(MakeBenchCommand());
  commands.push_back(MakeCompareCommand());
  commands.push_back(MakeCompileCommand());
  commands.push_back(MakeShowCommand());
  commands.push_back(MakeOpsCommand());
  commands.push_back(MakeDevicesCommand());
  commands.push_back(MakeCompletionsCommand(usages));
  commands.push_back(MakeManualCommand(usages));
  return commands;
}

CLI::Option* AddFlag(CLI::App& app, const Flag& flag) {
  // Decades of seconds still fit the clock.
  const CLI::Validator quantity = CLI::Range(0.0, 1e9).description("");
  const CLI::Validator count = CLI::Range(int64_t{0}, INT64_MAX).description("");
  CLI::Option* option = std::visit(
      [&]<class T>(T* target) {
        if constexpr (std::is_same_v<T, bool>) return app.add_flag(flag.name, *target, flag.help);
        CLI::Option* added = app.add_option(flag.name, *target, flag.help)->allow_extra_args(false);
        if constexpr (std::is_same_v<T, int64_t>) added->check(count);
        if constexpr (std::is_same_v<T, double>) added->check(quantity);
        return added;
      },
      flag.target);
  return option->type_name(flag.value_name)->required(!flag.name.starts_with('-'));
}

class CommonFlags {
 public:
  void AddTo(CLI::App& app, Usage& usage) {
    SessionOptions& session = settings_.session;
    const std::vector<Flag> flags = {
        {"--json", "", "Print one JSON object a line, for programs", &settings_.json},
        {"--threads", "N", "Threads that compute (default: one for each processor)", &threads_},
        {"--no-optimize", "", "Run the portable kernels only", &no_optimize_},
        {"--precision", "NAME",
         "float32; or bf16, int8 or int4, to round the factors of products where that is faster",
         &settings_.precision_name},
        {"--device", "NAME", "Run what it can on this device (default: cpu)", &session.device},
        {"--plugin", "LIBRARY", "Load a device or ops from a shared library", &session.plugins},
        {"--timeout", "SECONDS", "Fail with DEADLINE_EXCEEDED after this long", &timeout_},
        {"--max-memory", "BYTES", "The most that tensors may hold, such as 500000 or 2GiB",
         &session.max_memory},
        {"--max-nodes", "N", "The most nodes that a graph may grow to, with its calls inlined",
         &session.max_nodes},
        {"--allow-write", "DIR", "Let the graph write there, besides the working folder",
         &session.allow_write},
        {"--strict", "", "Keep the graph from reading outside the model's and working folders",
         &session.strict},
        {"--allow-read", "PATH", "Let the graph read there under --strict", &session.allow_read},
        {"--verify", "", "Check the graph after each pass", &session.verify},
        {"--allow-unsaved-gradients", "",
         "Where a custom gradient was not saved, take that of the ops inside it",
         &session.allow_unsaved_gradients},
    };
    for (const Flag& flag : flags) AddFlag(app, flag)->group("Options of every command");
    usage.flags.insert(usage.flags.end(), flags.begin(), flags.end());
    app.get_option("--max-memory")->transform(CLI::AsSizeValue(/*kb_is_1000=*/true).description(""));
    app.get_option("--precision")->check(CLI::IsMember({"float32", "bf16", "int8", "int4"}).description(""));
  }

  bool json() const { return settings_.json; }

  Settings Apply() {
    constexpr int64_t kMaxThreads = 4096;
    settings_.session.threads = static_cast<int>(std::min(threads_, kMaxThreads));
    settings_.session.optimize = !no_optimize_;
    settings_.session.precision = *PrecisionNamed(settings_.precision_name);
    if (timeout_ >= 0) StopAfter(timeout_, json(), settings_.run);
    CancelOnSignals(settings_.run);
    return settings_;
  }

 private:
  Settings settings_;
  int64_t threads_ = 0;
  bool no_optimize_ = false;
  double timeout_ = -1;
};

int Fail(const absl::Status& error, bool json) {
  PrintError(error, json);
  return IsWrongCall(error) ? kWrongCall : kFailure;
}

absl::Status NoSuchSubcommand(std::string_view typed, const std::vector<Usage>& usages) {
  std::vector<std::string_view> names;
  for (const Usage& usage : usages) names.push_back(usage.name);
  const std::string hint = DidYouMean(typed, names);
  return Invalid(typed, " is not a subcommand", hint.empty() ? "; see runnel --help" : hint);
}

absl::Status WrongFlags(const CLI::ParseError& error, const CLI::App& subcommand,
                        const std::vector<Usage>& usages) {
  std::vector<std::string_view> names;
  for (const Usage& usage : usages) {
    if (usage.name != subcommand.get_name()) continue;
    for (const Flag& flag : usage.flags) names.push_back(flag.name);
  }
  for (const std::string& word : subcommand.remaining()) {
    const std::string typed = word.substr(0, word.find('='));
    const std::string hint = typed.starts_with('-') ? DidYouMean(typed, names) : "";
    if (!hint.empty()) return Invalid(subcommand.get_name(), " has no option ", typed, hint);
  }
  return Invalid(error.what(), "; see runnel ", subcommand.get_name(), " --help");
}

int Main(int argc, char** argv) {
  HoldClosedStreams();
  CLI::App app("Runs TensorFlow's models and input pipelines, without TensorFlow.", "runnel");
  app.set_version_flag("--version", "runnel " RUNNEL_VERSION);
  app.require_subcommand(0, 1);
  app.get_formatter()->column_width(28);
  CommonFlags common;
  std::vector<Usage> usages;
  const std::vector<std::unique_ptr<Command>> commands = MakeCommands(usages);
  Command* chosen = nullptr;
  std::string overview = "Examples:\n";
  for (const std::unique_ptr<Command>& command : commands) {
    Usage& usage = usages.emplace_back(command->Declare());
    CLI::App& subcommand = *app.add_subcommand(usage.name, usage.summary);
    for (const Flag& flag : usage.flags) AddFlag(subcommand, flag);
    common.AddTo(subcommand, usage);
    std::string footer = "Examples:";
    for (const std::string& example : usage.examples) footer += Cat("\n  ", example);
    subcommand.footer(usage.examples.empty() ? "" : footer);
    if (!usage.examples.empty()) overview += Cat("  ", usage.examples[0], "\n");
    subcommand.preparse_callback([&chosen, self = command.get()](size_t) { chosen = self; });
  }
  app.footer(overview + "\n`runnel SUBCOMMAND --help` lists a subcommand's options.");

  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    const bool json = std::find(argv, argv + argc, std::string_view("--json")) != argv + argc;
    return Fail(WrongCall(chosen == nullptr ? NoSuchSubcommand(argv[1], usages)
                                            : WrongFlags(error, *app.get_subcommands().front(), usages)),
                json);
  }
  if (chosen == nullptr) {
    std::fputs(app.help().c_str(), stderr);
    return kWrongCall;
  }
  const absl::Status status = chosen->Run(common.Apply());
  EndIfPipeClosed();
  return status.ok() ? 0 : Fail(status, common.json());
}

}  // namespace
}  // namespace runnel::cli

int main(int argc, char** argv) {
  try {
    return runnel::cli::Main(argc, argv);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "runnel: %s\n", error.what());
    return runnel::cli::kFailure;
  }
}
