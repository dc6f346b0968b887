// The kernel for a transposed input. A block reads a tile of it along the input's dense axis, and
// takes it from shared memory along the result's.
#pragma once

#include <opweld/ops/elementwise/reader.cuh>
#include <opweld/ops/launch.cuh>

namespace opweld::elementwise {

// A tile's sides are powers of two, from 16 to 256.
inline constexpr int kLeastSideBits = 4, kMostSideBits = 8, kTileThreads = 1 << kMostSideBits;
template <class T>
constexpr int kTileBits = sizeof(T) == 1   ? 13
                          : sizeof(T) == 8 ? 11
                                           : 12;
template <class T>
constexpr int kEach = (1 << kTileBits<T>) / kTileThreads;  // a thread's elements

// A position in a tensor that is seen as planes. Neighbouring threads lie along a row.
struct Place {
  uint32_t plane, row, column;

  __device__ Place turned() const { return {plane, column, row}; }
};

// A thread's part of a tile: every few rows of one column of chunks.
struct Share {
  Place in_tile;
  int apart, count;
  int32_t offset, step;
};

template <class T>
struct Planes {
  // One of the two axes is the innermost.
  Planes(const Layout& layout, int row_axis, int column_axis, int column_bits)
      : planes(layout.around(row_axis + column_axis)),
        rows(static_cast<uint32_t>(layout.extents[row_axis])),
        columns(static_cast<uint32_t>(layout.extents[column_axis])),
        row_stride(static_cast<int32_t>(layout.strides[row_axis])),
        column_stride(static_cast<int32_t>(layout.strides[column_axis])),
        bits(column_bits),
        prefetches(streams(layout)) {}

  __device__ int32_t offset(Place at) const {
    return planes.offset(at.plane) + at.row * row_stride + at.column * column_stride;
  }

  // A chunk has 4 elements if `in_words`, and otherwise 1.
  __device__ Share share(Place corner, bool in_words) const {
    const int chunk_bits = in_words ? 2 : 0, thread_bits = bits - chunk_bits;
    const Place in_tile{0, threadIdx.x >> thread_bits,
                        (threadIdx.x & ((1U << thread_bits) - 1)) << chunk_bits};
    const Place at{corner.plane, corner.row + in_tile.row, corner.column + in_tile.column};
    const int apart = kTileThreads >> thread_bits;
    const bool inside = at.row < rows && at.column < columns;
    const int count =
        inside ? (::min(rows - at.row - 1, 1U << kTileBits<T>) << thread_bits) / kTileThreads + 1
               : 0;
    return {in_tile, apart, count, offset(at), apart * row_stride};
  }

  // A thread for each line.
  __device__ void prefetch(const Bits<T>* data, Place corner) const {
    const int row_bits = kTileBits<T> - bits;
    const uint32_t column = (threadIdx.x >> row_bits) * (kLineBytes / sizeof(T));
    if (!prefetches || column >> bits != 0) return;
    const Place at{corner.plane, corner.row + (threadIdx.x & ((1U << row_bits) - 1)),
                   corner.column + column};
    if (at.row < rows && at.column < columns) ptx::prefetch_to_l2(data + offset(at));
  }

  Locator planes;
  uint32_t rows, columns;
  int32_t row_stride, column_stride;
  int bits;  // of a tile's width
  bool prefetches;
};

template <class T>
struct TiledJob {
  const Bits<T>*turned, *straight;
  void* out;
  Planes<T> turned_at, straight_at, out_at;
  bool turned_in_words, straight_in_words;  // the second is for the result too
  Task task;
  Divisor tiles_in_plane, tiles_in_row;
  uint32_t ahead;  // a block prefetches for the one this far on

  __device__ Place corner(uint32_t block) const {
    const uint32_t plane = tiles_in_plane.split(block), row = tiles_in_row.split(block);
    return {plane, row << turned_at.bits, block << straight_at.bits};
  }

