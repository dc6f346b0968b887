// Words that hold several narrow elements.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <opweld/ops/elementwise/operations.hpp>
#include <opweld/ops/ptx.cuh>

namespace opweld::elementwise {

template <class T>
concept Byte = sizeof(T) == 1;

template <class T, int kCount>
struct Items {
  T at[kCount];
};

// What one instruction loads or stores.
template <int kCount>
struct alignas(4 * kCount) Words {
  uint32_t at[kCount];
};

// Unlike __byte_perm, a selector's highest bit asks for copies of the byte's sign.
__device__ inline uint32_t permute(uint32_t a, uint32_t b, uint32_t selectors) {
  asm("prmt.b32 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(selectors));
  return a;
}

__device__ inline uint32_t select(uint32_t mask, uint32_t a, uint32_t b) {
  return (a & mask) | (b & ~mask);
}

// Never a branch.
__device__ inline uint32_t either(bool first, uint32_t a, uint32_t b) {
  asm("{.reg .pred p; setp.ne.u32 p, %2, 0; selp.b32 %0, %0, %1, p;}"
      : "+r"(a)
      : "r"(b), "r"(uint32_t{first}));
  return a;
}

__device__ inline uint32_t any_of(uint4 words) { return words.x | words.y | words.z | words.w; }

template <class Function>
__device__ uint4 each_word(uint4 x, uint4 y, const Function& function) {
  return {function(x.x, y.x), function(x.y, y.y), function(x.z, y.z), function(x.w, y.w)};
}

// Puts element `i` in words whose earlier elements are in place. U is an unsigned integer.
template <class U>
__device__ void insert(uint32_t* words, int i, U value) {
  uint32_t* word = words + i * sizeof(U) / 4;
  const unsigned byte = i * sizeof(U) % 4;
  if constexpr (sizeof(U) == 8) word[1] = static_cast<uint32_t>(value >> 32);
  constexpr uint32_t kPlaces[] = {0, 0x3240, 0x5410, 0x4210};
  const auto low = static_cast<uint32_t>(value);
  word[0] = byte == 0 ? low : __byte_perm(word[0], low, kPlaces[byte]);
}

// ---- Bytes ----

inline constexpr uint32_t kEachByte = 0x01010101, kByteSigns = 0x80808080;

__device__ inline uint32_t low_bytes(uint32_t a, uint32_t b, uint32_t c, uint32_t d) {
  return __byte_perm(__byte_perm(a, b, 0x40), __byte_perm(c, d, 0x40), 0x5410);
}

__device__ inline uint32_t spread_signs(uint32_t word) { return permute(word, 0, 0xba98); }

// Absolute values, of which 128 is one.
__device__ inline uint32_t sizes_of(uint32_t word) {
  return __vabsdiffu4(word ^ kByteSigns, kByteSigns);
}

// ---- Halves ----

inline constexpr uint32_t kHalfSigns = 0x80008000;

// Their sums and products round once. So do those of halves in float, which has over twice their
// digits.
template <Half T>
using Halves = std::conditional_t<std::is_same_v<T, f16>, __half2, __nv_bfloat162>;

template <Half T>
__device__ Halves<T> halves(uint32_t word) {
  return reinterpret_cast<const Halves<T>&>(word);
}

// Both halves are 2^exponent.
template <Half T>
__device__ Halves<T> two_to(int exponent) {
  return halves<T>((std::is_same_v<T, f16> ? (15 + exponent) << 10 : (127 + exponent) << 7) *
                   0x10001);
}

template <class Pair>
__device__ uint32_t word_of(const Pair& pair) {
  return reinterpret_cast<const uint32_t&>(pair);
}

template <Half T, class Function>
__device__ uint32_t each_half(uint32_t a, uint32_t b, const Function& function) {
  const float2 x = ptx::unpack<T>(a), y = ptx::unpack<T>(b);
  return ptx::pack<T>(function(x.x, y.x), function(x.y, y.y));
}

}  // namespace opweld::elementwise
