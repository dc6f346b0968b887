// The C ABI's descriptions as plain Python data.
#pragma once

#include <nanobind/nanobind.h>
#include <opweld/abi.h>

namespace opweld::python {

// The fields of opweld.schema.Schema.
nanobind::dict describe(const OpweldOp& op);
// The fields of opweld.tape.Tape.
nanobind::dict describe(const OpweldOp& op, const OpweldTape& tape);
// None for an absent tensor.
nanobind::object describe(const OpweldShape& shape);

}  // namespace opweld::python
