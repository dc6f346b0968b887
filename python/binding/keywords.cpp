#include "keywords.hpp"

#include <algorithm>
#include <bit>

namespace opweld::python {
namespace {

namespace nb = nanobind;

bool add_number(PyObject* number, bool is_real, hosts::Spelling& spelling) {
  if (is_real && PyFloat_CheckExact(number)) {
    spelling.add(std::bit_cast<uint64_t>(PyFloat_AS_DOUBLE(number)));
    return true;
  }
  if (!PyLong_CheckExact(number)) return false;
  int overflow = 0;
  const int64_t whole = PyLong_AsLongLongAndOverflow(number, &overflow);
  spelling.add(is_real ? std::bit_cast<uint64_t>(static_cast<double>(whole)) : whole);
  return overflow == 0;
}

}  // namespace

Keywords::Keywords(const OpweldOp& op) : op_(op) {
  for (int i = 0; i < op.attribute_count; ++i) {
    PyObject* name = PyUnicode_InternFromString(op.attributes[i]->name);
    if (name == nullptr) throw nb::python_error();
    names_.push_back(nb::steal(name));
  }
}

int Keywords::find(PyObject* keyword) const {
  // Python interns the keywords in source code, but not those of a parsed file.
  auto found = std::ranges::find(names_, keyword, &nb::handle::ptr);
  if (found == names_.end() && PyUnicode_CheckExact(keyword)) {
    found = std::ranges::find_if(
        names_, [keyword](nb::handle name) { return PyUnicode_Compare(name.ptr(), keyword) == 0; });
  }
  return found != names_.end() ? static_cast<int>(found - names_.begin()) : -1;
}

bool Keywords::add(int attribute, PyObject* value, hosts::Spelling& spelling) const {
  const int32_t kind = op_.attributes[attribute]->kind;
  if (kind == OPWELD_KIND_BOOL) {
    spelling.start(attribute, 1);
    spelling.add(value == Py_True ? 1 : 0);
    return PyBool_Check(value);
  }
  if (kind < OPWELD_KIND_BOOL) {
    spelling.start(attribute, 1);
    return add_number(value, kind == OPWELD_KIND_FLOAT, spelling);
  }
  if (kind <= OPWELD_KIND_ENUM) {
    if (!PyUnicode_CheckExact(value) || !PyUnicode_IS_COMPACT_ASCII(value)) return false;
    spelling.add_text(attribute, {static_cast<const char*>(PyUnicode_DATA(value)),
                                  static_cast<size_t>(PyUnicode_GET_LENGTH(value))});
    return true;
  }
  if (!PyList_CheckExact(value) && !PyTuple_CheckExact(value)) return false;
  const std::span items(PySequence_Fast_ITEMS(value), PySequence_Fast_GET_SIZE(value));
  spelling.start(attribute, items.size());
  return std::ranges::all_of(items, [&](PyObject* item) {
    return add_number(item, kind == OPWELD_KIND_FLOATS, spelling);
  });
}

}  // namespace opweld::python
