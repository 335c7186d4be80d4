#include "ops/data/element.h"

#include <algorithm>

#include "core/elements.h"
#include "core/status.h"

namespace runnel::data {

int64_t BytesOf(const Element& element) {
  size_t bytes = 0;
  for (const Tensor& component : element) {
    bytes += sizeof(Tensor) + component.size() * ElementSize(component.dtype());
    if (component.dtype() != DType::kString) continue;
    for (const std::string& text : component.values<std::string>()) bytes += text.size();
  }
  return static_cast<int64_t>(bytes);
}

bool SameTypes(std::span<const Tensor> a, std::span<const Tensor> b) {
  return std::equal(a.begin(), a.end(), b.begin(), b.end(), [](const Tensor& x, const Tensor& y) {
    return x.dtype() == y.dtype() && x.shape() == y.shape();
  });
}

absl::StatusOr<int64_t> CountRows(std::span<const Tensor> block) {
  for (size_t i = 0; i < block.size(); ++i) {
    if (block[i].rank() == 0)
      return Invalid("component ", i, " is a scalar, so it has no rows; batch it first");
    if (block[i].dim(0) != block[0].dim(0)) {
      return Invalid("components must have the same number of rows, but component 0 has shape ",
                     block[0].shape(), " and component ", i, " has shape ", block[i].shape());
    }
  }
  return block.empty() ? 0 : block[0].dim(0);
}

void RowOf(const Element& block, int64_t row, Element& out) {
  out.resize(block.size());
  for (size_t i = 0; i < block.size(); ++i) out[i] = runnel::RowOf(block[i], row);
}

void RowsOf(const Element& block, int64_t begin, int64_t end, Element& out) {
  out.resize(block.size());
  for (size_t i = 0; i < block.size(); ++i) out[i] = runnel::RowsOf(block[i], begin, end);
}

void MoveElements(Tensor& from, Tensor& to, int64_t to_offset) {
  if (from.dtype() == DType::kString && from.is_exclusive()) {
    const std::span<std::string> texts = from.mutable_values<std::string>();
    std::move(texts.begin(), texts.end(), to.mutable_data<std::string>() + to_offset);
  } else {
    CopyElements(from, 0, to, to_offset, from.size());
  }
}

absl::Status JoinBlocks(Context& context, std::span<Element> blocks, absl::StatusCode mismatch,
                        Element& out) {
  if (blocks.size() == 1) {
    out = std::move(blocks[0]);
    return absl::OkStatus();
  }
  const Element& first = blocks[0];
  int64_t rows = 0;
  for (const Element& block : blocks) {
    if (block.size() != first.size()) {
      return Invalid("elements have ", first.size(), " and ", block.size(), " components");
    }
    ASSIGN_OR_RETURN(const int64_t more, CountRows(block));
    for (size_t i = 0; i < first.size(); ++i) {
      const Shape &a = first[i].shape(), &b = block[i].shape();
      if (block[i].dtype() == first[i].dtype() &&
          std::equal(a.begin() + 1, a.end(), b.begin() + 1, b.end())) {
        continue;
      }
      return {mismatch, Cat("the rows of a batch must have one shape, but in component ", i, " row 0 is ",
                            first[i].dtype(), SubShape(a, 1), " and row ", rows, " is ", block[i].dtype(),
                            SubShape(b, 1))};
    }
    rows = AddDims(rows, more);
  }
  out.resize(first.size());
  for (size_t i = 0; i < out.size(); ++i) {
    Shape shape = first[i].shape();
    shape[0] = rows;
    ASSIGN_OR_RETURN(out[i], context.Allocate(first[i].dtype(), std::move(shape)));
    int64_t offset = 0;
    for (Element& block : blocks) {
      MoveElements(block[i], out[i], offset);
      offset += block[i].size();
    }
  }
  return absl::OkStatus();
}

}  // namespace runnel::data
