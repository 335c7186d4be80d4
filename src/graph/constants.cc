#include "graph/constants.h"

#include "absl/hash/hash.h"
#include "core/elements.h"

namespace runnel {
namespace {

constexpr int64_t kLargestCompared = 256;

}  // namespace

bool SameConstant(const Tensor& a, const Tensor& b) {
  return (a.size() <= kLargestCompared || a.data<std::byte>() == b.data<std::byte>()) && Identical(a, b);
}

size_t HashOfConstant(const Tensor& value) {
  size_t hash = absl::HashOf(value.dtype(), value.size());
  if (value.size() > kLargestCompared) return absl::HashOf(hash, value.data<std::byte>());
  if (value.dtype() != DType::kString)
    return absl::HashOf(hash, absl::string_view(value.data<char>(), value.bytes().size()));
  for (const std::string& text : value.values<std::string>()) hash = absl::HashOf(hash, text);
  return hash;
}

}  // namespace runnel
