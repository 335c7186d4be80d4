// Python's objects as C++ values, and Runnel's as Python's. Functions throw PythonError, with the exception
// set.
#pragma once

#include <Python.h>

#include <memory>
#include <string>
#include <vector>

#include "runnel/extend/status.h"
#include "runnel/tensor.h"

namespace runnel::python {

struct PythonError {};

struct Decref {
  void operator()(PyObject* object) const { Py_DECREF(object); }
};
using Ref = std::unique_ptr<PyObject, Decref>;

// Takes over a new reference, which is null after an error.
inline Ref Own(PyObject* object) {
  if (object == nullptr) throw PythonError();
  return Ref(object);
}
inline Ref Share(PyObject* object) { return Ref(Py_NewRef(object)); }

// What runnel/_arrays.py and _errors.py do for this module.
struct Helpers {
  PyObject* make_error;  // (code, message)
  PyObject* convert;     // (value, dtype, name)
  PyObject* to_strings;  // (list, shape)
  PyObject* array_type;  // (shape, dtype, buffer)
  PyObject* dtypes;      // NumPy's, by Runnel's number.
  PyObject* memory_type;
};
Helpers& TheHelpers();

[[noreturn]] void Raise(const absl::Status& status);

template <class T>
T OrRaise(absl::StatusOr<T> result) {
  if (!result.ok()) Raise(result.status());
  return *std::move(result);
}

std::string TextOf(PyObject* text);  // Of str or bytes.
std::vector<std::string> TextsOf(PyObject* list);
int64_t IntOf(PyObject* number);
Shape ShapeOf(PyObject* sizes);  // A list with -1 for what is unknown, or None.

Ref ToPython(std::string_view text);
Ref ToPython(const Shape& shape);

template <class Items, class Convert>
Ref ListOf(Items&& items, const Convert& convert) {
  Ref list = Own(PyList_New(static_cast<Py_ssize_t>(items.size())));
  Py_ssize_t next = 0;
  for (auto&& item : items) PyList_SetItem(list.get(), next++, convert(item).release());
  return list;
}

// Keeps an object's memory where it is.
class HeldBuffer {
 public:
  HeldBuffer() = default;
  HeldBuffer(const HeldBuffer&) = delete;
  HeldBuffer& operator=(const HeldBuffer&) = delete;
  ~HeldBuffer() { PyBuffer_Release(&view); }

  Py_buffer view{};
};

// If `may_borrow`, the tensor may use the memory that `held` then keeps.
Tensor ToTensor(PyObject* value, DType dtype, const std::string& name, bool may_borrow, HeldBuffer& held);
// An array that nothing else can read or change.
Ref ToArray(Tensor tensor);
PyObject* MakeMemoryType();

}  // namespace runnel::python
