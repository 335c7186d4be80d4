// Conversion between dtypes.
#include "ops/math/cast.h"

#include <limits>

#include "ops/math/map_elements.h"
#include "ops/math/math_ops.h"

namespace runnel {
namespace {

constexpr DTypeSet kScalars = kReal | DType::kBool;

// C++ leaves a float outside the integer's range undefined. This gives what TensorFlow does on x86.
template <class To, class From>
To FloatToInteger(From x) {
  using Signed = std::conditional_t<sizeof(To) < 4 || std::is_same_v<To, int32_t>, int32_t, int64_t>;
  constexpr auto kLowest = static_cast<From>(std::numeric_limits<Signed>::min());
  if constexpr (std::is_same_v<To, uint64_t>) {
    if (x >= -kLowest && x < -2 * kLowest) return static_cast<To>(x);
  }
  return static_cast<To>(static_cast<Signed>(std::abs(x) < -kLowest ? x : kLowest));
}

template <class To, class From>
To Convert(From x) {
  if constexpr (kIsComplex<From> && !kIsComplex<To>) {
    return x.real();
  } else if constexpr (std::is_floating_point_v<From> && kIntegers.contains(kDTypeOf<To>)) {
    return FloatToInteger<To>(x);
  } else {
    return static_cast<To>(x);  // NOLINT(bugprone-signed-char-misuse): int8 is a number.
  }
}

template <DTypeSet kFrom, DTypeSet kTo>
void FindLoop(DType from, DType to, ElementLoop& loop) {
  if (!kFrom.contains(from) || !kTo.contains(to)) return;
  OrThrow(Dispatch<kFrom>(from, [&]<class From>() {
    return Dispatch<kTo>(to, [&]<class To>() {
      constexpr bool kCommon = std::is_same_v<From, float> || std::is_same_v<To, float>;
      loop = LoopOf<&Convert<To, From>, kCommon>(1);
    });
  }));
}

// Has no `run` where there is no direct conversion.
ElementLoop DirectLoop(DType from, DType to) {
  ElementLoop loop;
  FindLoop<kScalars, kScalars>(from, to, loop);
  FindLoop<kComplex, kComplex>(from, to, loop);
  FindLoop<kHalves | DType::kComplex64, DType::kFloat32>(from, to, loop);
  FindLoop<DType::kFloat32, kHalves | DType::kComplex64>(from, to, loop);
  FindLoop<DType::kComplex128, DType::kFloat64>(from, to, loop);
  FindLoop<DType::kFloat64, DType::kComplex128>(from, to, loop);
  return loop;
}

// The plain scalar dtype through which a half or a complex number converts.
DType Gateway(DType dtype) { return kHalves.contains(dtype) ? DType::kFloat32 : RealPartOf(dtype); }

bool HoldsEveryValue(DType wide, DType narrow) {
  if (wide == narrow) return true;
  if (SignificantBits(wide) < SignificantBits(narrow)) return false;
  if (kComplex.contains(narrow)) return kComplex.contains(wide);
  if (kDifferentiable.contains(narrow)) return (kFloating | kComplex).contains(wide);
  return !(kSigned.contains(narrow) && kUnsigned.contains(wide));
}

struct CastOp {
  static constexpr bool kMakesOwnOutputs = true;
  DType dtype;
  std::vector<ElementLoop> steps;

  static CastOp Parse(NodeSpec& node) {
    DType from = node.dtype(0);
    CastOp op = {node.As<op::Cast>().dtype, {}};
    if (!kPlain.contains(from) || !kPlain.contains(op.dtype)) {
      Throw(Unimplemented("there is no cast from ", from, " to ", op.dtype));
    }
    node.Output(op.dtype);
    while (from != op.dtype) {
      ElementLoop step = DirectLoop(from, op.dtype);
      if (step.run == nullptr) step = DirectLoop(from, Gateway(kScalars.contains(from) ? op.dtype : from));
      op.steps.push_back(step);
      from = step.result;
    }
    return op;
  }

  static absl::StatusOr<Shape> Infer(const Shape& x) { return x; }

  absl::Status Run(Context& context, Tensor x, Tensor& out) const {
    for (const ElementLoop& step : steps) {
      RETURN_IF_ERROR(MapElements(context, step, {&x, 1}, out));
      x = std::move(out);
    }
    out = std::move(x);
    return absl::OkStatus();
  }

  Values Simplify(const Values& inputs) const {
    const Value x = inputs[0];
    if (x.op() != OpId::kCast) return {};
    const Value source = x.inputs()[0];
    // An integer wraps around into a narrower one, and the same number as a float may not.
    const bool leaves_integers =
        !kDifferentiable.contains(source.dtype()) && kDifferentiable.contains(x.dtype());
    if (leaves_integers && kIntegers.contains(dtype) && !HoldsEveryValue(dtype, source.dtype())) return {};
    return HoldsEveryValue(x.dtype(), source.dtype()) ? Values{Cast(source, dtype)} : Values{};
  }

  void Grad(Backward& backward) const {
    const DType from = backward.input(0).dtype();
    if (kDifferentiable.contains(from) && kDifferentiable.contains(dtype)) {
      backward.Add(0, Cast(backward.cotangent(), from));
    }
  }
};

}  // namespace

int SignificantBits(DType dtype) {
  switch (RealPartOf(dtype)) {
    case DType::kBool:
      return 1;
    case DType::kBFloat16:
      return 8;
    case DType::kFloat16:
      return 11;
    case DType::kFloat32:
      return std::numeric_limits<float>::digits;
    case DType::kFloat64:
      return std::numeric_limits<double>::digits;
    default:
      return 8 * static_cast<int>(ElementSize(dtype)) - (kSigned.contains(dtype) ? 1 : 0);
  }
}

void RegisterCastOps(OpRegistry& ops) { ops.Core<CastOp>(OpId::kCast); }

}  // namespace runnel
