// The mean of whole planes. Where there are too few to fill the GPU, each is cut into parts, whose
// sums a second kernel adds in a fixed order.
#pragma once

#include <opweld/ops/pooling/common.cuh>

namespace opweld::pool {

inline constexpr int kWarps = kThreads / 32;

template <class T>
struct Means {
  T* y;
  float* sums;  // [planes, parts], unless there is one part
  int64_t planes, size;
  int parts, part_size;

  __device__ int size_of(int part) const {
    return ::min(int64_t{part_size}, size - int64_t{part} * part_size);
  }
  __device__ void put(int64_t plane, int part, float sum) const {
    if (parts == 1) {
      y[plane] = sum / size;
    } else {
      sums[plane * parts + part] = sum;
    }
  }
};

// A warp for each part of a channels-first plane.
template <class T>
__global__ void __launch_bounds__(kThreads) plane_sums_kernel(const T* x, Means<T> means) {
  const int64_t plane = int64_t{blockIdx.x} * kWarps + threadIdx.x / 32;
  ptx::let_next_kernel_start();
  ptx::wait_for_earlier_kernel();
  if (plane >= means.planes) return;
  const T* range = x + plane * means.size + int64_t{blockIdx.y} * means.part_size;
  float sum = 0;
  for_packets(
      range, means.size_of(blockIdx.y), threadIdx.x % 32, 32,
      [&](int i) {
        float few = 0;
        for (const T item : Packet<T>::load(range + i).items) few += item;
        sum += few;
      },
      [&](int i) { sum += range[i]; });
  sum = cuda::warp_sum(sum);
  if (threadIdx.x % 32 == 0) means.put(plane, blockIdx.y, sum);
}

// A block for `lanes` packets of channels, over one part of a channels-last image.
template <class T>
__global__ void __launch_bounds__(kThreads)
    channel_sums_kernel(const T* x, Means<T> means, int channels, int lanes) {
  constexpr int kSize = Packet<T>::kSize;
  __shared__ float partial[kThreads * kSize];
  const int64_t image = blockIdx.z;
  const int width = lanes * kSize;
  const int rows = kThreads / lanes;
  const int channel = blockIdx.x * width + threadIdx.x % lanes * kSize;
  ptx::let_next_kernel_start();
  ptx::wait_for_earlier_kernel();

  Totals<T, Mode::Average> sums;
  const T* first = x + (image * means.size + int64_t{blockIdx.y} * means.part_size) * channels;
  const bool works = channel < channels && threadIdx.x < rows * lanes;
  const int count = works ? means.size_of(blockIdx.y) : 0;
  for (int position = threadIdx.x / lanes; position < count; position += kInFlight * rows) {
    Packet<T> packets[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const int64_t at = position + i * rows;
      packets[i] = at < count ? Packet<T>::load(first + at * channels + channel) : Packet<T>{};
    }
    for (const auto& packet : packets) sums.add(packet);
  }
  for (int i = 0; i < kSize; ++i) partial[threadIdx.x * kSize + i] = sums.items[i];
  __syncthreads();

  const int own = blockIdx.x * width + threadIdx.x;
  if (threadIdx.x >= width || own >= channels) return;
  float sum = 0;
  for (int row = 0; row < rows; ++row) sum += partial[row * width + threadIdx.x];
  means.put(image * channels + own, blockIdx.y, sum);
}

template <class T>
__global__ void __launch_bounds__(kThreads) add_parts_kernel(Means<T> means) {
  const int64_t plane = int64_t{blockIdx.x} * kWarps + threadIdx.x / 32;
  ptx::let_next_kernel_start();
  ptx::wait_for_earlier_kernel();
  if (plane >= means.planes) return;
  float sum = 0;
  for (int part = threadIdx.x % 32; part < means.parts; part += 32) {
    sum += means.sums[plane * means.parts + part];
  }
  sum = cuda::warp_sum(sum);
  if (threadIdx.x % 32 == 0) means.y[plane] = sum / means.size;
}

}  // namespace opweld::pool
