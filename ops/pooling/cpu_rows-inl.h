// Pooling with vectors along the rows: channels first, or channels last with very few channels.
#if defined(OPWELD_POOL_ROWS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef OPWELD_POOL_ROWS_INL_H
#undef OPWELD_POOL_ROWS_INL_H
#else
#define OPWELD_POOL_ROWS_INL_H
#endif

#include <opweld/ops/pooling/cpu_sharing.h>
#include <opweld/ops/pooling/cpu_shuffles.h>
#include <opweld/ops/pooling/cpu_vectors-inl.h>

#ifdef OPWELD_SIMD
HWY_BEFORE_NAMESPACE();
namespace opweld::HWY_NAMESPACE::pooling {

// One row of y, in the first of several images.
template <class T>
struct Row {
  Band band;
  const T *x, *x_end;        // the band's first element, and the end of the tensor
  T *y, *y_end;              // the row, and the end of what this thread writes
  int64_t x_pitch, y_pitch;  // to the next image
};

// Short windows: reduce down the band, then shuffle the columns' totals across.
template <class T, Mode kMode>
class ShortWindows {
 public:
  ShortWindows(const Geometry& g, const pool::Shuffles& shuffles)
      : shuffles_(shuffles),
        is_whole_(shuffles.begin()->first == 0 && shuffles.next_window() == g.across.out) {}

  // A pass over a part of each row does not look ahead.
  int64_t steps(const Geometry& /*g*/) const { return is_whole_ ? shuffles_.vectors() : 0; }

  // Keeping NaN would double the work of a maximum. So several images at once only watch for it,
  // and return false if the row must be done again one by one.
  template <int kCount>
  HWY_INLINE bool run(const Geometry& g, const Row<T>& row, pool::Lookahead& lookahead) const {
    constexpr bool kWatches = kMode == Mode::Max && Floating<T> && kCount > 1;
    using Group = Totals<T, kMode, kCount, kWatches>;
    // What spills past a row is written again, unless the row is made in several passes.
    const T* y_end = is_whole_ ? row.y_end : row.y + shuffles_.next_window() * g.inner;
    Vector sum = splat(0);
    for (const pool::Shuffles::Chunk& chunk : shuffles_) {
      const Vector divisor = hn::Mul(load(chunk.divisors), splat(row.band.divisor));
      const T* from = row.x;
      T* to = row.y + chunk.first;
      for (int64_t left = chunk.repeats; left > 0;
           --left, from += chunk.advance, to += chunk.size) {
        lookahead.step<kCount>(row.x_pitch * sizeof(T));
        Group totals;
        const pool::Shuffles::Step* step = chunk.steps;
        for (const auto* source = chunk.sources; source != chunk.sources_end; ++source) {
          Group columns;
          columns.add(g, row.band, from + source->offset, row.x_pitch, row.x_end);
          if (kWatches) sum = hn::Add(sum, columns.sum);
          for (const auto* last = step + source->steps; step != last; ++step) {
            shuffle(*step, columns, totals);
          }
        }
        totals.write(divisor, to, row.y_pitch, y_end - to);
      }
    }
    return !kWatches || hn::AllFalse(Tag{}, hn::IsNaN(sum));
  }

 private:
  template <class Group>
  static HWY_INLINE void shuffle(const pool::Shuffles::Step& step, const Group& from, Group& to) {
    const hn::Rebind<int32_t, Tag> words;
    const auto lanes = hn::PromoteTo(words, hn::LoadU(hn::Rebind<int8_t, Tag>{}, step.lanes));
    const auto taken = hn::RebindMask(Tag{}, hn::Gt(lanes, hn::Set(words, -1)));
    const auto table = hn::IndicesFromVec(Tag{}, hn::And(lanes, hn::Set(words, kLanes - 1)));
    OPWELD_UNROLL
    for (int i = 0; i < Group::kSize; ++i) {
      const Vector taps = hn::TableLookupLanes(from.items[i], table);
      to.items[i] = hn::IfThenElse(taken, Group::combine(to.items[i], taps), to.items[i]);
    }
  }

  const pool::Shuffles& shuffles_;
  bool is_whole_;
};

// Long windows, channels first: each output is the total of a vector's lanes.
template <class T, Mode kMode>
class LongWindows {
 public:
  // In an image of one row, the loop over the taps fetches for itself.
  static int64_t steps(const Geometry& g) { return g.image_in == g.row_in ? 0 : g.across.out; }

  template <int kCount>
  HWY_INLINE bool run(const Geometry& g, const Row<T>& row, pool::Lookahead& lookahead) const {
    for (int64_t o = 0; o < g.across.out; ++o) {
      lookahead.step<kCount>(row.x_pitch * sizeof(T));
      window<kCount>(g, row, g.across[o], row.y + o);
    }
    return true;
  }

 private:
  // Sums of more than about this many go on in double. So they stay accurate, and bytes' exact.
  static constexpr int64_t kMostAdded = 256 * kLanes;

