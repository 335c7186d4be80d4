#include "python/objects.h"

#include <algorithm>

namespace runnel::python {
namespace {

// Lends a tensor's bytes to NumPy.
struct Memory {
  PyObject head;
  Tensor tensor;
};

// The dtype that a buffer's elements are, in this machine's byte order.
DType DTypeOf(const Py_buffer& view) {
  constexpr std::pair<std::string_view, DType> kFormats[] = {
      {"f", DType::kFloat32}, {"i", DType::kInt32},   {"l", DType::kInt64},      {"d", DType::kFloat64},
      {"B", DType::kUInt8},   {"?", DType::kBool},    {"b", DType::kInt8},       {"h", DType::kInt16},
      {"H", DType::kUInt16},  {"I", DType::kUInt32},  {"L", DType::kUInt64},     {"q", DType::kInt64},
      {"Q", DType::kUInt64},  {"e", DType::kFloat16}, {"Zf", DType::kComplex64}, {"Zd", DType::kComplex128}};
  const std::string_view format = view.format != nullptr ? view.format : "";
  for (const auto& [letters, dtype] : kFormats) {
    if (letters == format && ElementSize(dtype) == view.itemsize) return dtype;
  }
  return DType::kInvalid;
}

// Whether the object's memory is a dense array of that dtype, or of any for kInvalid.
bool Hold(PyObject* value, DType dtype, HeldBuffer& held) {
  if (PyObject_GetBuffer(value, &held.view, PyBUF_C_CONTIGUOUS | PyBUF_FORMAT) != 0) {
    PyErr_Clear();
    return false;
  }
  const DType found = DTypeOf(held.view);
  if (found != DType::kInvalid && (found == dtype || dtype == DType::kInvalid) &&
      reinterpret_cast<uintptr_t>(held.view.buf) % held.view.itemsize == 0)
    return true;
  PyBuffer_Release(&held.view);
  return false;
}

template <class To, class From>
Tensor Converted(const Tensor& from) {
  Tensor to = OrRaise(Tensor::Zeros(kDTypeOf<To>, from.shape()));
  std::transform(from.data<From>(), from.data<From>() + from.size(), to.mutable_data<To>(),
                 [](From x) { return static_cast<To>(x); });
  return to;
}

Tensor CopyOf(const Tensor& from) {
  Tensor to = OrRaise(Tensor::Zeros(from.dtype(), from.shape()));
  std::copy(from.bytes().begin(), from.bytes().end(), to.mutable_bytes().begin());
  return to;
}

}  // namespace

Helpers& TheHelpers() {
  static Helpers helpers;
  return helpers;
}

void Raise(const absl::Status& status) {
  const Ref error = Own(PyObject_CallFunction(TheHelpers().make_error, "iO", static_cast<int>(status.code()),
                                              ToPython(ToStd(status.message())).get()));
  PyErr_SetObject(reinterpret_cast<PyObject*>(Py_TYPE(error.get())), error.get());
  throw PythonError();
}

std::string TextOf(PyObject* text) {
  const Ref encoded =
      PyBytes_Check(text) ? Share(text) : Own(PyUnicode_AsEncodedString(text, "utf-8", "surrogateescape"));
  return {PyBytes_AsString(encoded.get()), static_cast<size_t>(PyBytes_Size(encoded.get()))};
}

std::vector<std::string> TextsOf(PyObject* list) {
  const Ref items = Own(PySequence_Tuple(list));
  std::vector<std::string> texts(PyTuple_Size(items.get()));
  for (Py_ssize_t i = 0; i < std::ssize(texts); ++i) texts[i] = TextOf(PyTuple_GetItem(items.get(), i));
  return texts;
}

int64_t IntOf(PyObject* number) {
  const int64_t value = PyLong_AsLongLong(number);
  if (value == -1 && PyErr_Occurred() != nullptr) throw PythonError();
  return value;
}

Shape ShapeOf(PyObject* sizes) {
  if (sizes == Py_None) return Shape::UnknownRank();
  const Ref items = Own(PySequence_Tuple(sizes));
  Shape shape;
  while (shape.rank() < PyTuple_Size(items.get()))
    shape.push_back(std::max<int64_t>(IntOf(PyTuple_GetItem(items.get(), shape.rank())), Shape::kUnknown));
  return shape;
}

Ref ToPython(std::string_view text) {
  return Own(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "surrogateescape"));
}

