// Counting a dataset's elements, and their rows, without iterating.
#pragma once

#include <cstdint>
#include <map>
#include <optional>

namespace runnel::data {

// A number of elements. Arithmetic never gives a false one: what overflows is unknown.
class Cardinality {
 public:
  static constexpr int64_t kInfinite = -1;
  static constexpr int64_t kUnknown = -2;

  constexpr Cardinality(int64_t value) : value_(value) {}

  int64_t value() const { return value_; }
  bool finite() const { return value_ >= 0; }
  bool infinite() const { return value_ == kInfinite; }
  bool operator==(const Cardinality&) const = default;

  // `rule` of a finite count. An infinite or unknown one stays so.
  template <class Rule>
  Cardinality Then(const Rule& rule) const {
    return finite() ? Cardinality(rule(value_)) : *this;
  }

 private:
  int64_t value_;
};

Cardinality operator+(Cardinality a, Cardinality b);
Cardinality operator*(Cardinality a, Cardinality b);
Cardinality Min(Cardinality a, Cardinality b);

// For each number of rows, how many elements have it.
class RowCounts {
 public:
  RowCounts() = default;
  RowCounts(int64_t rows, int64_t elements) { Add(rows, elements); }

  void Add(int64_t rows, int64_t elements);
  // `times` may be negative, to take away a part.
  void Add(const RowCounts& other, int64_t times);

  const std::map<int64_t, int64_t>& counts() const { return counts_; }
  bool operator==(const RowCounts&) const = default;
  Cardinality Total() const;
  // The rows of each element, if there are some and all have the same.
  std::optional<int64_t> Uniform() const;

 private:
  std::map<int64_t, int64_t> counts_;
};

}  // namespace runnel::data
