// The CUDA kernel for any GPU, shape and alignment.
#pragma once

#include <opweld/ops/fully_connected/definitions.hpp>

namespace opweld::fc {

template <class T>
void launch_general(const Problem<T>& p, const Cuda& gpu);

}  // namespace opweld::fc
