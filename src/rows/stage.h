#pragma once

#include "ops/data/dataset.h"
#include "rows/stream.h"

namespace runnel::rows {

// The source behind Dataset::Rows. Throws StatusError.
data::DatasetPtr MakeRowDataset(Context& context, RowSpec spec);

}  // namespace runnel::rows
