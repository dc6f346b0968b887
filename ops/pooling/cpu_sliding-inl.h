// Wide windows at stride 1, channels first or with few channels. Rows of x are laid side by side
// with their padding, so that totals along them are whole vectors of shifted copies. Each row is
// reduced once, and four rows of y share the rows that all their windows have.
#if defined(OPWELD_POOL_SLIDING_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef OPWELD_POOL_SLIDING_INL_H
#undef OPWELD_POOL_SLIDING_INL_H
#else
#define OPWELD_POOL_SLIDING_INL_H
#endif

#include <opweld/ops/pooling/cpu_sharing.h>
#include <opweld/ops/pooling/cpu_vectors-inl.h>

#ifdef OPWELD_SIMD
HWY_BEFORE_NAMESPACE();
namespace opweld::HWY_NAMESPACE::pooling {

template <class T, Mode kMode>
class Sliding {
 public:
  Sliding(const Geometry& g, const pool::Strips& strips, const T* x, T* y)
      : g_(g), strips_(strips), x_(x), x_end_(x + g.images * g.image_in), y_(y) {}

  // Groups `begin` to `end` of one strip, counted through all images.
  HWY_NOINLINE void run(int64_t strip, int64_t begin, int64_t end) {
    const pool::Axis<int64_t>& down = g_.down;
    const int64_t groups = strips_.groups, height = strips_.height;
    const int64_t image = begin / groups, last_image = (end - 1) / groups;
    const int64_t last_row = std::min(((end - 1) % groups + 1) * height, down.out);
    int64_t row = begin % groups * height, top = image * down.in;
    start(strip);
    staged_ = first_kept_ = top + std::max<int64_t>(down.start(row), 0);
    last_ = last_image * down.in + std::min(down.end(last_row - 1), down.in);

    int64_t y = (image * down.out + row) * g_.row_out + y_offset_;
    const int64_t y_end = (last_image * down.out + last_row) * g_.row_out;
    for (int64_t left = end - begin; left > 0; --left) {
      const int64_t count = std::min(height, down.out - row), start = row - down.before;
      const int64_t needed = top + std::min(start + count - 1 + down.kernel, down.in);
      while (staged_ < needed) stage(top + std::max<int64_t>(start, 0));
      // What spills past a whole row is written again.
      const int64_t room = width_ == g_.row_out ? y_end - y : 0;
      height == 1 ? finish<1>(top, start, count, y_ + y, room)
                  : finish<4>(top, start, count, y_ + y, room);
      y += count * g_.row_out;
      if ((row += count) < down.out) continue;
      row = 0;
      top += down.in;
    }
  }

 private:
  using Strips = pool::Strips;
  static constexpr int64_t kSlack = 5 * kLanes;

  // A maximum that keeps NaN is slow. So floats become integers in the same order, with NaN on top.
  static constexpr bool kHasKeys = kMode == Mode::Max && Floating<T>;
  using Keys = hn::RebindToSigned<Tag>;

  // This is its own inverse.
  static HWY_INLINE Vector flipped(Vector v) {
    if constexpr (!kHasKeys) return v;
    const auto bits = hn::BitCast(Keys{}, v);
    return hn::BitCast(
        Tag{}, hn::Xor(bits, hn::And(hn::ShiftRight<31>(bits), hn::Set(Keys{}, INT32_MAX))));
  }
  static HWY_INLINE Vector key_of(Vector v) {
    return kHasKeys ? hn::IfThenElse(hn::Eq(v, v), flipped(v), hn::Abs(v)) : v;
  }
  static HWY_INLINE Vector identity() { return flipped(splat(pool::identity<T, kMode>())); }
  static HWY_INLINE Vector combine(Vector a, Vector b) {
    if constexpr (!kHasKeys) return Totals<T, kMode, 1>::combine(a, b);
    return hn::BitCast(Tag{}, hn::Max(hn::BitCast(Keys{}, a), hn::BitCast(Keys{}, b)));
  }

