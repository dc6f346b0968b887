// What a thread of the walking kernel does. It walks down a column of the tile, reduces a row of
// taps at a time, and adds that to every window that is still open.
#pragma once

#include <opweld/ops/pooling/walking_tiles.cuh>

namespace opweld::pool::on_cuda {

// Totals' arithmetic on one element.
template <class T, Mode kMode>
struct Single {
  using Sums = Totals<T, kMode>;
  using Bits = typename Packet<T>::Bits;
  static constexpr bool kByteMax = Sums::kMax && sizeof(T) == 1;
  static constexpr uint32_t kNeutral = kByteMax ? INT8_MIN : Sums::kNeutral;

  __device__ static uint32_t load(const char* from) {
    if constexpr (!Floating<T>) {
      return int{*reinterpret_cast<const T*>(from)};
    } else {
      const uint32_t bits = *reinterpret_cast<const Bits*>(from);
      if constexpr (Half<T> && !Sums::kMax) return __float_as_uint(ptx::unpack<T>(bits).x);
      return bits;
    }
  }
  __device__ static uint32_t combine(uint32_t a, uint32_t b) {
    return kByteMax ? ::max(int(a), int(b)) : Sums::combine(a, b);
  }

  // What `finish` takes for a window of this many rows. Only a float's mean needs a true division.
  __device__ static float factor(float rows) {
    return sizeof(T) < 4 ? ptx::reciprocal(rows) : rows;
  }
  __device__ static uint32_t finish(uint32_t total, float factor, float columns) {
    if constexpr (Sums::kMax) {
      return total;
    } else if constexpr (Half<T>) {
      return Sums::finish(__float_as_uint(__uint_as_float(total) * factor), columns);
    } else if constexpr (Floating<T>) {
      return Sums::finish(total, factor * columns);
    } else {
      return Sums::mean_of_few_bytes(int(total) * factor, columns);
    }
  }
};

// The totals of a thread's neighbouring windows.
template <class One, int kCount>
struct Strip {
  uint32_t totals[kCount];

  __device__ Strip operator+(Strip other) const {
#pragma unroll
    for (int i = 0; i < kCount; ++i) other.totals[i] = One::combine(totals[i], other.totals[i]);
    return other;
  }
  __device__ Strip kept_if(bool kept) const {
    Strip result;
#pragma unroll
    for (int i = 0; i < kCount; ++i) result.totals[i] = kept ? totals[i] : One::kNeutral;
    return result;
  }
};

// Reduces along a row of x, for the windows that start at one column of y.
template <class T, Mode kMode, Stencil kS>
class RowReader {
 public:
  using One = Single<T, kMode>;
  using Result = Strip<One, kS.across>;

  const int step;  // in bytes
  int first;       // the column that `read` takes the address of

  __device__ RowReader(const Walk& plan, int column)
      : step(kS.channels ? plan.position : sizeof(T)),
        kernel_(kS.wide > 0 ? kS.wide : plan.width.kernel) {
    // A single window starts at its first tap in x. Neighbours may start in the padding.
    if constexpr (kS.across == 1) {
      const Span<int> wide = plan.width.plain_span(column);
      first = wide.first, to_ = wide.taps;
    } else {
      first = column - plan.width.before;
      from_ = ::max(kShared - 1, -first), to_ = ::min(kernel_, plan.width.in - first);
#pragma unroll
      for (int i = 0; i < kMasks; ++i) {
        kept_[i] = unsigned(first + tap_of(i)) < unsigned(plan.width.in) ? ~0U : 0;
        asm("" : "+r"(kept_[i]));  // or the compiler works it out again for every row
      }
    }
  }

  // The window has `count` slices in x. In place of the others, the first is read again.
  __device__ void set_slices(int count, int pitch) {
    slices_ = count;
#pragma unroll
    for (int i = 0; i < kS.deep; ++i) offsets_[i] = i < count ? i * pitch : 0;
  }

