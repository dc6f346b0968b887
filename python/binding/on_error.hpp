#pragma once

#include <nanobind/nanobind.h>

namespace opweld::python {

// `function`, wrapped so that a failed call goes to `handler(error, keywords)`, which may raise an
// error of its own. A wrapper written in Python would add a tenth to the cost of a tiny call.
nanobind::object on_error(nanobind::handle function, nanobind::handle handler);

}  // namespace opweld::python
