// Kernels for channels-first planes. A block's tile is several whole planes, or a band of rows of
// one. Either is contiguous in x and in y, so it passes through shared memory in 16-byte accesses
// whatever the width.
#pragma once

#include <cuda_pipeline.h>

#include <opweld/ops/pooling/common.cuh>

namespace opweld::pool {

// Divides by multiplying. Exact while the dividend times the divisor is below 2^31.
struct SmallDivisor {
  int value;
  unsigned inverse;

  SmallDivisor(int divisor) : value(divisor), inverse(ceil_div(1U << 31, unsigned(divisor))) {}
  // Returns the remainder, and leaves the quotient in `number`.
  __device__ int take(int& number) const {
    const int whole = number;
    number = __umulhi(2 * whole, inverse);
    return whole - number * value;
  }
};

// How the problem is cut into tiles, and where a tile's parts lie in shared memory.
struct Tiling {
  static constexpr int64_t kMostBytes = 48 << 10;

  Plane plane;
  int64_t all_planes;
  int planes = 1, rows = 0, bands = 1;  // a tile has this many planes, and rows of y in each
  int64_t y_offset = 0, extra_offset = 0, bytes = 0;

  // A band has a multiple of `unit` rows. The kernel gets extra(planes, rows) bytes of its own.
  template <class T, Mode kMode, class Extra>
  Tiling(const Problem<T, kMode>& p, int unit, int64_t target, const Extra& extra)
      : plane(p), all_planes(p.planes()) {
    const Axis<int>& axis = plane.rows;
    const auto lay_out = [&] {
      const auto room = [](int64_t count) { return ceil_div(count * sizeof(T), 16) * 16 + 16; };
      const int64_t read =
          axis.adaptive() ? rows * axis.in / axis.out + 2 : (rows - 1) * axis.stride + axis.reach();
      const int64_t rows_in = rows == axis.out ? axis.in : std::min<int64_t>(read, axis.in);
      y_offset = room(planes * rows_in * plane.columns.in);
      extra_offset = y_offset + room(int64_t{planes} * rows * plane.columns.out);
      bytes = extra_offset + extra(planes, rows);
    };
    rows = axis.out;
    lay_out();
    if (bytes <= target) {
      const int64_t first = bytes;
      planes = 2;
      lay_out();
      // Rounding to packets may have hidden up to 32 bytes of what a plane costs.
      planes = 1 + (target - first) / (bytes - first + 32);
      lay_out();
      return;
    }
    for (int64_t cuts = ceil_div(bytes, target); bytes > target && rows > unit;
         cuts += 1 + cuts / 8) {
      rows = std::min<int>(ceil_div(ceil_div(axis.out, cuts), unit) * unit, axis.out);
      lay_out();
    }
    bands = ceil_div(axis.out, rows);
  }

  int64_t blocks() const { return ceil_div(all_planes, planes) * bands; }
  bool fits() const { return bytes <= kMostBytes && blocks() <= INT32_MAX; }
  cuda::Launch launch() const { return {dim3(blocks()), kThreads, size_t(bytes)}; }
};

// Seven tiles to a multiprocessor hide one another's latency. A small input gets smaller ones, so
// that it still reaches the whole GPU.
template <class T, Mode kMode>
int64_t tile_bytes(const Problem<T, kMode>& p) {
  constexpr int64_t kTiles = 512;
  const int64_t all = p.planes() * (p.plane_in() + p.plane_out()) * sizeof(T);
  return std::clamp<int64_t>(all / kTiles, 6 << 10, 31 << 10);
}

// One block's tile. Constructing it starts the copy of x.
template <class T>
struct Tile {
  int planes, first_row, rows;  // of y
  int top, bottom;              // the rows of x that are here
  const T* x;                   // indexed as if every row were
  T* y;                         // from first_row
  char* extra;

