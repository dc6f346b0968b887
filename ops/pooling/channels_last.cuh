// Windows over a channels-last input. A thread reduces one packet of channels over one window, and
// the block transposes its results, since y is row-major. Where windows are few, `1 << shift`
// threads share the rows of each.
#pragma once

#include <opweld/ops/pooling/common.cuh>

namespace opweld::pool {

inline constexpr int kPackets = 8;  // 128 bytes of each position
inline constexpr int kSlots = kThreads / kPackets;

template <class T, Mode kMode>
__global__ void __launch_bounds__(kThreads)
    channels_last_kernel(const T* x, T* y, const __grid_constant__ Plane plane, int channels,
                         int shift) {
  constexpr int kSize = Packet<T>::kSize;
  __shared__ float results[kSize][kPackets][kSlots + 4];  // padded against bank conflicts
  __shared__ float divisors[kSlots];
  const auto& [down, across] = plane;
  const int positions = down.out * across.out;
  const int first_position = blockIdx.x * (kSlots >> shift);
  const int first_channel = blockIdx.y * kPackets * kSize;
  const int64_t image = blockIdx.z;

  const int packet = threadIdx.x % kPackets;
  const int slot = threadIdx.x / kPackets;
  const unsigned position = ::min(first_position + (slot >> shift), positions - 1);
  const Span<int> rows = down.span(position / unsigned(across.out));
  const Span<int> columns = across.span(position % unsigned(across.out));
  const int channel = first_channel + packet * kSize;
  const T* corner =
      x + ((image * down.in + rows.first) * across.in + columns.first) * channels + channel;
  const int step = across.dilation * channels;
  ptx::let_next_kernel_start();
  ptx::wait_for_earlier_kernel();

  Totals<T, kMode> totals;
#pragma unroll 1
  for (int r = slot & ((1 << shift) - 1); r < rows.taps && channel < channels; r += 1 << shift) {
    const T* taps = corner + int64_t{r * down.dilation * across.in} * channels;
#pragma unroll 1
    for (int left = columns.taps; left > 0; left -= kInFlight, taps += int64_t{step} * kInFlight) {
      Packet<T> packets[kInFlight];
#pragma unroll
      for (int c = 0; c < kInFlight; ++c) {
        if (c < left) packets[c] = Packet<T>::load(taps + int64_t{step} * c);
      }
#pragma unroll
      for (int c = 0; c < kInFlight; ++c) {
        if (c < left) totals.add(packets[c]);
      }
    }
  }
  for (int i = 0; i < kSize; ++i) results[i][packet][slot] = totals.items[i];
  if (packet == 0) divisors[slot] = rows.divisor * columns.divisor;
  __syncthreads();

  // A warp takes one packet's channels, and its lanes the slots.
  const int lane = threadIdx.x % kSlots;
  const int own = threadIdx.x / kSlots;
  const int own_channel = first_channel + own * kSize;
  if (own_channel >= channels) return;
  float values[kSize];
  for (int i = 0; i < kSize; ++i) values[i] = results[i][own][lane];
  for (int distance = 1; distance < 1 << shift; distance *= 2) {
    for (float& value : values) {
      value = combine<kMode>(value, __shfl_xor_sync(0xffffffff, value, distance));
    }
  }
  const int own_position = first_position + (lane >> shift);
  if (lane >> shift << shift != lane || own_position >= positions) return;
  T* out = y + (image * channels + own_channel) * positions + own_position;
  for (int i = 0; i < kSize; ++i)
    out[int64_t{i} * positions] = finish<T, kMode>(values[i], divisors[lane]);
}

}  // namespace opweld::pool
