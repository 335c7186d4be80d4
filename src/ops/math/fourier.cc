// The Fourier ops, as transforms along one axis at a time.
#include "ops/math/fourier.h"

#include <mutex>

#include "ops/array/rules.h"
#include "ops/math/fft.h"
#include "ops/math/math_ops.h"

namespace runnel {
namespace {

// x with zeros at the end of an axis, up to `size`.
Value PadAxis(Value x, int64_t axis, Value size) {
  Values pads(2 * static_cast<size_t>(x.rank()), ScalarLike(size, 0));
  pads[2 * OrThrow(ResolveAxis(axis, x.rank())) + 1] = size - DimOf(x, axis);
  return Pad(x, Reshape(Stack(pads), {x.rank(), 2}), ScalarLike(x, 0));
}

// Keeps the last plan, since making one costs as much as several transforms.
class PlanCache {
 public:
  absl::StatusOr<std::shared_ptr<const FourierPlan>> Get(Context& context, FourierKind kind, DType precision,
                                                         int64_t length) {
    constexpr int64_t kLongestKept = 1 << 16;
    std::unique_lock lock(mutex_);
    if (length == length_) return plan_;
    lock.unlock();
    ASSIGN_OR_RETURN(std::shared_ptr<const FourierPlan> plan,
                     FourierPlan::Make(context, kind, precision, length));
    if (length <= kLongestKept) {
      lock.lock();
      plan_ = plan;
      length_ = length;
    }
    return plan;
  }

 private:
  std::mutex mutex_;
  int64_t length_ = 0;
  std::shared_ptr<const FourierPlan> plan_;
};

struct FourierOp {
  FourierKind kind;
  int64_t axis;
  int64_t length;
  std::shared_ptr<PlanCache> plans;

  static FourierOp Parse(NodeSpec& node) {
    const auto [kind, axis, length] = node.As<op::Fourier>();
    const DType precision = RealPartOf(node.Expect(0, kind == FourierKind::kReal ? kFloating : kComplex));
    const DType complex = precision == DType::kFloat32 ? DType::kComplex64 : DType::kComplex128;
    node.Output(kind == FourierKind::kRealInverse ? precision : complex);
    Require(length >= 0 || kind == FourierKind::kForward || kind == FourierKind::kInverse,
            "a real transform needs a length");
    return {kind, axis, length, std::make_shared<PlanCache>()};
  }

  int64_t Bins() const { return length == 0 ? 0 : length / 2 + 1; }

  absl::StatusOr<Shape> Infer(const Shape& x) const {
    if (!x.has_rank()) return x;
    ASSIGN_OR_RETURN(const int at, ResolveAxis(axis, x.rank()));
    if (length < 0) return x;
    const int64_t needed = kind == FourierKind::kRealInverse ? Bins() : length;
    if (x[at] > 0 && x[at] < needed) {
      return Invalid("a transform of length ", length, " needs ", needed, " elements along axis ", at, " of ",
                     x);
    }
    Shape shape = x;
    shape[at] = kind == FourierKind::kReal ? Bins() : length;
    return shape;
  }

  absl::Status Run(Context& context, const Tensor& x, Tensor& out) const {
    if (x.size() == 0 || out.size() == 0) {
      FillElements(ScalarOf(out.dtype(), 0), out, 0, out.size());
      return absl::OkStatus();
    }
    ASSIGN_OR_RETURN(const Lines from, Lines::Along(x.shape(), axis));
    ASSIGN_OR_RETURN(const Lines to, Lines::Along(out.shape(), axis));
    ASSIGN_OR_RETURN(const auto plan,
                     plans->Get(context, kind, RealPartOf(x.dtype()), length < 0 ? from.length : length));
    return plan->Run(context, x, from, out, to);
  }

  // The transform is linear, so this is its adjoint.
  Value Adjoint(Value dy, Value size) const {
    const Value scale = Cast(size, dy.dtype());
    if (kind == FourierKind::kForward) return Fourier(FourierKind::kInverse, dy, axis) * scale;
    if (kind == FourierKind::kInverse) return Fourier(FourierKind::kForward, dy, axis) / scale;
    if (kind == FourierKind::kReal)
      return Real(Fourier(FourierKind::kInverse, PadAxis(dy, axis, size), axis) * scale);
    // Each bin but the first, and the middle one of an even length, also stands for its mirror image.
    const Value twice_bin = 2 * Iota(IntScalar(dy.builder(), Bins()));
    const Value spectrum = Fourier(FourierKind::kReal, dy / scale, axis, length);
    const Value weights = 2 - Cast(Or(IsZero(twice_bin), Equal(twice_bin, size)), spectrum.dtype());
    return spectrum * AppendAxes(weights, dy.rank() - 1 - OrThrow(ResolveAxis(axis, dy.rank())));
  }

  void Grad(Backward& backward) const {
    const Value x = backward.input(0);
    const Value size = DimOf(x, axis);
    if (length < 0) return backward.Add(0, Adjoint(backward.cotangent(), size));
    backward.Add(0, PadAxis(Adjoint(backward.cotangent(), IntScalar(x.builder(), length)), axis, size));
  }
};

}  // namespace

Value Fourier(FourierKind kind, Value x, int64_t axis, int64_t length) {
  return Apply(op::Fourier{kind, axis, length}, {x});
}

void RegisterFourierOps(OpRegistry& ops) { ops.Core<FourierOp>(OpId::kFourier); }

}  // namespace runnel
