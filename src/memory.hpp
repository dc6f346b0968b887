// Memory that an instance owns, and the core's few calls into CUDA.
#pragma once

#include <memory>
#include <opweld/library.hpp>

namespace opweld::detail {

// Null if the library has no CUDA code.
const OpweldCudaRuntime* cuda_runtime();
// Refuses if there is none.
const OpweldCudaRuntime& cuda();

using Buffer = std::shared_ptr<void>;

// A copy of memory on `from`, on `to`, aligned to 256 bytes and never null.
Buffer copy_to(OpweldDevice to, const void* data, OpweldDevice from, size_t bytes);

// Copies a strided tensor to dense memory on its own device.
void gather(void* dense, const OpweldTensor& from, const OpweldContext& context);

}  // namespace opweld::detail
