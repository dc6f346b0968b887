// The arithmetic of the CUDA kernels. It works on 32-bit words, whatever the type and the mode.
#pragma once

#include <opweld/ops/pooling/problem.hpp>
#include <opweld/ops/ptx.cuh>

namespace opweld::pool::on_cuda {

template <class T>
inline constexpr int kLanes = 16 / sizeof(T);

// The elements of one 16-byte access.
template <class T>
struct alignas(16) Packet {
  using Bits = std::conditional_t<sizeof(T) == 4, uint32_t,
                                  std::conditional_t<sizeof(T) == 2, uint16_t, uint8_t>>;
  static constexpr int kPerWord = kLanes<T> / 4;

  uint32_t words[4];

  __device__ static Packet load(const void* from) {
    return detail::bit_cast<Packet>(*static_cast<const uint4*>(from));
  }
  __device__ void store(void* to) const {
    *static_cast<uint4*>(to) = detail::bit_cast<uint4>(*this);
  }

  // Each of `lanes` holds an element in its low bits.
  __device__ static Packet join(const uint32_t (&lanes)[kLanes<T>]) {
    Packet packet;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const uint32_t* few = lanes + i * kPerWord;
      if constexpr (kPerWord == 1) {
        packet.words[i] = few[0];
      } else if constexpr (kPerWord == 2) {
        packet.words[i] = __byte_perm(few[0], few[1], 0x5410);
      } else {
        packet.words[i] = __byte_perm(__byte_perm(few[0], few[1], 0x40),
                                      __byte_perm(few[2], few[3], 0x40), 0x5410);
      }
    }
    return packet;
  }

  __device__ void put(int lane, T* to) const {
    *reinterpret_cast<Bits*>(to) = words[lane / kPerWord] >> lane % kPerWord * 8 * sizeof(T);
  }
};

// A total is a float, or an int for a sum of bytes. A maximum of anything narrower is exact in 16
// bits, so a word holds two; a byte is the upper half of its 16 bits.
template <class T, Mode kMode>
struct Totals {
  static constexpr bool kMax = kMode == Mode::Max;
  static constexpr bool kPaired = kMax && sizeof(T) < 4;
  static constexpr int kWords = kPaired ? kLanes<T> / 2 : kLanes<T>;
  using Cell = std::conditional_t<kPaired, uint16_t, uint32_t>;

  // A word of elements, or of totals, that changes no total.
  static constexpr uint32_t kNeutral = !kMax || std::is_unsigned_v<T> ? 0
                                       : std::is_same_v<T, float>     ? 0xff800000
                                       : std::is_same_v<T, bf16>      ? 0xff80ff80
                                       : std::is_same_v<T, f16>       ? 0xfc00fc00
                                                                      : 0x80808080;
  __device__ static Packet<T> neutral() { return {{kNeutral, kNeutral, kNeutral, kNeutral}}; }

  alignas(16) uint32_t words[kWords];

  __device__ Totals() {
    for (uint32_t& word : words) word = kNeutral;
  }

  __device__ Totals(const Packet<T>& packet) {
#pragma unroll
    for (int i = 0; i < kWords; ++i) {
      const uint32_t word = packet.words[i * 4 / kWords];
      if constexpr (kWords == 4) {
        words[i] = word;
      } else if constexpr (Half<T>) {
        const float2 pair = ptx::unpack<T>(word);
        words[i] = __float_as_uint(i % 2 == 0 ? pair.x : pair.y);
      } else if constexpr (kMax) {
        words[i] = __byte_perm(word, 0, i % 2 == 0 ? 0x1100 : 0x3322);
      } else {
        words[i] = __dp4a(int(word), 1 << i % 4 * 8, 0);
      }
    }
  }

  __device__ static uint32_t combine(uint32_t a, uint32_t b) {
    if constexpr (!Floating<T>) {
      return !kMax ? a + b : std::is_signed_v<T> ? __vmaxs2(a, b) : __vmaxu2(a, b);
    } else if constexpr (kMax) {
      return ptx::max_or_nan<T>(a, b);
    } else {
      return __float_as_uint(__uint_as_float(a) + __uint_as_float(b));
    }
  }

  __device__ Totals& operator+=(const Totals& other) {
#pragma unroll
    for (int i = 0; i < kWords; ++i) words[i] = combine(words[i], other.words[i]);
    return *this;
  }

