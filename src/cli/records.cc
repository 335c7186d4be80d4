#include "cli/records.h"

#include "absl/strings/str_join.h"
#include "cli/print.h"
#include "cli/status.h"
#include "runnel/rows.h"

namespace runnel::cli {

absl::Status ShowRecords(const std::string& path, int64_t shown, bool only_counts, const Settings& settings) {
  constexpr int64_t kUsualShown = 3, kSurveyed = 10'000;
  constexpr size_t kLongestLine = 400;
  if (shown < 0) shown = kUsualShown;
  ASSIGN_OR_RETURN(const RecordSummary summary,
                   SummarizeRecords(path, only_counts ? 0 : shown,
                                    only_counts ? INT64_MAX : std::max(shown, kSurveyed), settings.run));
  if (only_counts)
    return PrintLine(settings.json ? JsonText({{"elements", summary.records}}) : Cat(summary.records));
  Json features = Json::array();
  std::vector<std::vector<std::string>> table = {{"feature", "type", "values", "in records"}};
  for (const RecordSummary::Feature& feature : summary.features) {
    const std::string dtype =
        absl::StrJoin(feature.dtypes, " or ", [](std::string* out, DType each) { *out += DTypeName(each); });
    features.push_back({{"name", feature.name},
                        {"dtype", dtype},
                        {"fewest_values", feature.fewest_values},
                        {"most_values", feature.most_values},
                        {"records", feature.records}});
    table.push_back({feature.name, dtype,
                     Cat(feature.fewest_values,
                         feature.most_values > feature.fewest_values ? Cat(" to ", feature.most_values) : ""),
                     Cat(feature.records)});
  }
  if (settings.json) {
    RETURN_IF_ERROR(
        PrintJson({{"records", summary.records}, {"is_whole", summary.is_whole}, {"features", features}}));
  } else {
    RETURN_IF_ERROR(PrintLine(Cat(summary.is_whole ? "" : "the first ", summary.records, " records\n",
                                  features.empty() ? "" : "\n" + FormatTable(table) + "\n")));
  }
  for (const std::string& record : summary.first) {
    RETURN_IF_ERROR(PrintLine(settings.json                  ? Cat(R"({"record": )", record, "}")
                              : record.size() > kLongestLine ? record.substr(0, kLongestLine) + " ..."
                                                             : record));
  }
  return absl::OkStatus();
}

}  // namespace runnel::cli
