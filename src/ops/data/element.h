// A dataset's elements, and blocks: several elements stacked along a new first axis.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "runnel/extend/context.h"
#include "runnel/tensor.h"

namespace runnel::data {

// One tensor for each component. There is at least one.
using Element = std::vector<Tensor>;

// What one read gave: an element, an error, or with neither of them the end.
struct Outcome {
  absl::Status status;
  Element element;
};

// With the characters of strings.
int64_t BytesOf(const Element& element);
// The same dtypes and shapes.
bool SameTypes(std::span<const Tensor> a, std::span<const Tensor> b);

// The size of the first axis, which every component must have alike.
absl::StatusOr<int64_t> CountRows(std::span<const Tensor> block);
// Neither copies.
void RowOf(const Element& block, int64_t row, Element& out);
void RowsOf(const Element& block, int64_t begin, int64_t end, Element& out);

// CopyElements of all of `from`, which gives up its strings if it is their only owner.
void MoveElements(Tensor& from, Tensor& to, int64_t to_offset);
// Joins one or more blocks into `out`, and uses them up. One alone is not copied. Rows of different types are
// an error with the code `mismatch`.
absl::Status JoinBlocks(Context& context, std::span<Element> blocks, absl::StatusCode mismatch, Element& out);

}  // namespace runnel::data
