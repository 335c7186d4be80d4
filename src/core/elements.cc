#include "core/elements.h"

#include <algorithm>
#include <cstring>

#include "absl/strings/escaping.h"
#include "core/dtypes.h"
#include "core/object.h"
#include "core/storage.h"

namespace runnel {
namespace {

template <class Result>
Result NumberAt(const Tensor& tensor, int64_t index) {
  Result result = 0;
  Dispatch<kReal | kHalves | DType::kBool>(tensor.dtype(), [&]<class T>() {
    using Wide = std::conditional_t<kIsHalf<T>, float, T>;
    result = static_cast<Result>(+static_cast<Wide>(tensor.data<T>()[index]));
  }).IgnoreError();
  return result;
}

absl::Status RequireScalar(const Tensor& tensor, DTypeSet dtypes, std::string_view what) {
  if (!dtypes.contains(tensor.dtype())) return Invalid(what, " cannot have dtype ", tensor.dtype());
  return tensor.rank() == 0 ? absl::OkStatus() : WithRank(tensor.shape(), 0, what).status();
}

std::string ElementText(const Tensor& tensor, int64_t index) {
  const DType dtype = tensor.dtype();
  if (dtype == DType::kString) return Cat('"', absl::Utf8SafeCEscape(tensor.data<std::string>()[index]), '"');
  if (dtype == DType::kBool) return tensor.data<bool>()[index] ? "true" : "false";
  if (dtype == DType::kUInt64) return Cat(tensor.data<uint64_t>()[index]);
  if (kIntegers.contains(dtype)) return Cat(IntAt(tensor, index));
  if (kHandles.contains(dtype)) {
    const Handle& handle = tensor.data<Handle>()[index];
    return Cat('<', handle ? handle->kind() : "nothing", '>');
  }
  if (!kComplex.contains(dtype)) return Cat(RealAt(tensor, index));
  const Tensor parts = TensorStorage::Reinterpret(tensor, RealPartOf(dtype), {2 * tensor.size()});
  return Cat('(', RealAt(parts, 2 * index), ',', RealAt(parts, 2 * index + 1), ')');
}

}  // namespace

void CopyElements(const Tensor& from, int64_t from_offset, Tensor& to, int64_t to_offset, int64_t count) {
  if (kPlain.contains(from.dtype())) {
    const size_t width = ElementSize(from.dtype());
    std::memmove(to.mutable_data<std::byte>() + to_offset * width,
                 from.data<std::byte>() + from_offset * width, count * width);
  } else if (from.dtype() == DType::kString) {
    TensorStorage::CopyStrings(from.values<std::string>().subspan(from_offset, count),
                               to.mutable_data<std::string>() + to_offset, to);
  } else {
    std::copy_n(from.data<Handle>() + from_offset, count, to.mutable_data<Handle>() + to_offset);
  }
}

void FillElements(const Tensor& value, Tensor& to, int64_t to_offset, int64_t count) {
  if (count == 0) return;
  // Copies of doubling length, up to one that stays in the cache, fill any dtype at memcpy's speed.
  constexpr int64_t kLongestCopy = 2048;
  CopyElements(value, 0, to, to_offset, 1);
  for (int64_t done = 1; done < count;) {
    const int64_t more = std::min({done, count - done, kLongestCopy});
    CopyElements(to, to_offset, to, to_offset + done, more);
    done += more;
  }
}

absl::StatusOr<Tensor> MakeExclusive(Context& context, Tensor tensor) {
  if (tensor.is_exclusive()) return tensor;
  ASSIGN_OR_RETURN(Tensor copy, context.Allocate(tensor.dtype(), tensor.shape()));
  CopyElements(tensor, 0, copy, 0, tensor.size());
  return copy;
}

absl::StatusOr<Tensor> StackTensors(Context& context, std::span<const Tensor> items) {
  const Tensor& first = items.front();
  for (const Tensor& item : items) {
    if (item.dtype() != first.dtype() || item.shape() != first.shape()) {
      return Invalid("cannot stack ", first.dtype(), first.shape(), " and ", item.dtype(), item.shape(),
                     " (item ", &item - items.data(), ")");
    }
  }
  const auto count = static_cast<int64_t>(items.size());
  ASSIGN_OR_RETURN(Tensor stacked, context.Allocate(first.dtype(), Concatenate({count}, first.shape())));
  for (int64_t i = 0; i < count; ++i) CopyElements(items[i], 0, stacked, i * first.size(), first.size());
  return stacked;
}

Tensor RowOf(const Tensor& tensor, int64_t row) {
  return tensor.View(SubShape(tensor.shape(), 1), row * SizeOfAxes(tensor.shape(), 1, tensor.rank()));
}

Tensor RowsOf(const Tensor& tensor, int64_t begin, int64_t end) {
  Shape shape = tensor.shape();
  shape[0] = end - begin;
  return tensor.View(std::move(shape), begin * SizeOfAxes(tensor.shape(), 1, tensor.rank()));
}

int64_t IntAt(const Tensor& tensor, int64_t index) {
  if (tensor.dtype() == DType::kInt32) return tensor.data<int32_t>()[index];
  if (tensor.dtype() == DType::kInt64) return tensor.data<int64_t>()[index];
  return NumberAt<int64_t>(tensor, index);
}

double RealAt(const Tensor& tensor, int64_t index) { return NumberAt<double>(tensor, index); }

Dims IntsOf(const Tensor& tensor) {
  Dims values(tensor.size());
  for (int64_t i = 0; i < tensor.size(); ++i) values[i] = IntAt(tensor, i);
  return values;
}

absl::StatusOr<Tensor> AsInt64(Context& context, const Tensor& tensor) {
  if (tensor.dtype() == DType::kInt64) return tensor;
  ASSIGN_OR_RETURN(Tensor wide, context.Allocate(DType::kInt64, tensor.shape()));
  RETURN_IF_ERROR(Dispatch<kIntegers>(tensor.dtype(), [&]<class T>() {
    std::copy_n(tensor.data<T>(), tensor.size(), wide.mutable_data<int64_t>());
  }));
  return wide;
}

absl::StatusOr<int64_t> ScalarInt(const Tensor& tensor, std::string_view what) {
  RETURN_IF_ERROR(RequireScalar(tensor, kIntegers | DType::kBool, what));
  return IntAt(tensor, 0);
}

absl::StatusOr<double> ScalarReal(const Tensor& tensor, std::string_view what) {
  RETURN_IF_ERROR(RequireScalar(tensor, kReal | kHalves, what));
  return RealAt(tensor, 0);
}

absl::StatusOr<std::string_view> ScalarString(const Tensor& tensor, std::string_view what) {
  RETURN_IF_ERROR(RequireScalar(tensor, DType::kString, what));
  return std::string_view(*tensor.data<std::string>());
}

Tensor ScalarOf(DType dtype, double value) {
  Tensor tensor = TensorStorage::Small(dtype, {});
  Dispatch<kPlain>(dtype, [&]<class T>() {
    if constexpr (kIsHalf<T> || std::is_same_v<T, std::complex<float>>) {
      *tensor.mutable_data<T>() = T(static_cast<float>(value));
    } else if constexpr (kIntegers.contains(kDTypeOf<T>)) {
      // Through int64, so that -1 wraps around in an unsigned type.
      *tensor.mutable_data<T>() = static_cast<T>(static_cast<int64_t>(value));
    } else {
      *tensor.mutable_data<T>() = static_cast<T>(value);
    }
  }).IgnoreError();
  return tensor;
}

Tensor IntVector(DType dtype, std::span<const int64_t> values) {
  Tensor tensor = TensorStorage::Small(dtype, {static_cast<int64_t>(values.size())});
  Dispatch<kIndices>(dtype, [&]<class T>() {
    std::copy(values.begin(), values.end(), tensor.mutable_data<T>());
  }).IgnoreError();
  return tensor;
}

bool Identical(const Tensor& a, const Tensor& b) {
  if (a.dtype() != b.dtype() || a.shape() != b.shape()) return false;
  if (a.data<std::byte>() == b.data<std::byte>()) return true;
  if (kPlain.contains(a.dtype())) {
    return std::memcmp(a.data<std::byte>(), b.data<std::byte>(), a.bytes().size()) == 0;
  }
  if (a.dtype() == DType::kString) {
    return std::equal(a.data<std::string>(), a.data<std::string>() + a.size(), b.data<std::string>());
  }
  return std::equal(a.data<Handle>(), a.data<Handle>() + a.size(), b.data<Handle>());
}

std::string Summarize(const Tensor& tensor, int64_t limit) {
  if (tensor.rank() == 0) return ElementText(tensor, 0);
  std::string text = "[";
  for (int64_t i = 0; i < tensor.size() && i <= limit; ++i) {
    if (i > 0) text += ' ';
    text += i < limit ? ElementText(tensor, i) : "...";
  }
  return text + ']';
}

}  // namespace runnel
