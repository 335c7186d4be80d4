// What a subcommand is. Only main.cc sees the library that parses flags, which is slow to compile.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/status.h"
#include "runnel/options.h"

namespace runnel::cli {

struct Flag {
  std::string name;        // "--feed"; or "MODEL" for a positional argument, which is required.
  std::string value_name;  // Empty for a switch and a positional argument.
  std::string help;
  // A list's flag may be repeated. Numbers cannot be negative, so a negative default means "not given".
  std::variant<bool*, int64_t*, double*, std::string*, std::vector<std::string>*> target;
};

struct Usage {
  std::string name;
  std::string summary;
  std::vector<Flag> flags = {};
  std::vector<std::string> examples = {};
};

// The flags that every subcommand takes.
struct Settings {
  bool json = false;
  std::string precision_name = "float32";
  SessionOptions session;
  RunOptions run;  // With --timeout and Ctrl-C.
};

class Command {
 public:
  virtual ~Command() = default;
  // The flags point into this object, and are set before Run.
  virtual Usage Declare() = 0;
  // main prints the error, and exits with 1.
  virtual absl::Status Run(const Settings& settings) = 0;
};

// Makes `status` say that the command line is wrong, so that main exits with 2.
absl::Status WrongCall(absl::Status status);
bool IsWrongCall(const absl::Status& status);

std::unique_ptr<Command> MakeRunCommand();
std::unique_ptr<Command> MakeGradCommand();
std::unique_ptr<Command> MakeDataCommand();
std::unique_ptr<Command> MakeBenchCommand();
std::unique_ptr<Command> MakeCompareCommand();
std::unique_ptr<Command> MakeShowCommand();
std::unique_ptr<Command> MakeOpsCommand();
std::unique_ptr<Command> MakeDevicesCommand();

}  // namespace runnel::cli
