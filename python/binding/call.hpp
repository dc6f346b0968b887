// Calling an operator on Python arrays.
#pragma once

#include <nanobind/nanobind.h>

#include <common/instance_cache.hpp>

#include "keywords.hpp"

namespace opweld::python {

namespace nb = nanobind;

struct Operator : hosts::InstanceCache {
  Operator(Library library, const OpweldOp& op) : InstanceCache(library, op), keywords(op) {}

  Keywords keywords;
};

// What a call returns: `result(0)` if there is one, else a tuple.
template <class Result>
nb::object results_of(int count, const Result& result) {
  if (count == 1) return result(0);
  nb::object tuple = nb::steal(PyTuple_New(count));
  if (!tuple.is_valid()) throw nb::python_error();
  for (int i = 0; i < count; ++i) PyTuple_SET_ITEM(tuple.ptr(), i, result(i).release().ptr());
  return tuple;
}

// Keywords are attributes and weights. A device of type 0 stands for that of the weights.
Instance bind(const hosts::InstanceCache& cache, const nb::dict& keywords, OpweldDevice device);
nb::object call(Operator& op, const nb::args& inputs, const nb::kwargs& keywords);
// The inputs leave out the constants.
nb::object call(const Instance& instance, const nb::args& inputs, int32_t kernel);

}  // namespace opweld::python
