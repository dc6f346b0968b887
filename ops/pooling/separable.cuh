// Any window, over channels first or over a few channels last. A block takes some lines, which are
// rows of y. It reduces each line's rows of x to one in shared memory, a packet at a time, and then
// reduces along that row. Where the block's part of x is contiguous, it is copied there first.
#pragma once

#include <cuda_pipeline.h>

#include <opweld/ops/pooling/input.cuh>

namespace opweld::pool::on_cuda {

// The rows of x that a line reduces, or that one thread's share of them starts with.
struct alignas(16) Rows {
  int64_t offset;  // in x, or in the copy
  int count, slices;
};

struct Separable {
  static constexpr int kAtOnce = 4;  // lines that a thread reduces along

  Side depth, height, width;
  Divisor rows, slices;  // of y
  Divisor inner;
  int all_lines;
  int row_step;
  int64_t slice_step;
  int columns;                       // of y in a tile
  Divisor tiles;                     // along a line
  Divisor outputs;                   // the elements of y in one line of a tile
  Divisor packets;                   // of x there
  int lines;                         // in a tile
  int groups;                        // how far apart a thread's lines are
  Divisor sharers;                   // of a line's rows
  int rows_at_once, groups_at_once;  // by the whole block
  bool aligned, staged;
  // Shared memory starts with the lines' totals. Then come these, counted in packets.
  int shares_at, rows_at, counts_at, copy_at, size;

  template <class T, Mode kMode>
  static int most_packets() {  // in a line of a tile
    return (Totals<T, kMode>::kPieces > 2 ? 64 : 256);
  }

  template <class T, Mode kMode>
  static bool takes(const Geometry<T, kMode>& g) {
    // Direct is better at whole packets of channels, and at a few huge windows.
    const bool huge = double(most_taps(g.height)) * most_taps(g.width) * g.inner > 8192 &&
                      g.lines() < kMultiprocessors;
    return !g.has_channel_packets() && (g.inner == 1 || g.width.out > 1) && !huge &&
           g.fits_ints() &&
           read_by(g.width, 1) * g.inner <= (most_packets<T, kMode>() - 1) * kLanes<T> &&
           std::max({g.width.in * g.inner, g.width.out * g.inner, g.lines()}) <= INT32_MAX / 4 &&
           g.windows() <= INT32_MAX * int64_t{4};
  }

  template <class T, Mode kMode>
  explicit Separable(const Geometry<T, kMode>& g)
      : depth(g.depth),
        height(g.height),
        width(g.width),
        rows(height.out),
        slices(depth.out),
        inner(g.inner),
        all_lines(g.lines()),
        row_step(g.row_step()),
        slice_step(g.slice_step()),
        columns(width.out),
        aligned(g.grain(g.width.in * g.inner) == Grain::Packet) {
    // A tile that starts inside a row may start inside a packet.
    const auto needed = [&] {
      return ceil_div(read_by(g.width, columns) * inner, kLanes<T>) + (columns < width.out);
    };
    const int most = most_packets<T, kMode>();
    for (int64_t cuts = needed() / most; needed() > most; cuts += 1 + cuts / 16) {
      columns = ceil_div(width.out, cuts);
    }
    tiles = ceil_div(width.out, columns);
    outputs = columns * inner;
    packets = needed();
    rows_at_once = kThreads / packets;
    groups_at_once = std::max(kThreads / outputs, 1);

    const int64_t all_bytes = g.size() * sizeof(T);
    const int64_t line_bytes = ceil_div(all_bytes, int64_t{all_lines} * tiles);
    const int kilobytes = all_bytes < 48 << 20 ? 14 : g.has_depth() ? 40 : 20;
    const int64_t target =
        std::clamp<int64_t>(all_bytes / (kMultiprocessors * 3), 4 << 10, kilobytes << 10);
    staged = tiles == 1 && !g.has_depth() && !g.skips_input() &&
             g.rows_under(1) * width.in * inner * sizeof(T) <= 30 << 10;
    lines = std::clamp<int64_t>(target / line_bytes, tiles > 1 ? kAtOnce : 1, kThreads);
    for (lay_out(g); size > kMostBytes / 16; lay_out(g)) {
      staged = staged && lines > 1;
      lines = std::max(lines * 3 / 4, 1);
    }
  }

  int64_t blocks() const { return int64_t{ceil_div(all_lines, lines)} * tiles; }

