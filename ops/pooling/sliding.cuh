// Windows at stride 1, which overlap the most. A block reduces along the rows of a tile into shared
// memory, and then down the columns. It works on packets throughout: of neighbouring channels, or
// of one element from each of several channels-first planes. Channels last may have a depth too.
#pragma once

#include <opweld/ops/pooling/input.cuh>
#include <opweld/ops/pooling/sliding_tiles.cuh>

namespace opweld::pool::on_cuda {

// The totals of kStrip neighbouring windows, the first of which starts at `first`. They share the
// taps in the middle, which are loaded kBatch at a time. Nothing is subtracted, so an infinity
// spoils no other window.
template <int kBatch, class Sums, class Load>
__device__ void slide(Sums (&totals)[kStrip], int first, int kernel, int length, Load load) {
  using Item = decltype(load(0));
  const auto tap = [&](int i) {
    // Every window holds an element, so the nearest one changes no maximum.
    if (Sums::kMax) return load(::max(::min(first + i, length - 1), 0));
    Item item{};
    if (unsigned(first + i) < unsigned(length)) item = load(first + i);
    return item;
  };
  if (kernel == 3) {
    Item items[kStrip + 2];
#pragma unroll
    for (int i = 0; i < kStrip + 2; ++i) items[i] = tap(i);
#pragma unroll
    for (int i = 0; i < kStrip; i += 2) {
      Sums pair = items[i + 1];
      pair += items[i + 2];
      (totals[i] = items[i]) += pair;
      (totals[i + 1] = items[i + 3]) += pair;
    }
    return;
  }
  if (kernel < 3) {
#pragma unroll
    for (int i = 0; i < kStrip; ++i) {
      totals[i] = tap(i);
      if (kernel == 2) totals[i] += tap(i + 1);
    }
    return;
  }
  Item heads[kStrip - 1], tails[kStrip - 1];
  // Packets are cheap to hold, and may come from afar.
  constexpr bool kEarly = sizeof(Item) == 16;
#pragma unroll
  for (int i = 0; i < kStrip - 1 && kEarly; ++i) heads[i] = tap(i), tails[i] = tap(kernel + i);
  Sums& middle = totals[kStrip - 1];
  const int end = ::min(first + kernel, length);
#pragma unroll 1
  for (int next = ::max(first + kStrip - 1, 0); next < end; next += kBatch) {
    Item items[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      if (i == 0 || next + i < end) items[i] = load(next + i);
    }
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      if (i > 0 && next + i >= end) break;
      middle += items[i];
    }
  }
#pragma unroll
  for (int i = kStrip - 2; i >= 0; --i) (totals[i] = kEarly ? heads[i] : tap(i)) += totals[i + 1];
  Sums tail;
#pragma unroll
  for (int i = 0; i < kStrip - 1; ++i) {
    const Item item = kEarly ? tails[i] : tap(kernel + i);
    i == 0 ? tail = item : tail += item;
    totals[i + 1] += tail;
  }
}

// Reduces down a strip of one column, and calls put(row, packet) for each of its rows in the tile.
template <class T, Mode kMode, class Put>
__device__ void finish_strip(const Sliding& plan, const Reach& down, int row, int column,
                             const uint4* cells, int pitch, int slices, Put put) {
  using Sums = Totals<T, kMode>;
  Sums totals[kStrip];
  slide<2>(totals, down.first + row - plan.height.before - down.from, plan.height.kernel,
           down.length, [&](int i) { return Sums::load(cells + i * pitch, plan.cells); });
  const float columns = float(slices) * plan.width.plain_span(column).divisor;
#pragma unroll
  for (int i = 0; i < kStrip; ++i) {
    if (row + i >= down.count) break;
    put(row + i, totals[i].finish(columns * plan.height.plain_span(down.first + row + i).divisor));
  }
}

// Reduces along a strip of one row, into cells that are `step` apart or on top of what they hold.
template <class T, Mode kMode, int kBatch, class Load>
__device__ void begin_strip(const Sliding& plan, const Reach& across, int column, uint4* cells,
                            int step, bool on_top, Load load) {
  Totals<T, kMode> totals[kStrip];
  slide<kBatch>(totals, across.first + column - plan.width.before - across.from, plan.width.kernel,
                across.length, load);
#pragma unroll
  for (int i = 0; i < kStrip; ++i) {
    if (column + i >= across.count) break;
    uint4* cell = cells + (column + i) * step;
    if (on_top) totals[i] += Totals<T, kMode>::load(cell, plan.cells);
    totals[i].store(cell, plan.cells);
  }
}

// As many blocks to a multiprocessor as leave each enough registers.
template <class T, Mode kMode>
inline constexpr int kResident = sizeof(T) == 1 ? 2 : 5 - Totals<T, kMode>::kPieces;