  __device__ Result read(const char* row) const {
    Result result;
    if constexpr (kS.across == 1) {
      uint32_t total = load(row, 0);
#pragma unroll
      for (int i = 1; i < kS.wide; ++i) {
        const uint32_t tap = load(row, i);
        if (i < to_) total = One::combine(total, tap);
      }
      result.totals[0] = total;
    } else {
      uint32_t taps[kMasks];
#pragma unroll
      for (int i = 0; i < kMasks; ++i) {
        taps[i] = (load(row, tap_of(i)) & kept_[i]) | (One::kNeutral & ~kept_[i]);
      }
#pragma unroll
      for (int i = 0; i < kS.across; i += kShared) share(row, taps + i, result.totals + i);
    }
    return result;
  }

 private:
  // This many neighbours share the taps in the middle. Nothing is subtracted, so an infinity spoils
  // no other window.
  static constexpr int kShared = kS.wide > 0 ? std::min(kS.across, kS.wide - 1) : kS.across;
  // Of a window of any width, only the taps that are not shared have a mask.
  static constexpr int kBeforeTail = kS.wide > 0 ? kS.wide : kShared - 1;
  static constexpr int kMasks = kBeforeTail + kS.across - 1;

  __device__ int tap_of(int mask) const {
    return mask < kBeforeTail ? mask : mask - kBeforeTail + kernel_;
  }

  __device__ uint32_t load(const char* row, int tap) const {
    uint32_t total = One::load(row + tap * step);
#pragma unroll
    for (int i = 1; i < kS.deep; ++i) {
      const uint32_t next = One::load(row + offsets_[i] + tap * step);
      if (kMode == Mode::Max || i < slices_) total = One::combine(total, next);
    }
    return total;
  }

  __device__ void share(const char* row, const uint32_t* taps, uint32_t* totals) const {
    uint32_t total = One::kNeutral;
    if constexpr (kS.wide > 0) {
      total = taps[kS.wide - 1];
#pragma unroll
      for (int i = kShared - 1; i < kS.wide - 1; ++i) total = One::combine(total, taps[i]);
    } else {
#pragma unroll 4
      for (int i = from_; i < to_; ++i) total = One::combine(total, load(row, i));
    }
    totals[kShared - 1] = total;
#pragma unroll
    for (int i = kShared - 2; i >= 0; --i) totals[i] = One::combine(totals[i + 1], taps[i]);
#pragma unroll
    for (int i = 1; i < kShared; ++i) {
      const uint32_t tap = taps[kBeforeTail + i - 1];
      total = i == 1 ? tap : One::combine(total, tap);
      totals[i] = One::combine(totals[i], total);
    }
  }

