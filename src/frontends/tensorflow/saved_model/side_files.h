// The files of a SavedModel besides its graph and its checkpoint: assets, and what Keras and servers add.
#pragma once

#include <map>
#include <memory>
#include <string>

#include "core/allocator.h"
#include "formats/model_file.h"
#include "frontends/tensorflow/request.h"

namespace runnel {

class SideFiles {
 public:
  // Reads the assets, and has the session's ops read those copies. The files that no op reads stay on disk if
  // `on_demand`. One that cannot be read is an error only for what needs it.
  static absl::StatusOr<SideFiles> Read(const ModelFile& file, const Namespace& names, bool on_demand,
                                        Context& context);

  // Why the asset at that path could not be read.
  absl::Status StatusOf(const std::string& path) const;
  absl::Status WriteTo(const std::string& folder) const;

 private:
  std::string folder_;
  std::map<std::string, absl::StatusOr<std::shared_ptr<const InputFile>>> files_;  // By path.
  Reservation memory_;
};

}  // namespace runnel