// The cells are [row, column, packet].
template <class T, Mode kMode, Grain kGrain>
__global__ void __launch_bounds__(kThreads, kResident<T, kMode>)
    sliding_last_kernel(const __grid_constant__ Input<T> input, T* y,
                        const __grid_constant__ Sliding plan) {
  uint4* const shared = shared_packets();
  const auto [place, packet_tile] = plan.packet_tiles.divide(blockIdx.x);
  const auto [band, column_tile] = plan.column_tiles.divide(place);
  const auto [plane, row_tile] = plan.row_tiles.divide(band);
  const auto [image, slice] = plan.slices.divide(plane);
  const Span<int> deep = plan.depth.plain_span(slice);
  const Reach down(plan.height, row_tile, plan.rows);
  const Reach across(plan.width, column_tile, plan.columns);
  const int first_packet = packet_tile * plan.packets;
  const int packets = plan.all_packets - first_packet;
  const int pitch = plan.columns * plan.packets;
  const auto corner = [&](int plane, int rows, int columns, int row, int column) {
    return ((int64_t{plane} * rows + row) * columns + column) * plan.inner;
  };
  const int position = plan.inner * sizeof(T);
  // As many loads as leave enough registers.
  constexpr int kBatch = kMode == Mode::Max || kGrain == Grain::Word ? 2 : sizeof(T) == 4 ? 4 : 6;
  const auto portion_of = [&](int packet) {
    return Portion<T, kGrain>(first_packet + packet, plan.all_packets, plan.inner);
  };
  const T* x = input.x + corner(image * plan.depth.in + deep.first, plan.height.in, plan.width.in,
                                down.from, across.from);
  y += corner(plane, plan.height.out, plan.width.out, down.first, across.first);
  input.wait();

#pragma unroll 1
  for (int tap = 0; tap < deep.taps; ++tap, x = after_bytes(x, plan.slice_step)) {
#pragma unroll 1
    for (int item = threadIdx.x; item < down.length * plan.column_strips * plan.packets;
         item += blockDim.x) {
      const auto [strips, packet] = plan.packets.divide(item);
      const auto [row, strip] = plan.column_strips.divide(strips);
      if (packet >= packets) continue;
      const auto portion = portion_of(packet);
      const T* line =
          ptx::advance(x, sizeof(T), row * plan.width.in * plan.inner + portion.first());
      begin_strip<T, kMode, kBatch>(
          plan, across, strip * kStrip, shared + row * pitch + packet, plan.packets, tap > 0,
          [&](int i) { return portion.fetch(input, ptx::advance(line, position, i)); });
    }
  }
  __syncthreads();

#pragma unroll 1
  for (int item = threadIdx.x; item < plan.row_strips * pitch; item += blockDim.x) {
    const auto [strips, packet] = plan.packets.divide(item);
    const auto [strip, column] = plan.columns.divide(strips);
    if (packet >= packets || column >= across.count) continue;
    const auto portion = portion_of(packet);
    T* to = ptx::advance(y, sizeof(T), column * plan.inner + portion.first());
    finish_strip<T, kMode>(
        plan, down, strip * kStrip, across.first + column, shared + column * plan.packets + packet,
        pitch, deep.divisor, [&](int row, const Packet<T>& result) {
          portion.store(result, ptx::advance(to, position * plan.width.out, row));
        });
  }
}

// Calls move(first, count, place) for each chunk of `rows` by `columns` positions. A thread has
// those at first + i, for each multiple i of 32 below kChunk and `count`. They lie in shared memory
// at place(i).
template <class Move>
__device__ void for_chunks(const Sliding& plan, const Sliding::Transfer& transfer, int rows,
                           int columns, int row_size, Move move) {
  const bool whole_rows = plan.column_tiles == 1;
  const int length = whole_rows ? rows * columns : columns;
  const int pitch = transfer.columns | 1;
  const int gap = whole_rows ? pitch - columns : 0;
#pragma unroll 1
  for (int chunk = threadIdx.x / 32; chunk < (whole_rows ? 1 : rows) * transfer.chunks;
       chunk += blockDim.x / 32) {
    const auto [row, part] = transfer.chunks.divide(chunk);
    const int first = part * kChunk + threadIdx.x % 32;
    move(row * row_size + first, length - first, [&](int i) {
      return row * pitch + first + i + gap * int(transfer.columns.quotient(first + i));
    });
  }
}

