// Windows over a channels-last input. A thread reduces one packet of channels at one position, and
// the block transposes its results, since y is row-major.
#pragma once

#include <opweld/ops/pooling/common.cuh>

namespace opweld::pool {

inline constexpr int kPackets = 8;  // 128 bytes of each position
inline constexpr int kPositions = kThreads / kPackets;

template <class T, Mode kMode>
__global__ void __launch_bounds__(kThreads)
    channels_last_kernel(const T* x, T* y, const __grid_constant__ Plane plane, int channels) {
  constexpr int kSize = Packet<T>::kSize;
  __shared__ T results[kPackets * kSize][kPositions + 1];
  const auto& [down, across] = plane;
  const int positions = down.out * across.out;
  const int first_position = blockIdx.x * kPositions;
  const int first_channel = blockIdx.y * kPackets * kSize;
  const int64_t image = blockIdx.z;
  ptx::let_next_kernel_start();
  ptx::wait_for_earlier_kernel();

  const int position = first_position + threadIdx.x / kPackets;
  const int channel = threadIdx.x % kPackets * kSize;
  if (position < positions && first_channel + channel < channels) {
    const Span<int> rows = down.span(position / across.out);
    const Span<int> columns = across.span(position % across.out);
    const T* corner = x + ((image * down.in + rows.first) * across.in + columns.first) * channels +
                      first_channel + channel;
    const int64_t step = int64_t{across.dilation} * channels;
    float totals[kSize];
    for (float& total : totals) total = identity<T, kMode>();
#pragma unroll 1
    for (int r = 0; r < rows.taps; ++r) {
      const T* line = corner + int64_t{r * down.dilation * across.in} * channels;
#pragma unroll 1
      for (int first = 0; first < columns.taps; first += 3) {
        // Three loads are in flight at once.
        Packet<T> packets[3];
#pragma unroll
        for (int c = 0; c < 3; ++c) {
          packets[c] = Packet<T>::load(line + ::min(first + c, columns.taps - 1) * step);
        }
#pragma unroll
        for (int c = 0; c < 3; ++c) {
          if (kMode == Mode::Average && first + c >= columns.taps) continue;
          for (int i = 0; i < kSize; ++i)
            totals[i] = combine<kMode>(totals[i], packets[c].items[i]);
        }
      }
    }
    for (int i = 0; i < kSize; ++i) {
      results[channel + i][threadIdx.x / kPackets] =
          finish<T, kMode>(totals[i], rows.divisor * columns.divisor);
    }
  }
  __syncthreads();

  const int lane = threadIdx.x % kPositions;
  if (first_position + lane >= positions) return;
  T* out = y + (image * channels + first_channel) * positions + first_position + lane;
#pragma unroll
  for (int i = 0; i < kSize; ++i) {
    const int c = threadIdx.x / kPositions + i * kPackets;
    if (first_channel + c < channels) out[int64_t{c} * positions] = results[c][lane];
  }
}

}  // namespace opweld::pool
