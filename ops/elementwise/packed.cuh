// The operations on a vector: 16 bytes of elements. Narrow elements arrive so fast that the plain
// forms would cost more time than memory does.
#pragma once

#include <opweld/ops/elementwise/costly.cuh>
#include <opweld/ops/elementwise/walk.hpp>

namespace opweld::elementwise {

template <Operation kOp, Byte T>
__device__ uint32_t on_word(uint32_t a, uint32_t b) {
  using enum Operation;
  constexpr bool kSigned = std::is_signed_v<T>;
  if constexpr (kOp == Sum) return __vadd4(a, b);
  if constexpr (kOp == Sub) return __vsub4(a, b);
  if constexpr (kOp == Max) return kSigned ? __vmaxs4(a, b) : __vmaxu4(a, b);
  if constexpr (kOp == Min) return kSigned ? __vmins4(a, b) : __vminu4(a, b);
  if constexpr (kOp == And) return a & b;
  if constexpr (kOp == Or) return a | b;
  if constexpr (kOp == Xor) return a ^ b;
  if constexpr (kOp == Equal) return __vseteq4(a, b);
  if constexpr (kOp == Greater) return kSigned ? __vsetgts4(a, b) : __vsetgtu4(a, b);
  if constexpr (kOp == Less) return kSigned ? __vsetlts4(a, b) : __vsetltu4(a, b);
  if constexpr (kOp == Div || kOp == FloorDiv) return byte_quotients<kOp, T>(a, b);
  // A product's low byte does not depend on the bytes above the factors'.
  if constexpr (kOp == Prod)
    return low_bytes(a * b, (a >> 8) * (b >> 8), (a >> 16) * (b >> 16), (a >> 24) * (b >> 24));
}

// A comparison gives 0xffff in each half for which it holds.
template <Operation kOp, Half T>
__device__ uint32_t on_word(uint32_t a, uint32_t b) {
  using enum Operation;
  const Halves<T> x = halves<T>(a), y = halves<T>(b);
  if constexpr (kOp == Sum) return word_of(__hadd2_rn(x, y));
  if constexpr (kOp == Sub) return word_of(__hsub2_rn(x, y));
  if constexpr (kOp == Prod) return word_of(__hmul2_rn(x, y));
  if constexpr (kOp == Max) return select(__hgt2_mask(x, y) | __hneu2_mask(x, x), a, b);
  if constexpr (kOp == Min) return select(__hlt2_mask(x, y) | __hneu2_mask(x, x), a, b);
  if constexpr (kOp == Equal) return __heq2_mask(x, y);
  if constexpr (kOp == Greater) return __hgt2_mask(x, y);
  if constexpr (kOp == Less) return __hlt2_mask(x, y);
  if constexpr (kOp == Div) return half_quotients<T>(a, b);
}

template <Operation kOp, class T>
__device__ uint4 on_elements(uint4 x, uint4 y) {
  constexpr int kCount = sizeof x / sizeof(T);
  auto a = detail::bit_cast<Items<T, kCount>>(x);
  const auto b = detail::bit_cast<Items<T, kCount>>(y);
  if constexpr (compares(kOp)) {
    uint32_t bytes = 0;
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      // Written out, since the compiler would select, shift and combine.
      asm("{.reg .pred p; setp.ne.u32 p, %1, 0; @p add.u32 %0, %0, %2;}"
          : "+r"(bytes)
          : "r"(uint32_t{apply<kOp>(a.at[i], b.at[i])}), "r"(1U << i * 8));
    }
    return {bytes, x.y, x.z, x.w};
  } else if constexpr (kOp == Operation::Pow) {
    powers<kCount>(a.at, b.at, a.at);
  } else {
#pragma unroll
    for (int i = 0; i < kCount; ++i) a.at[i] = apply<kOp>(a.at[i], b.at[i]);
  }
  return detail::bit_cast<uint4>(a);
}

// A comparison's bytes fill only the start of the result.
template <Operation kOp, class T>
__device__ uint4 on_vector(uint4 x, uint4 y) {
  using enum Operation;
  if constexpr (Floating<T> && kOp == FloorDiv) {
    const auto on = [](uint32_t a, uint32_t b) { return floor_quotients<T>(a, b); };
    return mended<kOp, T>(each_word(x, y, on), x, y);
  } else if constexpr (std::is_same_v<T, float> && kOp == Pow) {
    return float_powers(x, y);
  } else if constexpr (Half<T> && kOp == Pow) {
    return mended<kOp, T>(half_powers<T>(x, y), x, y);
  } else if constexpr (Byte<T> && kOp == Pow) {
    return byte_powers<T>(x, y);
  } else if constexpr (std::is_integral_v<T> && !Byte<T> && (kOp == Div || kOp == FloorDiv)) {
    return integer_quotients<kOp, T>(x, y);
  } else if constexpr (sizeof(T) >= 4) {
    return on_elements<kOp, T>(x, y);
  } else {
    const uint4 r = each_word(x, y, [](uint32_t a, uint32_t b) { return on_word<kOp, T>(a, b); });
    if constexpr (std::is_same_v<T, bf16> && kOp == Div) return mended<kOp, T>(r, x, y);
    if (Byte<T> || !compares(kOp)) return r;
    return {__byte_perm(r.x, r.y, 0x6420) & kEachByte, __byte_perm(r.z, r.w, 0x6420) & kEachByte,
            r.z, r.w};
  }
}

// The elements of one input that a thread holds at a time.
using Batch = uint32_t[4 * kVectors];

__device__ inline uint4 vector_of(const Batch& words, int i) {
  return {words[4 * i], words[4 * i + 1], words[4 * i + 2], words[4 * i + 3]};
}

// An operation whose inputs the host may have swapped.
struct Task {
  Task(Operation given, bool swap) : op(given), swapped(swap) {
    if (swap && given == Operation::Greater) op = Operation::Less;
    if (swap && given == Operation::Less) op = Operation::Greater;
  }

  // Replaces the first `count` vectors of x with the results.
  template <class T, int kMost = kVectors>
  __device__ void run(Batch& x, const Batch& y, int count) const {
    with_constant<T>(op, [&](auto constant) {
      using enum Operation;
      constexpr Operation kOp = constant.value;
      // The order decides which zero is the greater.
      constexpr bool kOrdered =
          (kOp >= Sub && kOp <= FloorDiv) || (Floating<T> && (kOp == Max || kOp == Min));
      const bool swap = kOrdered && swapped;
#pragma unroll
      for (int i = 0; i < kMost; ++i) {
        if (i > 0 && (kOrdered || Byte<T>) && i >= count) break;
        const uint4 a = vector_of(x, i), b = vector_of(y, i);
        const uint4 result = on_vector<kOp, T>(swap ? b : a, swap ? a : b);
        x[4 * i] = result.x;
        x[4 * i + 1] = result.y;
        x[4 * i + 2] = result.z;
        x[4 * i + 3] = result.w;
      }
    });
  }

  Operation op;
  bool swapped;
};

}  // namespace opweld::elementwise