// A lane has `packets` consecutive planes. The cells are [plane, row, column], and so are x and
// then y behind them. Odd pitches spread the rows over the banks.
template <class T, Mode kMode>
__global__ void __launch_bounds__(kThreads, kResident<T, kMode>)
    sliding_first_kernel(const __grid_constant__ Input<T> input, T* y,
                         const __grid_constant__ Sliding plan) {
  uint4* const shared = shared_packets();
  uint4* staged = shared + plan.cells * Totals<T, kMode>::kPieces;
  const auto [band, column_tile] = plan.column_tiles.divide(blockIdx.x);
  const auto [packet_tile, row_tile] = plan.row_tiles.divide(band);
  const Reach down(plan.height, row_tile, plan.rows);
  const Reach across(plan.width, column_tile, plan.columns);
  // The last tile moves back so as to be full, and writes some planes a second time.
  const int planes = plan.packets * kLanes<T>;
  const int64_t plane = ::max(::min(packet_tile * planes, plan.outer - planes), 0);
  const T* x = input.x + (plane * plan.height.in + down.from) * plan.width.in + across.from;
  y += (plane * plan.height.out + down.first) * plan.width.out + across.first;
  const int pitch_in = plan.columns_in | 1, pitch = plan.columns | 1;
  input.wait();

  for_chunks(plan, plan.in, plan.packets * down.length, across.length, plan.width.in,
             [&](int first, int count, auto place) {
               constexpr int kBatch = sizeof(T) == 1 ? 64 : kChunk;
#pragma unroll
               for (int batch = 0; batch < kChunk; batch += kBatch) {
                 uint32_t lanes[kBatch / 32][kLanes<T>];
                 const T* from = ptx::advance(x, sizeof(T), first);
#pragma unroll
                 for (int lane = 0; lane < kLanes<T>; ++lane) {
                   const auto* bits = reinterpret_cast<const typename Packet<T>::Bits*>(
                       ptx::advance(from, plan.in.lanes[lane]));
#pragma unroll
                   for (int i = 0; i < kBatch; i += 32) {
                     if (batch + i < count) lanes[i / 32][lane] = bits[batch + i];
                   }
                 }
#pragma unroll
                 for (int i = 0; i < kBatch; i += 32) {
                   if (batch + i < count)
                     Packet<T>::join(lanes[i / 32]).store(staged + place(batch + i));
                 }
               }
             });
  __syncthreads();

#pragma unroll 1
  for (int item = threadIdx.x; item < plan.lines * plan.column_strips; item += blockDim.x) {
    const auto [strip, line] = plan.lines.divide(item);
    const uint4* from = staged + line * pitch_in;
    begin_strip<T, kMode, 2>(plan, across, strip * kStrip, shared + line * pitch, 1, false,
                             [&](int i) { return Packet<T>::load(from + i); });
  }
  __syncthreads();

#pragma unroll 1
  for (int item = threadIdx.x; item < plan.packets * plan.row_strips * plan.columns;
       item += blockDim.x) {
    const auto [strips, column] = plan.columns.divide(item);
    const auto [packet, strip] = plan.row_strips.divide(strips);
    uint4* to = staged + packet * plan.rows * pitch + column;
    finish_strip<T, kMode>(
        plan, down, strip * kStrip, across.first + column,
        shared + packet * plan.rows_in * pitch + column, pitch, 1,
        [&](int row, const Packet<T>& result) { result.store(to + row * pitch); });
  }
  __syncthreads();

  for_chunks(plan, plan.out, plan.packets * down.count, across.count, plan.width.out,
             [&](int first, int count, auto place) {
               Packet<T> results[kChunk / 32];
#pragma unroll
               for (int i = 0; i < kChunk; i += 32) {
                 if (i < count) results[i / 32] = Packet<T>::load(staged + place(i));
               }
               T* corner = ptx::advance(y, sizeof(T), first);
#pragma unroll
               for (int lane = 0; lane < kLanes<T>; ++lane) {
                 T* to = ptx::advance(corner, plan.out.lanes[lane]);
#pragma unroll
                 for (int i = 0; i < kChunk; i += 32) {
                   if (i < count) results[i / 32].put(lane, to + i);
                 }
               }
             });
}

template <class T, Mode kMode>
void launch(const Sliding& plan, const Geometry<T, kMode>& g, const Cuda& gpu) {
  const Input<T> input(g, plan.launch.blocks.x, Prefetch::Throughout);
  if (g.inner == 1) {
    cuda::launch<sliding_first_kernel<T, kMode>>(plan.launch, gpu, input, g.y, plan);
  } else if (g.grain(g.inner) == Grain::Packet) {
    cuda::launch<sliding_last_kernel<T, kMode, Grain::Packet>>(plan.launch, gpu, input, g.y, plan);
  } else {
    cuda::launch<sliding_last_kernel<T, kMode, Grain::Word>>(plan.launch, gpu, input, g.y, plan);
  }
}

}  // namespace opweld::pool::on_cuda
