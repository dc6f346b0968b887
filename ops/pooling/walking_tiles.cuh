// How the walking kernel cuts a problem into tiles, and where a tile lies in shared memory.
#pragma once

#include <opweld/ops/pooling/geometry.cuh>
#include <utility>

namespace opweld::pool::on_cuda {

// The loops that are compiled. Each takes windows of up to `deep` slices and `wide` columns.
struct Stencil {
  int deep;
  int tall, stride;       // exactly
  int wide;               // or 0 for any width of at least `across`
  int across = 1;         // neighbouring windows that a thread takes, if they are exactly 1 apart
  bool channels = false;  // may lie between the taps, whose addresses then cost more

  // The rows of padding that it can have before and after x.
  constexpr int above() const { return std::min((tall - 1) / 2, tall - stride); }
  constexpr int below() const { return tall / 2; }
  constexpr int rows_at_once() const { return stride == 1 && tall > 1 ? 2 : 1; }
};

// The last that fits runs. At stride 1, neighbouring threads are mostly an odd number of banks
// apart.
// clang-format off
template <int kSize, int kFew = kSize == 1 ? 4 : 2>
inline constexpr Stencil kStencils[] = {
    {1, 2, 2, 2, 1, true}, {1, 3, 2, 3, 1, true},
    {1, 1, 1, 5}, {1, 1, 1, 3}, {1, 1, 1, 3, kFew},
    {2, 2, 2, 2}, {3, 3, 2, 3},
    {1, 2, 2, 2}, {1, 3, 2, 3}, {1, 4, 4, 4}, {1, 5, 3, 5},

    {1, 3, 1, 3, 2, true}, {1, 5, 1, 5, 2, true},
    {3, 3, 1, 3, kFew}, {1, 3, 1, 3, kFew}, {1, 5, 1, 5, kFew},

    {1, 1, 1, 0, kSize == 4 ? 7 : kSize == 2 ? 10 : 12},
    {1, 9, 1, 9, kSize == 4 ? 3 : kSize == 2 ? 6 : 4}};
// clang-format on

// A kernel has the stencils from `first` up to `last`, which need about as many registers.
struct Family {
  int first, last, registers;
};
inline constexpr Family kLight{0, 11, 32}, kMedium{11, 16, 56}, kHeavy{16, 18, 104};

// A Geometry without its type.
struct Volume {
  int64_t images;
  Axis<int64_t> depth, height, width;
  int64_t inner, position;  // the elements and the bytes in a column

  // How far the last window reaches past the end of x.
  static int64_t past(const Axis<int64_t>& a) {
    return std::max<int64_t>(a.end(a.out - 1) - a.in, 0);
  }

  bool fits(const Stencil& s) const {
    const bool slides = s.wide > 0 ? width.kernel == s.wide : width.kernel >= s.across;
    return (s.across == 1 ? width.kernel <= s.wide : width.stride == 1 && slides) &&
           (inner == 1 || s.channels) && depth.kernel <= s.deep && height.kernel == s.tall &&
           height.stride == s.stride && height.before <= s.above() && past(height) <= s.below();
  }

  // Of x and y, for this many outputs of an image.
  int64_t bytes(int64_t slices, int64_t rows, int64_t columns) const {
    const int64_t read = read_by(depth, slices) * read_by(height, rows) * read_by(width, columns);
    return (read + slices * rows * columns) * position;
  }
};

// What a block should have, as measured on an H100.
struct Effort {
  int64_t bytes;
  int threads, most_threads = 384;
  int cut_rows;       // in a tile that has pieces of rows; a short walk is not worth its set-up
  int conflicts = 2;  // that a warp's loads must have in the banks, to be worth more segments

