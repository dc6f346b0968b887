// Helpers for CUDA kernels. Including this also gives the core its way to the CUDA runtime, so the
// core itself needs no CUDA to build or to load.
#pragma once

#include <cuda_runtime.h>

#include <atomic>
#include <opweld/registration.hpp>

namespace opweld::cuda {

inline void check(cudaError_t status) {
  if (status != cudaSuccess) {
    throw std::runtime_error(std::string("CUDA: ") + cudaGetErrorString(status));
  }
}

// A fact about the current device that is not negative, computed once for each device and lambda.
// A lambda that has several answers keeps each in a slot of its own.
template <int kSlots = 1, class Compute>
int per_device(Compute compute, int slot = 0) {
  constexpr int kCachedDevices = 64;
  static std::atomic<int> caches[kSlots][kCachedDevices];
  std::atomic<int>* cache = caches[slot];
  int device = 0;
  check(cudaGetDevice(&device));
  if (device >= kCachedDevices) return compute(device);
  int stored = cache[device].load(std::memory_order_acquire);
  if (stored == 0) {
    stored = compute(device) + 1;
    cache[device].store(stored, std::memory_order_release);
  }
  return stored - 1;
}

template <cudaDeviceAttr kAttribute>
int device_attribute() {
  return per_device([](int device) {
    int value = 0;
    check(cudaDeviceGetAttribute(&value, kAttribute, device));
    return value;
  });
}

inline int multiprocessors() { return device_attribute<cudaDevAttrMultiProcessorCount>(); }

// 90 on an H100.
inline int compute_capability() {
  return 10 * device_attribute<cudaDevAttrComputeCapabilityMajor>() +
         device_attribute<cudaDevAttrComputeCapabilityMinor>();
}

// A grid for `count` items that never exceeds CUDA's limit. Loop with `first_index` and
// `index_step`.
inline unsigned blocks_for(int64_t count, int per_block) {
  constexpr int64_t kMostBlocks = 1 << 20;
  const int64_t blocks = ceil_div(count, per_block);
  return static_cast<unsigned>(blocks < 1 ? 1 : blocks < kMostBlocks ? blocks : kMostBlocks);
}

__device__ inline int64_t first_index() { return int64_t{blockIdx.x} * blockDim.x + threadIdx.x; }
__device__ inline int64_t index_step() { return int64_t{gridDim.x} * blockDim.x; }

// Every lane of a full warp gets the sum.
template <class T>
__device__ T warp_sum(T value) {
  for (int distance = 16; distance > 0; distance /= 2) {
    value += __shfl_xor_sync(0xffffffff, value, distance);
  }
  return value;
}

namespace detail {

template <class Element>
__global__ void gather(Element* to, const __grid_constant__ opweld::detail::TensorSlot from) {
  for (int64_t i = first_index(); i < from.size; i += index_step()) {
    int64_t offset = 0;
    int64_t rest = i;
    for (int axis = from.rank - 1; axis >= 0; --axis) {
      offset += rest % from.dims[axis] * from.strides[axis];
      rest /= from.dims[axis];
    }
    to[i] = static_cast<const Element*>(from.data)[offset];
  }
}

inline const char* text(cudaError_t status) {
  if (status == cudaSuccess) return nullptr;
  cudaGetLastError();  // Reported here, it must not be blamed on the next kernel too.
  return cudaGetErrorString(status);
}

inline const char* launch_gather(void* dense, const OpweldTensor* from, void* stream) {
  opweld::detail::TensorSlot slot{from->data, 1, from->rank, {}, {}};
  for (int axis = 0; axis < from->rank; ++axis) {
    slot.dims[axis] = from->shape[axis];
    slot.strides[axis] = from->strides[axis];
    slot.size *= from->shape[axis];
  }
  const void* kernel = reinterpret_cast<const void*>(gather<uint8_t>);
  if (from->type.bits == 16) kernel = reinterpret_cast<const void*>(gather<uint16_t>);
  if (from->type.bits == 32) kernel = reinterpret_cast<const void*>(gather<uint32_t>);
  if (from->type.bits == 64) kernel = reinterpret_cast<const void*>(gather<uint64_t>);
  void* arguments[] = {&dense, &slot};
  return text(cudaLaunchKernel(kernel, blocks_for(slot.size, 256), 256, arguments, 0,
                               static_cast<cudaStream_t>(stream)));
}

inline const char* device_count(int32_t* count) { return text(cudaGetDeviceCount(count)); }

inline const char* swap_device(int32_t id, int32_t* previous) {
  if (const char* error = text(cudaGetDevice(previous))) return error;
  return id == OPWELD_ANY || id == *previous ? nullptr : text(cudaSetDevice(id));
}

inline const char* allocate(uint64_t bytes, void** data) { return text(cudaMalloc(data, bytes)); }
inline const char* release(void* data) { return text(cudaFree(data)); }
inline const char* take_error() { return text(cudaGetLastError()); }

inline const char* synchronize(void* stream) {
  return text(cudaStreamSynchronize(static_cast<cudaStream_t>(stream)));
}

inline const char* copy(void* to, const void* from, uint64_t bytes, void* stream) {
  const char* error =
      text(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, static_cast<cudaStream_t>(stream)));
  return error != nullptr ? error : synchronize(stream);
}

inline constexpr OpweldCudaRuntime kRuntime{sizeof(OpweldCudaRuntime),
                                            device_count,
                                            swap_device,
                                            allocate,
                                            release,
                                            copy,
                                            synchronize,
                                            launch_gather,
                                            take_error};
inline const bool kRuntimeRegistered = (opweld::detail::set_cuda_runtime(&kRuntime), true);

}  // namespace detail
}  // namespace opweld::cuda
