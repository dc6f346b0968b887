// Calling an operator on Python arrays.
#pragma once

#include <nanobind/nanobind.h>

#include <common/instance_cache.hpp>

namespace opweld::python {

namespace nb = nanobind;

// Keywords are attributes and weights. A device of type 0 stands for that of the weights.
Instance bind(const hosts::InstanceCache& cache, const nb::dict& keywords, OpweldDevice device);
nb::object call(hosts::InstanceCache& cache, const nb::args& inputs, const nb::kwargs& keywords);
// The inputs leave out the constants.
nb::object call(const Instance& instance, const nb::args& inputs, int32_t kernel);

}  // namespace opweld::python