  // A small problem gets small tiles, so that it still reaches the whole GPU. Until it is large,
  // tiles stay small enough to leave room for the next kernel's blocks.
  Effort(const Volume& v, int index, const Stencil& s) {
    const int64_t all = v.images * v.bytes(v.depth.out, v.height.out, v.width.out);
    const bool large = all > 36 << 20, of_bytes = v.position == v.inner,
               light = index < kLight.last;
    const auto share = [&](int blocks, int most_kilobytes) {
      return std::clamp<int64_t>(all / (blocks * kMultiprocessors), 2 << 10, most_kilobytes << 10);
    };
    if (light) {
      bytes = share(3, of_bytes ? (large ? 28 : 14) : (large ? 14 : 8));
      threads = all < 2 << 20 || of_bytes ? 256 : 128;
      if (of_bytes && all > 16 << 20) conflicts = 1;
    } else if (s.tall <= 5) {
      bytes = share(3, !large ? 20 : of_bytes ? 44 : 32);
      threads = large && of_bytes ? 256 : 128;
    } else {
      bytes = share(1, large ? 40 : 14);
      threads = 64;
    }
    if (index >= kHeavy.first) most_threads = 256;
    cut_rows = bytes / (light ? 700 : 1400);
  }
};

// The outputs of one block.
struct Tile {
  int64_t images, slices, rows, columns;

  Tile(const Volume& v, const Effort& effort)
      : slices(v.depth.out), rows(v.height.out), columns(v.width.out) {
    const int64_t target = effort.bytes;
    const auto bytes = [&] { return v.bytes(slices, rows, columns); };
    const auto shrink = [&](int64_t& size, int64_t whole, int64_t least, int64_t most_bytes) {
      while (size > least && bytes() > most_bytes) {
        size = evenly(whole, std::max(size * most_bytes / bytes(), least));
      }
    };
    images = evenly(v.images, std::max<int64_t>(target / bytes(), 1));
    // A tile that is not several times its windows' overlap mostly repeats its neighbours' work.
    const auto least = [](const Axis<int64_t>& a, int times) {
      return std::max<int64_t>(times * ceil_div(a.kernel - a.stride, a.stride), 1);
    };
    constexpr int64_t kRoom = 80 << 10;
    shrink(slices, v.depth.out, least(v.depth, 2), target);
    shrink(rows, v.height.out, std::max<int64_t>(least(v.height, 3), 4), target);
    // Whole rows move much faster than pieces of them.
    if (bytes() > std::min(4 * target, kRoom)) {
      rows = std::max<int64_t>(rows, evenly(v.height.out, effort.cut_rows));
      shrink(columns, v.width.out, std::max(256 / v.position, least(v.width, 4)), target);
    }
    shrink(rows, v.height.out, 1, kRoom);
  }
};

// A tile of x or of y is copied in segments: stacks of slices, or pieces of rows. Each is as far
// from a boundary of 16 bytes in shared memory as it is in global memory.
struct Box {
  uint32_t row_bytes;  // in global memory
  uint64_t slice_bytes;
  int stack;       // the slices in a segment
  Divisor pieces;  // of a slice
  int row_pitch, slice_pitch, stack_pitch;
  int at = 0, bytes;

  // In a tile of several images, a stack is `group` whole images.
  Box(const Volume& v, int64_t Axis<int64_t>::* size, const Tile& tile, int group, int slices,
      int rows, int columns)
      : row_bytes(v.width.*size * v.position),
        slice_bytes(v.height.*size * row_bytes),
        stack(tile.images > 1 ? group * v.depth.*size : 1),
        pieces(tile.columns < v.width.out ? rows : 1) {
    // Threads in one row of neighbouring segments meet different banks.
    const int run = columns * v.position;
    const auto pitch = [&](int64_t length, int64_t stride) {
      const int64_t least = length + 32 + ((run - length - 32) & 127);
      return int(least + ((stride - least) & 15));
    };
    row_pitch = tile.columns < v.width.out ? pitch(run, row_bytes) : row_bytes;
    if (tile.images > 1) {
      slice_pitch = slice_bytes;
      stack_pitch = pitch(stack * slice_bytes, stack * slice_bytes);
    } else {
      slice_pitch = stack_pitch = pitch(int64_t{rows} * row_pitch, slice_bytes);
    }
    const int stacks = tile.images > 1 ? ceil_div(tile.images, group) : slices;
    bytes = stacks * stack_pitch;
  }
};

struct Walk {
  static constexpr int kMostBytes = 110 << 10;
  static constexpr int kFactorsAt = 128;  // in shared memory

