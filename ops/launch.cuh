// Launching a kernel that may start before the one ahead of it has finished.
#pragma once

#include <opweld/op.hpp>

namespace opweld::cuda {

// The architecture that the code for the current device was written for: 80 if the driver compiles
// compute_80 PTX for an H100. A kernel's `#if __CUDA_ARCH__` followed this, and not the device.
template <auto kKernel>
int compiled_for() {
  return per_device([](int /*device*/) {
    cudaFuncAttributes attributes{};
    check(cudaFuncGetAttributes(&attributes, kKernel));
    return attributes.ptxVersion;
  });
}

// Lets the kernel ask for more than 48 KB of shared memory. Give the most that any launch takes.
template <auto kKernel>
void allow_shared_bytes(int bytes) {
  per_device([bytes](int /*device*/) {
    check(cudaFuncSetAttribute(kKernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes));
    return bytes;
  });
}

struct Launch {
  dim3 blocks;
  unsigned threads;
  size_t shared_bytes = 0;
  unsigned cluster = 0;  // blocks along x, if they form clusters

  // `attributes` must outlive the result.
  cudaLaunchConfig_t config(cudaStream_t stream, bool early,
                            cudaLaunchAttribute (&attributes)[2]) const {
    unsigned count = 0;
    if (early) {
      attributes[count].id = cudaLaunchAttributeProgrammaticStreamSerialization;
      attributes[count++].val.programmaticStreamSerializationAllowed = 1;
    }
    if (cluster != 0) {
      attributes[count].id = cudaLaunchAttributeClusterDimension;
      attributes[count++].val.clusterDim = {cluster, 1, 1};
    }
    return {blocks, threads, shared_bytes, stream, attributes, count};
  }
};

// How many of the launch's clusters run at once. A partition of a GPU may have room for none.
template <class Kernel>
int resident_clusters(Kernel* kernel, const Launch& shape) {
  cudaLaunchAttribute attributes[2];
  const cudaLaunchConfig_t config = shape.config(nullptr, false, attributes);
  int count = 0;
  if (cudaOccupancyMaxActiveClusters(&count, kernel, &config) != cudaSuccess) cudaGetLastError();
  return count;
}

// The kernel must call ptx::wait_for_earlier_kernel.
template <auto kKernel, class... Arguments>
void launch(const Launch& shape, const Cuda& gpu, const Arguments&... arguments) {
  cudaLaunchAttribute attributes[2];
  const cudaLaunchConfig_t config =
      shape.config(gpu.stream(), compiled_for<kKernel>() >= 90, attributes);
  check(cudaLaunchKernelEx(&config, kKernel, arguments...));
}

}  // namespace opweld::cuda
