#pragma once

#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "ops/lists/tensor_list.h"

namespace runnel {

// TF1's list: a resource that lives for one run, each of whose items is written once. Thread-safe.
class TensorArray : public Object {
 public:
  static constexpr std::string_view kKind = "a TensorArray";

  struct Options {
    DType dtype = DType::kInvalid;
    Shape element_shape;
    bool dynamic_size = false;
    bool clear_after_read = false;
    bool identical_shapes = false;
    bool is_gradient = false;  // Writes to one item add up.
  };
  static absl::StatusOr<std::shared_ptr<TensorArray>> Create(Context& context, const Options& options,
                                                             int64_t size);
  explicit TensorArray(const Options& options)
      : options_(options), list_(options.dtype, options.element_shape) {}
  std::string_view kind() const override { return kKind; }

  absl::StatusOr<int64_t> Size() const;
  absl::Status Write(Context& context, std::span<const int64_t> indices, std::span<const Tensor> items);
  // The items as a list of their own, with zeros for those never written whose shape is known.
  absl::StatusOr<TensorList> Read(Context& context, std::span<const int64_t> indices, DType dtype);
  void Close();
  // The array that gathers this one's cotangents, one for each `source`. Its items have `prefix` before their
  // shapes.
  absl::StatusOr<std::shared_ptr<TensorArray>> Gradient(Context& context, const std::string& source,
                                                        const Shape& prefix);

 private:
  struct ItemState {
    Shape shape = Shape::UnknownRank();  // As written; it outlasts a cleared item, for the gradient's zeros.
    bool is_written = false;
    bool is_read = false;
  };
  absl::Status Resize(Context& context, int64_t size);
  absl::Status RequireOpen() const;

  const Options options_;
  mutable std::mutex mutex_;
  TensorList list_;
  std::vector<ItemState> states_;
  std::map<std::string, std::shared_ptr<TensorArray>> gradients_;
  bool is_closed_ = false;
};

}  // namespace runnel
