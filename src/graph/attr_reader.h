#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "core/status.h"
#include "runnel/extend/attrs.h"

namespace runnel {

// Typed access to attributes, which throws a StatusError when one is missing or of another type. A TensorFlow
// op's attributes have their defaults filled in already.
class AttrReader {
 public:
  explicit AttrReader(Attrs attrs) : attrs_(std::move(attrs)) {}

  const Attrs& attrs() const { return attrs_; }
  bool Has(std::string_view name) const { return attrs_.Find(name) != nullptr; }

  bool Bool(std::string_view name) const { return Get<bool>(name); }
  int64_t Int(std::string_view name) const { return Get<int64_t>(name); }
  float Float(std::string_view name) const { return Get<float>(name); }
  const std::string& String(std::string_view name) const { return Get<std::string>(name); }
  DType Type(std::string_view name) const { return Get<DType>(name); }
  const std::vector<int64_t>& Ints(std::string_view name) const { return Get<std::vector<int64_t>>(name); }
  // The position of a string attribute's value among `choices`.
  int Choice(std::string_view name, std::initializer_list<std::string_view> choices) const;

  // Any type that an Attr holds: Get<Shape>("shape"), Get<std::vector<DType>>("Tout").
  template <class T>
  const T& Get(std::string_view name) const {
    const T* value = attrs_.Get<T>(name);
    if (value == nullptr) ThrowBadAttr(name);
    return *value;
  }
  template <class T>
  T GetOr(std::string_view name, T fallback) const {
    return Has(name) ? Get<T>(name) : std::move(fallback);
  }

 private:
  [[noreturn]] void ThrowBadAttr(std::string_view name) const;
  Attrs attrs_;
};

}  // namespace runnel
