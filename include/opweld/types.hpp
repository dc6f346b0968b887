// Element types, and their conversions on the CPU and the GPU.
#pragma once

#include <opweld/abi.h>

#include <cstdint>
#include <limits>
#include <type_traits>

#ifdef __CUDACC__
#define OPWELD_HD __host__ __device__
#else
#define OPWELD_HD
#endif

namespace opweld {
namespace detail {

template <class To, class From>
OPWELD_HD inline To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  __builtin_memcpy(&to, &from, sizeof to);
  return to;
}

}  // namespace detail

// The upper half of a float. Conversion rounds to nearest even and keeps NaN.
struct bf16 {
  uint16_t bits;

  bf16() = default;
  OPWELD_HD bf16(float value) : bits(round(value)) {}
  OPWELD_HD operator float() const { return detail::bit_cast<float>(uint32_t{bits} << 16); }

 private:
  OPWELD_HD static uint16_t round(float value) {
    const auto word = detail::bit_cast<uint32_t>(value);
    if ((word & 0x7fffffff) > 0x7f800000) return 0x7fff;
    return static_cast<uint16_t>((word + 0x7fff + ((word >> 16) & 1)) >> 16);
  }
};

// IEEE half precision. Conversion rounds to nearest even and keeps NaN.
struct f16 {
  uint16_t bits;

  f16() = default;
  OPWELD_HD f16(float value) : bits(round(value)) {}

  OPWELD_HD operator float() const {
#ifdef __CUDA_ARCH__
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
#else
    const uint32_t sign = uint32_t{bits & 0x8000U} << 16;
    const uint32_t shifted = uint32_t{bits & 0x7fffU} << 13;
    uint32_t word = shifted + kRebias;
    if (shifted >= 0x0f800000) word = shifted | 0x7f800000;
    if (shifted < 0x00800000) {
      word = detail::bit_cast<uint32_t>(static_cast<float>(bits & 0x3ff) * 0x1p-24F);
    }
    return detail::bit_cast<float>(sign | word);
#endif
  }

 private:
  static constexpr uint32_t kRebias = uint32_t{127 - 15} << 23;

  OPWELD_HD static uint16_t round(float value) {
#ifdef __CUDA_ARCH__
    uint16_t half;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(value));
    return half;
#else
    const auto word = detail::bit_cast<uint32_t>(value);
    const uint32_t magnitude = word & 0x7fffffff;
    uint32_t half = (magnitude - kRebias + 0xfff + ((magnitude >> 13) & 1)) >> 13;
    if (magnitude >= 0x47800000) half = magnitude > 0x7f800000 ? 0x7e00 : 0x7c00;
    if (magnitude < 0x38800000) {
      // Floats near 0.5 are as far apart as subnormal halves, so the addition does the rounding.
      half = detail::bit_cast<uint32_t>(detail::bit_cast<float>(magnitude) + 0.5F) - 0x3f000000;
    }
    return static_cast<uint16_t>(((word >> 16) & 0x8000) | half);
#endif
  }
};

template <class T>
concept Half = std::is_same_v<T, f16> || std::is_same_v<T, bf16>;

// Each of these rounds its result, so keep a long sum in Acc<T>.
template <Half T>
OPWELD_HD T& operator+=(T& a, float b) {
  return a = a + b;
}
template <Half T>
OPWELD_HD T& operator-=(T& a, float b) {
  return a = a - b;
}
template <Half T>
OPWELD_HD T& operator*=(T& a, float b) {
  return a = a * b;
}
template <Half T>
OPWELD_HD T& operator/=(T& a, float b) {
  return a = a / b;
}

template <class T>
concept Floating = Half<T> || std::is_floating_point_v<T>;

// The type to do arithmetic in: float for the half types, else T itself.
template <class T>
using Acc = std::conditional_t<Half<T>, float, T>;

template <class T>
constexpr OpweldType type_of() {
  static_assert(Floating<T> || std::is_integral_v<T>,
                "opweld: a tensor holds float, double, f16, bf16, bool or an integer type");
  uint8_t code = std::is_signed_v<T> ? OPWELD_INT : OPWELD_UINT;
  if (Floating<T>) code = std::is_same_v<T, bf16> ? OPWELD_BFLOAT : OPWELD_FLOAT;
  if (std::is_same_v<T, bool>) code = OPWELD_BOOL;
  return {code, sizeof(T) * 8, 1};
}

// NumPy's name for a type.
constexpr const char* type_name(OpweldType type) {
  constexpr const char* kNames[][4] = {{"int8", "int16", "int32", "int64"},
                                       {"uint8", "uint16", "uint32", "uint64"},
                                       {"float8", "float16", "float32", "float64"}};
  if (type.code == OPWELD_BOOL && type.bits == 8) return "bool";
  if (type.code == OPWELD_BFLOAT && type.bits == 16) return "bfloat16";
  for (int width = 0; width < 4 && type.code <= OPWELD_FLOAT; ++width) {
    if (type.bits == 8 << width && type.lanes == 1) return kNames[type.code][width];
  }
  return "an unsupported type";
}

template <class A, class B>
OPWELD_HD constexpr auto ceil_div(A a, B b) -> decltype((a + b - 1) / b) {
  return (a + b - 1) / b;
}

}  // namespace opweld

// Without this, the lowest half and its infinity would silently be 0.
// NOLINTBEGIN(bugprone-std-namespace-modification)
template <opweld::Half T>
struct std::numeric_limits<T> {
  static constexpr bool is_specialized = true, is_signed = true, is_integer = false;
  static constexpr bool is_exact = false, has_infinity = true, has_quiet_NaN = true;
  static constexpr int radix = 2, digits = std::is_same_v<T, opweld::f16> ? 11 : 8;

  OPWELD_HD static constexpr T denorm_min() { return of(1); }
  OPWELD_HD static constexpr T min() { return of(kUnit); }
  OPWELD_HD static constexpr T epsilon() { return of(kOne - (digits - 1) * kUnit); }
  OPWELD_HD static constexpr T max() { return of(kInfinite - 1); }
  OPWELD_HD static constexpr T lowest() { return of(0x8000 + kInfinite - 1); }
  OPWELD_HD static constexpr T infinity() { return of(kInfinite); }
  OPWELD_HD static constexpr T quiet_NaN() { return of(0x7fff); }

 private:
  static constexpr int kUnit = 1 << (digits - 1);  // 1 in the exponent's field
  static constexpr int kOne = 0x4000 - kUnit;
  static constexpr int kInfinite = 0x8000 - kUnit;
  OPWELD_HD static constexpr T of(int bits) {
    return __builtin_bit_cast(T, static_cast<uint16_t>(bits));
  }
};
// NOLINTEND(bugprone-std-namespace-modification)

constexpr bool operator==(OpweldType a, OpweldType b) {
  return a.code == b.code && a.bits == b.bits && a.lanes == b.lanes;
}

constexpr bool operator==(OpweldDevice a, OpweldDevice b) {
  return a.type == b.type && a.id == b.id;
}
