// What the tuned CUDA kernels share: arithmetic, 32-bit geometry and tests of the layout.
#pragma once

#include <algorithm>
#include <opweld/ops/launch.cuh>
#include <opweld/ops/pooling/problem.hpp>
#include <opweld/ops/ptx.cuh>

namespace opweld::pool {

inline constexpr int kThreads = 256;
inline constexpr int kInFlight = 4;  // loads that a thread starts before it uses the first

// The elements of one 16-byte access.
template <class T>
struct alignas(16) Packet {
  static constexpr int kSize = 16 / sizeof(T);
  T items[kSize];

  __device__ static Packet load(const T* from) {
    return detail::bit_cast<Packet>(*reinterpret_cast<const uint4*>(from));
  }
};

// How many elements lie between the last 16-byte boundary and this one.
template <class T>
__device__ int misalignment(const T* address) {
  return reinterpret_cast<uintptr_t>(address) % 16 / sizeof(T);
}

// Calls packet(i) for each aligned packet of a range and single(i) for the elements round them.
// At least a packet's worth of threads must share the work.
template <class T, class OnPacket, class OnSingle>
__device__ void for_packets(const T* range, int count, int thread, int threads, OnPacket packet,
                            OnSingle single) {
  constexpr int kSize = Packet<T>::kSize;
  const int head = ::min(count, (kSize - misalignment(range)) % kSize);
  const int tail = count - (count - head) % kSize;
#pragma unroll 4
  for (int i = head + thread * kSize; i < tail; i += threads * kSize) packet(i);
  if (thread < head) single(thread);
  if (tail + thread < count) single(tail + thread);
}

template <Mode kMode>
__device__ float combine(float a, float b) {
  if (kMode == Mode::Average) return a + b;
#if __CUDA_ARCH__ >= 800
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
#else
  return b > a || b != b ? b : a;
#endif
}

// A maximum of halves is exact, so it needs no floats where the GPU has the instruction.
#if __CUDA_ARCH__ >= 800
template <class T, Mode kMode>
using Total = std::conditional_t<kMode == Mode::Max, T, float>;

template <Mode kMode, Half T>
__device__ T combine(T a, T b) {
  static_assert(kMode == Mode::Max);
  if constexpr (std::is_same_v<T, bf16>) {
    asm("max.NaN.bf16 %0, %0, %1;" : "+h"(a.bits) : "h"(b.bits));
  } else {
    asm("max.NaN.f16 %0, %0, %1;" : "+h"(a.bits) : "h"(b.bits));
  }
  return a;
}
#else
template <class T, Mode kMode>
using Total = float;
#endif

// The totals of a packet's elements.
template <class T, Mode kMode>
struct Totals {
  alignas(16) Total<T, kMode> items[Packet<T>::kSize];

  __device__ Totals() {
    for (auto& item : items) item = identity<T, kMode>();
  }
  __device__ void add(const Packet<T>& packet) {
    if constexpr (Half<Total<T, kMode>>) {
      uint32_t pairs[4], others[4];
      memcpy(pairs, items, 16);
      memcpy(others, packet.items, 16);
      for (int i = 0; i < 4; ++i) {
        if constexpr (std::is_same_v<T, bf16>) {
          asm("max.NaN.bf16x2 %0, %0, %1;" : "+r"(pairs[i]) : "r"(others[i]));
        } else {
          asm("max.NaN.f16x2 %0, %0, %1;" : "+r"(pairs[i]) : "r"(others[i]));
        }
      }
      memcpy(items, pairs, 16);
    } else {
      for (int i = 0; i < Packet<T>::kSize; ++i)
        items[i] = combine<kMode>(items[i], float{packet.items[i]});
    }
  }
};

// The quick division is off by two units of a float at most, far below a half's rounding.
template <class T, Mode kMode, class Sum>
__device__ T finish(Sum total, float divisor) {
  if constexpr (kMode == Mode::Max) {
    return total;
  } else {
    return Half<T> ? total * ptx::reciprocal(divisor) : total / divisor;
  }
}

// The last two axes, in ints.
struct Plane {
  Axis<int> rows, columns;

  template <class T, Mode kMode>
  explicit Plane(const Problem<T, kMode>& p)
      : rows(narrow(p.axes[1])), columns(narrow(p.axes[2])) {}

  // The problem has no depth, and no product of two of its numbers overflows.
  template <class T, Mode kMode>
  static bool holds(const Problem<T, kMode>& p) {
    for (const auto& a : p.axes) {
      if (std::max({a.in, a.out, a.reach(), a.stride, a.dilation, a.before, a.after}) > 1 << 15) {
        return false;
      }
    }
    const Span<int64_t> depth = p.axes[0].span(0);
    return p.axes[0].in == 1 && p.axes[0].out == 1 && depth.taps == 1 && depth.divisor == 1;
  }

 private:
  static Axis<int> narrow(const Axis<int64_t>& a) {
    return {int(a.in),       int(a.out),    int(a.kernel), int(a.stride),
            int(a.dilation), int(a.before), int(a.after),  a.counts_pads};
  }
};

// Dense with the channels innermost, and each position's channels are whole packets.
template <class T, Mode kMode>
bool is_channels_last(const Problem<T, kMode>& p) {
  int64_t stride = p.channels;
  for (int i = kAxes - 1; i >= 0; --i) {
    if (p.axes[i].in > 1 && p.strides[i] != stride) return false;
    stride *= p.axes[i].in;
  }
  return p.channel_stride == 1 && p.channels % Packet<T>::kSize == 0 &&
         (p.batch == 1 || p.image_stride == stride);
}

}  // namespace opweld::pool
