// Calls that may take long: other Python threads go on meanwhile, and Ctrl-C ends them.
#pragma once

#include "python/objects.h"
#include "runnel/options.h"

namespace runnel::python {

// `timeout` is in seconds, or None.
RunOptions BeginBlocking(PyObject* timeout);
// Raises KeyboardInterrupt if that is why a call failed.
void CheckInterrupt(const absl::Status& status);
void NoteMainThread(uint64_t identity);

// The value that call(options) gives.
template <class Call>
auto Blocking(PyObject* timeout, const Call& call) {
  const RunOptions options = BeginBlocking(timeout);
  PyThreadState* const thread = PyEval_SaveThread();
  auto result = Catching([&] { return call(options); });
  PyEval_RestoreThread(thread);
  CheckInterrupt(result.status());
  return OrRaise(std::move(result));
}

}  // namespace runnel::python
