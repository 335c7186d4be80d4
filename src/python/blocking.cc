// Python only notes a signal, and acts on it when the main thread runs Python code again. So a handler that
// goes before Python's also cancels the main thread's run.
#include "python/blocking.h"

#include <algorithm>
#include <atomic>
#include <csignal>

namespace runnel::python {
namespace {

std::atomic<bool> interrupted = false;
void (*python_handler)(int) = nullptr;
uint64_t main_thread = 0;

void OnInterrupt(int signal) {
  interrupted = true;
  python_handler(signal);
}

// A handler of the program's own may not want the run to end.
bool InterruptRaises() {
  const Ref signals = Own(PyImport_ImportModule("_signal"));
  return Own(PyObject_CallMethod(signals.get(), "getsignal", "i", SIGINT)) ==
         Own(PyObject_GetAttrString(signals.get(), "default_int_handler"));
}

// signal.signal puts Python's handler back, so each call looks.
bool WatchInterrupts() {
  struct sigaction action {};
  sigaction(SIGINT, nullptr, &action);
  if (action.sa_handler == OnInterrupt) return true;
  if (action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN || (action.sa_flags & SA_SIGINFO) != 0 ||
      !InterruptRaises())
    return false;
  python_handler = std::exchange(action.sa_handler, OnInterrupt);
  return sigaction(SIGINT, &action, nullptr) == 0;
}

}  // namespace

void NoteMainThread(uint64_t identity) { main_thread = identity; }

RunOptions BeginBlocking(PyObject* timeout) {
  RunOptions options;
  if (timeout != Py_None) {
    constexpr double kLongestSeconds = 1e9;  // The clock counts nanoseconds.
    const double seconds = PyFloat_AsDouble(timeout);
    if (PyErr_Occurred() != nullptr) throw PythonError();
    const std::chrono::duration<double> limit(seconds > 0 ? std::min(seconds, kLongestSeconds) : 0);
    options.deadline =
        std::chrono::steady_clock::now() + std::chrono::duration_cast<std::chrono::nanoseconds>(limit);
  }
  if (PyThread_get_thread_ident() != main_thread || !WatchInterrupts()) return options;
  if (interrupted.exchange(false) && PyErr_CheckSignals() != 0) throw PythonError();
  options.cancel = &interrupted;
  return options;
}

void CheckInterrupt(const absl::Status& status) {
  if (absl::IsCancelled(status) && PyErr_CheckSignals() != 0) throw PythonError();
}

}  // namespace runnel::python
