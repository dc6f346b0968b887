// Pooling with vectors along the channels, which come last. A large plane that is pooled whole
// counts as an image of one channel.
#if defined(OPWELD_POOL_CHANNELS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef OPWELD_POOL_CHANNELS_INL_H
#undef OPWELD_POOL_CHANNELS_INL_H
#else
#define OPWELD_POOL_CHANNELS_INL_H
#endif

#include <opweld/ops/pooling/cpu_sharing.h>
#include <opweld/ops/pooling/cpu_vectors-inl.h>

#include <array>
#include <bit>

#ifdef OPWELD_SIMD
HWY_BEFORE_NAMESPACE();
namespace opweld::HWY_NAMESPACE::pooling {

// Totals of many rows, element by element. Memory serves a few long streams best, so the rows are
// taken four at a time, one from each quarter.
template <class T, Mode kMode>
struct RowTotals {
  static constexpr int64_t kMostLength = 4096;

  // The totals go to `to`, or are added to it. It has room for whole vectors.
  static HWY_NOINLINE void add(const T* from, int64_t rows, int64_t step, int64_t length,
                               const T* end, float* to, bool adds) {
    constexpr int64_t kMostRows = 1024;
    if (rows > kMostRows || (adds && rows > 16)) {  // so that sums stay short
      alignas(64) float some[kMostLength];
      const int64_t block = std::max(kMostRows, rows / 256);
      for (int64_t row = 0; row < rows; row += block) {
        add(from + row * step, std::min(block, rows - row), step, length, end, some, false);
        add_few<1>(some, 0, length, some + kMostLength, to, adds || row > 0);
      }
      return;
    }
    const int64_t quarter = rows / 4;
    for (int64_t row = 0; row < quarter; ++row, adds = true) {
      add_few<4>(from + row * step, quarter * step, length, end, to, adds, step - length);
    }
    if (rows % 4 == 0) return;
    constexpr std::array kRest{add_few<1, T>, add_few<2, T>, add_few<3, T>};
    kRest[rows % 4 - 1](from + 4 * quarter * step, step, length, end, to, adds, 0);
  }

  // What is read next from each row lies `gap` elements after its end.
  template <int kRows, class From>
  static void add_few(const From* from, int64_t step, int64_t length, const From* end, float* to,
                      bool adds, int64_t gap = 0) {
    using One = Totals<T, kMode, 1>;
    constexpr int64_t kLead = 4096 / kRows / sizeof(From);
    const auto total = [&](int64_t at, const auto& read) OPWELD_INLINE_LAMBDA {
      const int64_t ahead = (at + kLead < length ? kLead : kLead + gap) * sizeof(From);
      Vector v = splat(0);
      OPWELD_UNROLL
      for (int i = 0; i < kRows; ++i) {
        prefetch(from + i * step + at, ahead);
        const Vector next = in_register(read(from + i * step + at));
        v = i == 0 ? next : One::combine(v, next);
      }
      return v;
    };
    const auto put = [&](int64_t at, Vector v) OPWELD_INLINE_LAMBDA {
      store(adds ? One::combine(v, load(to + at)) : v, to + at);
    };
    int64_t at = 0;
    for (; at + kLanes <= length; at += kLanes) {
      put(at, total(at, [](const From* first) OPWELD_INLINE_LAMBDA { return widen(first); }));
    }
    if (at == length) return;
    const Vector last =
        total(at, [&](const From* first) OPWELD_INLINE_LAMBDA { return widen_before(end, first); });
    put(at,
        hn::IfThenElse(hn::FirstN(Tag{}, length - at), last, splat(pool::identity<T, kMode>())));
  }
};

template <class T, Mode kMode>
class Channels {
 public:
  Channels(const Geometry& geometry, const T* x, T* y)
      : g_(geometry), x_(x), x_end_(x + g_.images * g_.image_in), y_(y) {}

