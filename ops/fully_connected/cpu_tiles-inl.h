// The inner loops of FullyConnected on the CPU. Each keeps a tile of sums in registers.
#if defined(OPWELD_FC_TILES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef OPWELD_FC_TILES_INL_H
#undef OPWELD_FC_TILES_INL_H
#else
#define OPWELD_FC_TILES_INL_H
#endif

#include <opweld/ops/fully_connected/cpu_packing.h>
#include <opweld/ops/fully_connected/cpu_prefetch.h>
#include <opweld/ops/simd-inl.h>

#include <cstring>

#ifdef OPWELD_SIMD
HWY_BEFORE_NAMESPACE();
namespace opweld::fc::cpu::HWY_NAMESPACE {

using namespace opweld::HWY_NAMESPACE;  // NOLINT(google-build-using-namespace)

// ---- What a lane holds ----
//
// A lane of 32 bits is a *word*: a float, or a pair of bf16 that follow each other in the sum.

template <class T>
struct Floats {
  using Element = T;
  using Words = Floats<float>;  // reads what this has loaded and stored again
  static constexpr int64_t kPerWord = 1;

  // From elements that follow each other in the sum.
  static HWY_INLINE Vector along(const T* from) { return load(from); }
  // From columns side by side, in rows that are `stride` apart.
  static HWY_INLINE Vector across(const T* from, int64_t /*stride*/) { return load(from); }
  static HWY_INLINE Vector mul_add(Vector a, Vector b, Vector sum) { return hn::MulAdd(a, b, sum); }
};

#if HWY_TARGET == HWY_AVX3
struct PairWords : Floats<float> {
  // As an intrinsic, this would need all its callers compiled for one more instruction set.
  static HWY_INLINE Vector mul_add(Vector a, Vector b, Vector sum) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
    return sum;
  }
};

struct Pairs : PairWords {
  using Element = bf16;
  using Words = PairWords;
  static constexpr int64_t kPerWord = 2;

  static HWY_INLINE Vector along(const bf16* from) { return {_mm512_loadu_ps(from)}; }
  static HWY_INLINE Vector across(const bf16* from, int64_t stride) {
    const auto row = [](const bf16* first) HWY_ATTR {
      return _mm512_castsi256_si512(_mm256_loadu_si256(reinterpret_cast<const __m256i*>(first)));
    };
    const hn::RebindToUnsigned<Tag> words;
    const auto i = hn::Iota(words, 0);
    const auto order = hn::Or(i, hn::ShiftLeft<16>(hn::Add(i, hn::Set(words, 2 * kLanes))));
    return {
        _mm512_castsi512_ps(_mm512_permutex2var_epi16(row(from), order.raw, row(from + stride)))};
  }
};
#endif

// Zeros follow the first `count` elements.
template <class T, size_t kSize>
HWY_INLINE void copy_some(const T* from, int64_t count, T (&to)[kSize]) {
#if HWY_TARGET == HWY_AVX3
  const hn::FixedTag<uint8_t, sizeof to> bytes;
  const auto kept = hn::FirstN(bytes, count * sizeof(T));
  hn::StoreU(hn::MaskedLoad(kept, bytes, reinterpret_cast<const uint8_t*>(from)), bytes,
             reinterpret_cast<uint8_t*>(to));
#else
  std::fill_n(to, kSize, T{});
  std::copy_n(from, count, to);
#endif
}

// `Lanes::along`, of no more than `count` elements.
template <class Lanes>
HWY_INLINE Vector along(const typename Lanes::Element* from, int64_t count) {
  constexpr int64_t kWhole = kLanes * Lanes::kPerWord;
  if (HWY_LIKELY(count >= kWhole)) return Lanes::along(from);
  typename Lanes::Element some[kWhole];
  copy_some(from, count, some);
  return Lanes::along(some);
}

// ---- Tiles ----

// What an inner loop needs beside the weights.
struct Tile {
  int64_t stride;  // between rows of sums
  bool adds;       // to the sums, which are otherwise overwritten
  Prefetcher next;
};