  void start(int64_t strip) {
    const pool::Windows& across = g_.across;
    const int64_t inner = g_.inner, first = strip * strips_.width;
    const int64_t last = std::min(first + strips_.width, across.out);
    const int64_t from = std::max<int64_t>(across.start(first), 0);
    const int64_t to = std::min(across.end(last - 1), across.in);
    const int64_t after = (across.end(last - 1) - to) * inner;
    x_offset_ = from * inner;
    y_offset_ = first * inner;
    before_ = (from - across.start(first)) * inner;
    length_ = (to - from) * inner;
    width_ = (last - first) * inner;
    // Neighbouring rows share their padding.
    pitch_ = ceil_div(length_ + std::max(before_, after), kLanes) * kLanes;
    batch_ = std::max<int64_t>(Strips::kBatch / pitch_, 1);
    capacity_ = std::min(std::max(8 * Strips::kBatch / pitch_, 3 * strips_.rows_needed + batch_),
                         Strips::kKept / pitch_);
    // Whole rows follow each other in memory. Otherwise what comes next lies below.
    const bool is_in_order = width_ == g_.row_out || g_.down.in == 1;
    const int64_t below = g_.down.in == 1 ? 0 : strips_.height * g_.row_out;
    ahead_ = sizeof(T) * (is_in_order ? 2048 : g_.row_in);
    y_ahead_ = sizeof(T) * (is_in_order ? std::max<int64_t>(below, 1024) : below);
    skipped_ = -before_ & (kLanes - 1);
    fill(identity(), padded_, skipped_ + before_ + batch_ * pitch_ + after + kSlack);
    if (strips_.height > 1) fill(identity(), nothing_, width_);
    if (kMode == Mode::Max) return;
    fill(splat(across.kernel), divisors_, width_);
    const auto mend = [&](int64_t o) {
      std::fill_n(divisors_ + (o - first) * inner, inner, across[o].divisor);
    };
    for (int64_t o = first; o < last && across.start(o) < 0; ++o) mend(o);
    for (int64_t o = last - 1; o >= first && across.end(o) > across.in; --o) mend(o);
  }

  // Appends the totals along a few more rows. Those before `wanted` may be dropped.
  HWY_NOINLINE void stage(int64_t wanted) {
    const int64_t pitch = pitch_, count = std::min(batch_, last_ - staged_);
    if (staged_ + count - first_kept_ > capacity_) {
      std::copy(kept_ + (wanted - first_kept_) * pitch, kept_ + (staged_ - first_kept_) * pitch,
                kept_);
      first_kept_ = wanted;
    }
    pad_rows(count);
    // A long window is made of the totals of short runs, and of the taps that are left.
    const int64_t inner = g_.inner, size = (count - 1) * pitch + width_, run = strips_.run;
    const int64_t runs = g_.across.kernel / run, rest = g_.across.kernel - runs * run;
    const float* const taps = padded_ + skipped_;
    add_shifted({taps, run, inner}, {}, size + (runs - 1) * run * inner, runs_);
    add_shifted({runs_, runs, run * inner}, {taps + runs * run * inner, rest, inner}, size,
                kept_ + (staged_ - first_kept_) * pitch);
    staged_ += count;
  }

  HWY_INLINE void pad_rows(int64_t count) {
    const int64_t pitch = pitch_, row_in = g_.row_in, ahead = ahead_;
    const int64_t whole = (length_ - 1) / kLanes * kLanes;
    const auto rest = hn::FirstN(Tag{}, length_ - whole);
    const T *const first = x_ + staged_ * row_in + x_offset_, *const end = x_end_;
    float* const rows = padded_ + skipped_ + before_;
    for (int64_t row = 0; row < count; ++row) {
      const T* const from = first + row * row_in;
      float* const to = rows + row * pitch;
      for (int64_t i = 0; i < whole; i += kLanes) {
        prefetch(from + i, ahead);
        store(key_of(widen(from + i)), to + i);
      }
      prefetch(from + whole, ahead);
      store(hn::IfThenElse(rest, key_of(widen_before(end, from + whole)), identity()), to + whole);
    }
  }

  struct Taps {
    const float* first;
    int64_t count, step;
  };

  // Element i of `to` becomes the total of element i of every tap.
  static HWY_NOINLINE void add_shifted(const Taps& some, const Taps& more, int64_t size,
                                       float* to) {
    const Taps a = some, b = more;
    for (int64_t at = 0; at < size; at += 4 * kLanes) {
      Totals<T, kMode, 4> totals(a.first + at, kLanes);
      const auto add = [&](const float* from) OPWELD_INLINE_LAMBDA {
        OPWELD_UNROLL
        for (int i = 0; i < 4; ++i)
          totals.items[i] = combine(totals.items[i], load(from + i * kLanes));
      };
      for (int64_t i = 1; i < a.count; ++i) add(a.first + at + i * a.step);
      for (int64_t i = 0; i < b.count; ++i) add(b.first + at + i * b.step);
      totals.keep(to + at);
    }
  }

