// Reads the attributes of a call quickly, where each is a plain Python value of its own kind.
#pragma once

#include <nanobind/nanobind.h>

#include <common/spelling.hpp>
#include <vector>

namespace opweld::python {

class Keywords {
 public:
  explicit Keywords(const OpweldOp& op);

  // False if a keyword or a value is any other, which the general way then converts or refuses.
  // Null is no keywords. An attribute for which `takes_none` holds may be None, for its default.
  template <class TakesNone>
  bool spell(PyObject* keywords, hosts::Spelling& spelling, const TakesNone& takes_none) const {
    PyObject *name = nullptr, *value = nullptr;
    for (Py_ssize_t at = 0;
         keywords != nullptr && PyDict_Next(keywords, &at, &name, &value) != 0;) {
      const int attribute = find(name);
      if (attribute < 0) return false;
      if (value == Py_None && takes_none(attribute)) continue;
      if (!add(attribute, value, spelling)) return false;
    }
    return true;
  }
  bool spell(PyObject* keywords, hosts::Spelling& spelling) const {
    return spell(keywords, spelling, [](int /*attribute*/) { return false; });
  }

 private:
  int find(PyObject* keyword) const;
  bool add(int attribute, PyObject* value, hosts::Spelling& spelling) const;

  const OpweldOp& op_;
  std::vector<nanobind::object> names_;
};

}  // namespace opweld::python
