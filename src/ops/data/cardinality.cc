#include "ops/data/cardinality.h"

#include <algorithm>

namespace runnel::data {

Cardinality operator+(Cardinality a, Cardinality b) {
  if (a.infinite() || b.infinite()) return Cardinality::kInfinite;
  int64_t sum = 0;
  const bool known = a.finite() && b.finite() && !__builtin_add_overflow(a.value(), b.value(), &sum);
  return known ? sum : Cardinality::kUnknown;
}

Cardinality operator*(Cardinality a, Cardinality b) {
  if (a == 0 || b == 0) return 0;
  if (a.infinite() || b.infinite()) return Cardinality::kInfinite;
  int64_t product = 0;
  const bool known = a.finite() && b.finite() && !__builtin_mul_overflow(a.value(), b.value(), &product);
  return known ? product : Cardinality::kUnknown;
}

Cardinality Min(Cardinality a, Cardinality b) {
  if (a == 0 || b.infinite()) return a;
  if (b == 0 || a.infinite()) return b;
  return a.finite() && b.finite() ? std::min(a.value(), b.value()) : Cardinality::kUnknown;
}

void RowCounts::Add(int64_t rows, int64_t elements) {
  if ((counts_[rows] += elements) == 0) counts_.erase(rows);
}

void RowCounts::Add(const RowCounts& other, int64_t times) {
  for (const auto& [rows, elements] : other.counts_) Add(rows, elements * times);
}

Cardinality RowCounts::Total() const {
  Cardinality total = 0;
  for (const auto& [rows, elements] : counts_) total = total + Cardinality(rows) * elements;
  return total;
}

std::optional<int64_t> RowCounts::Uniform() const {
  return counts_.size() == 1 ? std::optional(counts_.begin()->first) : std::nullopt;
}

}  // namespace runnel::data