Ref ToPython(const Shape& shape) {
  return shape.has_rank() ? ListOf(shape.dims(), [](int64_t size) { return Own(PyLong_FromLongLong(size)); })
                          : Share(Py_None);
}

Tensor ToTensor(PyObject* value, DType dtype, const std::string& name, bool may_borrow, HeldBuffer& held) {
  const DType stored = dtype == DType::kBFloat16 ? DType::kFloat32 : dtype;  // NumPy has no bfloat16.
  if (dtype == DType::kString || PyBytes_Check(value) || !Hold(value, stored, held)) {
    const Ref converted = Own(PyObject_CallFunction(TheHelpers().convert, "OiO", value,
                                                    static_cast<int>(stored), ToPython(name).get()));
    if (PyTuple_Check(converted.get()))
      return OrRaise(Tensor::Copy<std::string>(TextsOf(PyTuple_GetItem(converted.get(), 0)),
                                               ShapeOf(PyTuple_GetItem(converted.get(), 1))));
    if (!Hold(converted.get(), stored, held))
      Raise(Invalid("input ", name, " has a dtype that no tensor has"));
  }
  const Py_buffer& view = held.view;
  const Tensor borrowed = OrRaise(
      Tensor::Borrow(DTypeOf(view), Shape(std::span<const int64_t>(view.shape, view.ndim)),
                     {static_cast<const std::byte*>(view.buf), static_cast<size_t>(view.len)}, nullptr));
  return stored != dtype ? Converted<BFloat16, float>(borrowed) : may_borrow ? borrowed : CopyOf(borrowed);
}

Ref ToArray(Tensor tensor) {
  const Helpers& helpers = TheHelpers();
  const Ref shape = ToPython(tensor.shape());
  if (tensor.dtype() == DType::kString) {
    const Ref texts = ListOf(tensor.values<std::string>(), [](const std::string& text) {
      return Own(PyBytes_FromStringAndSize(text.data(), std::ssize(text)));
    });
    return Own(PyObject_CallFunctionObjArgs(helpers.to_strings, texts.get(), shape.get(), nullptr));
  }
  if (tensor.dtype() == DType::kResource || tensor.dtype() == DType::kVariant)
    Raise(Unimplemented("a ", tensor.dtype(), " cannot become an array"));
  if (tensor.dtype() == DType::kBFloat16) tensor = Converted<float, BFloat16>(tensor);
  // It may be a model's weights, or one of the caller's inputs.
  if (!tensor.is_exclusive()) tensor = CopyOf(tensor);
  PyObject* const dtype = PyList_GetItem(helpers.dtypes, static_cast<int>(tensor.dtype()));
  const Ref memory = Own(PyType_GenericAlloc(reinterpret_cast<PyTypeObject*>(helpers.memory_type), 0));
  new (&reinterpret_cast<Memory*>(memory.get())->tensor) Tensor(std::move(tensor));
  return Own(PyObject_CallFunctionObjArgs(helpers.array_type, shape.get(), dtype, memory.get(), nullptr));
}

PyObject* MakeMemoryType() {
  const auto lend = +[](PyObject* self, Py_buffer* view, int flags) {
    const std::span<std::byte> bytes = reinterpret_cast<Memory*>(self)->tensor.mutable_bytes();
    return PyBuffer_FillInfo(view, self, bytes.data(), std::ssize(bytes), /*readonly=*/0, flags);
  };
  const destructor destroy = [](PyObject* self) {
    reinterpret_cast<Memory*>(self)->tensor.~Tensor();
    const Ref type(reinterpret_cast<PyObject*>(Py_TYPE(self)));
    PyObject_Free(self);
  };
  PyType_Slot slots[] = {{Py_bf_getbuffer, reinterpret_cast<void*>(lend)},
                         {Py_tp_dealloc, reinterpret_cast<void*>(destroy)},
                         {}};
  PyType_Spec spec = {"runnel._native.Memory", sizeof(Memory), 0,
                      Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
  return PyType_FromSpec(&spec);
}

}  // namespace runnel::python
