// How the sliding kernels cut a problem into tiles.
#pragma once

#include <opweld/ops/pooling/geometry.cuh>

namespace opweld::pool::on_cuda {

inline constexpr int kStrip = 4;    // the neighbouring windows that a thread takes at a time
inline constexpr int kChunk = 128;  // the channels-first positions that a warp moves at a time

// Chooses a tile: `deep` packets at each of `tall` by `wide` positions of y. With channels first,
// a packet is gathered from several planes.
template <class T, Mode kMode>
class TileShape {
 public:
  const bool gathers;
  const int all_packets;  // at one position, or of all planes
  int deep, tall, wide;

  explicit TileShape(const Geometry<T, kMode>& g)
      : gathers(g.inner == 1),
        all_packets(ceil_div(gathers ? g.outer : g.inner, kLanes<T>)),
        deep(gathers ? 1 : std::min(all_packets, g.inner % kLanes<T> == 0 ? 8 : kInterleaved)),
        tall(g.height.out),
        wide(g.width.out),
        g_(g) {
    // A small problem gets small tiles, so that it still reaches the whole GPU.
    const int64_t all =
        bytes() * ceil_div(all_packets, deep) * (gathers ? 1 : g.outer * g.depth.out);
    const int64_t target =
        std::clamp<int64_t>(all / (2 * kMultiprocessors), 6 << 10,
                            (gathers || Totals<T, kMode>::kPieces == 1 ? 32 : 22) << 10);
    const bool cramped = gathers ? g.height.kernel >= 7 || Totals<T, kMode>::kPieces > 2
                                 : g.height.kernel >= 5 && g.height.in >= 50 && g.size() >= 1 << 25;
    shrink_to(cramped && all > kMultiprocessors * kMostBytes ? kMostBytes : target);
    if (tall == g.height.out && wide == g.width.out) {
      deep *= std::max<int64_t>(std::min<int64_t>(target, 20 << 10) / bytes(), 1);
    }
    deep = evenly(all_packets, deep);
    if (gathers) deep = std::clamp<int>(g.outer / kLanes<T>, 1, deep);
  }

  int rows_in() const { return read_by(g_.height, tall); }
  int columns_in() const { return read_by(g_.width, wide); }
  int64_t cells() const { return int64_t{deep} * rows_in() * (gathers ? wide | 1 : wide); }
  int64_t bytes() const {
    const int64_t copy =
        std::max(int64_t{rows_in()} * (columns_in() | 1), int64_t{tall} * (wide | 1));
    return 16 * (cells() * Totals<T, kMode>::kPieces + (gathers ? deep * copy : 0));
  }

 private:
  void shrink_to(int64_t target) {
    const auto smaller = [](int size, int whole) {
      const int strips = std::max((size - 1 - size / 8) / kStrip, 1);
      return round_up(evenly(whole, strips * kStrip), kStrip);
    };
    while (bytes() > target) {
      // Below twice a window's size, a tile mostly repeats its neighbours' work.
      const int halo = bytes() > kMostBytes ? 0 : 2;
      const bool narrower = wide > std::max<int64_t>(gathers ? halo * g_.width.kernel : 0, kStrip);
      const bool shorter = tall > std::max<int64_t>(halo * g_.height.kernel, kStrip);
      const bool too_wide =
          gathers ? wide + g_.width.kernel - 1 > kChunk && wide > 4 * tall : 2 * wide > tall;
      // Whole rows of a plane move much faster than pieces of them.
      if (narrower && (too_wide || (!shorter && (!gathers || halo == 0)))) {
        wide = smaller(wide, g_.width.out);
      } else if (shorter) {
        tall = smaller(tall, g_.height.out);
      } else {
        return;
      }
    }
  }

  const Geometry<T, kMode>& g_;
};

struct Sliding {
  // How a channels-first tile passes between global and shared memory.
  struct Transfer {
    Divisor chunks;  // in a row, or in the whole tile if that has whole rows
    Divisor columns;
    int lanes[16];  // the bytes from the first plane of a packet to each
  };

  Side depth, height, width;
  Divisor slices;  // of y
  int64_t slice_step;
  int outer, inner, all_packets;
  Divisor packets, rows, columns;  // of y in a tile
  int rows_in, columns_in;         // of x there
  Divisor lines;                   // rows of x there, over all its packets
  Divisor row_strips, column_strips;
  Divisor packet_tiles, row_tiles, column_tiles;
  int cells;  // totals in shared memory
  Transfer in{}, out{};
  cuda::Launch launch;

