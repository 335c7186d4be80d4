#include "formats/tensor_slice.h"

#include <algorithm>
#include <bit>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "core/elements.h"
#include "core/limits.h"
#include "core/status.h"
#include "runnel/proto/checkpoint.pb.h"

namespace runnel {
namespace {

// Keys are in the "ordered code", whose bytes sort as the values do.
void AppendOrderedCount(std::string& key, uint8_t count) {
  key += count == 0 ? '\0' : '\1';  // How many bytes follow.
  if (count != 0) key += static_cast<char>(count);
}

void AppendOrderedText(std::string& key, std::string_view text) {
  for (const char letter : text) {
    key += letter;
    if (letter == '\0' || letter == '\xff') key += static_cast<char>(~letter);
  }
  key.append({'\0', '\1'});
}

// Big-endian in n bytes, whose first n bits are flipped.
void AppendOrderedSigned(std::string& key, int64_t value) {
  const int bytes =
      static_cast<int>(std::bit_width(static_cast<uint64_t>(value < 0 ? ~value : value))) / 7 + 1;
  for (int i = 0; i < bytes; ++i) {
    const int flipped = std::clamp(bytes - 8 * i, 0, 8);
    key += static_cast<char>((value >> std::min(8 * (bytes - 1 - i), 63)) ^ (0xff00 >> flipped));
  }
}

}  // namespace

TensorSlice::TensorSlice(Shape whole) : whole_(std::move(whole)), extents_(whole_.rank()) {}

absl::StatusOr<TensorSlice> TensorSlice::Create(Shape whole, std::vector<Extent> extents) {
  if (!whole.is_static() || whole.rank() > kMaxRank) return Invalid("a tensor cannot have shape ", whole);
  if (extents.size() != whole.rank())
    return Invalid("a slice of ", extents.size(), " axes does not fit ", whole);
  for (int axis = 0; axis < whole.rank(); ++axis) {
    const auto [start, length] = extents[axis];
    if (length == kAll ? start != 0 : start < 0 || length < 0 || length > whole[axis] - start) {
      return Invalid("a slice of ", length, " from ", start, " does not fit axis ", axis, " of ", whole);
    }
  }
  TensorSlice slice(std::move(whole));
  slice.extents_ = std::move(extents);
  return slice;
}

absl::StatusOr<TensorSlice> TensorSlice::Parse(std::string_view spec) {
  const auto malformed = [&] {
    return Invalid("\"", spec, "\" is not a shape and slice, such as \"4 5 0,2:-\"");
  };
  const std::vector<absl::string_view> words = absl::StrSplit(ToAbsl(spec), ' ');
  if (words.size() < 2) return malformed();
  Shape whole;
  for (const absl::string_view word : std::span(words).first(words.size() - 1)) {
    int64_t size = 0;
    if (!absl::SimpleAtoi(word, &size) || size < 0) return malformed();
    whole.push_back(size);
  }
  std::vector<Extent> extents;
  for (const absl::string_view word : absl::StrSplit(words.back(), ':', absl::SkipEmpty())) {
    Extent& extent = extents.emplace_back();
    if (word == "-") continue;
    const std::vector<absl::string_view> numbers = absl::StrSplit(word, ',');
    if (numbers.size() != 2 || !absl::SimpleAtoi(numbers[0], &extent.start) ||
        !absl::SimpleAtoi(numbers[1], &extent.length) || extent.length <= 0) {
      return malformed();
    }
  }
  return Create(std::move(whole), std::move(extents));
}

absl::StatusOr<TensorSlice> TensorSlice::FromProto(const proto::TensorSliceProto& slice, Shape whole) {
  std::vector<Extent> extents;
  for (const auto& extent : slice.extent()) {
    extents.push_back({extent.start(), extent.has_length() ? extent.length() : kAll});
  }
  return Create(std::move(whole), std::move(extents));
}

void TensorSlice::ToProto(proto::TensorSliceProto& out) const {
  for (const Extent& extent : extents_) {
    auto* added = out.add_extent();
    added->set_start(extent.start);
    if (extent.length != kAll) added->set_length(extent.length);
  }
}

int64_t TensorSlice::end(int axis) const {
  return extents_[axis].length == kAll ? whole_[axis] : start(axis) + extents_[axis].length;
}

Shape TensorSlice::shape() const { return OverlapShape(*this); }

bool TensorSlice::is_unbounded() const {
  return std::all_of(extents_.begin(), extents_.end(),
                     [](const Extent& extent) { return extent.length == kAll; });
}

std::string TensorSlice::Key(std::string_view name) const {
  static_assert(kMaxRank <= UINT8_MAX);
  std::string key;
  AppendOrderedCount(key, 0);
  AppendOrderedText(key, name);
  AppendOrderedCount(key, whole_.rank());
  for (const Extent& extent : extents_) {
    AppendOrderedSigned(key, extent.start);
    AppendOrderedSigned(key, extent.length);
  }
  return key;
}

Shape TensorSlice::OverlapShape(const TensorSlice& other) const {
  Shape shape = whole_;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    shape[axis] =
        std::max<int64_t>(std::min(end(axis), other.end(axis)) - std::max(start(axis), other.start(axis)), 0);
  }
  return shape;
}

int64_t TensorSlice::Overlap(const TensorSlice& other) const { return OverlapShape(other).num_elements(); }

void TensorSlice::CopyOverlap(const Tensor& values, const TensorSlice& other, Tensor& out) const {
  const Shape overlap = OverlapShape(other);
  const int64_t count = overlap.num_elements();
  const int64_t row = overlap.rank() == 0 ? 1 : overlap.back();
  const Dims from_strides = RowMajorStrides(values.shape());
  const Dims to_strides = RowMajorStrides(out.shape());
  for (int64_t done = 0; done < count; done += row) {
    int64_t from = 0;
    int64_t to = 0;
    int64_t rest = done;
    for (int axis = overlap.rank() - 1; axis >= 0; --axis) {
      const int64_t index = std::max(start(axis), other.start(axis)) + rest % overlap[axis];
      rest /= overlap[axis];
      from += (index - start(axis)) * from_strides[axis];
      to += (index - other.start(axis)) * to_strides[axis];
    }
    CopyElements(values, from, out, to, row);
  }
}

}  // namespace runnel