  void run(const Cpu& cpu) const {
    if (const int64_t parts = count_parts(); parts > 1) return run_in_parts(parts, cpu);
    const pool::Windows& across = g_.across;
    const int64_t taps = across.most_taps();
    const Band band = g_.band(g_.rows / 2);
    // Down a few rows there is little to reduce, and the totals would serve only one window.
    const bool is_flat =
        band.layers * band.rows < 4 && taps >= 8 && 2 * across.in > taps * across.out;
    if (is_flat || taps > 512 || across.widest() >= (kRing - kLanes) / g_.inner) {
      const auto work = [&](const Piece& piece) { pool_apart(piece); };
      pool::share_pieces(g_, kLeastLength, Rows::kMostLength, cpu, std::cref(work));
    } else {
      const Ring ring(g_);
      const auto work = [&](const Piece& piece) {
        const bool is_one_row = piece.band.layers * piece.band.rows == 1;
        if (is_one_row && taps <= 3 * across.stride) return pool_row(ring.lead, piece);
        // Keeping NaN would double the work of a maximum, so the first try only watches for it.
        if constexpr (kMode == Mode::Max && Floating<T>) {
          if (!ring.is_tall && pool_through<true>(ring, piece)) return;
        }
        pool_through<false>(ring, piece);
      };
      pool::share_pieces(g_, g_.inner, g_.inner, cpu, std::cref(work));
    }
  }

 private:
  using Piece = pool::Piece;
  using Rows = RowTotals<T, kMode>;

  static constexpr int64_t kWide = 4 * kLanes;
  // In floats.
  static constexpr int64_t kRing = 32768, kLeastLength = 256, kMostPartials = 32768;

  // kCount vectors of channels, `pitch` apart. Two may overlap, and only a single one is not full.
  template <int kCount>
  struct Block {
    int64_t first, pitch, size;
  };

  template <class Visit>
  static HWY_INLINE void each_block(int64_t channels, const Visit& visit) {
    int64_t c = 0;
    for (; channels - c >= kWide; c += kWide) visit(Block<4>{c, kLanes, kLanes});
    for (; channels - c > kLanes; c += 2 * kLanes) {
      visit(Block<2>{c, std::min(channels - c - kLanes, kLanes), kLanes});
    }
    if (c < channels) visit(Block<1>{c, 0, channels - c});
  }

  // In columns: how many are reduced at a time, and how many are kept.
  struct Ring {
    explicit Ring(const Geometry& g) : lead(g, sizeof(T)) {
      is_tall = std::min(lead.rows(), g.band(g.rows / 2).rows) >= 6;
      // The last vector of a batch spills into the columns after it.
      const int64_t fixed =
          g.across.widest() + (g.inner % kLanes == 0 ? 0 : ceil_div(kLanes, g.inner));
      const int64_t wanted = is_tall ? kRing / 4 : kLeastLength;
      batch = std::clamp<int64_t>(ceil_div(wanted, g.inner), 1, kRing / g.inner - fixed + 1);
      size = fixed + batch - 1;
      const int64_t whole_batches = ceil_div(size, batch) * batch;
      if (!is_tall && whole_batches * g.inner <= kRing) size = whole_batches;
    }

    pool::Lead lead;
    bool is_tall;  // the band has more new rows than memory serves well at once
    int64_t batch, size;
  };

  // Each column of the band is reduced once, into a ring, so x is read in order. False if it
  // watched for NaN, and may have met one.
  template <bool kWatches>
  HWY_NOINLINE bool pool_through(const Ring& ring, const Piece piece) const {
    alignas(64) float columns[kRing + kLanes];
    const pool::Windows& across = g_.across;
    const int64_t inner = g_.inner, last = std::min(across.end(piece.last - 1), across.in);
    // The band is reduced up to column `done`, and the ring starts at column `origin`.
    int64_t done = std::clamp<int64_t>(across.start(piece.first), 0, across.in), origin = done;
    Vector sum = splat(0);
    for (int64_t o = piece.first, count = 0; o < piece.last; o += count) {
      const Span span = across[o];
      const int64_t end = span.first + (span.taps - 1) * across.dilation + 1;
      if (span.first > done && across.dilation == 1) done = origin = span.first;
      while (span.taps > 0 && done < end) {
        if (done - origin == ring.size) origin = done;
        const int64_t batch = std::min({ring.batch, last - done, origin + ring.size - done});
        const T* const from = x_ + piece.x + done * inner;
        float* const to = columns + (done - origin) * inner;
        if (!kWatches && ring.is_tall && piece.band.layers > 0) {
          reduce_tall(piece.band, from, batch * inner, to);
        } else {
          sum = hn::Add(sum, reduce_down<kWatches>(piece.band, ring.lead, done * inner, from,
                                                   batch * inner, to));
        }
        done += batch;
      }
      // Whole windows are alike, and go together.
      const bool has_company = span.taps == across.kernel && done - end >= across.stride;
      count = has_company ? std::min((done - end) / across.stride + 1, piece.last - o) : 1;
      reduce_across<kWatches>(columns, ring.size * inner, (span.first - origin) * inner, span.taps,
                              count, splat(piece.band.divisor * span.divisor),
                              y_ + piece.y + o * inner);
    }
    return !kWatches || hn::AllFalse(Tag{}, hn::IsNaN(sum));
  }