 private:
  template <class T, Mode kMode>
  void lay_out(const Geometry<T, kMode>& g) {
    // Whole rounds of the block, where there is more than one.
    const int round = kAtOnce * groups_at_once;
    if (lines > kAtOnce) lines -= lines % (lines > round ? round : kAtOnce);
    groups = ceil_div(lines, kAtOnce);
    const int64_t taps = std::min(most_taps(g.height), g.height.in);
    sharers = std::max<int64_t>(std::min<int64_t>({rows_at_once / lines, taps / (staged ? 8 : 3),
                                                   INT32_MAX / g.row_step()}),
                                1);
    row_step = g.row_step() * sharers;
    const int line_size = packets * Totals<T, kMode>::kPieces;
    shares_at = groups * kAtOnce * line_size;
    rows_at = shares_at + (sharers > 1 ? lines * sharers * line_size : 0);
    counts_at = rows_at + lines * sharers;
    copy_at = round_up(counts_at + ceil_div(lines, 4), 8);
    size = copy_at + (staged ? g.rows_under(lines) * width.in * inner / kLanes<T> + 11 : 0);
  }
};

// Starts to copy the packets that hold `count` elements from `first` on, and returns where in the
// copy the first will be. Lines of the cache keep their alignment, without which the copy is up to
// 15% slower.
template <class T>
__device__ int start_copy(uint4* to, const Input<T>& input, const T* first, int count) {
  const int head = misalignment<128>(first);
  const int begin = head / kLanes<T>, end = ceil_div(head + count, kLanes<T>);
  const T* line = first - head;
  const bool inside = input.holds(line) && input.holds(line + (end - 1) * kLanes<T>);
  const int own = threadIdx.x < begin ? threadIdx.x + kThreads : threadIdx.x;
  if (inside) {
#pragma unroll 1
    for (int i = own; i < end; i += kThreads) {
      __pipeline_memcpy_async(to + i, ptx::advance(line, 16, i), 16);
    }
  } else {
#pragma unroll 1
    for (int i = own; i < end; i += kThreads) {
      const T* from = ptx::advance(line, 16, i);
      if (input.holds(from)) {
        __pipeline_memcpy_async(to + i, from, 16);
      } else {
        input.load_near(from).store(to + i);
      }
    }
  }
  __pipeline_commit();
  return head;
}

// Reduces rows of the copy, the first of which starts at this byte.
template <bool kAligned, class T, Mode kMode>
__device__ void add_rows(Totals<T, kMode>& totals, const uint4* copy, int byte, int count,
                         int step) {
  const auto row = [&](int at) -> Packet<T> {
    const char* bytes = reinterpret_cast<const char*>(copy);
    if (kAligned) return Packet<T>::load(bytes + at);
    const char* low = bytes + (at & -16);
    return Straddling<T>{Packet<T>::load(low), Packet<T>::load(low + 16), at};
  };
  if (count % 2 != 0) {
    totals = row(byte);
    byte += step;
  }
#pragma unroll 1
  for (; count > 1; count -= 2, byte += 2 * step) {
    const Packet<T> first = row(byte), second = row(byte + step);
    totals += first;
    totals += second;
  }
}

template <class T, Mode kMode, bool kStaged>
__global__ void __launch_bounds__(kThreads)
    separable_kernel(const __grid_constant__ Input<T> input, T* y,
                     const __grid_constant__ Separable plan) {
  using Sums = Totals<T, kMode>;
  constexpr int kAtOnce = Separable::kAtOnce;
  uint4* const shared = shared_packets();
  auto* rows = reinterpret_cast<Rows*>(shared + plan.rows_at);
  auto* counts = reinterpret_cast<float*>(shared + plan.counts_at);
  const auto [band, tile] = plan.tiles.divide(blockIdx.x);
  const int first_line = band * plan.lines;
  const int lines = ::min(plan.lines, plan.all_lines - first_line);
  const int row_size = plan.width.in * plan.inner;
  int first_column = 0, columns = plan.columns, left = 0, length = row_size;
  int64_t origin = 0;
  if constexpr (kStaged) {
    const auto [plane, row] = plan.rows.divide(first_line);
    const auto [last_plane, last_row] = plan.rows.divide(first_line + lines - 1);
    const int top = plan.height.inside(plan.height.start(row));
    const int bottom =
        (last_plane - plane) * plan.height.in + plan.height.inside(plan.height.end(last_row));
    origin = (int64_t{plane} * plan.height.in + top) * row_size;
    input.wait();
    origin -= start_copy(shared + plan.copy_at, input, input.x + origin, (bottom - top) * row_size);
  } else {
    const Reach reach(plan.width, tile, plan.columns);
    first_column = reach.first, columns = reach.count;
    left = reach.from * plan.inner & -kLanes<T>;
    length = (reach.from + reach.length) * plan.inner - left;
  }

  if (threadIdx.x < lines * plan.sharers) {
    const auto [line, sharer] = plan.sharers.divide(threadIdx.x);
    const auto [plane, row] = plan.rows.divide(first_line + line);
    Span<int> deep{0, 1, 1};
    int64_t slice = plane;
    if constexpr (!kStaged) {
      const auto [image, index] = plan.slices.divide(plane);
      deep = plan.depth.span(index);
      slice = int64_t{image} * plan.depth.in + deep.first;
    }
    const Span<int> tall = plan.height.share(plan.height.span(row), sharer, plan.sharers);
    rows[threadIdx.x] = {(slice * plan.height.in + tall.first) * row_size + left - origin,
                         tall.taps, deep.taps};
    if (sharer == 0) counts[line] = float(deep.divisor) * tall.divisor;
  }
  if constexpr (kStaged) __pipeline_wait_prior(0);
  __syncthreads();
  if constexpr (!kStaged) input.wait();

  const auto [own, packet] = plan.packets.divide(threadIdx.x);
  const bool works = own < plan.rows_at_once && packet * kLanes<T> < length;
  const int line_size = plan.packets * Sums::kPieces;
  uint4* const place = shared + packet * Sums::kPieces;
  const auto reduce_down = [&]<bool kAligned> {
    uint4* to = place + (plan.sharers > 1 ? plan.shares_at : 0);
#pragma unroll 1
    for (int i = own; i < lines * plan.sharers; i += plan.rows_at_once) {
      const Rows these = rows[i];
      Sums totals;
      if constexpr (kStaged) {
        add_rows<kAligned>(totals, shared + plan.copy_at,
                           int(these.offset) * sizeof(T) + 16 * packet, these.count, plan.row_step);
      } else {
        const Portion<T, kAligned ? Grain::Packet : Grain::Element> portion(packet, plan.packets,
                                                                            length);
        const T* corner = ptx::advance(input.x + these.offset, 16, packet);
#pragma unroll 1
        for (int more = these.slices; more > 0;
             --more, corner = after_bytes(corner, plan.slice_step)) {
          add_taps<3>(totals, input, portion, corner, these.count, [&] { return plan.row_step; });
        }
      }
      totals.store(to + i * line_size, 1);
    }
  };
  if (works) {
    plan.aligned ? reduce_down.template operator()<true>()
                 : reduce_down.template operator()<false>();
  }
  __syncthreads();
  if (plan.sharers > 1) {
    if (works && own < lines) {
      Sums totals;
#pragma unroll 2
      for (int i = 0; i < plan.sharers; ++i) {
        totals += Sums::load(place + plan.shares_at + (own * plan.sharers + i) * line_size, 1);
      }
      totals.store(place + own * line_size, 1);
    }
    __syncthreads();
  }

  const auto* cells = reinterpret_cast<const typename Sums::Cell*>(shared);
  const int pitch = plan.packets * kLanes<T>;
  const int outputs = plan.width.out * plan.inner;
  T* const corner = y + int64_t{first_line} * outputs + first_column * plan.inner;
  const auto [first_group, first_output] = plan.outputs.divide(threadIdx.x);
  if (first_group >= ::min(plan.groups_at_once, plan.groups)) return;
#pragma unroll 1
  for (int output = first_output; output < columns * plan.inner; output += kThreads) {
    const auto [column, channel] = plan.inner.divide(output);
    const Span<int> wide = plan.width.span(first_column + column);
    const auto* first = cells + wide.first * plan.inner + channel - left;
    T* to = ptx::advance(corner, sizeof(T), output);
#pragma unroll 1
    for (int group = first_group; group < plan.groups; group += plan.groups_at_once) {
      const auto* tap = first + group * pitch;
      uint32_t totals[kAtOnce];
      for (uint32_t& total : totals) total = Sums::kNeutral;
#pragma unroll 1
      for (int more = wide.taps; more > 0; --more, tap += plan.width.dilation * plan.inner) {
#pragma unroll
        for (int i = 0; i < kAtOnce; ++i) {
          totals[i] = Sums::combine(totals[i], tap[i * plan.groups * pitch]);
        }
      }
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        const int line = group + i * plan.groups;
        if (line >= lines) break;
        Sums::put(ptx::advance(to, outputs * sizeof(T), line), totals[i],
                  counts[line] * wide.divisor);
      }
    }
  }
}

template <class T, Mode kMode>
void launch(const Separable& plan, const Geometry<T, kMode>& g, const Cuda& gpu) {
  const cuda::Launch shape{dim3(plan.blocks()), kThreads, size_t(plan.size) * 16};
  const Input<T> input(g, plan.blocks(), plan.staged ? Prefetch::FirstWave : Prefetch::Throughout);
  if (plan.staged) {
    cuda::launch<separable_kernel<T, kMode, true>>(shape, gpu, input, g.y, plan);
  } else {
    cuda::launch<separable_kernel<T, kMode, false>>(shape, gpu, input, g.y, plan);
  }
}

}  // namespace opweld::pool::on_cuda