  __device__ Tile(const Tiling& tiling, const T* all_x, T* all_y) {
    extern __shared__ uint4 shared[];
    const auto& [down, across] = tiling.plane;
    const int64_t plane = int64_t{blockIdx.x / unsigned(tiling.bands)} * tiling.planes;
    planes = ::min(int64_t{tiling.planes}, tiling.all_planes - plane);
    first_row = blockIdx.x % unsigned(tiling.bands) * tiling.rows;
    rows = ::min(tiling.rows, down.out - first_row);
    top = 0;
    bottom = down.in;
    if (tiling.bands > 1) {
      top = ::min(::max(down.start(first_row), 0), down.in);
      bottom = ::min(::max(down.end(first_row + rows - 1), top), down.in);
    }
    const T* from = all_x + (plane * down.in + top) * across.in;
    to_ = all_y + (plane * down.out + first_row) * across.out;
    count_ = planes * rows * across.out;

    char* base = reinterpret_cast<char*>(shared);
    T* staged = reinterpret_cast<T*>(base) + misalignment(from);
    x = staged - top * across.in;
    y = reinterpret_cast<T*>(base + tiling.y_offset) + misalignment(to_);
    extra = base + tiling.extra_offset;

    ptx::let_next_kernel_start();
    ptx::wait_for_earlier_kernel();
    for_packets(
        from, planes * (bottom - top) * across.in, threadIdx.x, kThreads,
        [&](int i) { __pipeline_memcpy_async(staged + i, from + i, 16); },
        [&](int i) { staged[i] = from[i]; });
    __pipeline_commit();
  }

  __device__ void wait_for_x() const {
    __pipeline_wait_prior(0);
    __syncthreads();
  }

  __device__ void write_y() const {
    __syncthreads();
    for_packets(
        to_, count_, threadIdx.x, kThreads,
        [&](int i) { *reinterpret_cast<uint4*>(to_ + i) = *reinterpret_cast<uint4*>(y + i); },
        [&](int i) { to_[i] = y[i]; });
  }