  // With one row in the band, and windows that share little, a ring would be only a copy.
  HWY_NOINLINE void pool_row(const pool::Lead& lead, const Piece piece) const {
    const int64_t inner = g_.inner, step = g_.across.dilation * inner;
    for (int64_t o = piece.first; o < piece.last; ++o) {
      const Span span = g_.across[o];
      const Vector divisor = splat(piece.band.divisor * span.divisor);
      const int64_t first = span.first * inner, ahead = lead.bytes(first);
      each_block(inner, [&]<int kCount>(const Block<kCount> block) OPWELD_INLINE_LAMBDA {
        Totals<T, kMode, kCount> totals;
        for (int64_t i = 0; i < span.taps; ++i) {
          const T* const from = x_ + piece.x + first + i * step + block.first;
          pool::fetch(reinterpret_cast<uintptr_t>(from) + ahead, kCount * kLanes * sizeof(T));
          totals.add(from, block.pitch, x_end_);
        }
        totals.write(divisor, y_ + piece.y + o * inner + block.first, block.pitch, block.size);
      });
    }
  }

  // Makes `count` windows. Places before the ring's start lie at its end.
  template <bool kWatches>
  HWY_INLINE void reduce_across(const float* ring, int64_t size, int64_t first, int64_t taps,
                                int64_t count, Vector divisor, T* y) const {
    const int64_t inner = g_.inner, stride = g_.across.stride * inner;
    const int64_t step = g_.across.dilation * inner;
    each_block(inner, [&]<int kCount>(const Block<kCount> block) OPWELD_INLINE_LAMBDA {
      T* to = y + block.first;
      for (int64_t start = first, left = count; left > 0; --left, start += stride, to += inner) {
        const auto column = [&](int64_t at) {
          return ring + block.first + (at < 0 ? at + size : at);
        };
        using Some = Totals<T, kMode, kCount, kWatches>;
        Some totals = taps > 0 ? Some(column(start), block.pitch) : Some();
        for (int64_t i = 1, at = start + step; i < taps; ++i, at += step)
          totals.add_kept(column(at), block.pitch);
        pool::fetch(reinterpret_cast<uintptr_t>(to) + 1024, kCount * kLanes * sizeof(T));
        totals.write(divisor, to, block.pitch, block.size);
      }
    });
  }

  // From element `first` of the band's rows, which is at `from`. Returns the sum of all it read.
  template <bool kWatches>
  HWY_INLINE Vector reduce_down(const Band& band, const pool::Lead& lead, int64_t first,
                                const T* from, int64_t length, float* to) const {
    // The last bands have nothing new, and fetch what the first of the next image needs.
    const int64_t overhang = band.overhang * int64_t{sizeof(T)};
    Vector sum = splat(0);
    const auto reduce = [&]<int kCount>(int64_t at) OPWELD_INLINE_LAMBDA {
      Totals<T, kMode, kCount, kWatches> totals;
      totals.add(g_, band, from + at, kLanes, x_end_, lead.rows(),
                 lead.bytes(first + at) + overhang);
      totals.keep(to + at);
      sum = hn::Add(sum, totals.sum);
    };
    int64_t at = 0;
    for (; at + kWide <= length; at += kWide) reduce.template operator()<4>(at);
    for (; at < length; at += kLanes) reduce.template operator()<1>(at);
    return sum;
  }

