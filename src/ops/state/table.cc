#include "ops/state/table.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <mutex>

#include "absl/hash/hash.h"
#include "absl/types/span.h"
#include "core/elements.h"
#include "ops/text/hashes.h"

namespace runnel {
namespace {

void CopyRow(const Tensor& from, int64_t from_row, Tensor& to, int64_t to_row, int64_t width) {
  CopyElements(from, from_row * width, to, to_row * width, width);
}

// The hash by which TensorFlow places a key in a dense table.
uint64_t BucketHash(const Tensor& keys, int64_t row, int64_t width) {
  uint64_t hash = 0;
  for (int64_t i = row * width; i < (row + 1) * width; ++i) {
    const uint64_t part =
        keys.dtype() == DType::kString ? MurmurHash64(keys.data<std::string>()[i]) : IntAt(keys, i);
    hash = width == 1 ? part : hash ^ (part + 0x9E3779B97F4A7800 + (hash << 10) + (hash >> 4));
  }
  return hash;
}

}  // namespace

Table::Table(Spec spec)
    : spec_(std::move(spec)),
      key_size_(spec_.key_shape.num_elements()),
      value_size_(spec_.value_shape.num_elements()),
      initialized_(spec_.form != Form::kStatic) {}

bool Table::initialized() const {
  std::shared_lock lock(mutex_);
  return initialized_;
}

int64_t Table::size() const {
  std::shared_lock lock(mutex_);
  return contents_.rows.size();
}

absl::StatusOr<Table::Vocabulary> Table::AsVocabulary() const {
  if (spec_.key_dtype != DType::kString || spec_.value_dtype != DType::kInt64 || key_size_ != 1 ||
      value_size_ != 1)
    return Invalid("table ", spec_.name, " must map each string to an int64");
  Vocabulary vocabulary(*this);
  if (!initialized_) return FailedPrecondition("table ", spec_.name, " is used before it is initialized");
  return vocabulary;
}

int64_t Table::Vocabulary::IdOf(std::string_view word) const {
  const Contents& contents = table_->contents_;
  const int64_t row = contents.rows.Find(absl::Hash<std::string_view>()(word), [&](int64_t held) {
    return contents.keys.data<std::string>()[held] == word;
  });
  return row == RowIndex::kAbsent ? kAbsent : contents.values.data<int64_t>()[row];
}

size_t Table::HashOf(const Tensor& keys, int64_t index) const {
  if (keys.dtype() == DType::kString && key_size_ == 1)
    return absl::Hash<std::string_view>()(keys.data<std::string>()[index]);
  if (keys.dtype() == DType::kString)
    return absl::Hash<absl::Span<const std::string>>()(
        {keys.data<std::string>() + index * key_size_, static_cast<size_t>(key_size_)});
  const size_t bytes = key_size_ * ElementSize(keys.dtype());
  return absl::Hash<std::string_view>()({keys.data<char>() + index * bytes, bytes});
}

bool Table::AreEqual(const Tensor& keys, int64_t index, const Tensor& others, int64_t other) const {
  if (keys.dtype() == DType::kString) {
    const std::string* const key = keys.data<std::string>() + index * key_size_;
    return std::equal(key, key + key_size_, others.data<std::string>() + other * key_size_);
  }
  const size_t bytes = key_size_ * ElementSize(keys.dtype());
  return std::memcmp(keys.data<char>() + index * bytes, others.data<char>() + other * bytes, bytes) == 0;
}

bool Table::IsReserved(const Tensor& keys, int64_t index) const {
  const auto is = [&](const Tensor& reserved) {
    return reserved.has_value() && AreEqual(keys, index, reserved, 0);
  };
  return is(spec_.empty_key) || is(spec_.deleted_key);
}

absl::Status Table::ForEachKey(const Context& context, const Tensor& keys, int64_t count,
                               const RowIndex& rows, FunctionRef<absl::Status(int64_t, size_t)> visit) const {
  constexpr int64_t kBatch = 32;  // About as many loads as a core can have in flight.
  std::array<size_t, kBatch> hashes;
  for (int64_t first = 0; first < count; first += kBatch) {
    if (first > 0 && first % kRowsPerPoll == 0) RETURN_IF_ERROR(context.CheckInterrupt());
    const int64_t size = std::min(kBatch, count - first);
    for (int64_t i = 0; i < size; ++i) rows.Prefetch(hashes[i] = HashOf(keys, first + i));
    for (int64_t i = 0; i < size; ++i) RETURN_IF_ERROR(visit(first + i, hashes[i]));
  }
  return absl::OkStatus();
}

absl::StatusOr<Shape> Table::ValuesShape(const Shape& keys) const {
  if (!keys.has_rank()) return keys;
  const int outer = keys.rank() - spec_.key_shape.rank();
  if (outer < 0 || !Compatible(SubShape(keys, outer), spec_.key_shape)) {
    return Invalid("the keys of table ", spec_.name, " must end in shape ", spec_.key_shape, ", but are ",
                   keys);
  }
  return Concatenate(SubShape(keys, 0, outer), spec_.value_shape);
}

absl::StatusOr<int64_t> Table::CountKeys(const Tensor& keys) const {
  if (keys.dtype() != spec_.key_dtype) {
    return Invalid("the keys of table ", spec_.name, " are ", spec_.key_dtype, ", not ", keys.dtype());
  }
  if (spec_.key_shape.rank() > 0) RETURN_IF_ERROR(ValuesShape(keys.shape()).status());
  return keys.size() / key_size_;
}

absl::Status Table::CheckUsable(const Tensor& keys, int64_t count) const {
  for (int64_t i = 0; i < count && spec_.form == Form::kDense; ++i) {
    if (IsReserved(keys, i)) {
      return Invalid("key ", i, " is the one that marks empty or deleted buckets of table ", spec_.name);
    }
  }
  return absl::OkStatus();
}

absl::Status Table::CheckMutable() const {
  return spec_.form == Form::kStatic
             ? Unimplemented("table ", spec_.name, " is static, and cannot be changed")
             : absl::OkStatus();
}

absl::Status Table::CheckValues(const Tensor& values, const Shape& expected) const {
  if (values.dtype() == spec_.value_dtype && values.shape() == expected) return absl::OkStatus();
  return Invalid("table ", spec_.name, " needs values of ", spec_.value_dtype, expected, ", not ",
                 values.dtype(), values.shape());
}

absl::StatusOr<Tensor> Table::Find(Context& context, const Tensor& keys, const Tensor& defaults) const {
  ASSIGN_OR_RETURN(const int64_t count, CountKeys(keys));
  RETURN_IF_ERROR(CheckUsable(keys, count));
  ASSIGN_OR_RETURN(const Shape shape, ValuesShape(keys.shape()));
  const bool default_for_each = defaults.shape() == shape;
  RETURN_IF_ERROR(CheckValues(defaults, default_for_each ? shape : spec_.value_shape));
  ASSIGN_OR_RETURN(Tensor values, context.Allocate(spec_.value_dtype, shape));
  std::shared_lock lock(mutex_);
  if (!initialized_) return FailedPrecondition("table ", spec_.name, " is used before it is initialized");
  RETURN_IF_ERROR(ForEachKey(context, keys, count, contents_.rows, [&](int64_t i, size_t hash) {
    const int64_t row =
        contents_.rows.Find(hash, [&](int64_t held) { return AreEqual(keys, i, contents_.keys, held); });
    if (row != RowIndex::kAbsent) {
      CopyRow(contents_.values, row, values, i, value_size_);
    } else {
      // A static table reads only the first default, as TensorFlow's does.
      CopyRow(defaults, default_for_each && spec_.form != Form::kStatic ? i : 0, values, i, value_size_);
    }
    return absl::OkStatus();
  }));
  return values;
}

absl::Status Table::Reserve(Context& context, int64_t count, Contents& contents) const {
  const int64_t used = contents.rows.size();
  if (contents.keys.has_value() && used + count <= contents.keys.dim(0)) return absl::OkStatus();
  const int64_t room = std::max(used + count, 2 * used);
  ASSIGN_OR_RETURN(Tensor keys, context.Allocate(spec_.key_dtype, {room, key_size_}));
  ASSIGN_OR_RETURN(Tensor values, context.Allocate(spec_.value_dtype, {room, value_size_}));
  RETURN_IF_ERROR(contents.rows.Reserve(context, room));
  if (used > 0) {
    CopyElements(contents.keys, 0, keys, 0, used * key_size_);
    CopyElements(contents.values, 0, values, 0, used * value_size_);
  }
  contents.keys = std::move(keys);
  contents.values = std::move(values);
  return absl::OkStatus();
}

absl::Status Table::Add(Context& context, const Tensor& keys, const Tensor& values, int64_t count,
                        Contents& contents) const {
  RETURN_IF_ERROR(Reserve(context, count, contents));
  return ForEachKey(context, keys, count, contents.rows, [&](int64_t i, size_t hash) {
    if (IsReserved(keys, i)) return absl::OkStatus();
    const int64_t next = contents.rows.size();
    const int64_t row =
        contents.rows.Find(hash, [&](int64_t held) { return AreEqual(keys, i, contents.keys, held); });
    if (row == RowIndex::kAbsent) {
      CopyRow(keys, i, contents.keys, next, key_size_);
      CopyRow(values, i, contents.values, next, value_size_);
      // Last, since copying a string can fail.
      contents.rows.Insert(hash, next, [](int64_t) { return false; });
      return absl::OkStatus();
    }
    if (spec_.form == Form::kStatic && !Identical(contents.values.View({}, row), values.View({}, i))) {
      return FailedPrecondition(
          "table ", spec_.name, " is given both ", Summarize(contents.values.View({}, row), 1), " and ",
          Summarize(values.View({}, i), 1), " for the key ", Summarize(keys.View({}, i), 1));
    }
    CopyRow(values, i, contents.values, row, value_size_);
    return absl::OkStatus();
  });
}

// A static table never changes, so tensors that nothing else holds can be its own, unless a key repeats.
absl::StatusOr<bool> Table::Adopt(Context& context, const Tensor& keys, const Tensor& values, int64_t count,
                                  Contents& contents) const {
  if (spec_.form != Form::kStatic || !keys.is_exclusive() || !values.is_exclusive()) return false;
  RowIndex rows;
  RETURN_IF_ERROR(rows.Reserve(context, count));
  RETURN_IF_ERROR(ForEachKey(context, keys, count, rows, [&](int64_t i, size_t hash) {
    rows.Insert(hash, i, [&](int64_t held) { return AreEqual(keys, i, keys, held); });
    return absl::OkStatus();
  }));
  if (rows.size() != count) return false;
  contents = {std::move(rows), keys, values};
  return true;
}

absl::Status Table::Insert(Context& context, const Tensor& keys, const Tensor& values) {
  RETURN_IF_ERROR(CheckMutable());
  ASSIGN_OR_RETURN(const int64_t count, CountKeys(keys));
  RETURN_IF_ERROR(CheckUsable(keys, count));
  ASSIGN_OR_RETURN(const Shape shape, ValuesShape(keys.shape()));
  RETURN_IF_ERROR(CheckValues(values, shape));
  std::unique_lock lock(mutex_);
  return Add(context, keys, values, count, contents_);
}

absl::Status Table::Remove(const Tensor& keys) {
  RETURN_IF_ERROR(CheckMutable());
  ASSIGN_OR_RETURN(const int64_t count, CountKeys(keys));
  RETURN_IF_ERROR(CheckUsable(keys, count));
  std::unique_lock lock(mutex_);
  for (int64_t i = 0; i < count; ++i) {
    const size_t hash = HashOf(keys, i);
    const int64_t gap =
        contents_.rows.Find(hash, [&](int64_t held) { return AreEqual(keys, i, contents_.keys, held); });
    if (gap == RowIndex::kAbsent) continue;
    contents_.rows.Erase(hash, gap);
    const int64_t last = contents_.rows.size();
    if (gap == last) continue;
    // The last row fills the gap.
    CopyRow(contents_.keys, last, contents_.keys, gap, key_size_);
    CopyRow(contents_.values, last, contents_.values, gap, value_size_);
    const size_t moved = HashOf(contents_.keys, gap);
    contents_.rows.Erase(moved, last);
    contents_.rows.Insert(moved, gap, [](int64_t) { return false; });
  }
  return absl::OkStatus();
}

absl::Status Table::Import(Context& context, const Tensor& keys, const Tensor& values) {
  ASSIGN_OR_RETURN(const int64_t count, CountKeys(keys));
  ASSIGN_OR_RETURN(const Shape shape, ValuesShape(keys.shape()));
  const bool are_buckets = spec_.form == Form::kDense && values.rank() == 2;
  RETURN_IF_ERROR(CheckValues(values, are_buckets ? Shape{count, value_size_} : shape));
  std::unique_lock lock(mutex_);
  if (spec_.form == Form::kStatic && initialized_) {
    // TensorFlow compares no more than this.
    if (count == imported_count_ || count == contents_.rows.size()) return absl::OkStatus();
    return FailedPrecondition("table ", spec_.name, " is initialized with ", count, " keys, but already has ",
                              contents_.rows.size());
  }
  Contents imported;
  ASSIGN_OR_RETURN(const bool is_adopted, Adopt(context, keys, values, count, imported));
  if (!is_adopted) RETURN_IF_ERROR(Add(context, keys, values, count, imported));
  contents_ = std::move(imported);
  initialized_ = true;
  imported_count_ = count;
  return absl::OkStatus();
}

absl::Status Table::Export(Context& context, Tensor& keys, Tensor& values) const {
  std::shared_lock lock(mutex_);
  if (!initialized_)
    return absl::AbortedError(Cat("table ", spec_.name, " is exported before it is initialized"));
  if (spec_.form == Form::kDense) return ExportBuckets(context, keys, values);
  const int64_t count = contents_.rows.size();
  ASSIGN_OR_RETURN(keys, context.Allocate(spec_.key_dtype, {count}));
  ASSIGN_OR_RETURN(values, context.Allocate(spec_.value_dtype, Concatenate({count}, spec_.value_shape)));
  if (count == 0) return absl::OkStatus();
  CopyElements(contents_.keys, 0, keys, 0, keys.size());
  CopyElements(contents_.values, 0, values, 0, values.size());
  return absl::OkStatus();
}

// TensorFlow restores the buckets as they are, so each key must lie where its probing finds it.
absl::Status Table::ExportBuckets(Context& context, Tensor& keys, Tensor& values) const {
  const int64_t count = contents_.rows.size();
  int64_t buckets = spec_.least_buckets;
  while (buckets < INT64_MAX / 2 && double(count) > double(buckets) * spec_.max_load) buckets *= 2;
  ASSIGN_OR_RETURN(keys, context.Allocate(spec_.key_dtype, {buckets, key_size_}));
  ASSIGN_OR_RETURN(values, context.Zeros(spec_.value_dtype, {buckets, value_size_}));
  ASSIGN_OR_RETURN(Tensor taken, context.Zeros(DType::kBool, {buckets}));
  for (int64_t bucket = 0; bucket < buckets; ++bucket) CopyRow(spec_.empty_key, 0, keys, bucket, key_size_);
  for (int64_t row = 0; row < count; ++row) {
    auto bucket = static_cast<int64_t>(BucketHash(contents_.keys, row, key_size_) % buckets);
    for (int64_t probes = 1; std::exchange(taken.mutable_data<bool>()[bucket], true); ++probes) {
      RETURN_IF_ERROR(context.CheckInterrupt());
      bucket = (bucket + probes) % buckets;
    }
    CopyRow(contents_.keys, row, keys, bucket, key_size_);
    CopyRow(contents_.values, row, values, bucket, value_size_);
  }
  return absl::OkStatus();
}

void Table::Destroy() {
  std::unique_lock lock(mutex_);
  contents_ = {};
  initialized_ = spec_.form != Form::kStatic;
}

}  // namespace runnel
