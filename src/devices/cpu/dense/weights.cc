#include "devices/cpu/dense/weights.h"

#include <array>
#include <atomic>
#include <string>

#include "core/allocator.h"
#include "core/mapped_file.h"
#include "core/shapes.h"
#include "core/status.h"

namespace runnel::cpu::dense {

struct PackedForms {
  Tensor constant;  // Held, so that its address stays its own.
  std::vector<float> scale;
  std::string layout;
  std::mutex mutex;
  std::array<Tensor, Weights::kForms> storage;
  std::array<std::atomic<const float*>, Weights::kForms> ready{};
};

std::shared_ptr<PackedForms> WeightCache::Find(const Tensor& constant, const std::vector<float>& scale,
                                               std::string_view layout) {
  const std::lock_guard lock(mutex_);
  const void* address = constant.data<std::byte>();
  for (auto [entry, end] = entries_.equal_range(address); entry != end; ++entry) {
    std::shared_ptr<PackedForms> forms = entry->second.lock();
    if (forms && forms->constant.shape() == constant.shape() && forms->constant.dtype() == constant.dtype() &&
        forms->scale == scale && forms->layout == layout) {
      return forms;
    }
  }
  if (entries_.size() > 2 * swept_size_) {
    std::erase_if(entries_, [](const auto& entry) { return entry.second.expired(); });
    swept_size_ = entries_.size();
  }
  auto forms = std::make_shared<PackedForms>();
  forms->constant = constant;
  forms->scale = scale;
  forms->layout = layout;
  entries_.emplace(address, forms);
  return forms;
}

absl::StatusOr<Tensor> WeightCache::Allocate(Context& context, int64_t floats) {
  // A network's weights are cut from slabs, which get huge pages: those are much quicker to fault in, and to
  // stream through. Small models do without.
  constexpr int64_t kLine = Allocator::kAlignment / sizeof(float);
  constexpr int64_t kHugePage = (int64_t{2} << 20) / sizeof(float), kLargestSlab = 8 * kHugePage;
  constexpr int64_t kSmallModel = 1 << 18;
  const std::lock_guard lock(mutex_);
  allocated_ = AddDims(allocated_, floats);
  if (allocated_ <= kSmallModel || floats > std::clamp(allocated_ / 8, kHugePage / 2, kLargestSlab / 4))
    return context.Allocate(DType::kFloat32, {floats});
  const int64_t size = std::max(CeilDiv(floats, kLine) * kLine, kLine);
  Tensor rest;
  if (const auto end = ends_.lower_bound(size); end != ends_.end()) {
    rest = std::move(ends_.extract(end).mapped());
  } else {
    // They grow with the model, so that the last one's unused end is a small part of it. Layers repeat, so
    // each holds a whole number of this one.
    const int64_t wanted = std::min(std::max(allocated_ / 8, 3 * size), kLargestSlab);
    absl::StatusOr<Tensor> slab =
        context.Allocate(DType::kFloat32, {CeilDiv(CeilDiv(wanted, kHugePage) * kHugePage, size) * size});
    if (!slab.ok()) return context.Allocate(DType::kFloat32, {floats});
    rest = *std::move(slab);
  }
  if (const int64_t left = rest.size() - size; left > 0) ends_.emplace(left, rest.View({left}, size));
  return rest.View({floats});
}

Weights::Weights(WeightCache& cache, Tensor constant, std::vector<float> scale, std::string_view layout)
    : cache_(&cache),
      constant_(std::move(constant)),
      scale_(std::move(scale)),
      forms_(cache.Find(constant_, scale_, layout)) {}

Weights Weights::Match(NodeGroup& group, WeightCache& cache, Edge edge, std::vector<float> scale,
                       std::string_view layout) {
  const Tensor* constant = group.constant(edge);
  return constant != nullptr ? Weights(cache, *constant, std::move(scale), layout)
                             : Weights(group.AddInput(edge));
}

absl::StatusOr<const float*> Weights::Packed(Context& context, int form, int64_t floats, Tensor& holder,
                                             Packer pack) const {
  if (!is_constant()) {
    ASSIGN_OR_RETURN(holder, context.Allocate(DType::kFloat32, {floats}));
    RETURN_IF_ERROR(pack(holder.mutable_data<float>()));
    return holder.data<float>();
  }
  if (const float* packed = forms_->ready[form].load(std::memory_order_acquire)) return packed;
  const std::lock_guard lock(forms_->mutex);
  Tensor& storage = forms_->storage[form];
  if (!storage.has_value()) {
    ASSIGN_OR_RETURN(Tensor packed, cache_->Allocate(context, floats));
    RETURN_IF_ERROR(pack(packed.mutable_data<float>()));
    ReleaseMappedPages(constant_.bytes());
    storage = std::move(packed);
    forms_->ready[form].store(storage.data<float>(), std::memory_order_release);
  }
  return storage.data<float>();
}

}  // namespace runnel::cpu::dense