  HWY_INLINE void reduce_tall(const Band& band, const T* from, int64_t length, float* to) const {
    for (int64_t at = 0; at < length; at += Rows::kMostLength) {
      for (int64_t layer = 0; layer < band.layers; ++layer) {
        Rows::add(from + layer * g_.layer_step + at, band.rows, g_.row_step,
                  std::min(Rows::kMostLength, length - at), x_end_, to + at, layer > 0);
      }
    }
  }

  HWY_NOINLINE void pool_apart(const Piece piece) const {
    alignas(64) float totals[Rows::kMostLength + kLanes];
    for (int64_t o = piece.first; o < piece.last; ++o) {
      const Span span = g_.across[o];
      reduce_window(piece.band, span, x_ + piece.x, piece.channels, totals);
      write(totals, piece.channels, piece.band.divisor * span.divisor, y_ + piece.y + o * g_.inner);
    }
  }

  // With few channels, several columns at a time count as one long row, which is folded at the end.
  HWY_INLINE void reduce_window(const Band& band, const Span span, const T* x, int64_t channels,
                                float* totals) const {
    const int64_t inner = g_.inner, step = std::min(g_.across.dilation, g_.across.in) * inner;
    int shift = 0;
    while (step == inner && inner << shift < kLeastLength && 8 << shift <= span.taps) ++shift;
    const int64_t rows = span.taps >> shift, length = channels << shift;
    const int64_t rest = (span.taps - (rows << shift)) * channels;
    if (rows * band.rows == 0) return fill(splat(pool::identity<T, kMode>()), totals, channels);
    for (int64_t layer = 0; layer < band.layers; ++layer) {
      for (int64_t row = 0; row < band.rows; ++row) {
        const T* const from = x + layer * g_.layer_step + row * g_.row_step + span.first * inner;
        Rows::add(from, rows, step << shift, length, x_end_, totals, layer + row > 0);
        if (rest > 0) Rows::add(from + rows * length, 1, 0, rest, x_end_, totals, true);
      }
    }
    for (int64_t half = length / 2; shift > 0; --shift, half /= 2) {
      Rows::template add_few<1>(totals + half, 0, half, totals + Rows::kMostLength, totals, true);
    }
  }

  static HWY_INLINE void write(const float* totals, int64_t channels, double divisor, T* y) {
    for (int64_t c = 0; c < channels; c += kLanes) {
      Totals<T, kMode, 1>(totals + c, 0).write(splat(divisor), y + c, 0, channels - c);
    }
  }

  // Few outputs, each of a whole image: the threads share the positions. The parts depend only on
  // the shape, so the bits do not depend on the threads.
  int64_t count_parts() const {
    if (!g_.is_global || g_.inner > Rows::kMostLength) return 1;
    const int64_t most =
        std::min({kMostPartials / kLanes / (g_.images * ceil_div(g_.inner, kLanes)),
                  g_.across.in / 16, g_.image_in / pool::kGrain, ceil_div(16, g_.images)});
    return static_cast<int64_t>(std::bit_floor<uint64_t>(most));
  }

  void run_in_parts(int64_t parts, const Cpu& cpu) const {
    alignas(64) float partials[kMostPartials];
    const int64_t pitch = ceil_div(g_.inner, kLanes) * kLanes, size = g_.across.in;
    cpu.parallel_for(g_.images * parts, 1, [&](int64_t begin, int64_t end) HWY_ATTR {
      alignas(64) float totals[Rows::kMostLength + kLanes];
      for (int64_t i = begin; i < end; ++i) {
        const int64_t first = i % parts * size / parts;
        const int64_t last = (i % parts + 1) * size / parts;
        reduce_window(g_.band(0), {first, last - first, 1}, x_ + i / parts * g_.image_in, g_.inner,
                      totals);
        std::copy_n(totals, pitch, partials + i * pitch);
      }
    });
    for (int64_t image = 0; image < g_.images; ++image) {
      float* const totals = partials + image * parts * pitch;
      for (int64_t i = 1; i < parts; ++i) {
        Rows::template add_few<1>(totals + i * pitch, 0, pitch, std::cend(partials), totals, true);
      }
      write(totals, g_.inner, size, y_ + image * g_.inner);
    }
  }

  const Geometry& g_;
  const T *x_, *x_end_;
  T* y_;
};

}  // namespace opweld::HWY_NAMESPACE::pooling
HWY_AFTER_NAMESPACE();
#endif
#endif
