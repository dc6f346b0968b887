// Reads the attributes of a call quickly, where each is a plain Python value of its own kind.
#pragma once

#include <nanobind/nanobind.h>

#include <common/spelling.hpp>
#include <vector>

namespace opweld::python {

class Keywords {
 public:
  explicit Keywords(const OpweldOp& op);

  // The attribute's index, or -1. It knows only keywords that Python has interned, as it does those
  // in source code.
  int find(PyObject* keyword) const;
  // False for any other value, which the general way then converts or refuses.
  bool spell(int attribute, PyObject* value, hosts::Spelling& spelling) const;

 private:
  const OpweldOp& op_;
  std::vector<nanobind::object> names_;
};

}  // namespace opweld::python
