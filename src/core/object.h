// The elements of resource and variant tensors.
#pragma once

#include <memory>
#include <string_view>

#include "absl/status/statusor.h"
#include "core/status.h"
#include "runnel/tensor.h"

namespace runnel {

class Context;
class Object;

// An element of a resource or variant tensor. It may be null, as in a tensor just allocated.
using Handle = std::shared_ptr<Object>;

// A resource guards its own mutable state. A variant is immutable unless its tensor is_exclusive() and its
// handle has no other owner. Each subclass has a `static constexpr std::string_view kKind`, such as "a
// table".
class Object {
 public:
  virtual ~Object() = default;
  virtual std::string_view kind() const = 0;

  // The arithmetic that gradients do on variants. The defaults are errors.
  virtual absl::StatusOr<Handle> ZerosLike(Context& context) const;
  virtual absl::StatusOr<Handle> Plus(Context& context, const Object& other) const;
};

// Scalars that hold `object`.
Tensor ResourceTensor(Handle object);
Tensor VariantTensor(Handle object);

// The non-null handle of a tensor with one resource or variant element. `expected` is for the error.
absl::StatusOr<const Handle*> HandleOf(const Tensor& tensor, std::string_view expected);

template <class T>
absl::StatusOr<std::shared_ptr<T>> ObjectOf(const Tensor& tensor) {
  ASSIGN_OR_RETURN(const Handle* handle, HandleOf(tensor, T::kKind));
  if (std::shared_ptr<T> object = std::dynamic_pointer_cast<T>(*handle)) return object;
  return Invalid("expected ", T::kKind, ", but got ", (*handle)->kind());
}

}  // namespace runnel
