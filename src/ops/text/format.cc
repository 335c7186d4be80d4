// Numbers to text and back.
#include <algorithm>
#include <charconv>

#include "absl/strings/escaping.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "ops/text/numbers.h"
#include "ops/text/register.h"
#include "ops/text/text.h"

namespace runnel {
namespace {

std::complex<double> ComplexAt(const Tensor& tensor, int64_t index) {
  if (tensor.dtype() == DType::kComplex128) return tensor.data<std::complex<double>>()[index];
  return tensor.data<std::complex<float>>()[index];
}

std::string Decimal(const Tensor& integers, int64_t index) {
  const int64_t value = IntAt(integers, index);
  return integers.dtype() == DType::kUInt64 ? std::to_string(static_cast<uint64_t>(value))
                                            : std::to_string(value);
}

struct StringToNumber : KeepsShape {
  static StringToNumber Parse(NodeSpec& node) {
    const DType dtype = node.Type("out_type");
    Require(kParsable.contains(dtype), "out_type must be ", kParsable.ToString(), ", not ", dtype);
    return {};
  }
  static absl::Status Run(Context& /*context*/, const Tensor& input, Tensor& out) {
    for (int64_t i = 0; i < input.size(); ++i) {
      const std::string& text = input.data<std::string>()[i];
      if (!ParseElement(text, out, i)) return Invalid(Quoted(text), " is not a valid ", out.dtype());
    }
    return absl::OkStatus();
  }
};

struct AsString : KeepsShape {
  std::string format;  // As printf's, for one number.
  int64_t padding;     // The most that its width and precision add.

  static AsString Parse(NodeSpec& node) {
    const DType dtype = node.Expect(0, kPlain | DType::kString);
    const int64_t width = node.Int("width");
    const int64_t precision = node.Int("precision");
    const bool scientific = node.Bool("scientific");
    const bool shortest = node.Bool("shortest");
    const std::string& fill = node.String("fill");
    const bool fractional = kDifferentiable.contains(dtype);
    Require(fractional || dtype == DType::kString || (precision < 0 && !scientific && !shortest),
            "precision, scientific and shortest do not apply to ", dtype);
    Require(!scientific || !shortest, "scientific and shortest exclude each other");
    Require(fill.size() <= 1 && fill.find_first_not_of(" +-0#") == std::string::npos,
            "fill must be empty, a space or one of +-0#, not ", Quoted(fill));
    Require(std::max(width, precision) < 1'000'000'000, "width ", width, " or precision ", precision,
            " is too large");
    std::string format = "%" + fill;
    if (width > 0) format += std::to_string(width);
    if (precision >= 0 && fractional) format += Cat('.', precision);
    if (fractional) {
      format += shortest ? 'g' : scientific ? 'e' : 'f';
    } else {
      format += dtype == DType::kString ? 's' : kUnsigned.contains(dtype) ? 'u' : 'd';
    }
    return {{}, format, std::max<int64_t>(width, 0) + std::max<int64_t>(precision, 0)};
  }

  template <class T>
  std::string Printed(const T& value) const {
    std::string text;
    const bool fits = absl::FormatUntyped(&text, absl::UntypedFormatSpec(format), {absl::FormatArg(value)});
    return fits ? text : format;
  }
  std::string Element(const Tensor& input, int64_t i) const {
    const DType dtype = input.dtype();
    if (dtype == DType::kString) return Printed(input.data<std::string>()[i]);
    if (dtype == DType::kBool) return input.data<bool>()[i] ? "true" : "false";
    if (kComplex.contains(dtype)) {
      return Cat('(', Printed(ComplexAt(input, i).real()), ',', Printed(ComplexAt(input, i).imag()), ')');
    }
    if (!kIntegers.contains(dtype)) return Printed(RealAt(input, i));
    if (format == "%d") return Decimal(input, i);
    return kUnsigned.contains(dtype) ? Printed(static_cast<uint64_t>(IntAt(input, i)))
                                     : Printed(IntAt(input, i));
  }
  absl::Status Run(Context& context, const Tensor& input, Tensor& out) const {
    TextBudget budget(context);
    for (int64_t i = 0; i < input.size(); ++i) {
      RETURN_IF_ERROR(budget.Take(2 * padding + 1));
      out.mutable_data<std::string>()[i] = Element(input, i);
    }
    return absl::OkStatus();
  }
};

// With the digits that the type always keeps if they give the number back, and otherwise with all it needs.
template <class T>
std::string RoundTrip(T value) {
  const std::string brief = absl::StrFormat("%.*g", std::numeric_limits<T>::digits10, value);
  T parsed = 0;
  std::from_chars(brief.data(), brief.data() + brief.size(), parsed);
  return parsed == value ? brief : absl::StrFormat("%.*g", std::numeric_limits<T>::max_digits10, value);
}

// Prints a tensor in NumPy's style, with only `edge` items at either end of each axis.
class TensorPrinter {
 public:
  TensorPrinter(const Tensor& tensor, int64_t edge, TextBudget& budget, std::string& out)
      : tensor_(tensor), edge_(edge < 0 ? tensor.size() : edge), budget_(budget), out_(out) {}

