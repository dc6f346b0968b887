// The commonest operations on a word of several narrow elements at once. Unpacking them would cost
// more time than memory does.
#pragma once

#include <opweld/ops/elementwise/operations.hpp>

namespace opweld::elementwise {

// Rounds once. So does a sum or product of halves in float, which has over twice their digits.
template <Half T>
__device__ uint32_t fused(uint32_t a, uint32_t b, uint32_t c) {
  uint32_t word;
  if constexpr (std::is_same_v<T, bf16>) {
    asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(word) : "r"(a), "r"(b), "r"(c));
  } else {
    asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(word) : "r"(a), "r"(b), "r"(c));
  }
  return word;
}

// Replaces x with the result, or returns false if there is no such form.
template <class T>
__device__ bool apply_packed(Operation op, uint4& x, uint4 y) {
  const auto each = [&](auto function) {
    x = {function(x.x, y.x), function(x.y, y.y), function(x.z, y.z), function(x.w, y.w)};
    return true;
  };
#if __CUDA_ARCH__ >= 800
  constexpr bool kHalves = Half<T>;
#else
  constexpr bool kHalves = std::is_same_v<T, f16>;
#endif
  using enum Operation;
  if constexpr (kHalves) {
    constexpr uint32_t kOnes = std::is_same_v<T, f16> ? 0x3c003c00 : 0x3f803f80;
    constexpr uint32_t kSigns = 0x80008000;
    if (op == Sum) return each([](auto a, auto b) { return fused<T>(b, kOnes, a); });
    if (op == Prod) return each([](auto a, auto b) { return fused<T>(a, b, kSigns); });
    if (op == Sub) return each([](auto a, auto b) { return fused<T>(b, kOnes | kSigns, a); });
  } else if constexpr (sizeof(T) == 1) {
    if (op == Sum) return each([](auto a, auto b) { return __vadd4(a, b); });
    if (op == Sub) return each([](auto a, auto b) { return __vsub4(a, b); });
    if (op == And) return each([](auto a, auto b) { return a & b; });
    if (op == Or) return each([](auto a, auto b) { return a | b; });
    if (op == Xor) return each([](auto a, auto b) { return a ^ b; });
  }
  return false;
}

}  // namespace opweld::elementwise
