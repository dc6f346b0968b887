// What each operation does to two numbers, on both devices.
#pragma once

#include <cmath>
#include <opweld/types.hpp>
#include <type_traits>

namespace opweld::elementwise {

// Elementwise's `op` is one of these, and so is Compare's once kFirstComparison is added.
enum class Operation {
  Sum,
  Prod,
  Max,
  Min,
  Sub,
  Div,
  Pow,
  FloorDiv,
  And,
  Or,
  Xor,
  Equal,
  Greater,
  Less
};
enum class Comparison { Equal, Greater, Less };
inline constexpr int kFirstComparison = static_cast<int>(Operation::Equal);

constexpr bool compares(Operation op) { return op >= Operation::Equal; }

constexpr bool is_costly(Operation op) { return op >= Operation::Div && op <= Operation::FloorDiv; }

// Kernels and references see a bool as the byte 0 or 1.
template <class T>
using Stored = std::conditional_t<std::is_same_v<T, bool>, uint8_t, T>;

template <class T, Operation kOp>
using Result = std::conditional_t<compares(kOp), Stored<bool>, T>;

// The unsigned integer of T's size.
template <class T>
using Bits =
    std::conditional_t<sizeof(T) <= 2, std::conditional_t<sizeof(T) == 1, uint8_t, uint16_t>,
                       std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>>;

// Unsigned arithmetic wraps, where signed overflow would be undefined.
template <class T>
using Wrapping = std::conditional_t<Floating<T>, T, Bits<T>>;

template <class T>
OPWELD_HD T quotient(T a, T b) {
  if constexpr (!Floating<T>) {
    if (b == 0) return 0;
    if (std::is_signed_v<T> && b == T(-1)) return static_cast<T>(-static_cast<Wrapping<T>>(a));
  }
  return static_cast<T>(a / b);
}

// The floor of a / b, from the result of `quotient`.
template <class T>
OPWELD_HD T floored(T q, T a, T b) {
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

// Powers of several integers, by squaring. They take each step together, so that it vectorises.
template <int kCount, class T>
[[gnu::always_inline]] OPWELD_HD inline void powers(const T* a, const T* b, T* out) {
  using U = Wrapping<T>;
  U results[kCount], squares[kCount], bits[kCount], any = 0;
  for (int i = 0; i < kCount; ++i) {
    // With a negative exponent, only bases 1 and -1 give more than a fraction.
    const bool inverse = std::is_signed_v<T> && b[i] < T{1} && b[i] != 0;
    squares[i] = static_cast<U>(a[i]);
    results[i] = !inverse | (a[i] == 1) | (a[i] == T(-1));
    bits[i] = static_cast<U>(inverse ? b[i] & 1 : b[i]);
    any |= bits[i];
  }
  for (U bit = 1; any != 0; any >>= 1, bit <<= 1) {
    for (int i = 0; i < kCount; ++i) {
      results[i] *= (bits[i] & bit) != 0 ? squares[i] : U{1};
      squares[i] *= squares[i];
    }
  }
  for (int i = 0; i < kCount; ++i) out[i] = static_cast<T>(results[i]);
}

// T is not a half type: those are computed as float.
template <Operation kOp, class T>
[[gnu::always_inline]] OPWELD_HD inline Result<T, kOp> apply(T a, T b) {
  using enum Operation;
  [[maybe_unused]] const auto x = static_cast<Wrapping<T>>(a), y = static_cast<Wrapping<T>>(b);
  if constexpr (kOp == Sum) return static_cast<T>(x + y);
  if constexpr (kOp == Prod) return static_cast<T>(x * y);
  if constexpr (kOp == Max) return a > b || a != a ? a : b;
  if constexpr (kOp == Min) return a < b || a != a ? a : b;
  if constexpr (kOp == Sub) return static_cast<T>(x - y);
  if constexpr (kOp == Div) return quotient(a, b);
  if constexpr (kOp == FloorDiv) return floored(quotient(a, b), a, b);
  if constexpr (kOp == And) return a & b;
  if constexpr (kOp == Or) return a | b;
  if constexpr (kOp == Xor) return a ^ b;
  if constexpr (kOp == Equal) return a == b;
  if constexpr (kOp == Greater) return a > b;
  if constexpr (kOp == Less) return a < b;
  if constexpr (kOp == Pow && Floating<T>) return b == 2 ? a * a : std::pow(a, b);
  if constexpr (kOp == Pow && !Floating<T>) {
    T power;
    powers<1>(&a, &b, &power);
    return power;
  }
}

template <Operation... kOps, class Body>
[[gnu::always_inline]] constexpr void with_one_of(Operation op, const Body& body) {
  (void)((op == kOps && (body(std::integral_constant<Operation, kOps>{}), true)) || ...);
}

// Calls `body` with `op` as a constant. Only the operations that T has are compiled.
template <class T, class Body>
[[gnu::always_inline]] constexpr void with_constant(Operation op, const Body& body) {
  using enum Operation;
  if (compares(op)) {
    with_one_of<Equal, Greater, Less>(op, body);
  } else if (op < And) {
    with_one_of<Sum, Prod, Max, Min, Sub, Div, Pow, FloorDiv>(op, body);
  } else if constexpr (std::is_same_v<T, Stored<bool>>) {
    with_one_of<And, Or, Xor>(op, body);
  }
}

}  // namespace opweld::elementwise