  template <int kCount>
  static HWY_INLINE void window(const Geometry& g, const Row<T>& row, const Span span, T* to) {
    const int64_t run = g.across.dilation == 1 ? kMostAdded : 1;  // of adjacent taps
    const Vector identity = splat(pool::identity<T, kMode>());
    const auto look_ahead = [&, fetches = steps(g) == 0](const T* from) OPWELD_INLINE_LAMBDA {
      if (fetches)
        pool::fetch<kCount>(reinterpret_cast<uintptr_t>(from) + pool::kLeastDistance, 1,
                            row.x_pitch * sizeof(T));
    };
    Totals<T, kMode, kCount> totals;
    double sums[kCount] = {};
    int64_t added = 0;
    bool is_long = false;
    for (int64_t tap = 0; tap < span.taps; tap += run) {
      const int64_t length = std::min(run, span.taps - tap);
      const int64_t whole = (length - 1) / kLanes * kLanes;
      const auto rest = hn::FirstN(Tag{}, length - whole);
      for (int64_t layer = 0; layer < row.band.layers; ++layer) {
        const T* from = row.x + layer * g.layer_step + span.first + tap * g.across.dilation;
        for (int64_t left = row.band.rows; left > 0; --left, from += g.row_step) {
          for (int64_t at = 0; at < whole; at += kLanes) {
            look_ahead(from + at);
            totals.add(from + at, row.x_pitch, row.x_end);
          }
          look_ahead(from + whole);
          OPWELD_UNROLL
          for (int i = 0; i < kCount; ++i) {
            const Vector last = totals.read(from + whole + i * row.x_pitch, row.x_end);
            totals.add(i, hn::IfThenElse(rest, last, identity));
          }
          added += whole + kLanes;
          if (kMode == Mode::Average && HWY_UNLIKELY(added >= kMostAdded)) {
            add_lanes(totals.folded(), kCount, sums);
            totals = {};
            added = 0;
            is_long = true;
          }
        }
      }
    }
    const double divisor = row.band.divisor * span.divisor;
    Totals<T, kMode, 1> folded;
    folded.items[0] = totals.folded();
    T results[kLanes];
    if (HWY_UNLIKELY(is_long || divisor > pool::kMostBytes)) {
      finish_in_double(folded.items[0], kCount, sums, divisor, results);
    } else {
      folded.write(splat(divisor), results, 0, kLanes);
    }
    OPWELD_UNROLL
    for (int i = 0; i < kCount; ++i) to[i * row.y_pitch] = results[i];
  }

  static HWY_NOINLINE void add_lanes(Vector v, int count, double* sums) {
    float lanes[kLanes];
    store(v, lanes);
    for (int i = 0; i < count; ++i) sums[i] += lanes[i];
  }

  static HWY_NOINLINE void finish_in_double(Vector v, int count, double* sums, double divisor,
                                            T* results) {
    add_lanes(v, count, sums);
    for (int i = 0; i < count; ++i) results[i] = pool::result<T, kMode>(sums[i], divisor);
  }
};

template <int kCount, class T, class Method>
HWY_NOINLINE void pool_rows(const Geometry& g, const Method method, const T* x, T* y,
                            const pool::Rows rows) {
  const T* image = x + rows.begin / g.rows * g.image_in;
  Row<T> row{{},
             image,
             x + g.images * g.image_in,
             y + rows.begin * g.row_out,
             y + rows.end * g.row_out,
             rows.apart * g.image_in,
             rows.apart * g.image_out};
  int64_t r = rows.begin % g.rows;
  pool::Lookahead lookahead(g, sizeof(T), method.steps(g));
  lookahead.start_row(image, r);
  lookahead.catch_up<kCount>(row.x_pitch * sizeof(T));
  for (; row.y != row.y_end; row.y += g.row_out) {
    row.band = g.band(r);
    row.x = image + row.band.offset;
    lookahead.start_row(image, r);
    if (HWY_UNLIKELY(!method.template run<kCount>(g, row, lookahead))) {
      for (int64_t i = 0; i < kCount; ++i) {
        const int64_t own = (row.y - y + i * row.y_pitch) / g.row_out;
        pool_rows<1>(g, method, x, y, {own, own + 1, 0});
      }
    }
    if (++r < g.rows) continue;
    r = 0;
    image += g.image_in;
  }
}

template <class T, class Method>
void pool_rows(const Geometry& g, const T* x, T* y, const Method& method, const Cpu& cpu) {
  const auto work = [&](const pool::Rows& rows) {
    rows.apart > 0 ? pool_rows<pool::kTogether>(g, method, x, y, rows)
                   : pool_rows<1>(g, method, x, y, rows);
  };
  pool::share_rows(g, kLanes, cpu, std::cref(work));
}

template <Mode kMode, class T>
void pool_short_windows(const Geometry& g, const T* x, T* y, const Cpu& cpu) {
  for (int64_t first = 0; first < g.across.out;) {
    const pool::Shuffles shuffles(g, kLanes, first);
    pool_rows(g, x, y, ShortWindows<T, kMode>(g, shuffles), cpu);
    first = shuffles.next_window();
  }
}

}  // namespace opweld::HWY_NAMESPACE::pooling
HWY_AFTER_NAMESPACE();
#endif
#endif
