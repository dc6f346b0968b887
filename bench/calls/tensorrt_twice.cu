#include <cstdint>

__global__ void twice(const float* x, float* y, int64_t size) {
  const int64_t i = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (i < size) y[i] = x[i] + x[i];
}

int32_t launch_twice(const float* x, float* y, int64_t size, CUstream_st* stream) {
  twice<<<(size + 127) / 128, 128, 0, stream>>>(x, y, size);
  return cudaGetLastError();
}
