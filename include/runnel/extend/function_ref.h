#pragma once

#include <concepts>
#include <memory>
#include <type_traits>
#include <utility>

namespace runnel {

template <class Signature>
class FunctionRef;

// A parameter that takes any callable without owning or copying it. Never store one.
template <class Result, class... Args>
class FunctionRef<Result(Args...)> {
 public:
  template <class F>
  requires(!std::same_as<F, FunctionRef> && std::is_invocable_r_v<Result, const F&, Args...>)
      FunctionRef(const F& callable)
      : callable_(std::addressof(callable)), invoke_([](const void* erased, Args... args) -> Result {
          return (*static_cast<const F*>(erased))(std::forward<Args>(args)...);
        }) {}

  Result operator()(Args... args) const { return invoke_(callable_, std::forward<Args>(args)...); }

 private:
  const void* callable_;
  Result (*invoke_)(const void*, Args...);
};

}  // namespace runnel
