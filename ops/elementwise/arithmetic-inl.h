// The operations on dense runs of elements, for the instruction set that is being compiled. Floats
// use Highway. Integers use loops of a fixed length with no branch, which the compiler vectorises.
#if defined(OPWELD_ELEMENTWISE_ARITHMETIC_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef OPWELD_ELEMENTWISE_ARITHMETIC_INL_H
#undef OPWELD_ELEMENTWISE_ARITHMETIC_INL_H
#else
#define OPWELD_ELEMENTWISE_ARITHMETIC_INL_H
#endif

#include <opweld/ops/elementwise/power-inl.h>

#include <algorithm>
#include <cstring>
#include <opweld/ops/elementwise/operations.hpp>

#ifdef OPWELD_SIMD
HWY_BEFORE_NAMESPACE();
namespace opweld::HWY_NAMESPACE {
namespace {

using elementwise::Operation;

constexpr int64_t kLineBytes = 64;

// Consecutive elements of an input, or one that `repeats`.
struct Run {
  const std::byte* data;
  int64_t count;
  bool repeats = false;
  int64_t ahead = 0;            // from an element to the one to prefetch, if not 0
  int64_t rows = 1, pitch = 0;  // how many such runs there are, and the bytes from one to the next
};

struct Results {
  std::byte* data;
  int64_t ahead = 0;
};

constexpr int64_t kAheadBytes = 8192;
constexpr int kLongestGroup = kLineBytes;

// How many results are made together: a cache line's worth, or more.
constexpr int group_of(Operation op, int64_t result_bytes) {
  return op == Operation::Pow ? kLongestGroup : std::max<int>(kLineBytes / result_bytes, 16);
}

HWY_INLINE const std::byte* as_bytes(const void* data) {
  return static_cast<const std::byte*>(data);
}

// ---- Floats ----

// elementwise::apply, on vectors. A comparison gives a mask.
template <Operation kOp>
HWY_INLINE auto on_vector(Vector a, Vector b) {
  using enum Operation;
  if constexpr (kOp == Sum) return hn::Add(a, b);
  if constexpr (kOp == Prod) return hn::Mul(a, b);
  if constexpr (kOp == Max) return hn::IfThenElse(hn::Or(hn::Gt(a, b), hn::IsNaN(a)), a, b);
  if constexpr (kOp == Min) return hn::IfThenElse(hn::Or(hn::Lt(a, b), hn::IsNaN(a)), a, b);
  if constexpr (kOp == Sub) return hn::Sub(a, b);
  if constexpr (kOp == Div) return hn::Div(a, b);
  if constexpr (kOp == Equal) return hn::Eq(a, b);
  if constexpr (kOp == Greater) return hn::Gt(a, b);
  if constexpr (kOp == Less) return hn::Lt(a, b);
  if constexpr (kOp == FloorDiv) {
    const Vector whole = hn::Floor(hn::Div(a, b)), rest = hn::NegMulAdd(whole, b, a);
    const auto high = hn::Lt(hn::IfThenElse(hn::Lt(b, splat(0)), hn::Neg(rest), rest), splat(0));
    return hn::IfThenElse(high, hn::Sub(whole, splat(1)), whole);
  }
}

using HWY_NAMESPACE::store;

HWY_INLINE void store(hn::Mask<Tag> mask, uint8_t* to) {
  const hn::Rebind<uint32_t, Tag> words;
  const hn::Rebind<uint8_t, Tag> bytes;
  const auto ones = hn::IfThenElseZero(hn::RebindMask(words, mask), hn::Set(words, 1));
  hn::StoreU(hn::TruncateTo(bytes, ones), bytes, to);
}

// ---- Integers ----

// No processor divides vectors of integers, so these go through floating point. AVX2 cannot even
// convert 64 bits, so the first two build the bits themselves.
HWY_INLINE double to_double(uint64_t n) {
  const double high = detail::bit_cast<double>(n >> 32 | detail::bit_cast<uint64_t>(0x1p84));
  const double low =
      detail::bit_cast<double>((n & 0xffffffff) | detail::bit_cast<uint64_t>(0x1p52));
  return high - (0x1p84 + 0x1p52) + low;
}

// A whole number from x - 1 to x that is not negative, for x from 0 to 2^51.
HWY_INLINE uint64_t just_under(double x) {
  return detail::bit_cast<uint64_t>(x - 0.5 + kWhole) - detail::bit_cast<uint64_t>(kWhole);
}

// The quotient's two halves are each estimated from below, which leaves it at most one short.
HWY_INLINE uint64_t long_quotient(uint64_t a, uint64_t b) {
  const double inverse = (1 - 0x1p-50) / to_double(b);
  uint64_t q = just_under(to_double(a) * inverse * 0x1p-32) << 32;
  q += just_under(to_double(a - q * b) * inverse);
  return q + (a - q * b >= b);
}

// elementwise::quotient.
template <class T>
HWY_INLINE T quotient(T a, T b) {
  using U = elementwise::Wrapping<T>;
  const U zero = b == 0;
  if constexpr (sizeof(T) == 8) {
    const U sign_a = a >> 63, sign_b = b >> 63, sign = sign_a ^ sign_b;
    const U q = long_quotient((a ^ sign_a) - sign_a, ((b ^ sign_b) - sign_b) | zero);
    return static_cast<T>(((q ^ sign) - sign) & (zero - 1));
  } else if constexpr (sizeof(T) == 4) {
    const U special = zero | (b == -1);  // only a divisor of -1 can overflow
    const auto q =
        static_cast<T>(static_cast<double>(a) / static_cast<T>((b & (special - 1)) | special));
    return static_cast<T>(q * ((b & -special) | (special ^ 1)));
  } else {
    const auto q =
        static_cast<int>(static_cast<float>(a) / static_cast<float>(static_cast<T>(b | zero)));
    return static_cast<T>(q & (zero - 1));
  }
}

// Computes in type As.
template <Operation kOp, int kCount, class As, class T, class R>
HWY_INLINE void on_integers(const T* HWY_RESTRICT x, const T* HWY_RESTRICT y, R* HWY_RESTRICT out) {
  HWY_UNROLL(1)  // or it is unrolled before it can be vectorised
  for (int i = 0; i < kCount; ++i) {
    const auto a = static_cast<As>(x[i]), b = static_cast<As>(y[i]);
    if constexpr (kOp == Operation::Div) {
      out[i] = quotient(a, b);
    } else if constexpr (kOp == Operation::FloorDiv) {
      out[i] = elementwise::floored(quotient(a, b), a, b);
    } else {
      out[i] = elementwise::apply<kOp>(a, b);
    }
  }
}

// ---- Runs ----

template <Operation kOp, int kCount, class T, class R>
HWY_INLINE void on_group(const T* HWY_RESTRICT a, const T* HWY_RESTRICT b, R* HWY_RESTRICT out) {
  using enum Operation;
  if constexpr (Floating<T> && kOp == Pow) {
    float_powers<kCount>(a, b, out);
  } else if constexpr (Floating<T>) {
    for (int i = 0; i < kCount; i += kLanes)
      store(on_vector<kOp>(load(a + i), load(b + i)), out + i);
  } else if constexpr (kOp == Pow) {
    elementwise::powers<kCount>(a, b, out);
  } else if constexpr (sizeof(T) == 8 && (kOp == Div || kOp == FloorDiv)) {
    uint64_t shifted = 0;  // below 2^31 if every number is small, as indices are
    constexpr uint64_t kShift = 1 << 30;
    for (int i = 0; i < kCount; ++i) shifted |= (a[i] + kShift) | (b[i] + kShift);
    if (shifted < 2 * kShift) return on_integers<kOp, kCount, int32_t>(a, b, out);
    on_integers<kOp, kCount, T>(a, b, out);
  } else {
    on_integers<kOp, kCount, T>(a, b, out);
  }
}

// Asks for kCount elements, whose addresses need not be valid.
template <int kCount, class T>
HWY_INLINE void prefetch(const T* data, int64_t offset) {
  const uintptr_t first = reinterpret_cast<uintptr_t>(data) + offset * sizeof(T);
  for (uintptr_t i = 0; i < kCount * sizeof(T); i += kLineBytes) {
    __builtin_prefetch(
        reinterpret_cast<const void*>(first + i));  // NOLINT(performance-no-int-to-ptr)
  }
}

template <class U>
HWY_INLINE U element_at(const std::byte* data, int64_t offset) {
  U value;
  std::memcpy(&value, data + offset * int64_t{sizeof(U)}, sizeof value);
  return value;
}

// May write up to a vector too much.
template <class U>
HWY_INLINE void copy_row(const std::byte* from, int64_t step, int64_t count, std::byte* to) {
  const hn::ScalableTag<U> d;
  if (step == 0) {
    const hn::ScalableTag<uint8_t> bytes;
    const auto value = hn::BitCast(bytes, hn::Set(d, element_at<U>(from, 0)));
    for (size_t i = 0; i < count * sizeof(U); i += hn::Lanes(bytes)) {
      hn::StoreU(value, bytes, reinterpret_cast<uint8_t*>(to) + i);
    }
  } else if (step == 1) {
    std::memcpy(to, from, count * sizeof(U));
  } else {
    for (int64_t i = 0; i < count; ++i) {
      std::memcpy(to + i * sizeof(U), from + i * step * int64_t{sizeof(U)}, sizeof(U));
    }
  }
}

using Combine = void (*)(const Run& x, const Run& y, Results to, int64_t count, int64_t rows);

// For fewer results than a group has.
template <int64_t kSize>
HWY_NOINLINE void in_padding(Combine function, Run x, Run y, std::byte* results, int64_t count,
                             int group, int64_t result_bytes) {
  alignas(kLineBytes) std::byte a[kLongestGroup * kSize]{}, b[sizeof a]{}, padded[sizeof a];
  x.data = as_bytes(std::memcpy(a, x.data, x.repeats ? kSize : count * kSize));
  y.data = as_bytes(std::memcpy(b, y.data, y.repeats ? kSize : count * kSize));
  function(x, y, {padded}, group, 1);
  std::memcpy(results, padded, count * result_bytes);
}

// The start of a row, or else `copies` of the element that it repeats.
template <class T, int kGroup>
HWY_INLINE const T* row_of(const Run& run, int64_t row, T (&copies)[kGroup]) {
  const std::byte* data = run.data + row * run.pitch;
  if (!run.repeats) return reinterpret_cast<const T*>(data);
  copy_row<elementwise::Bits<T>>(data, 0, kGroup, reinterpret_cast<std::byte*>(copies));
  return copies;
}

// Makes `rows` times `count` results. Only one row may be shorter than a group.
template <Operation kOp, class T>
void combine(const Run& given_x, const Run& given_y, Results to, int64_t count, int64_t rows) {
  using R = elementwise::Result<T, kOp>;
  constexpr int64_t kLine = kLineBytes / sizeof(R);
  constexpr int kGroup = group_of(kOp, sizeof(R));
  if (count < kGroup)
    return in_padding<sizeof(T)>(combine<kOp, T>, given_x, given_y, to.data, count, kGroup,
                                 sizeof(R));
  const Run x = given_x, y = given_y;  // or every store might change them
  alignas(kLineBytes) T x_copies[kGroup], y_copies[kGroup];
  const int64_t in_a = x.repeats ? 0 : -1, in_b = y.repeats ? 0 : -1, last = count - kGroup;
  auto* out = reinterpret_cast<R*>(to.data);
  for (int64_t row = 0; row < rows; ++row, out += count) {
    const T *a = row_of(x, row, x_copies), *b = row_of(y, row, y_copies);
    // The second group overlaps the first so as to start on a line, and the last so as to end in
    // time.
    auto next = static_cast<int64_t>(kGroup - reinterpret_cast<uintptr_t>(out) / sizeof(R) % kLine);
    for (int64_t i = 0;; i = std::min(next, last), next += kGroup) {
      // These keep memory busy across pages, and while the next cell is staged.
      if (x.ahead != 0) prefetch<kGroup>(a + i, x.ahead);
      if (y.ahead != 0) prefetch<kGroup>(b + i, y.ahead);
      if (to.ahead != 0) prefetch<kGroup>(out + i, to.ahead);
      on_group<kOp, kGroup>(a + (i & in_a), b + (i & in_b), out + i);
      if (i == last) break;
    }
  }
}

}  // namespace
}  // namespace opweld::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#endif
