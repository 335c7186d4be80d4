#include "cli/row_flags.h"

#include <cmath>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "cli/status.h"

namespace runnel::cli {
namespace {

// Numbers or fractions, such as "1/255", between commas.
absl::StatusOr<std::vector<float>> ParseFactors(std::string_view flag, const std::string& text) {
  std::vector<float> numbers;
  for (const absl::string_view word : absl::StrSplit(text, ',', absl::SkipEmpty())) {
    const std::vector<std::string> parts = absl::StrSplit(word, absl::MaxSplits('/', 1));
    double above = 0, below = 1;
    if (!absl::SimpleAtod(parts[0], &above) || (parts.size() > 1 && !absl::SimpleAtod(parts[1], &below)) ||
        !std::isfinite(above / below))
      return WrongCall(Invalid(
          flag, " takes a number or a fraction, such as 1/255, or one for each channel, but got ", text));
    numbers.push_back(static_cast<float>(above / below));
  }
  return numbers;
}

}  // namespace

void RowFlags::Declare(Usage& usage) {
  usage.flags.insert(
      usage.flags.end(),
      {{"--data", "FILE",
        "Rows to run on: a table, JSON Lines, TFRecord, NumPy or text file, a folder, a pattern, -, or a "
        "pipeline",
        &data},
       {"--bind", "INPUT=SOURCE", "The columns (a,b,c) or the component of --data that fill an input",
        &binds},
       {"--empty", "[COLUMN=]VALUE", "What an empty cell means (default: it is an error)", &empty},
       {"--format", "NAME",
        "Of --data, where its name does not tell: csv, tsv, jsonl, tfrecord, text or files", &format},
       {"--batch-size", "N", "Rows in each run (default: chosen from their size and the model's)",
        &batch_size},
       {"--resize", "HEIGHTxWIDTH", "Stretch pictures to this size", &resize},
       {"--resize-method", "NAME", "bilinear (the default), nearest, bicubic or area", &resize_method},
       {"--scale", "X", "Multiply pixels or samples by this, such as 1/255, or by one for each channel",
        &scale},
       {"--offset", "X", "Then add this", &offset},
       {"--sample-rate", "N", "The rate that sounds must have (default: the first one's)", &sample_rate}});
}

bool RowFlags::names_rows() const {
  return !data.empty() && (data.size() > 1 || !format.empty() || HoldsRows(data[0]));
}

absl::Status RowFlags::Check() const {
  if (data.empty() && (!binds.empty() || !keep.empty()))
    return WrongCall(Invalid(binds.empty() ? "--keep" : "--bind", " needs --data"));
  const bool is_about_rows = !empty.empty() || batch_size >= 0 || sample_rate > 0 ||
                             !(format + resize + resize_method + scale + offset).empty();
  if (is_about_rows && !names_rows())
    return WrongCall(
        Invalid("--empty, --format, --batch-size and the flags for pictures and sounds need --data with "
                "files of rows"));
  if (batch_size == 0) return WrongCall(Invalid("--batch-size must be 1 or more"));
  return resize.empty() && !resize_method.empty() ? WrongCall(Invalid("--resize-method needs --resize"))
                                                  : absl::OkStatus();
}

absl::StatusOr<RowOptions> RowFlags::Options() const {
  RowOptions options{.format = format,
                     .batch_size = std::max<int64_t>(batch_size, 0),
                     .media = {.sample_rate = sample_rate}};
  for (const std::string& bind : binds) {
    const std::pair<std::string, std::string> parts = absl::StrSplit(bind, absl::MaxSplits('=', 1));
    if (parts.first.empty() || parts.second.empty())
      return WrongCall(
          Invalid("--bind takes INPUT=SOURCE, such as weight=kg or x=age,income, but got ", bind));
    if (!options.bindings.emplace(parts.first, absl::StrSplit(parts.second, ',')).second)
      return WrongCall(Invalid(parts.first, " is bound twice"));
  }
  for (const std::string& names : keep) {
    for (const absl::string_view name : absl::StrSplit(names, ',')) options.keep.emplace_back(name);
  }
  for (const std::string& meaning : empty) {
    const size_t equals = meaning.find('=');
    options.empty[equals == std::string::npos ? "" : meaning.substr(0, equals)] = meaning.substr(equals + 1);
  }
  MediaOptions& media = options.media;
  if (const std::vector<std::string> sizes = absl::StrSplit(resize, absl::ByAnyChar("xX,"));
      !resize.empty()) {
    if (sizes.size() > 2 || !absl::SimpleAtoi(sizes[0], &media.height) ||
        !absl::SimpleAtoi(sizes.back(), &media.width) || std::min(media.height, media.width) <= 0)
      return WrongCall(Invalid("--resize takes HEIGHTxWIDTH, such as 224x224, but got ", resize));
  }
  if (!resize_method.empty()) media.resize_method = resize_method;
  ASSIGN_OR_RETURN(media.scale, ParseFactors("--scale", scale));
  ASSIGN_OR_RETURN(media.offset, ParseFactors("--offset", offset));
  return options;
}

}  // namespace runnel::cli