// Calls turn(0) to turn(turns - 1), and prefetches meanwhile.
template <class Turn>
HWY_INLINE void repeat(int64_t turns, Prefetcher& prefetcher, const Turn& turn) {
  int64_t i = 0;
  for (; i < turns && !prefetcher.is_done(); ++i) {
    prefetcher.turn();
    turn(i);
  }
  for (; i < turns; ++i) turn(i);
}

inline constexpr int kOuterRows = 6;
inline constexpr int kOuterVectors = kRegisters / 8;

// Weights with their columns side by side, in strips of kStrip that are `gap` apart.
template <class T>
struct Strips {
  const T* first;
  int64_t stride, gap;

  const T* column(uint64_t i) const { return first + i / kStrip * gap + i % kStrip; }
};

// Rows of words, at any alignment.
struct Words {
  const void* first;
  int64_t stride_bytes, count;

  float at(int64_t row, int64_t i) const {
    float word;
    std::memcpy(&word, static_cast<const char*>(first) + row * stride_bytes + 4 * i, 4);
    return word;
  }
};

// Sums of outer products, of each word of x with a row of weights, for columns `begin` to `end`.
template <class Lanes, int kRows, int kVectors>
HWY_NOINLINE void outer_products(Tile& tile, const Words& rows,
                                 const Strips<typename Lanes::Element>& strips, int64_t begin,
                                 int64_t end, float* sums) {
  // Copies, which the stores cannot change.
  const Words x = rows;
  auto [stride, adds, next] = tile;
  auto weights = strips;
  for (int64_t left = begin; left < end; left += kVectors * kLanes) {
    weights.first = strips.column(left);
    Vector sum[kRows * kVectors];
#pragma GCC unroll 24
    for (Vector& v : sum) v = splat(0);
    repeat(x.count, next, [&](int64_t d) OPWELD_INLINE_LAMBDA {
      Vector row[kVectors];
#pragma GCC unroll 4
      for (int i = 0; i < kVectors; ++i) {
        row[i] = Lanes::across(weights.column(i * kLanes) + d * Lanes::kPerWord * weights.stride,
                               weights.stride);
      }
#pragma GCC unroll 24
      for (int i = 0; i < kRows * kVectors; ++i) {
        sum[i] = Lanes::mul_add(splat(x.at(i / kVectors, d)), row[i % kVectors], sum[i]);
      }
    });
    float* to = sums + left;
#pragma GCC unroll 6
    for (int r = 0; r < kRows; ++r, to += stride) {
      asm("" : "+r"(to));  // or GCC keeps an address for every vector, on the stack
#pragma GCC unroll 4
      for (int i = 0; i < kVectors; ++i) {
        const Vector v = sum[r * kVectors + i];
        store(adds ? hn::Add(load(to + i * kLanes), v) : v, to + i * kLanes);
      }
    }
  }
  tile.next = next;
}

// A vector of x holds kSpan words of each of kSharers rows, so that one load of weights serves more
// rows than there are registers.
template <int kRows>
struct DotShape {
  static constexpr int kSharers = kRows <= 4 ? 1 : std::min<int>(kRows <= 12 ? 4 : 8, kLanes);
  static constexpr int kSpan = kLanes / kSharers;
  static constexpr int kVectors = kRows / kSharers;
  static constexpr int kColumns = std::min(kRegisters * 3 / 4 / kVectors, kSharers == 1 ? 6 : 12);
};

// kSpan words, again and again.
template <int kSpan>
HWY_INLINE Vector repeated(const float* from) {
  if constexpr (kSpan == 1) {
    return splat(*from);
  } else if constexpr (kSpan == 2) {
    double two = 0;
    std::memcpy(&two, from, sizeof two);
    return hn::BitCast(Tag{}, hn::Set(hn::Repartition<double, Tag>{}, two));
  } else {
    static_assert(kSpan == 4);
    return hn::LoadDup128(Tag{}, from);
  }
}

// Rows of [N, K], or their first `depth` elements. Those of one call are `apart` rows apart, and
// those of the next call are `advance` rows further on.
template <class T>
struct Columns {
  const T* first;
  int64_t depth, stride, count;
  int64_t apart, advance;
};

