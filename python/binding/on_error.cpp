#include "on_error.hpp"

namespace opweld::python {
namespace {

namespace nb = nanobind;

// `self` is the pair of function and handler.
PyObject* forward(PyObject* self, PyObject* arguments, PyObject* keywords) {
  PyObject* result = PyObject_Call(PyTuple_GET_ITEM(self, 0), arguments, keywords);
  if (result != nullptr) return result;
  try {
    nb::python_error error;
    const nb::handle handler = PyTuple_GET_ITEM(self, 1);
    handler(error.value(), keywords != nullptr ? nb::borrow<nb::dict>(keywords) : nb::dict());
    error.restore();
  } catch (nb::python_error& replacement) {
    replacement.restore();
  }
  return nullptr;
}

}  // namespace

nb::object on_error(nb::handle function, nb::handle handler) {
  // NOLINTNEXTLINE(bugprone-casting-through-void): Python's own way to store this kind of function
  static const auto erased = reinterpret_cast<PyCFunction>(reinterpret_cast<void*>(forward));
  static PyMethodDef definition{"__call__", erased, METH_VARARGS | METH_KEYWORDS, nullptr};
  PyObject* wrapper = PyCFunction_New(&definition, nb::make_tuple(function, handler).ptr());
  if (wrapper == nullptr) throw nb::python_error();
  return nb::steal(wrapper);
}

}  // namespace opweld::python
