// runnel._native, on which python/runnel stands. _native.pyi has the functions' signatures.
#include <algorithm>
#include <mutex>
#include <typeinfo>

#include "python/blocking.h"
#include "runnel/dataset.h"
#include "runnel/functions.h"
#include "runnel/inventory.h"
#include "runnel/model.h"
#include "runnel/rows.h"

namespace runnel::python {
namespace {

using Args = std::span<PyObject* const>;

struct HeldPlan {
  Plan plan;
  bool may_borrow;
};

struct HeldIterator {
  Iterator iterator;
  std::mutex mutex = {};
};

template <class T>
Ref Wrap(std::unique_ptr<T> value) {
  const auto destroy = [](PyObject* capsule) {
    delete static_cast<T*>(PyCapsule_GetPointer(capsule, typeid(T).name()));
  };
  Ref capsule = Own(PyCapsule_New(value.get(), typeid(T).name(), destroy));
  static_cast<void>(value.release());
  return capsule;
}

template <class T>
Ref WrapValue(T value) {
  return Wrap(std::make_unique<T>(std::move(value)));
}

template <class T>
T& Unwrap(PyObject* capsule) {
  void* const value = PyCapsule_GetPointer(capsule, typeid(T).name());
  if (value == nullptr) throw PythonError();
  return *static_cast<T*>(value);
}

Ref Describe(const std::string& name, DType dtype, const Shape& shape) {
  return Own(Py_BuildValue("OiO", ToPython(name).get(), static_cast<int>(dtype), ToPython(shape).get()));
}

Ref Describe(const std::vector<TensorInfo>& tensors) {
  return ListOf(tensors,
                [](const TensorInfo& tensor) { return Describe(tensor.name, tensor.dtype, tensor.shape); });
}

SessionOptions SessionOf(PyObject* options) {
  const auto field = [&](const char* name) { return Own(PyObject_GetAttrString(options, name)); };
  SessionOptions session;
  session.threads = static_cast<int>(std::clamp<int64_t>(IntOf(field("threads").get()), -1, INT32_MAX));
  session.optimize = IntOf(field("optimize").get()) != 0;
  session.device = TextOf(field("device").get());
  session.max_memory = IntOf(field("max_memory").get());
  session.allow_write = TextsOf(field("allow_write").get());
  session.strict = IntOf(field("strict").get()) != 0;
  session.allow_read = TextsOf(field("allow_read").get());
  session.precision = OrRaise(PrecisionNamed(TextOf(field("precision").get())));
  return session;
}

Ref Connect(Args args) {
  Helpers& helpers = TheHelpers();
  helpers = {Py_NewRef(args[0]), Py_NewRef(args[1]), Py_NewRef(args[2]),
             Py_NewRef(args[3]), Py_NewRef(args[4]), Own(MakeMemoryType()).release()};
  NoteMainThread(PyLong_AsUnsignedLong(args[5]));
  return Share(Py_None);
}

Ref Load(Args args) {
  const std::string path = TextOf(args[0]);
  const LoadOptions options{
      .session = SessionOf(args[3]), .tags = TextsOf(args[1]), .checkpoint = TextOf(args[2])};
  return WrapValue(Blocking(Py_None, [&](const RunOptions& run) { return Model::Load(path, options, run); }));
}

Ref Signatures(Args args) {
  return ListOf(Unwrap<Model>(args[0]).signatures(), [](const Signature& signature) {
    return Own(Py_BuildValue("OOO", ToPython(signature.key).get(), Describe(signature.inputs).get(),
                             Describe(signature.outputs).get()));
  });
}

Ref Functions(Args args) {
  return ListOf(ListFunctions(Unwrap<Model>(args[0])), [](const SavedFunction& function) {
    return Own(Py_BuildValue("sssiss", function.name.c_str(), function.trace.c_str(),
                             function.parameters.c_str(), int{function.is_method}, function.arguments.c_str(),
                             function.results.c_str()));
  });
}

Ref ReleaseMemory(Args args) {
  Unwrap<Model>(args[0]).ReleaseMemory();
  return Share(Py_None);
}

Ref WrapPlan(const Plan& plan, bool may_borrow) {
  return Own(Py_BuildValue("OOO", WrapValue(HeldPlan{plan, may_borrow}).get(), Describe(plan.inputs()).get(),
                           Describe(plan.outputs()).get()));
}

Ref Compile(Args args) {
  const Model& model = Unwrap<Model>(args[0]);
  const Request request{TextOf(args[1]), TextsOf(args[2]), TextsOf(args[3]), TextsOf(args[4])};
  const std::vector<std::string> wrt = TextsOf(args[5]);
  const Plan plan = Blocking(Py_None, [&](const RunOptions& run) {
    return wrt.empty() ? model.Compile(request, run) : model.CompileGradient(request, wrt, run);
  });
  return WrapPlan(plan, !OrRaise(model.Describe(request)).may_keep_feeds);
}

Ref CompileTrace(Args args) {
  const Model& model = Unwrap<Model>(args[0]);
  const std::string trace = TextOf(args[1]);
  const CompiledFunction compiled =
      Blocking(Py_None, [&](const RunOptions& run) { return CompileFunction(model, trace, run); });
  return WrapPlan(compiled.plan, !compiled.may_keep_feeds);
}

Ref Run(Args args) {
  const auto& [plan, may_borrow] = Unwrap<HeldPlan>(args[0]);
  const std::vector<TensorInfo>& inputs = plan.inputs();
  if (PyList_Size(args[1]) != std::ssize(inputs)) Raise(Invalid("the plan takes ", inputs.size(), " inputs"));
  std::vector<HeldBuffer> held(inputs.size());
  std::vector<Tensor> feeds(inputs.size());
  for (Py_ssize_t i = 0; i < std::ssize(inputs); ++i)
    feeds[i] = ToTensor(PyList_GetItem(args[1], i), inputs[i].dtype, inputs[i].name, may_borrow, held[i]);
  return ListOf(
      Blocking(args[2], [&, &plan = plan](const RunOptions& run) { return plan.RunInOrder(feeds, run); }),
      [](Tensor& output) { return ToArray(std::move(output)); });
}

Ref LoadDataset(Args args) {
  const std::string path = TextOf(args[0]);
  const SessionOptions options = SessionOf(args[1]);
  return WrapValue(
      Blocking(Py_None, [&](const RunOptions& run) { return Dataset::Load(path, options, run); }));
}

Ref ReadRows(Args args) {
  std::vector<TensorInfo> columns;
  for (const std::string& name : TextsOf(args[1])) {
    const auto position = std::ssize(columns);
    columns.push_back({name, "", static_cast<DType>(IntOf(Own(PySequence_GetItem(args[2], position)).get())),
                       ShapeOf(Own(PySequence_GetItem(args[3], position)).get())});
  }
  RowOptions options{.format = TextOf(args[5]), .batch_size = IntOf(args[4])};
  // A column that is asked for by name is never stood in for by another.
  for (const TensorInfo& column : columns) options.bindings[column.name] = {column.name};
  return WrapValue(Dataset::Rows(TextsOf(args[0]), columns, options).WithOptions(SessionOf(args[6])));
}

Ref Features(Args args) {
  constexpr int64_t kSurveyed = 200;
  const std::string path = TextOf(args[0]);
  const RecordSummary summary =
      Blocking(Py_None, [&](const RunOptions& run) { return SummarizeRecords(path, 0, kSurveyed, run); });
  return ListOf(summary.features, [](const RecordSummary::Feature& feature) {
    const Shape shape = feature.fewest_values != feature.most_values ? Shape::OfRank(1)
                        : feature.most_values == 1                   ? Shape()
                                                                     : Shape{feature.most_values};
    return Describe(feature.name, feature.dtypes.empty() ? DType::kFloat32 : feature.dtypes[0], shape);
  });
}

Ref ShareOf(Args args) { return WrapValue(Unwrap<Dataset>(args[0]).Share(IntOf(args[1]), IntOf(args[2]))); }

Ref Cardinality(Args args) {
  return Own(PyLong_FromLongLong(OrRaise(Unwrap<Dataset>(args[0]).Cardinality())));
}

Ref Iterate(Args args) {
  const Dataset& dataset = Unwrap<Dataset>(args[0]);
  Iterator iterator = Blocking(Py_None, [&](const RunOptions& /*run*/) { return dataset.Iterate(); });
  const Ref types = ListOf(iterator.types(), [](const ComponentType& type) {
    return Describe(type.name, type.dtype, type.shape);
  });
  return Own(Py_BuildValue(
      "OO", Wrap(std::unique_ptr<HeldIterator>(new HeldIterator{std::move(iterator)})).get(), types.get()));
}

// An iterator is for one thread at a time.
template <class Call>
auto WithIterator(PyObject* capsule, const Call& call) {
  HeldIterator& held = Unwrap<HeldIterator>(capsule);
  return Blocking(Py_None, [&](const RunOptions& run) {
    const std::lock_guard lock(held.mutex);
    return call(held.iterator, run);
  });
}

Ref Next(Args args) {
  using Components = std::vector<Unpacked>;
  Components components =
      WithIterator(args[0], [](Iterator& iterator, const RunOptions& run) -> absl::StatusOr<Components> {
        RUNNEL_ASSIGN_OR_RETURN(const std::optional<Element> element, iterator.Next(run));
        Components unpacked;
        for (size_t i = 0; element && i < element->size(); ++i) {
          RUNNEL_ASSIGN_OR_RETURN(unpacked.emplace_back(), iterator.Unpack((*element)[i]));
        }
        return unpacked;
      });
  return ListOf(components, [](Unpacked& component) {
    return ListOf(component.parts, [](Tensor& part) { return ToArray(std::move(part)); });
  });
}

Ref Save(Args args) {
  const std::string state =
      WithIterator(args[0], [](Iterator& iterator, const RunOptions& run) { return iterator.Save(run); });
  return Own(PyBytes_FromStringAndSize(state.data(), std::ssize(state)));
}

Ref Restore(Args args) {
  const std::string state = TextOf(args[1]);
  WithIterator(args[0], [&](Iterator& iterator, const RunOptions& run) -> absl::StatusOr<bool> {
    RUNNEL_RETURN_IF_ERROR(iterator.Restore(state, run));
    return true;
  });
  return Share(Py_None);
}

template <Ref (*kFunction)(Args), Py_ssize_t kCount>
PyObject* Call(PyObject* /*module*/, PyObject* const* args, Py_ssize_t count) {
  if (count != kCount) return PyErr_Format(PyExc_TypeError, "the function takes %zd arguments", kCount);
  try {
    return kFunction({args, kCount}).release();
  } catch (const PythonError&) {
    return nullptr;
  } catch (const std::bad_alloc&) {
    return PyErr_NoMemory();
  }
}

template <Ref (*kFunction)(Args), Py_ssize_t kCount>
PyMethodDef Method(const char* name) {
  return {name, reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(Call<kFunction, kCount>)),
          METH_FASTCALL, nullptr};
}

PyObject* MakeModule() {
  static PyMethodDef methods[] = {Method<Connect, 6>("connect"),
                                  Method<Load, 4>("load"),
                                  Method<Signatures, 1>("signatures"),
                                  Method<Functions, 1>("functions"),
                                  Method<ReleaseMemory, 1>("release_memory"),
                                  Method<Compile, 6>("compile"),
                                  Method<CompileTrace, 2>("compile_trace"),
                                  Method<Run, 3>("run"),
                                  Method<LoadDataset, 2>("load_dataset"),
                                  Method<ReadRows, 7>("read_rows"),
                                  Method<Features, 1>("features"),
                                  Method<ShareOf, 3>("share"),
                                  Method<Cardinality, 1>("cardinality"),
                                  Method<Iterate, 1>("iterate"),
                                  Method<Next, 1>("next"),
                                  Method<Save, 1>("save"),
                                  Method<Restore, 2>("restore"),
                                  {}};
  static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "runnel._native", nullptr, -1, methods};
  Ref created(PyModule_Create(&definition));
  return created != nullptr && PyModule_AddStringConstant(created.get(), "version", RUNNEL_VERSION) == 0
             ? created.release()
             : nullptr;
}

}  // namespace
}  // namespace runnel::python

// NOLINTNEXTLINE(*-reserved-identifier,*-identifier-naming)
PyMODINIT_FUNC PyInit__native() { return runnel::python::MakeModule(); }
