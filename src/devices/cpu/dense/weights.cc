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
  constexpr int64_t kSlab = (int64_t{16} << 20) / sizeof(float) - kLine;
  constexpr int64_t kSmallModel = 1 << 18;
  const std::lock_guard lock(mutex_);
  allocated_ = AddDims(allocated_, floats);
  if (allocated_ <= kSmallModel || floats > kSlab / 4) return context.Allocate(DType::kFloat32, {floats});
  const int64_t size = CeilDiv(floats, kLine) * kLine;
  if (slab_.size() < size) {
    absl::StatusOr<Tensor> slab = context.Allocate(DType::kFloat32, {kSlab});
    if (!slab.ok()) return context.Allocate(DType::kFloat32, {floats});
    slab_ = *std::move(slab);
  }
  Tensor piece = slab_.View({floats});
  slab_ = slab_.View({slab_.size() - size}, size);
  return piece;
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