  __device__ void prefetch(uint32_t block) const {
    if (block >= gridDim.x) return;
    turned_at.prefetch(turned, corner(block).turned());
    straight_at.prefetch(straight, corner(block));
  }
};

// Calls `body` with a chunk as an unsigned integer. Only bytes are too narrow to move one by one.
template <class T, class Body>
__device__ void with_chunk(bool in_words, const Body& body) {
  if constexpr (Byte<T>) {
    if (in_words) return body(uint32_t{});
  }
  body(Bits<T>{});
}

template <class T, class Chunk, int kCount>
__device__ void load_share(const Bits<T>* data, const Share& share, Chunk (&chunks)[kCount]) {
  const auto* first = reinterpret_cast<const Chunk*>(data + share.offset);
#pragma unroll
  for (int i = 0; i < kCount; ++i)
    chunks[i] = i < share.count ? *advanced(first, share.step, i * sizeof(T)) : 1;
}

template <class T>
__global__ void __launch_bounds__(kTileThreads, 4)
    combine_tiles(const __grid_constant__ TiledJob<T> job) {
  using U = Bits<T>;
  constexpr int kElementBytes = sizeof(T);
  constexpr int kCount = kVectorBytes / kElementBytes, kPadding = ceil_div(4, kElementBytes);
  __shared__ U tile[(1 << kTileBits<T>)+(kPadding << kMostSideBits)];
  const bool turned_in_words = Byte<T> && job.turned_in_words;
  const bool in_words = Byte<T> && job.straight_in_words;
  // Puts what a warp reads at once in different banks.
  const int pitch = (1 << job.turned_at.bits) + (in_words ? 1 : kPadding);
  ptx::let_next_kernel_start();
  if (blockIdx.x < job.ahead) job.prefetch(blockIdx.x);
  job.prefetch(blockIdx.x + job.ahead);
  const Place corner = job.corner(blockIdx.x);
  const Share turned = job.turned_at.share(corner.turned(), turned_in_words),
              straight = job.straight_at.share(corner, in_words);
  ptx::wait_for_earlier_kernel();

  Batch x, y;
  const auto load_straight = [&]<class Chunk>(Chunk) {
    Chunk chunks[kEach<T> * sizeof(U) / sizeof(Chunk)];
    load_share<T>(job.straight, straight, chunks);
#pragma unroll
    for (int i = 0; i < std::size(chunks); ++i) insert(x, i, chunks[i]);
  };
  with_chunk<T>(turned_in_words, [&]<class Chunk>(Chunk) {
    constexpr int kWidth = sizeof(Chunk) / kElementBytes;
    Chunk chunks[kEach<T> / kWidth];
    load_share<T>(job.turned, turned, chunks);
    if constexpr (!Byte<T>) load_straight(U{});
    if (in_words) load_straight(uint32_t{});
    U* to = tile + turned.in_tile.row * pitch + turned.in_tile.column;
#pragma unroll
    for (int i = 0; i < kEach<T>; ++i)
      to[i / kWidth * turned.apart * pitch + i % kWidth] = chunks[i / kWidth] >> i % kWidth * 8;
  });
  if (Byte<T> && !in_words) load_straight(U{});  // there were too few registers before
  __syncthreads();
  if (straight.count == 0) return;

  with_chunk<T>(in_words, [&]<class Chunk>(Chunk) {
    constexpr int kWidth = sizeof(Chunk) / kElementBytes;
    const U* from = tile + straight.in_tile.column * pitch + straight.in_tile.row;
#pragma unroll
    for (int i = 0; i < kEach<T>; ++i)
      insert(y, i, from[i % kWidth * pitch + i / kWidth * straight.apart]);
  });
  job.task.template run<T, kEach<T> / kCount>(
      x, y, ceil_div(straight.count * (in_words ? 4 : 1), kCount));

  const Share out = job.out_at.share(corner, in_words);
  // Each vector of x starts with its results, of type R.
  const auto store = [&]<class R, class Chunk>(R, Chunk) {
    constexpr int kInVector = kCount * sizeof(R) / sizeof(Chunk);
    auto* first = reinterpret_cast<Chunk*>(static_cast<R*>(job.out) + out.offset);
#pragma unroll
    for (int i = 0; i < kEach<T> * sizeof(R) / sizeof(Chunk); ++i) {
      const auto items =
          detail::bit_cast<Items<Chunk, kVectorBytes / sizeof(Chunk)>>(vector_of(x, i / kInVector));
      if (i < straight.count) *advanced(first, out.step, i * sizeof(R)) = items.at[i % kInVector];
    }
  };
  if (!Byte<T> && compares(job.task.op)) return store(uint8_t{}, uint8_t{});
  with_chunk<T>(in_words, [&](auto chunk) { store(U{}, chunk); });
}

template <class T>
void launch_tiled(const Problem<T>& p, Transposed how, const Cuda& gpu) {
  const Operand<T>&turned = how.is_y ? p.y : p.x, &straight = how.is_y ? p.x : p.y;
  const Operand<T> result{static_cast<const T*>(p.out), p.result_layout()};
  const int64_t rows = turned.layout.extents[how.axis], columns = turned.layout.extents[0];
  const auto tiles = [&](int bits) {
    return ceil_div(columns, 1 << bits) * ceil_div(rows, 1 << (kTileBits<T> - bits));
  };
  // Nearly square, unless another shape fits much better. Memory is slow if short sides cut lines.
  const auto suits = [](int bits, int64_t extent) {
    return bits >= kLeastSideBits && bits <= kMostSideBits &&
           1 << bits >= std::min<int64_t>(extent, kLineBytes / std::max<int>(sizeof(T), 2));
  };
  int bits = ceil_div(kTileBits<T>, 2);
  for (const int other : {bits - 1, bits + 1, bits - 2, bits + 2}) {
    if (suits(other, columns) && suits(kTileBits<T> - other, rows) &&
        tiles(other) * 8 < tiles(bits) * 7)
      bits = other;
  }
  const TiledJob<T> job{
      .turned = reinterpret_cast<const Bits<T>*>(turned.data),
      .straight = reinterpret_cast<const Bits<T>*>(straight.data),
      .out = p.out,
      .turned_at{turned.layout, 0, how.axis, kTileBits<T> - bits},
      .straight_at{straight.layout, how.axis, 0, bits},
      .out_at{result.layout, how.axis, 0, bits},
      .turned_in_words = rows % 4 == 0 && is_aligned(turned, how.axis),
      .straight_in_words = columns % 4 == 0 && is_aligned(straight, 0) && is_aligned(result, 0),
      .task{p.op, !how.is_y},
      .tiles_in_plane = Divisor(tiles(bits)),
      .tiles_in_row = Divisor(ceil_div(columns, 1 << bits)),
      .ahead = static_cast<uint32_t>(blocks_ahead(p, rows * columns / tiles(bits)) / 2)};
  const auto blocks = static_cast<unsigned>(p.size() / (rows * columns) * tiles(bits));
  cuda::launch<combine_tiles<T>>({blocks, kTileThreads}, gpu, job);
}

}  // namespace opweld::elementwise
