// Pooling's elements as vectors of floats, for the instruction set that is being compiled.
#if defined(OPWELD_POOL_VECTORS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef OPWELD_POOL_VECTORS_INL_H
#undef OPWELD_POOL_VECTORS_INL_H
#else
#define OPWELD_POOL_VECTORS_INL_H
#endif

#include <opweld/ops/pooling/cpu_lookahead.h>
#include <opweld/ops/simd-inl.h>

#include <cstring>

#define OPWELD_UNROLL _Pragma("GCC unroll 4")

#ifdef OPWELD_SIMD
HWY_BEFORE_NAMESPACE();
namespace opweld::HWY_NAMESPACE::pooling {

using pool::Band;
using pool::Geometry;
using pool::Mode;
using Span = pool::Span<int64_t>;

template <class T>
HWY_INLINE Vector widen(const T* from) {
  if constexpr (Floating<T>) {
    return load(from);
  } else {
    const auto bytes = hn::LoadU(hn::Rebind<T, Tag>{}, from);
    return hn::ConvertTo(Tag{}, hn::PromoteTo(hn::Rebind<int32_t, Tag>{}, bytes));
  }
}

template <class T>
HWY_INLINE void narrow(Vector v, T* to) {
  if constexpr (Floating<T>) {
    store(v, to);
  } else {
    const hn::Rebind<T, Tag> bytes;
    hn::StoreU(hn::DemoteTo(bytes, hn::NearestInt(v)), bytes, to);
  }
}

// Fills whole vectors.
HWY_INLINE void fill(Vector v, float* to, int64_t count) {
  for (int64_t i = 0; i < count; i += kLanes) store(v, to + i);
}

template <class T>
HWY_NOINLINE void pad_few(const T* from, int64_t count, T* to) {
  std::fill_n(to, kLanes, T{});
  std::copy_n(from, count, to);
}

// A vector may reach past its row, but not past `end`.
template <class T>
HWY_INLINE Vector widen_before(const T* end, const T* from) {
  T few[kLanes];
  if (HWY_UNLIKELY(end - from < kLanes)) {
    pad_few(from, end - from, few);
    from = few;
  }
  return widen(from);
}

template <class T>
HWY_INLINE void narrow_up_to(int64_t count, Vector v, T* to) {
  if (HWY_LIKELY(count >= kLanes)) return narrow(v, to);
  T few[kLanes];
  narrow(v, few);
#if HWY_TARGET == HWY_AVX3
  using Bits = hwy::UnsignedFromSize<sizeof(T)>;
  const hn::Rebind<Bits, Tag> bits;
  hn::BlendedStore(hn::LoadU(bits, reinterpret_cast<const Bits*>(few)), hn::FirstN(bits, count),
                   bits, reinterpret_cast<Bits*>(to));
#else
  std::memcpy(to, few, count * sizeof(T));
#endif
}

// Several totals that are worked on together, to hide the latency of each and share the loops.
// More than one are used only so far inside x that no vector can reach past it. A maximum
// that `kWatches` may lose a NaN, which then shows in `sum`.
template <class T, Mode kMode, int kCount, bool kWatches = false>
struct Totals {
  static constexpr int kSize = kCount;

  static HWY_INLINE Vector combine(Vector total, Vector v) {
    if constexpr (kMode == Mode::Average) return hn::Add(total, v);
    if constexpr (kWatches || !Floating<T>) return hn::Max(total, v);
#if HWY_ARCH_X86
    // This maximum gives its second operand if either is NaN.
    return hn::IfThenElse(hn::Eq(v, v), hn::Max(v, total), v);
#else
    return hn::IfThenElse(hn::Or(hn::Gt(v, total), hn::IsNaN(v)), v, total);
#endif
  }

  static HWY_INLINE Vector read(const T* from, const T* end) {
    return kCount == 1 ? widen_before(end, from) : widen(from);
  }

  HWY_INLINE Totals() {
    OPWELD_UNROLL
    for (int i = 0; i < kCount; ++i) items[i] = splat(pool::identity<T, kMode>());
  }

  // These three are for totals that are kept in memory.
  HWY_INLINE Totals(const float* from, int64_t pitch) {
    OPWELD_UNROLL
    for (int i = 0; i < kCount; ++i) items[i] = load(from + i * pitch);
  }
  HWY_INLINE void add_kept(const float* from, int64_t pitch) {
    OPWELD_UNROLL
    for (int i = 0; i < kCount; ++i) add(i, in_register(load(from + i * pitch)));
  }
  HWY_INLINE void keep(float* to) const {
    OPWELD_UNROLL
    for (int i = 0; i < kCount; ++i) store(items[i], to + i * kLanes);
  }

  HWY_INLINE void add(int i, Vector v) { items[i] = combine(items[i], v); }

  // Adds one vector to each total. They are `pitch` apart in x, which ends at `end`.
  HWY_INLINE void add(const T* from, int64_t pitch, const T* end) {
    Vector all;
    OPWELD_UNROLL
    for (int i = 0; i < kCount; ++i) {
      const Vector v = in_register(read(from + i * pitch, end));
      add(i, v);
      all = i == 0 ? v : hn::Add(all, v);
    }
    sum = hn::Add(sum, all);
  }

  // The same for each row of a band. For the last `fresh` rows, it also fetches what lies `ahead`
  // bytes further on. Then it fetches a little ahead in every row, since a load from the second
  // cache would queue behind those from memory.
  HWY_INLINE void add(const Geometry& g, const Band& band, const T* from, int64_t pitch,
                      const T* end, int64_t fresh = 0, int64_t ahead = 0) {
    const int64_t row_step = g.row_step;
    for (int64_t layers = band.layers; layers > 0; --layers, from += g.layer_step) {
      const T* row = from;
      int64_t left = band.rows;
      do {
        if (fresh > 0) {
          constexpr int64_t kBytes = kCount * kLanes * sizeof(T);
          if (left <= fresh) pool::fetch(reinterpret_cast<uintptr_t>(row) + ahead, kBytes);
          pool::fetch(reinterpret_cast<uintptr_t>(row) + 512, kBytes);
        }
        add(row, pitch, end);
        row += row_step;
      } while (--left > 0);
      if (HWY_LIKELY(layers == 1)) break;
    }
  }

  // Lane i of the result is the total of the lanes of item i.
  HWY_INLINE Vector folded() const {
    static_assert(kCount == 1 || kCount == 4);
    Vector v = items[0];
    if constexpr (kCount == 4) v = halved(halved(items[0], items[1]), halved(items[2], items[3]));
    OPWELD_UNROLL
    for (int lanes = kLanes; lanes > kCount; lanes /= 2) v = halved(v, v);
    return v;
  }
  static HWY_INLINE Vector halved(Vector low, Vector high) {
    return combine(hn::ConcatEven(Tag{}, high, low), hn::ConcatOdd(Tag{}, high, low));
  }

  // Each result has `room` elements that it may write.
  HWY_INLINE void write(Vector divisor, T* to, int64_t pitch, int64_t room) const {
    OPWELD_UNROLL
    for (int i = 0; i < kCount; ++i) {
      const Vector result = kMode == Mode::Average ? hn::Div(items[i], divisor) : items[i];
      narrow_up_to(room, result, to + i * pitch);
    }
  }

  Vector items[kCount];
  Vector sum =
      splat(0);  // of all that came from x, so NaN if any was; it costs nothing unless read
};

}  // namespace opweld::HWY_NAMESPACE::pooling
HWY_AFTER_NAMESPACE();
#endif
#endif
