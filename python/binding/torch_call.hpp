// What a call of torch.ops.DOMAIN.NAME runs. PyTorch's way from Python to a custom kernel costs
// more than a small kernel, so a call in which the dispatcher would do nothing goes straight there.
#pragma once

#include <nanobind/nanobind.h>

namespace opweld::python {

void add_torch_call(nanobind::module_& module);

}  // namespace opweld::python