 private:
  T* to_;
  int count_;
};

// ---- Small square windows: a thread takes a strip of one column, and reads each row once ----

inline constexpr int kStrip = 7;  // divides the heights that come from 224

template <class T, Mode kMode, int kSize, int kStride>
__global__ void __launch_bounds__(kThreads)
    strips_kernel(const T* x, T* y, const __grid_constant__ Tiling tiling, SmallDivisor width,
                  SmallDivisor strips) {
  using Sum = Total<T, kMode>;
  const Tile<T> tile(tiling, x, y);
  const auto& [down, across] = tiling.plane;
  const auto divisor = [](const Axis<int>& axis, int start) {
    const int pads = axis.counts_pads;
    return ::min(start + kSize, axis.in + pads * axis.after) - ::max(start, -pads * axis.before);
  };
  tile.wait_for_x();

  for (int item = threadIdx.x; item < tile.planes * strips.value * width.value; item += kThreads) {
    int plane = item;
    const int column = width.take(plane);
    const int row = strips.take(plane) * kStrip;
    if (row >= tile.rows) break;
    const int left = column * kStride - across.before;
    const int top = (tile.first_row + row) * kStride - down.before;

    const T* corner = tile.x + (plane * down.in + top) * across.in + left;
    const Sum nothing = identity<T, kMode>();
    Sum lines[(kStrip - 1) * kStride + kSize];
#pragma unroll
    for (int r = 0; r < (kStrip - 1) * kStride + kSize; ++r) {
      // A row in the padding reads the window's nearest one, which cannot change a maximum.
      const int nearest = ::min(::max(r, -top), tile.bottom - 1 - top);
      const T* taps = corner + nearest * across.in;
      Sum line = nothing;
#pragma unroll
      for (int i = 0; i < kSize; ++i) {
        if (unsigned(left + i) >= unsigned(across.in)) continue;
        line = i == 0 ? Sum(taps[i]) : combine<kMode>(line, Sum(taps[i]));
      }
      lines[r] = kMode == Mode::Average && nearest != r ? nothing : line;
    }

    T* out = tile.y + (plane * tile.rows + row) * across.out + column;
    const int columns = divisor(across, left);
#pragma unroll
    for (int r = 0; r < kStrip; ++r) {
      Sum total = lines[r * kStride];
#pragma unroll
      for (int i = 1; i < kSize; ++i) total = combine<kMode>(total, lines[r * kStride + i]);
      if (row + r < tile.rows) {
        out[r * across.out] = finish<T, kMode>(total, columns * divisor(down, top + r * kStride));
      }
    }
  }
  tile.write_y();
}

// ---- Means of small planes: `1 << shift` threads share one ----

template <class T>
__global__ void __launch_bounds__(kThreads)
    small_planes_kernel(const T* x, T* y, const __grid_constant__ Tiling tiling, int size,
                        int shift) {
  const Tile<T> tile(tiling, x, y);
  const int lanes = 1 << shift;
  const int lane = threadIdx.x & (lanes - 1);
  tile.wait_for_x();
  for (int first = 0; first < tile.planes; first += kThreads >> shift) {
    const int plane = first + (threadIdx.x >> shift);
    float sum = 0;
    if (plane < tile.planes) {
      const T* taps = tile.x + plane * size + lane;
#pragma unroll 7
      for (int i = 0; i < size >> shift; ++i) sum += taps[i << shift];
      if (lane < (size & (lanes - 1))) sum += taps[size & -lanes];
    }
    for (int distance = lanes / 2; distance > 0; distance /= 2) {
      sum += __shfl_xor_sync(0xffffffff, sum, distance);
    }
    if (plane < tile.planes && lane == 0) tile.y[plane] = sum / size;
  }
  tile.write_y();
}

// ---- Any window: down the columns, and then along the rows ----

template <Mode kMode, class T>
__device__ float reduce(const T* first, int taps, int step) {
  Total<T, kMode> total = identity<T, kMode>();
#pragma unroll 4
  for (int i = 0; i < taps; ++i) total = combine<kMode>(total, Total<T, kMode>(first[i * step]));
  return total;
}

template <class T, Mode kMode>
__global__ void __launch_bounds__(kThreads)
    separable_kernel(const T* x, T* y, const __grid_constant__ Tiling tiling, SmallDivisor width_in,
                     SmallDivisor width_out, SmallDivisor height) {
  const Tile<T> tile(tiling, x, y);
  const auto& [down, across] = tiling.plane;
  auto* row_spans = reinterpret_cast<Span<int>*>(tile.extra);
  auto* column_spans = row_spans + tiling.rows;
  auto* lines = reinterpret_cast<float*>(column_spans + across.out);
  for (int i = threadIdx.x; i < tile.rows; i += kThreads) {
    row_spans[i] = down.span(tile.first_row + i);
  }
  for (int i = threadIdx.x; i < across.out; i += kThreads) column_spans[i] = across.span(i);
  tile.wait_for_x();

  for (int item = threadIdx.x; item < tile.planes * tile.rows * across.in; item += kThreads) {
    int plane = item;
    const int column = width_in.take(plane);
    const Span<int> span = row_spans[height.take(plane)];
    lines[item] = reduce<kMode>(tile.x + (plane * down.in + span.first) * across.in + column,
                                span.taps, down.dilation * across.in);
  }
  __syncthreads();

  for (int item = threadIdx.x; item < tile.planes * tile.rows * across.out; item += kThreads) {
    int line = item;
    const Span<int> span = column_spans[width_out.take(line)];
    const float total =
        reduce<kMode>(lines + line * across.in + span.first, span.taps, across.dilation);
    tile.y[item] = finish<T, kMode>(total, span.divisor * row_spans[height.take(line)].divisor);
  }
  tile.write_y();
}

}  // namespace opweld::pool
