#include "ops/lists/arithmetic.h"

#include "core/object.h"
#include "graph/define.h"
#include "graph/types.h"
#include "ops/lists/lists.h"

namespace runnel {
namespace {

TensorType TypeOfVariant(const Operand& variant) {
  return {DType::kVariant, variant.shape,
          variant.contents ? std::make_shared<TensorType>(*variant.contents) : nullptr};
}

struct ZerosLikeVariant {
  static constexpr bool kMakesOwnOutputs = true;
  static absl::StatusOr<TensorType> Infer(const Operand& x) { return TypeOfVariant(x); }
  static absl::Status Run(Context& context, const Tensor& x, Tensor& out) {
    ASSIGN_OR_RETURN(out, ZerosLikeTensor(context, x));
    return absl::OkStatus();
  }
  static void Grad(Backward& /*backward*/) {}
};

struct AddVariants {
  static constexpr bool kMakesOwnOutputs = true;
  static absl::StatusOr<TensorType> Infer(const Operand& a, const Operand& b) {
    return Join(TypeOfVariant(a), TypeOfVariant(b));
  }
  static absl::Status Run(Context& context, const Tensor& a, const Tensor& b, Tensor& out) {
    ASSIGN_OR_RETURN(out, AddTensors(context, a, b));
    return absl::OkStatus();
  }
  static void Grad(Backward& backward) {
    backward.Add(0, backward.cotangent());
    backward.Add(1, backward.cotangent());
  }
};

}  // namespace

absl::StatusOr<Tensor> ZerosLikeTensor(Context& context, const Tensor& tensor) {
  if (!tensor.has_value()) return tensor;
  ASSIGN_OR_RETURN(Tensor zeros, context.Zeros(tensor.dtype(), tensor.shape()));
  for (int64_t i = 0; tensor.dtype() == DType::kVariant && i < tensor.size(); ++i) {
    const Handle& handle = tensor.data<Handle>()[i];
    if (handle == nullptr) continue;
    ASSIGN_OR_RETURN(zeros.mutable_data<Handle>()[i], handle->ZerosLike(context));
  }
  return zeros;
}

absl::StatusOr<Tensor> AddTensors(Context& context, const Tensor& a, const Tensor& b) {
  if (!a.has_value() || !b.has_value()) return a.has_value() ? a : b;
  if (a.dtype() != b.dtype() || a.shape() != b.shape()) {
    return Invalid("cannot add ", a.dtype(), a.shape(), " and ", b.dtype(), b.shape());
  }
  ASSIGN_OR_RETURN(Tensor sum, context.Allocate(a.dtype(), a.shape()));
  if (a.dtype() == DType::kVariant) {
    for (int64_t i = 0; i < a.size(); ++i) {
      const Handle& left = a.data<Handle>()[i];
      const Handle& right = b.data<Handle>()[i];
      ASSIGN_OR_RETURN(sum.mutable_data<Handle>()[i], left && right ? left->Plus(context, *right)
                                                      : left        ? left
                                                                    : right);
    }
    return sum;
  }
  RETURN_IF_ERROR(Dispatch<kDifferentiable | kIndices>(a.dtype(), [&]<class T>() {
    // Unsigned, so that an integer wraps around.
    using Wide =
        std::conditional_t<kIsHalf<T>, float, std::conditional_t<std::is_integral_v<T>, uint64_t, T>>;
    for (int64_t i = 0; i < a.size(); ++i) {
      sum.mutable_data<T>()[i] =
          static_cast<T>(static_cast<Wide>(a.data<T>()[i]) + static_cast<Wide>(b.data<T>()[i]));
    }
  }));
  return sum;
}

void RegisterVariantArithmeticOps(OpRegistry& ops) {
  ops.Private<ZerosLikeVariant>("ZerosLikeVariant");
  ops.Private<AddVariants>("AddVariants");
}

}  // namespace runnel
