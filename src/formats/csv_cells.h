// What the cells of people's tables mean, by the rules of docs/formats.md.
#pragma once

#include <span>
#include <string_view>

#include "formats/csv_records.h"
#include "runnel/tensor.h"

namespace runnel {

// "1,5" proves that commas mark decimals, where "1,234" could as well group thousands.
bool ProvesDecimalCommas(const CsvCell& cell);

bool HasTotalLabel(const CsvRecords& record);
// Whether `last`, which follows `count` records from `first` on, is labelled as their total and holds one.
bool IsTotal(const CsvRecords& last, CsvRecords first, int64_t count);

// A header such as "id, name" shows that the space belongs to the separator.
bool IsSpacedOut(std::span<const CsvCell> headings);

absl::Status StoreCsvNumber(std::string_view text, bool has_decimal_commas, Tensor& tensor, int64_t index);

}  // namespace runnel
