#include "ops/text/printing.h"

#include <charconv>

#include "absl/strings/escaping.h"
#include "absl/strings/str_format.h"

namespace runnel {
namespace {

// With the digits that the type always keeps if they give the number back, and otherwise with all it needs.
template <class T>
std::string RoundTrip(T value) {
  const std::string brief = absl::StrFormat("%.*g", std::numeric_limits<T>::digits10, value);
  T parsed = 0;
  std::from_chars(brief.data(), brief.data() + brief.size(), parsed);
  return parsed == value ? brief : absl::StrFormat("%.*g", std::numeric_limits<T>::max_digits10, value);
}

// Each method prints item `item` of those that the axes before `axis` number.
class TensorPrinter {
 public:
  TensorPrinter(const Tensor& tensor, TextBudget& budget, std::string& out)
      : tensor_(tensor), budget_(budget), out_(out) {}

  absl::Status Edges(int64_t edge, int axis = 0, int64_t item = 0) {
    if (axis == tensor_.rank()) return Append(edge == 0 ? "..." : Element(item, "\""));
    const int64_t size = tensor_.dim(axis);
    const int inner_axes = tensor_.rank() - axis - 1;
    const std::string gap =
        inner_axes == 0 ? " " : std::string(inner_axes, '\n') + std::string(axis + 1, ' ');
    out_ += '[';
    for (int64_t i = 0; i < size; ++i) {
      if (i == edge && size - edge > edge) {
        RETURN_IF_ERROR(Append(gap + "..."));
        i = size - edge;
        if (i == size) break;
      }
      if (i > 0) RETURN_IF_ERROR(Append(gap));
      RETURN_IF_ERROR(Edges(edge, axis + 1, item * size + i));
    }
    return Append("]");
  }

  absl::Status First(int64_t limit, int axis = 0, int64_t item = 0) {
    const int64_t size = axis < tensor_.rank() ? tensor_.dim(axis) : 1;
    const int64_t inner = axis < tensor_.rank() ? SizeOfAxes(tensor_.shape(), axis + 1, tensor_.rank()) : 1;
    const bool is_last = axis + 1 >= tensor_.rank();
    int64_t i = 0;
    for (; i < size && (item * size + i) * inner < limit; ++i) {
      if (is_last) {
        RETURN_IF_ERROR(Append((i > 0 ? " " : "") + Element(item * size + i, "")));
      } else {
        out_ += '[';
        RETURN_IF_ERROR(First(limit, axis + 1, item * size + i));
        out_ += ']';
      }
    }
    const bool is_cut = axis == 0 ? limit < tensor_.size() : is_last && i < size;
    return Append(is_cut ? "..." : "");
  }

 private:
  absl::Status Append(std::string_view text) {
    out_ += text;
    return budget_.Take(std::ssize(text));
  }
  std::string Element(int64_t i, std::string_view quote) const {
    const DType dtype = tensor_.dtype();
    if (dtype == DType::kString)
      return Cat(quote, absl::Utf8SafeCEscape(tensor_.data<std::string>()[i]), quote);
    if (dtype == DType::kFloat64) return RoundTrip(RealAt(tensor_, i));
    if ((kFloating | kHalves).contains(dtype)) return RoundTrip(static_cast<float>(RealAt(tensor_, i)));
    if ((kIntegers | DType::kBool).contains(dtype)) return Decimal(tensor_, i);
    return "?";
  }

  const Tensor& tensor_;
  TextBudget& budget_;
  std::string& out_;
};

int64_t AtMostAll(const Tensor& tensor, int64_t count) {
  return count < 0 ? tensor.size() : std::min(count, tensor.size());
}

}  // namespace

absl::Status PrintEdges(const Tensor& tensor, int64_t edge, TextBudget& budget, std::string& out) {
  return TensorPrinter(tensor, budget, out).Edges(AtMostAll(tensor, edge));
}

absl::Status PrintFirst(const Tensor& tensor, int64_t limit, TextBudget& budget, std::string& out) {
  return TensorPrinter(tensor, budget, out).First(AtMostAll(tensor, limit));
}

std::string Decimal(const Tensor& integers, int64_t index) {
  const int64_t value = IntAt(integers, index);
  return integers.dtype() == DType::kUInt64 ? std::to_string(static_cast<uint64_t>(value))
                                            : std::to_string(value);
}

}  // namespace runnel
