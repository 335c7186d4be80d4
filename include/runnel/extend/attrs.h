// The named constants that configure a node.
#pragma once

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "runnel/export.h"
#include "runnel/tensor.h"

namespace runnel {

class Attr;
class FunctionLibrary;
struct SourceFunction;

// An immutable map from names to values, cheap to copy.
class RUNNEL_API Attrs {
 public:
  using Entry = std::pair<std::string, Attr>;

  Attrs() = default;
  Attrs(std::initializer_list<Entry> entries);
  explicit Attrs(std::vector<Entry> entries);  // Of two entries with one name, the later counts.
  Attrs(const Attrs& other);
  Attrs& operator=(const Attrs& other);
  ~Attrs();

  const Attr* Find(std::string_view name) const;
  // Null when there is no such attribute, or it is not a T.
  template <class T>
  const T* Get(std::string_view name) const;
  Attrs With(std::string name, Attr value) const;
  const std::vector<Entry>& entries() const;  // Sorted by name.

  bool operator==(const Attrs& other) const;

 private:
  std::shared_ptr<const std::vector<Entry>> entries_;
};

// A function of a model's library, with the values that it is instantiated with.
struct SourceFunction {
  std::string name;
  Attrs attrs;
  std::shared_ptr<const FunctionLibrary> library;
};

// An int64_t, float, bool, std::string, DType, Shape, Tensor or SourceFunction, or a std::vector of one.
class RUNNEL_API Attr {
 public:
  Attr(bool value);
  Attr(int value) : Attr(int64_t{value}) {}
  Attr(int64_t value);
  Attr(float value);
  Attr(const char* value) : Attr(std::string(value)) {}
  Attr(std::string_view value) : Attr(std::string(value)) {}
  Attr(std::string value);
  Attr(DType value);
  Attr(Shape value);
  Attr(Tensor value);
  Attr(SourceFunction value);
  Attr(std::vector<bool> values);
  Attr(std::vector<int64_t> values);
  Attr(std::vector<float> values);
  Attr(std::vector<std::string> values);
  Attr(std::vector<DType> values);
  Attr(std::vector<Shape> values);
  Attr(std::vector<Tensor> values);
  Attr(std::vector<SourceFunction> values);
  Attr(const Attr& other);
  Attr& operator=(const Attr& other);
  ~Attr();

  // Null unless the value is a T. An empty list is a list of every type, as it is in a file.
  template <class T>
  const T* As() const;

  // Floats compare by their bits, and large tensors by their address.
  bool operator==(const Attr& other) const;
  std::string ToString() const;

 private:
  struct Storage;
  std::shared_ptr<const Storage> storage_;
};

template <class T>
const T* Attrs::Get(std::string_view name) const {
  const Attr* attr = Find(name);
  return attr == nullptr ? nullptr : attr->As<T>();
}

}  // namespace runnel