  // Prints item `item` of those that the axes before `axis` number.
  absl::Status Print(int axis = 0, int64_t item = 0) {
    if (axis == tensor_.rank()) return Append(Element(item));
    const int64_t size = tensor_.dim(axis);
    const int inner_axes = tensor_.rank() - axis - 1;
    const std::string gap =
        inner_axes == 0 ? " " : std::string(inner_axes, '\n') + std::string(axis + 1, ' ');
    out_ += '[';
    for (int64_t i = 0; i < size; ++i) {
      if (i == edge_ && size - edge_ > edge_) {
        RETURN_IF_ERROR(Append(gap + "..."));
        i = size - edge_;
        if (i == size) break;
      }
      if (i > 0) RETURN_IF_ERROR(Append(gap));
      RETURN_IF_ERROR(Print(axis + 1, item * size + i));
    }
    return Append("]");
  }

 private:
  absl::Status Append(std::string_view text) {
    out_ += text;
    return budget_.Take(std::ssize(text));
  }
  std::string Element(int64_t i) const {
    const DType dtype = tensor_.dtype();
    if (dtype == DType::kString) return Cat('"', absl::Utf8SafeCEscape(tensor_.data<std::string>()[i]), '"');
    if (dtype == DType::kFloat64) return RoundTrip(RealAt(tensor_, i));
    if ((kFloating | kHalves).contains(dtype)) return RoundTrip(static_cast<float>(RealAt(tensor_, i)));
    if ((kIntegers | DType::kBool).contains(dtype)) return Decimal(tensor_, i);
    return "?";
  }

  const Tensor& tensor_;
  const int64_t edge_;
  TextBudget& budget_;
  std::string& out_;
};

struct StringFormat {
  std::vector<std::string> pieces;  // Of the template, around its placeholders.
  int64_t edge;

  static StringFormat Parse(NodeSpec& node) {
    std::vector<std::string> pieces = absl::StrSplit(node.String("template"), node.String("placeholder"));
    Require(std::ssize(pieces) == node.input_count() + 1, "the template has ", pieces.size() - 1,
            " placeholders, but there are ", node.input_count(), " inputs");
    return {std::move(pieces), node.Int("summarize")};
  }
  static absl::StatusOr<Shape> Infer(Operands /*inputs*/) { return Shape{}; }
  absl::Status Run(Context& context, Inputs inputs, Tensor& out) const {
    std::string& text = *out.mutable_data<std::string>();
    TextBudget budget(context);
    text = pieces[0];
    for (size_t i = 0; i < inputs.size(); ++i) {
      RETURN_IF_ERROR(TensorPrinter(inputs[i], edge, budget, text).Print());
      text += pieces[i + 1];
    }
    return absl::OkStatus();
  }
};

}  // namespace

void RegisterFormatOps(OpRegistry& ops) {
  ops.Host<StringToNumber>("StringToNumber", {.elementwise = true});
  ops.Host<AsString>("AsString", {.elementwise = true});
  ops.Host<StringFormat>("StringFormat");
}

}  // namespace runnel