  Side depth, height, width;
  int all_images, images;
  Divisor slices;  // of y in a tile
  int rows, columns;
  Divisor slice_tiles, row_tiles, column_tiles;
  int position;
  // An item is `band` rows of `across` columns of one channel, in every `abreast`th plane of a
  // stack.
  Divisor inner, strips, stacks, abreast;
  int planes;  // of y in a stack
  int across, band, items;
  int stencil;
  int factors;  // one for each row of y, unless they are all 1
  Box x, y;
  cuda::Launch launch;

  Walk(const Volume& v, int index, const Stencil& s) : Walk(v, index, s, Effort(v, index, s)) {}

 private:
  Walk(const Volume& v, int index, const Stencil& s, const Effort& effort)
      : Walk(v, index, s, effort, Tile(v, effort)) {}

  Walk(const Volume& v, int index, const Stencil& s, const Effort& effort, const Tile& tile)
      : depth(v.depth),
        height(v.height),
        width(v.width),
        all_images(v.images),
        images(tile.images),
        slices(tile.slices),
        rows(tile.rows),
        columns(tile.columns),
        slice_tiles(ceil_div(depth.out, tile.slices)),
        row_tiles(ceil_div(height.out, rows)),
        column_tiles(ceil_div(width.out, columns)),
        position(v.position),
        inner(v.inner),
        strips(ceil_div(columns, s.across)),
        planes(ceil_div(images, count_stacks(s, effort)) * slices),
        across(s.across),
        stencil(index),
        factors(s.tall == 1 ? 0 : round_up(rows, s.rows_at_once())),
        x(v, &Axis<int64_t>::in, tile, planes / slices, read_by(v.depth, slices),
          read_by(v.height, rows), read_by(v.width, columns)),
        y(v, &Axis<int64_t>::out, tile, planes / slices, slices, rows, columns) {
    stacks = ceil_div(images * slices, planes);
    const auto times = [&](int count, int most) {
      return std::clamp((effort.threads + count / 3) / count, 1, most);
    };
    const int side_by_side = inner * strips * stacks;
    abreast = evenly(planes, times(side_by_side, planes));
    band = round_up(ceil_div(rows, times(side_by_side * abreast, rows)), s.rows_at_once());
    items = side_by_side * abreast * ceil_div(rows, band);
    const int warps = ceil_div(evenly(items, effort.most_threads), 32);

    // Threads read the padding's places too, and drop what they find.
    const int lead = height.before * x.row_pitch + width.before * position;
    const int trail = (Volume::past(v.height) + s.rows_at_once() - 1) * x.row_pitch +
                      (std::max(s.wide, width.kernel) + across) * position;
    y.at = round_up(kFactorsAt + 4 * factors, 128);
    x.at = round_up(y.at + 128 + y.bytes + lead, 128);
    launch = {dim3(ceil_div(all_images, images) * slice_tiles * row_tiles * column_tiles),
              32U * warps, size_t(x.at + 128 + x.bytes + trail)};
  }

  // A warp has threads in several narrow planes. If those would meet in a few banks, each gets a
  // stack of its own.
  int count_stacks(const Stencil& s, const Effort& effort) const {
    const int threads = inner * strips;
    if (images == 1 || threads >= 32) return 1;
    const int apart = inner > 1 ? position / inner : s.across * width.stride * position;
    const int plane = depth.in * height.in * width.in * position;
    int words[32] = {}, most = 0;
    for (int lane = 0, last = -1; lane < std::min(32, threads * images); ++lane) {
      const int word = (lane / threads * plane + lane % threads * apart) / 4;
      if (std::exchange(last, word) != word) most = std::max(most, ++words[word % 32]);
    }
    return most < ceil_div(32 * apart, 128) + effort.conflicts ? 1
                                                               : std::min(ceil_div(32, threads), 8);
  }
};

}  // namespace opweld::pool::on_cuda