  __device__ Totals& operator+=(const Packet<T>& packet) {
    if constexpr (kMax || Floating<T>) return *this += Totals(packet);
#pragma unroll
    for (int i = 0; i < kWords; ++i)
      words[i] = __dp4a(int(packet.words[i / 4]), 1 << i % 4 * 8, int(words[i]));
    return *this;
  }

  __device__ uint32_t cell(int lane) const {
    return kPaired ? words[lane / 2] >> lane % 2 * 16 : words[lane];
  }

  // The total of all lanes.
  __device__ uint32_t fold() const {
    uint32_t total = words[0];
#pragma unroll
    for (int i = 1; i < kWords; ++i) total = combine(total, words[i]);
    return kPaired ? combine(total, total >> 16) : total;
  }

  // The first sum rounds to 2^-12, which puts a tie exactly on the half and moves nothing else
  // there. The second leaves the nearest integer in the low bits.
  static constexpr int kFew = 1024;
  __device__ static uint32_t mean_of_few_bytes(float sum, float count) {
    return __float_as_uint(fmaf(sum, ptx::reciprocal(count), 0x1.8p11F) + (0x1.8p23F - 0x1.8p11F));
  }

  // The bits of the element that a window of `count` taps with this total gives.
  __device__ static uint32_t finish(uint32_t total, float count) {
    if constexpr (kMax) {
      return sizeof(T) == 1 ? total >> 8 : total;
    } else if constexpr (Half<T>) {
      return ptx::pack<T>(rough_mean(__uint_as_float(total), count), 0);
    } else if constexpr (Floating<T>) {
      const float mean = exact_mean(__uint_as_float(total), count);
      return mean == mean ? __float_as_uint(mean) : total;
    } else {
      if (count <= kFew) return mean_of_few_bytes(int(total), count);
      // A float is too coarse for a mean near a tie, so the remainder settles it.
      const int taps = count;
      const int mean = __float2int_rn(rough_mean(int(total), count));
      const int excess = 2 * (int(total) - mean * taps);
      return mean + (excess + (mean & 1) > taps) - (excess - (mean & 1) < -taps);
    }
  }

  __device__ static void put(T* to, uint32_t total, float count) {
    *reinterpret_cast<typename Packet<T>::Bits*>(to) = finish(total, count);
  }

  __device__ Packet<T> finish(float count) const {
    Packet<T> packet;
    if constexpr (Half<T> || kPaired) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if constexpr (kWords == 4) {
          packet.words[i] = words[i];
        } else if constexpr (kMax) {
          packet.words[i] = __byte_perm(words[2 * i], words[2 * i + 1], 0x7531);
        } else {
          packet.words[i] = ptx::pack<T>(rough_mean(__uint_as_float(words[2 * i]), count),
                                         rough_mean(__uint_as_float(words[2 * i + 1]), count));
        }
      }
    } else {
      uint32_t lanes[kLanes<T>];
      if (Floating<T> || count <= kFew) {
#pragma unroll
        for (int i = 0; i < kLanes<T>; ++i) lanes[i] = finish(words[i], count);
      } else {
#pragma unroll
        for (int i = 0; i < kLanes<T>; ++i) lanes[i] = finish(words[i], count);
      }
      packet = Packet<T>::join(lanes);
    }
    return packet;
  }

  // In shared memory, the 16-byte pieces lie `step` apart, so that a warp meets every bank.
  static constexpr int kPieces = kWords / 4;
  __device__ void store(uint4* to, int step) const {
#pragma unroll
    for (int i = 0; i < kPieces; ++i) {
      to[i * step] = {words[4 * i], words[4 * i + 1], words[4 * i + 2], words[4 * i + 3]};
    }
  }
  __device__ static Totals load(const uint4* from, int step) {
    Totals totals;
#pragma unroll
    for (int i = 0; i < kPieces; ++i) {
      const uint4 piece = from[i * step];
      memcpy(totals.words + 4 * i, &piece, 16);
    }
    return totals;
  }

 private:
  // Off by two units of a float at most, which is far below a half's rounding.
  __device__ static float rough_mean(float sum, float count) {
    return sum * ptx::reciprocal(count);
  }
  // After one step of Newton's method, which turns an infinity into NaN.
  __device__ static float exact_mean(float sum, float count) {
    const float rough = rough_mean(sum, count);
    return fmaf(fmaf(-rough, count, sum), ptx::reciprocal(count), rough);
  }
};

}  // namespace opweld::pool::on_cuda
