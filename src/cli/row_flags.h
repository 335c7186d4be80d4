// --data, and the flags that say how its rows fill a model's inputs.
#pragma once

#include <string>
#include <vector>

#include "cli/command.h"
#include "runnel/rows.h"

namespace runnel::cli {

struct RowFlags {
  void Declare(Usage& usage);

  // Whether --data names files of rows, and not a pipeline.
  bool names_rows() const;
  // A wrong call if a flag has nothing to apply to.
  absl::Status Check() const;
  absl::StatusOr<RowOptions> Options() const;

  std::vector<std::string> data;
  std::vector<std::string> binds;
  std::vector<std::string> keep;
  std::vector<std::string> empty;
  std::string format;
  int64_t batch_size = -1;
  std::string resize;
  std::string resize_method;
  std::string scale;
  std::string offset;
  int64_t sample_rate = 0;
};

}  // namespace runnel::cli