// Dot products of staged rows of x with the columns from `own` on. It prefetches a little ahead in
// each, and on into those of the next call.
template <class Lanes, int kRows>
HWY_NOINLINE void dot_products(const Tile& tile, const float* x,
                               const Columns<typename Lanes::Element> weights, int64_t own,
                               float* sums) {
  using T = typename Lanes::Element;
  using Shape = DotShape<kRows>;
  constexpr int kSpan = Shape::kSpan, kVectors = Shape::kVectors, kColumns = Shape::kColumns;
  constexpr int64_t kStep = kLanes * Lanes::kPerWord;
  constexpr int64_t kLead = (16384 / kColumns - kColumns * kLineBytes) / sizeof(T);
  const int64_t skip = weights.advance * weights.stride - weights.depth;
  // Volatile, or GCC keeps them in the vector registers that the sums need.
  const T* volatile columns[kColumns];
  for (int c = 0; c < kColumns; ++c) {  // past the end, the last is repeated
    columns[c] =
        weights.first + std::min(own + c * weights.apart, weights.count - 1) * weights.stride;
  }
  Vector sum[kColumns * kVectors];
#pragma GCC unroll 24
  for (Vector& v : sum) v = splat(0);
  const auto add = [&](const auto& weight_of) OPWELD_INLINE_LAMBDA {
    Vector words[kVectors];
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v, x += kLanes) words[v] = in_register(load(x));
#pragma GCC unroll 12
    for (int c = 0; c < kColumns; ++c) {
      const Vector w = in_register(weight_of(c));
#pragma GCC unroll 8
      for (int v = 0; v < kVectors; ++v) {
        sum[c * kVectors + v] = Lanes::mul_add(words[v], w, sum[c * kVectors + v]);
      }
    }
  };
  const auto step = [&](int64_t d, int64_t count) OPWELD_INLINE_LAMBDA {
    const int64_t ahead = d + kLead + (d + kLead < weights.depth ? 0 : skip);
    const auto read = [&](int c) OPWELD_INLINE_LAMBDA {
      const T* const column = columns[c];
      // Each at its own lead, or columns a power of two apart would all miss at once.
      prefetch(column, ahead * sizeof(T) + c * 2 * kLineBytes);
      return along<Lanes>(column + d, count);
    };
    if constexpr (kSpan == kLanes) {
      add(read);
    } else {
      alignas(kLineBytes) float lines[kColumns][kLanes];
#pragma GCC unroll 12
      for (int c = 0; c < kColumns; ++c) store(read(c), lines[c]);
#pragma GCC unroll 1
      for (int64_t i = 0; i < kLanes; i += kSpan) {
        add([&](int c) OPWELD_INLINE_LAMBDA { return repeated<kSpan>(lines[c] + i); });
      }
    }
  };
  int64_t d = 0;
  for (; d + kStep <= weights.depth; d += kStep) step(d, kStep);
  if (d < weights.depth) step(d, weights.depth - d);

  // Each round adds neighbouring lanes, until one is left for each column and row.
  alignas(kLineBytes) float totals[kColumns * kVectors * kLanes];
#pragma GCC unroll 24
  for (int i = 0; i < kColumns * kVectors; ++i) store(sum[i], totals + i * kLanes);
  for (int size = kColumns * kVectors * kLanes; size > kColumns * kRows; size /= 2) {
    for (int i = 0; i < size; i += 2 * kLanes) {
      const Vector low = load(totals + i);
      const Vector high = i + kLanes < size ? load(totals + i + kLanes) : low;
      store(hn::Add(hn::ConcatEven(Tag{}, high, low), hn::ConcatOdd(Tag{}, high, low)),
            totals + i / 2);
    }
  }
  const float* total = totals;
  const int64_t end = std::min(own + kColumns * weights.apart, weights.count);
  for (int64_t c = own; c < end; c += weights.apart, total += kRows) {
    for (int row = 0; row < kRows; ++row) {
      float& to = sums[row * tile.stride + c];
      to = tile.adds ? to + total[row] : total[row];
    }
  }
}

}  // namespace opweld::fc::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif
#endif
