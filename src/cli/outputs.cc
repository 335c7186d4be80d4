#include "cli/outputs.h"

#include <map>

#include "absl/strings/str_replace.h"
#include "cli/status.h"
#include "runnel/tensor_io.h"

namespace runnel::cli {

absl::StatusOr<std::vector<std::string>> OutputFileNames(const std::vector<TensorInfo>& outputs) {
  std::vector<std::string> files;
  std::map<std::string, std::string_view> owners;
  for (const TensorInfo& output : outputs) {
    files.push_back(
        absl::StrReplaceAll(Printable(output.name), {{":", "_"}, {"/", "_"}, {"\\", "_"}, {"\t", "_"}}) +
        ".npy");
    if (const auto [owner, is_new] = owners.emplace(files.back(), output.name); !is_new) {
      return Invalid("outputs ", owner->second, " and ", output.name, " would both be written to ",
                     files.back());
    }
  }
  return files;
}

}  // namespace runnel::cli
