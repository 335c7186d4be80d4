#include "cli/print.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>

#include "absl/strings/str_replace.h"
#include "cli/status.h"
#include "runnel/tensor_io.h"

namespace runnel::cli {
namespace {

class ValueFormatter {
 public:
  ValueFormatter(const Tensor& tensor, int indent) : tensor_(tensor), indent_(indent) {}

  std::string Format() && {
    if (tensor_.size() == 0) return "[]";
    Append(0, 0);
    return std::move(text_);
  }

 private:
  static constexpr int64_t kMaxWhole = 200;  // Elements.
  static constexpr int64_t kEdge = 3;
  static constexpr size_t kLineWidth = 90;
  static constexpr size_t kMaxElementWidth = 200;

  // `item` counts the subtensors of rank() - axis axes.
  void Append(int axis, int64_t item) {
    if (axis == tensor_.rank()) return AppendElement(item);
    const int64_t size = tensor_.dim(axis);
    text_ += '[';
    for (int64_t i = 0; i < size; ++i) {
      if (i > 0) AppendSeparator(axis);
      if (i == kEdge && size > 2 * kEdge && tensor_.size() > kMaxWhole) {
        text_ += "...";
        i = size - kEdge - 1;
      } else {
        Append(axis + 1, item * size + i);
      }
    }
    text_ += ']';
  }

  void AppendSeparator(int axis) {
    if (axis + 1 == tensor_.rank() && text_.size() - line_start_ < kLineWidth) {
      text_ += ", ";
    } else {
      text_ += ",\n";
      line_start_ = text_.size();
      text_.append(indent_ + axis + 1, ' ');
    }
  }

  void AppendElement(int64_t index) {
    if (tensor_.dtype() == DType::kResource || tensor_.dtype() == DType::kVariant) {
      text_ += Cat("<", tensor_.dtype(), ">");
      return;
    }
    const size_t start = text_.size();
    AppendJsonElement(tensor_, index, text_);
    if (tensor_.dtype() != DType::kString) {
      text_.erase(std::remove(text_.begin() + static_cast<ptrdiff_t>(start), text_.end(), '"'), text_.end());
    } else if (text_[start] == '{' && text_.size() - start > kMaxElementWidth) {
      text_.resize(start);
      text_ += Cat("<", tensor_.data<std::string>()[index].size(), " bytes>");
    }
  }

  const Tensor& tensor_;
  const int indent_;
  std::string text_;
  size_t line_start_ = 0;
};

// The library's messages name its options, for which the command has flags.
std::string WithFlags(const std::string& message) {
  return absl::StrReplaceAll(message, {{"the option max_memory", "--max-memory"},
                                       {"the option max_nodes", "--max-nodes"},
                                       {"the option allow_read", "--allow-read"},
                                       {"the option allow_write", "--allow-write"},
                                       {"the option tags", "--tags"},
                                       {"the option empty", "--empty"},
                                       {"the option resize", "--resize"},
                                       {"bind it, as", "add --bind"},
                                       {"on the device tpu", "with --device tpu"},
                                       {"and have each join the job", "and --distributed"}});
}

}  // namespace

absl::Status PrintLine(std::string_view line) {
  const std::string text = Printable(line, /*keeps_lines=*/true);
  std::fwrite(text.data(), 1, text.size(), stdout);
  std::fputc('\n', stdout);
  if (std::fflush(stdout) == 0 && std::ferror(stdout) == 0) return absl::OkStatus();
  return absl::ErrnoToStatus(errno, "the standard output");
}

absl::Status PrintJson(const Json& json) { return PrintLine(JsonText(json)); }

absl::Status PrintOutputs(const NamedTensors& outputs, bool json) {
  std::string text;
  for (const auto& [name, tensor] : outputs) {
    if (json) {
      text += Cat(text.empty() ? "" : ", ", JsonText(name), ": ");
      RETURN_IF_ERROR(Within(name, AppendJson(tensor, text)));
    } else {
      RETURN_IF_ERROR(PrintLine(
          Cat(Printable(name), ": ", tensor.dtype(), tensor.shape(), "\n  ", FormatValues(tensor, 2))));
    }
  }
  return json ? PrintLine(Cat(R"({"outputs": {)", text, "}}")) : absl::OkStatus();
}

void PrintError(const absl::Status& error, bool json) {
  const std::string message = WithFlags(std::string(error.message()));
  if (json &&
      PrintJson({{"error", {{"code", absl::StatusCodeToString(error.code())}, {"message", message}}}}).ok())
    return;
  std::fprintf(stderr, "runnel: %s\n", Printable(message).c_str());
}

std::string FormatValues(const Tensor& tensor, int indent) { return ValueFormatter(tensor, indent).Format(); }

std::string FormatTable(std::vector<std::vector<std::string>> rows, int indent) {
  std::vector<size_t> widths;
  for (std::vector<std::string>& row : rows) {
    for (std::string& cell : row) cell = Printable(cell);
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i + 1 < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size() + 2);
  }
  std::string text;
  for (const std::vector<std::string>& row : rows) {
    if (!text.empty()) text += '\n';
    text.append(indent, ' ');
    for (size_t i = 0; i < row.size(); ++i) {
      text += row[i];
      if (i + 1 < row.size()) text.append(widths[i] - row[i].size(), ' ');
    }
    text.erase(text.find_last_not_of(' ') + 1);
  }
  return text;
}

std::string FormatSeconds(double seconds) {
  constexpr std::array kUnits = {"s", "ms", "us", "ns"};
  size_t unit = 0;
  for (; seconds < 1 && unit + 1 < kUnits.size(); ++unit) seconds *= 1000;
  std::array<char, 32> digits{};
  std::snprintf(digits.data(), digits.size(), "%.*f", seconds < 10 ? 2 : seconds < 100 ? 1 : 0, seconds);
  return Cat(std::string_view(digits.data()), " ", kUnits[unit]);
}

}  // namespace runnel::cli