  // Writes `count` rows of y in the image whose first row of x is `top`. Their windows begin at
  // its row `start`.
  template <int kHeight>
  HWY_INLINE void finish(int64_t top, int64_t start, int64_t count, T* y, int64_t room) const {
    const pool::Axis<int64_t>& down = g_.down;
    const int64_t pitch = pitch_, width = width_, row_out = g_.row_out, ahead = y_ahead_;
    const int64_t end = std::min(start + count - 1 + down.kernel, down.in);
    const int64_t origin = top - first_kept_;
    const float *above[kHeight], *below[kHeight];
    float divisors[kHeight];
    OPWELD_UNROLL
    for (int i = 0; i < kHeight; ++i) {
      const auto at = [&](int64_t r) {
        return r >= 0 && r < end ? kept_ + (origin + r) * pitch : nothing_;
      };
      above[i] = at(start + i);
      below[i] = at(start + down.kernel + i);
      const int64_t taps =
          std::min(start + i + down.kernel, down.in) - std::max<int64_t>(start + i, 0);
      divisors[i] = static_cast<float>(down.counts_pads ? down.kernel : taps);
    }
    const int64_t first_shared = std::max<int64_t>(start + kHeight - 1, 0);
    const int64_t shared_rows = std::min(start + down.kernel, end) - first_shared;
    const float* const shared_first = kept_ + (origin + first_shared) * pitch;
    const auto write = [&](int64_t at) OPWELD_INLINE_LAMBDA {
      Vector shared = identity();
      for (int64_t i = 0; i < shared_rows; ++i) {
        shared = combine(shared, load(shared_first + i * pitch + at));
      }
      Vector totals[kHeight] = {shared};
      if constexpr (kHeight == 4) {
        const Vector third = combine(shared, load(above[2] + at));
        const Vector second = combine(third, load(above[1] + at));
        const Vector one_more = load(below[0] + at);
        const Vector two_more = combine(one_more, load(below[1] + at));
        totals[0] = combine(second, load(above[0] + at));
        totals[1] = combine(second, one_more);
        totals[2] = combine(third, two_more);
        totals[3] = combine(shared, combine(two_more, load(below[2] + at)));
      }
      OPWELD_UNROLL
      for (int i = 0; i < kHeight; ++i) {
        if (i == count) break;
        if (kMode == Mode::Average)
          totals[i] = hn::Div(totals[i], hn::Mul(load(divisors_ + at), splat(divisors[i])));
        prefetch(y + i * row_out + at, ahead);
        narrow_up_to(std::max(width, room - i * row_out) - at, flipped(totals[i]),
                     y + i * row_out + at);
      }
    };
    // The end comes first, since it may spill into the next row.
    const int64_t whole = (width - 1) / kLanes * kLanes;
    for (int64_t at = -kLanes; at < whole; at += kLanes) write(at < 0 ? whole : at);
  }

  const Geometry& g_;
  const Strips& strips_;
  const T *x_, *x_end_;
  T* y_;
  // The strip, in elements: where it starts in a row of x and of y, and its size in each.
  int64_t x_offset_, y_offset_, length_, width_;
  int64_t before_, pitch_;    // the padding before a row, and the distance between rows
  int64_t skipped_;           // before that, so that the rows are aligned
  int64_t batch_, capacity_;  // in rows
  int64_t ahead_, y_ahead_;   // in bytes
  // Rows of x, counted through the images. `kept_` has the totals from the first to `staged_`.
  int64_t first_kept_, staged_, last_;

  alignas(64) float padded_[2 * Strips::kMostPitch + kSlack + 3 * kLanes];
  alignas(64) float runs_[2 * Strips::kMostPitch + kSlack];
  alignas(64) float nothing_[Strips::kMostPitch + kLanes];
  alignas(64) float divisors_[Strips::kMostPitch + kLanes];
  alignas(64) float kept_[Strips::kKept + kSlack];
};

template <Mode kMode, class T>
void pool_sliding(const Geometry& g, const T* x, T* y, const Cpu& cpu) {
  const pool::Strips strips(g);
  const auto work = [&](int64_t strip, int64_t begin, int64_t end) {
    Sliding<T, kMode>(g, strips, x, y).run(strip, begin, end);
  };
  strips.share(cpu, std::cref(work));
}

}  // namespace opweld::HWY_NAMESPACE::pooling
HWY_AFTER_NAMESPACE();
#endif
#endif
