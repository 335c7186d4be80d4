#include "formats/checkpoint.h"

#include <algorithm>
#include <numeric>

#include "core/dtypes.h"
#include "core/shapes.h"
#include "core/status.h"

namespace runnel {
namespace {

// Calls read(i) for each of `sizes`, which count elements, on several threads if that repays.
void ReadLargestFirst(Context& context, const std::vector<int64_t>& sizes, FunctionRef<void(size_t)> read) {
  // The largest go first, so that the threads finish together.
  std::vector<size_t> order(sizes.size());
  std::iota(order.begin(), order.end(), 0);
  std::sort(order.begin(), order.end(), [&](size_t a, size_t b) { return sizes[a] > sizes[b]; });
  constexpr int64_t kWorthThreads = 1 << 20;
  if (std::accumulate(sizes.begin(), sizes.end(), int64_t{0}, AddDims) >= kWorthThreads) {
    context.ParallelTasks(std::ssize(order), [&](int64_t task) { read(order[task]); });
  } else {
    for (const size_t i : order) read(i);
  }
}

}  // namespace

absl::StatusOr<Checkpoint> Checkpoint::Open(const FileSystem& files, const std::string& prefix,
                                            Storage storage) {
  Checkpoint checkpoint;
  checkpoint.prefix_ = prefix;
  if (files.Exists(prefix + ".index")) {
    ASSIGN_OR_RETURN(checkpoint.entries_, ReadEntriesV2(files, prefix, storage));
    return checkpoint;
  }
  for (const char* suffix : {".index", ".data-0"}) {
    const std::string stem = prefix.substr(0, prefix.find(suffix, prefix.rfind('/') + 1));
    if (files.Exists(stem + ".index")) return Invalid(prefix, ": give the checkpoint's prefix, ", stem);
  }
  if (files.IsFolder(prefix))
    return Invalid(prefix, ": a folder; give a checkpoint's prefix, such as ", prefix, "/model.ckpt");
  std::vector<std::string> paths = {prefix};
  if (!files.Exists(prefix)) {
    ASSIGN_OR_RETURN(paths, files.Match(prefix));
  }
  if (paths.empty()) {
    ASSIGN_OR_RETURN(paths, files.Match(prefix + "-[0-9]*-of-[0-9]*[0-9]"));
  }
  if (paths.empty())
    return NotFound("there is no checkpoint at ", prefix, ": ", prefix, ".index does not exist");
  ASSIGN_OR_RETURN(checkpoint.entries_, ReadEntriesV1(files, paths));
  return checkpoint;
}

absl::Status Checkpoint::Load(Context& context) {
  std::vector<Part*> parts;
  std::vector<int64_t> sizes;
  for (auto& [key, entry] : entries_) {
    if (!entry.dtype.ok() || kHandles.contains(*entry.dtype)) continue;
    for (Part& part : entry.parts) {
      if (!part.read.ok() || part.is_mapped) continue;
      parts.push_back(&part);
      sizes.push_back(part.slice.shape().num_elements());
    }
  }
  std::vector<absl::StatusOr<Tensor>> results(parts.size());
  ReadLargestFirst(context, sizes, [&](size_t i) { results[i] = (*parts[i]->read)(context); });
  for (size_t i = 0; i < parts.size(); ++i) {
    if (!absl::IsDataLoss(results[i].status())) RETURN_IF_ERROR(results[i].status());
    *parts[i]->read = [values = std::move(results[i])](Context& /*context*/) { return values; };
  }
  return absl::OkStatus();
}

absl::StatusOr<Checkpoint::Lookup> Checkpoint::Find(const CheckpointItem& item) const {
  const auto found = entries_.find(item.key);
  if (found == entries_.end()) return NotFound("checkpoint ", prefix_, " has no tensor ", item.key);
  const Entry& entry = found->second;
  const auto place = [&] { return Cat("tensor ", item.key, " of checkpoint ", prefix_); };
  if (!entry.dtype.ok()) return Within(place(), entry.dtype.status());
  if (*entry.dtype != item.dtype) return Invalid(place(), " is ", *entry.dtype, ", not ", item.dtype);
  if (kHandles.contains(item.dtype))
    return Unimplemented(place(), " is a ", item.dtype, ", which cannot be read");

  Lookup lookup{TensorSlice(entry.shape), {}};
  if (!item.slice.empty()) {
    ASSIGN_OR_RETURN(lookup.wanted, TensorSlice::Parse(item.slice));
    if (lookup.wanted.whole() != entry.shape) {
      return Invalid(place(), " has shape ", entry.shape, ", not ", lookup.wanted.whole());
    }
  }
  int64_t covered = 0;
  for (const Part& part : entry.parts) {
    const int64_t overlap = part.slice.Overlap(lookup.wanted);
    if (overlap == 0) continue;
    RETURN_IF_ERROR(part.read.status());
    covered = AddDims(covered, overlap);
    lookup.parts.push_back(&part);
  }
  const int64_t needed = lookup.wanted.shape().num_elements();
  if (covered != needed)
    return Invalid(place(), " has slices with ", covered, " of the ", needed, " values needed");
  return lookup;
}

absl::StatusOr<Shape> Checkpoint::ShapeOf(const CheckpointItem& item) const {
  ASSIGN_OR_RETURN(const Lookup lookup, Find(item));
  return lookup.wanted.shape();
}

absl::StatusOr<Tensor> Checkpoint::Read(Context& context, const CheckpointItem& item) const {
  ASSIGN_OR_RETURN(const Lookup lookup, Find(item));
  const Shape shape = lookup.wanted.shape();
  if (lookup.parts.size() == 1 && lookup.parts[0]->slice.shape() == shape)
    return (*lookup.parts[0]->read)(context);
  // Zeros, because slices that overlap could add up to the right count and still leave a gap.
  ASSIGN_OR_RETURN(Tensor tensor, context.Zeros(item.dtype, shape));
  for (const Part* part : lookup.parts) {
    ASSIGN_OR_RETURN(const Tensor values, (*part->read)(context));
    part->slice.CopyOverlap(values, lookup.wanted, tensor);
  }
  return tensor;
}

absl::StatusOr<std::vector<Tensor>> Checkpoint::ReadAll(Context& context,
                                                        std::span<const CheckpointItem> items) const {
  std::vector<int64_t> sizes;
  for (const CheckpointItem& item : items) {
    ASSIGN_OR_RETURN(const Shape shape, ShapeOf(item));
    sizes.push_back(shape.num_elements());
  }
  std::vector<absl::StatusOr<Tensor>> results(items.size());
  ReadLargestFirst(context, sizes, [&](size_t i) { results[i] = Read(context, items[i]); });

  std::vector<Tensor> tensors;
  for (absl::StatusOr<Tensor>& result : results) {
    ASSIGN_OR_RETURN(tensors.emplace_back(), std::move(result));
  }
  return tensors;
}

absl::StatusOr<SavedTensor> SavedTensor::Create(std::string key, const std::string& slice, Tensor values) {
  if (key.empty()) return Invalid("a saved tensor's name cannot be empty");
  if (kHandles.contains(values.dtype()))
    return Unimplemented(key, " is a ", values.dtype(), ", which cannot be saved");
  ASSIGN_OR_RETURN(TensorSlice place,
                   slice.empty() ? TensorSlice(values.shape()) : TensorSlice::Parse(slice));
  if (place.shape() != values.shape()) {
    return Invalid(key, " has shape ", values.shape(), ", but its slice \"", slice, "\" has ", place.shape());
  }
  return SavedTensor{std::move(key), std::move(place), std::move(values)};
}

}  // namespace runnel
