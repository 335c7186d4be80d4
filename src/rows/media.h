// Pictures and sounds as the values of a numeric input.
#pragma once

#include <atomic>
#include <memory>

#include "runnel/extend/context.h"
#include "runnel/rows.h"

namespace runnel::rows {

// Thread-safe.
class MediaDecoder {
 public:
  static absl::StatusOr<std::unique_ptr<MediaDecoder>> Create(Context& context, const TensorInfo& input,
                                                              const MediaOptions& options);

  // A picture with the input's channels, which come first if the input's do; or a sound as [frames,
  // channels].
  absl::StatusOr<Tensor> Decode(Context& context, std::string_view file) const;

 private:
  absl::StatusOr<Tensor> DecodeSound(Context& context, Tensor file) const;

  Shape declared_;
  std::shared_ptr<const Kernel> picture_, sound_;
  mutable std::atomic<int64_t> sample_rate_ = 0;
};

}  // namespace runnel::rows