  int kernel_, from_, to_;
  uint32_t kept_[kMasks];
  int slices_, offsets_[kS.deep];
};

// What the first warp tells the others about the tile.
struct alignas(16) Header {
  int x, y;  // where they start in shared memory
  int planes, rows, columns;
  int slice, row, column;  // the first of y
  int front, top, left;    // and of x
};

// One band of rows, in each of some planes.
struct Item {
  const char* x;  // at the first slice, row and column that its stack has
  char* y;
  const float* factors;
  int plane, planes;  // in the stack
  int row, column;    // of y
  int rows, columns;
};

template <class T, Mode kMode, Stencil kS>
__device__ void walk(const Walk& plan, const Header& tile, const Item& item,
                     ptx::Barrier& arrived) {
  using One = Single<T, kMode>;
  using Reader = RowReader<T, kMode, kS>;
  using Row = typename Reader::Result;
  constexpr int kTall = kS.tall, kStride = kS.stride, kAbove = kS.above();

  Reader reader(plan, item.column);
  float columns[kS.across];
#pragma unroll
  for (int i = 0; i < kS.across; ++i) columns[i] = plan.width.plain_span(item.column + i).divisor;
  const int top = item.row * kStride - plan.height.before;
  const char* const corner =
      item.x + (top - tile.top) * plan.x.row_pitch + (reader.first - tile.left) * reader.step;
  arrived.wait(0);

  int plane = item.plane;
#pragma unroll 1
  do {
    int slice = plane;
    float slices = 1;
    if constexpr (kS.deep > 1) {
      const auto [image, index] = plan.slices.divide(plane);
      const Span<int> deep = plan.depth.plain_span(tile.slice + index);
      slice = image * plan.depth.in + deep.first - tile.front;
      slices = deep.divisor;
      reader.set_slices(deep.taps, plan.x.slice_pitch);
    }
    const char* x = corner + slice * plan.x.slice_pitch;
    char* y = item.y + plane * plan.y.slice_pitch;
    const float* factor = item.factors;
    int rows_left = item.rows;
    int inside = plan.height.in - top;  // rows of x, from the oldest open window's first on

    // The next row, which is this tap of that window. The middle tap is never in the padding.
    const auto take = [&](int tap) {
      const Row row = reader.read(x);
      x += plan.x.row_pitch;
      if (tap < kAbove) return row.kept_if(top + tap >= 0);
      return kTall > 1 && tap > (kTall - 1) / 2 ? row.kept_if(tap < inside) : row;
    };
    const auto put = [&](const Row& row, bool wanted) {
      const float rows = kTall == 1 || kMode == Mode::Max ? 1 : *factor++;
#pragma unroll
      for (int i = 0; i < kS.across; ++i) {
        const uint32_t bits = One::finish(row.totals[i], rows, slices * columns[i]);
        if (wanted && (i == 0 || i < item.columns))
          *reinterpret_cast<typename One::Bits*>(y + i * reader.step) = bits;
      }
      y += plan.y.row_pitch;
    };

    if constexpr (kS.rows_at_once() == 2) {
      // Two rows at a time, since most windows take both.
      Row open[kTall - 1];
      const auto add_two = [&](const Row& first, const Row& second, int oldest) {
        const Row both = first + second;
#pragma unroll
        for (int i = oldest; i < kTall - 3; ++i) open[i] = open[i + 2] + both;
        open[kTall - 3] = both;
        open[kTall - 2] = second;
      };
#pragma unroll
      for (int tap = 0; tap < kTall - 1; tap += 2) {
        const Row first = take(tap);
        add_two(first, take(tap + 1), kTall - 3 - tap);
      }
#pragma unroll 1
      do {
        const Row first = take(kTall - 1), second = take(kTall);
        const Row upper = open[0] + first, lower = open[1] + (first + second);
        add_two(first, second, 0);
        put(upper, true);
        put(lower, rows_left > 1);
        inside -= 2;
      } while ((rows_left -= 2) > 0);
    } else {
      // Adds taps to a total, which starts with the first of them.
      const auto sum = [&](int from, int to) {
        Row total = take(from);
#pragma unroll
        for (int tap = from + 1; tap < to; ++tap) total = total + take(tap);
        return total;
      };
      constexpr int kOverlap = kTall - kStride;
      static_assert(kOverlap < kStride);
      Row shared;
      if constexpr (kOverlap > 0) shared = sum(0, kOverlap);
#pragma unroll 1
      do {
        Row total = sum(kOverlap, kStride);
        if constexpr (kOverlap > 0) {
          total = total + shared;
          shared = sum(kStride, kTall);
          total = total + shared;
        }
        put(total, true);
        inside -= kStride;
      } while (--rows_left > 0);
    }
  } while ((plane += plan.abreast) < item.planes);
}

// A search by halves.
template <class T, Mode kMode, int kFrom, int kTo>
__device__ void walk_by_stencil(const Walk& plan, const Header& tile, const Item& item,
                                ptx::Barrier& arrived) {
  constexpr int kMiddle = (kFrom + kTo) / 2;
  if constexpr (kMiddle == kFrom) {
    walk<T, kMode, kStencils<sizeof(T)>[kFrom]>(plan, tile, item, arrived);
  } else if (plan.stencil < kMiddle) {
    walk_by_stencil<T, kMode, kFrom, kMiddle>(plan, tile, item, arrived);
  } else {
    walk_by_stencil<T, kMode, kMiddle, kTo>(plan, tile, item, arrived);
  }
}

}  // namespace opweld::pool::on_cuda