  template <class T, Mode kMode>
  static bool takes(const Geometry<T, kMode>& g) {
    // A thread goes through a whole window, which is too slow for a few huge ones.
    const auto slides = [](const Axis<int64_t>& a) {
      return a.stride == 1 && is_solid(a) && a.kernel <= 16 * a.out;
    };
    if (!slides(g.height) || !slides(g.width) || !slides(g.depth) || g.is_partition()) return false;
    const int64_t plane = std::max(g.height.in * g.width.in, g.height.out * g.width.out);
    return g.fits_ints() && g.outer * std::max(g.depth.in, g.depth.out) <= INT32_MAX / 2 &&
           g.windows() * g.packets() / 16 <= INT32_MAX &&
           plane <= INT32_MAX / 4 / std::max<int64_t>(g.inner, kLanes<T>) &&
           TileShape(g).bytes() <= kMostBytes;
  }

  template <class T, Mode kMode>
  explicit Sliding(const Geometry<T, kMode>& g) : Sliding(g, TileShape(g)) {}

 private:
  template <class T, Mode kMode>
  Sliding(const Geometry<T, kMode>& g, const TileShape<T, kMode>& tile)
      : depth(g.depth),
        height(g.height),
        width(g.width),
        slices(depth.out),
        slice_step(g.slice_step()),
        outer(g.outer),
        inner(g.inner),
        all_packets(tile.all_packets),
        packets(tile.deep),
        rows(tile.tall),
        columns(tile.wide),
        rows_in(tile.rows_in()),
        columns_in(tile.columns_in()),
        lines(tile.deep * rows_in),
        row_strips(ceil_div(tile.tall, kStrip)),
        column_strips(ceil_div(tile.wide, kStrip)),
        packet_tiles(ceil_div(all_packets, tile.deep)),
        row_tiles(ceil_div(height.out, tile.tall)),
        column_tiles(ceil_div(width.out, tile.wide)),
        cells(tile.cells()) {
    // Tall sums of narrow types take many registers, and do better in small blocks.
    const bool heavy =
        !tile.gathers && kMode == Mode::Average && sizeof(T) < 4 && height.kernel >= 7;
    const int items = std::max(lines * column_strips, packets * row_strips * columns);
    int threads = round_up(evenly(items, heavy ? kThreads / 2 : kThreads), 32);
    if (tile.gathers) {
      in = transfer<T>(rows_in, columns_in, height.in * width.in);
      out = transfer<T>(rows, columns, height.out * width.out);
      // A second round of loads would wait for memory again.
      threads = std::clamp(32 * in.chunks * (column_tiles == 1 ? 1 : rows_in), threads, kThreads);
    }
    launch = {dim3((tile.gathers ? 1 : outer * slices) * packet_tiles * row_tiles * column_tiles),
              unsigned(threads), size_t(tile.bytes())};
  }

  template <class T>
  Transfer transfer(int tall, int wide, int plane) const {
    Transfer result{ceil_div(column_tiles == 1 ? packets * tall * wide : wide, kChunk), wide, {}};
    // With too few planes, the last fills the other lanes.
    for (int i = 0; i < kLanes<T>; ++i) {
      result.lanes[i] = std::min(i, outer - 1) * packets * plane * sizeof(T);
    }
    return result;
  }
};

struct SlidingFirst : Sliding {
  using Sliding::Sliding;

  template <class T, Mode kMode>
  static bool takes(const Geometry<T, kMode>& g) {
    // Separable is quicker on a small problem, and on planes too wide for a tile, unless the window
    // is wide too.
    const bool small = g.size() < 600'000 && g.width.in >= 16;
    const bool wide = sizeof(T) < 4 && g.height.in > 1 && g.width.in + g.width.kernel - 1 > kChunk;
    return g.inner == 1 && !g.has_depth() && (g.width.kernel > 9 || !(small || wide)) &&
           Sliding::takes(g);
  }
};

struct SlidingLast : Sliding {
  using Sliding::Sliding;

  template <class T, Mode kMode>
  static bool takes(const Geometry<T, kMode>& g) {
    return g.has_channel_packets() && Sliding::takes(g);
  }
};

}  // namespace opweld::pool::on_cuda
