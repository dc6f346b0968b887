// What each operation does to two numbers, on both devices.
#pragma once

#include <cmath>
#include <opweld/types.hpp>
#include <type_traits>

namespace opweld::elementwise {

enum class Operation { Sum, Prod, Max, Min, Sub, Div, Pow, FloorDiv, And, Or, Xor };
enum class Comparison { Equal, Greater, Less };

// Unsigned arithmetic wraps, where signed overflow would be undefined.
template <class T>
using Wrapping =
    std::conditional_t<Floating<T>, T, std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>>;

template <class T>
OPWELD_HD T quotient(T a, T b) {
  if constexpr (Floating<T>) {
    return a / b;
  } else if constexpr (sizeof(T) == 1) {
    // Exact for bytes, and unlike an integer division it has vector instructions.
    const auto exact = static_cast<int>(static_cast<float>(a) / static_cast<float>(b + (b == 0)));
    return static_cast<T>(exact * (b != 0));
#ifndef __CUDA_ARCH__
  } else if constexpr (sizeof(T) == 4) {
    // Likewise in double, which most GPUs are slow at. Only a divisor of -1 can overflow.
    const bool special = (b == 0) | (b == -1);
    const auto exact = static_cast<T>(static_cast<double>(a) / (special ? 1 : b));
    return static_cast<T>(static_cast<Wrapping<T>>(exact) * (special ? b : 1));
#endif
  } else {
    if (b == -1) return static_cast<T>(-static_cast<Wrapping<T>>(a));
    return b == 0 ? 0 : a / b;
  }
}

template <class T>
OPWELD_HD T floored_quotient(T a, T b) {
  const T q = quotient(a, b);
  if constexpr (Floating<T>) {
    // The division may have rounded up to a whole number; the remainder's sign tells.
    const T whole = std::floor(q);
    const T rest = std::fma(-whole, b, a);
    return (b < 0 ? rest > 0 : rest < 0) ? whole - 1 : whole;
  } else if constexpr (std::is_signed_v<T>) {
    const bool exact = static_cast<T>(static_cast<Wrapping<T>>(q) * b) == a;
    return static_cast<T>(q - (!exact & (b != 0) & ((a ^ b) < 0)));
  } else {
    return q;
  }
}

// Too long to repeat for every element of an unrolled loop.
template <class T>
[[gnu::noinline]] OPWELD_HD T power(T a, T b) {
  if constexpr (Floating<T>) {
    return std::pow(a, b);
  } else {
    if constexpr (std::is_signed_v<T>) {
      if (b < 0 && a != 1 && a != -1) return 0;
    }
    Wrapping<T> result = 1;
    Wrapping<T> square = static_cast<std::make_unsigned_t<T>>(a);
    for (auto bits = static_cast<std::make_unsigned_t<T>>(b); bits != 0; bits >>= 1) {
      if ((bits & 1) != 0) result *= square;
      square *= square;
    }
    return static_cast<T>(result);
  }
}

// Kernels and references see a bool as the byte 0 or 1.
template <class T>
using Stored = std::conditional_t<std::is_same_v<T, bool>, uint8_t, T>;

// The switch folds away where `op` is a constant.
template <class T>
[[gnu::always_inline]] OPWELD_HD inline T apply(Operation op, T a, T b) {
  const auto wide = [](T value) { return static_cast<Wrapping<T>>(value); };
  switch (op) {
    case Operation::Sum:
      return static_cast<T>(wide(a) + wide(b));
    case Operation::Prod:
      return static_cast<T>(wide(a) * wide(b));
    case Operation::Max:
      return a > b || a != a ? a : b;
    case Operation::Min:
      return a < b || a != a ? a : b;
    case Operation::Sub:
      return static_cast<T>(wide(a) - wide(b));
    case Operation::Div:
      return quotient(a, b);
    case Operation::Pow:
      return b == 2 ? static_cast<T>(wide(a) * wide(a)) : power(a, b);
    case Operation::FloorDiv:
      return floored_quotient(a, b);
    case Operation::And:
      return (a != 0) & (b != 0);
    case Operation::Or:
      return (a != 0) | (b != 0);
    default:
      return (a != 0) ^ (b != 0);
  }
}

template <class T>
[[gnu::always_inline]] OPWELD_HD inline bool apply(Comparison op, T a, T b) {
  if (op == Comparison::Equal) return a == b;
  return op == Comparison::Greater ? a > b : a < b;
}

template <auto... kOps, class Op, class Body>
[[gnu::always_inline]] constexpr void with_one_of(Op op, const Body& body) {
  (void)((op == kOps && (body(std::integral_constant<Op, kOps>{}), true)) || ...);
}

// Calls `body` with `op` as a constant. Only the operations that T has are compiled.
template <class T, class Body>
[[gnu::always_inline]] constexpr void with_constant(Operation op, const Body& body) {
  using enum Operation;
  with_one_of<Sum, Prod, Max, Min, Sub, Div, Pow, FloorDiv>(op, body);
  if constexpr (std::is_same_v<T, Stored<bool>>) with_one_of<And, Or, Xor>(op, body);
}

template <class T, class Body>
[[gnu::always_inline]] constexpr void with_constant(Comparison op, const Body& body) {
  with_one_of<Comparison::Equal, Comparison::Greater, Comparison::Less>(op, body);
}

}  // namespace opweld::elementwise
