// Numbers to text and back.
#include <algorithm>

#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "ops/text/numbers.h"
#include "ops/text/printing.h"
#include "ops/text/register.h"
#include "ops/text/text.h"

namespace runnel {
namespace {

std::complex<double> ComplexAt(const Tensor& tensor, int64_t index) {
  if (tensor.dtype() == DType::kComplex128) return tensor.data<std::complex<double>>()[index];
  return tensor.data<std::complex<float>>()[index];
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
      RETURN_IF_ERROR(PrintEdges(inputs[i], edge, budget, text));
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
