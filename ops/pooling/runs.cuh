// Channels-first windows that consist of long runs of x. Several threads share a window. They read
// aligned packets, and mask what belongs to its neighbours.
#pragma once

#include <opweld/ops/pooling/input.cuh>
#include <opweld/ops/pooling/parts.cuh>

namespace opweld::pool::on_cuda {

// `1 << shift` threads in each of `parts` blocks share a window.
struct Sharing {
  static constexpr int kBatch = 4;  // the loads that a thread has in flight

  int64_t windows;
  int shift = 0, parts = 1;

  template <class T, Mode kMode>
  Sharing(const Geometry<T, kMode>& g, int64_t packets, int loads = kBatch) : windows(g.windows()) {
    // Few loads a thread, since the memory then serves the blocks in turn. A small problem has
    // fewer still, but leaves room for the next kernel's blocks to start early.
    const auto each = [&] { return windows << shift < kFullGpu / 4 ? 1 : loads; };
    while (2 << shift <= kThreads && packets > each() << shift) ++shift;
    parts = count_parts(g, blocks(), kThreads, ceil_div(packets, kThreads));
  }

  int64_t blocks() const { return ceil_div(windows, kThreads >> shift); }
};

// Each window is one run, which starts where the last ended. Whole planes are such windows.
struct Runs : Sharing {
  int64_t length;

  template <class T, Mode kMode>
  static bool takes(const Geometry<T, kMode>& g) {
    return g.inner == 1 && g.is_partition() && g.sums_fit() && g.windows() <= INT32_MAX &&
           g.width.kernel >= (g.width.out == 1 ? 1 : 2 * kLanes<T>);
  }

  template <class T, Mode kMode>
  explicit Runs(const Geometry<T, kMode>& g)
      : Sharing(g, ceil_div(g.width.kernel, kLanes<T>) + (g.width.kernel % kLanes<T> != 0)),
        length(g.width.kernel) {}
};

// Any window whose rows are runs.
struct Patches : Sharing {
  Side depth, height, width;
  Divisor columns, rows, slices;  // of y
  Divisor packets;                // that a row of a window may touch
  Divisor tall;                   // the most rows of a window
  bool one_run;
  int row_step;
  int64_t slice_step;

  template <class T, Mode kMode>
  static bool takes(const Geometry<T, kMode>& g) {
    // Separable is quicker on short rows, unless there is one to a window or little to do.
    const int64_t wide = std::min(most_taps(g.width), g.width.in);
    const double packets = double(most_taps(g.depth)) * most_taps(g.height) * most_packets(g);
    const bool suits = wide >= (g.has_height() ? 48 : 2 * kLanes<T>) ||
                       (wide >= 4 && packets * g.windows() < 110'000);
    return g.inner == 1 && g.width.dilation == 1 && suits && g.fits_ints() &&
           g.windows() <= INT32_MAX && packets <= INT32_MAX / 2;
  }

  template <class T, Mode kMode>
  explicit Patches(const Geometry<T, kMode>& g)
      : Sharing(g, most_taps(g.depth) * most_taps(g.height) * most_packets(g),
                g.has_height() ? 16 : 8),
        depth(g.depth),
        height(g.height),
        width(g.width),
        columns(width.out),
        rows(height.out),
        slices(depth.out),
        packets(most_packets(g)),
        tall(most_taps(g.height)),
        one_run(most_taps(g.depth) * tall == 1),
        row_step(g.row_step()),
        slice_step(g.slice_step()) {}

 private:
  template <class T, Mode kMode>
  static int64_t most_packets(const Geometry<T, kMode>& g) {
    return ceil_div(std::min(most_taps(g.width), g.width.in) - 1, kLanes<T>) + 1;
  }
};

// Keeps the bytes from `from` up to `to`, which may lie outside the packet.
template <class T, Mode kMode>
__device__ void mask(Packet<T>& packet, int from, int to) {
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const auto from_byte = [&](int byte) {
      return __funnelshift_lc(0, ~0U, ::max(8 * byte - 32 * i, 0));
    };
    const uint32_t kept = from_byte(from) & ~from_byte(to);
    packet.words[i] = (packet.words[i] & kept) | (Totals<T, kMode>::kNeutral & ~kept);
  }
}

// Adds every `step`th packet of a run, from packet `own` on.
template <class T, Mode kMode>
__device__ void add_run(Totals<T, kMode>& totals, const Input<T>& input, const T* first,
                        int64_t length, int own, int step) {
  constexpr int kBatch = Sharing::kBatch;
  const int head = misalignment(first);
  const int tail = (head + length - 1) % uint64_t{kLanes<T>} + 1;
  const int64_t packets = length > 0 ? (head + length - tail) / kLanes<T> + 1 : 0;
  input.wait();

#pragma unroll 1
  for (int64_t at = own; at < packets; at += kBatch * step) {
    const int left = ::min(packets - at, int64_t{INT32_MAX});
    const T* from = first - head + at * kLanes<T>;
    Packet<T> batch[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      if (i * step < left) batch[i] = input.load_near(ptx::advance(from, 16 * step, i));
    }
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      if (i * step >= left) break;
      const int from = i == 0 && at == 0 ? head : 0;
      const int to = i * step + 1 == left ? tail : kLanes<T>;
      if (to - from != kLanes<T>) mask<T, kMode>(batch[i], from * sizeof(T), to * sizeof(T));
      totals += batch[i];
    }
  }
}

// These do the same for a window, and return its divisor.
template <class T, Mode kMode>
__device__ float add_share(Totals<T, kMode>& totals, const Input<T>& input, const Runs& runs,
                           int64_t window, int own, int step) {
  add_run(totals, input, input.x + window * runs.length, window < runs.windows ? runs.length : 0,
          own, step);
  return runs.length;
}

template <class T, Mode kMode>
__device__ float add_share(Totals<T, kMode>& totals, const Input<T>& input, const Patches& plan,
                           int64_t window, int own, int step) {
  constexpr int kBatch = Patches::kBatch;
  const auto [line, column] = plan.columns.divide(::min(window, plan.windows - 1));
  const auto [plane, row] = plan.rows.divide(line);
  const auto [image, slice] = plan.slices.divide(plane);
  const Span<int> deep = plan.depth.span(slice);
  const Span<int> tall = plan.height.span(row);
  const Span<int> wide = plan.width.span(column);
  const int64_t top = (int64_t{image} * plan.depth.in + deep.first) * plan.height.in + tall.first;
  const T* corner = input.x + top * plan.width.in + wide.first;
  const float divisor = float(deep.divisor) * tall.divisor * wide.divisor;
  if (plan.one_run) {
    add_run(totals, input, corner, deep.taps * tall.taps * wide.taps, own, step);
    return divisor;
  }
  const int count = deep.taps * plan.tall * plan.packets;
  input.wait();

#pragma unroll 1
  for (int at = own; at < count; at += kBatch * step) {
    Packet<T> batch[kBatch];
    int from[kBatch], to[kBatch];  // in elements of the packet
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const auto [run, packet] = plan.packets.divide(at + i * step);
      const auto [slice, row] = plan.tall.divide(run);
      const T* first = ptx::advance(
          after_bytes(corner, uint64_t(plan.slice_step) * unsigned(slice)), plan.row_step, row);
      from[i] = misalignment(first) - packet * kLanes<T>;
      to[i] = slice < deep.taps && row < tall.taps ? from[i] + wide.taps : 0;
      if (to[i] > 0) batch[i] = input.load_near(ptx::advance(first, -int{sizeof(T)}, from[i]));
    }
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      if (to[i] <= 0) continue;
      if (from[i] > 0 || to[i] < kLanes<T>) {
        mask<T, kMode>(batch[i], ::max(from[i], 0) * sizeof(T),
                       ::min(to[i], kLanes<T>) * sizeof(T));
      }
      totals += batch[i];
    }
  }
  return divisor;
}

template <class T, Mode kMode, class Plan>
__global__ void __launch_bounds__(kThreads)
    runs_kernel(const __grid_constant__ Input<T> input, T* y, Partials partials,
                const __grid_constant__ Plan plan) {
  using Sums = Totals<T, kMode>;
  __shared__ uint32_t of_warps[kThreads / 32];
  const int lanes = 1 << plan.shift;
  const int lane = threadIdx.x & (lanes - 1);
  const int64_t window = (int64_t{blockIdx.x} * kThreads + threadIdx.x) >> plan.shift;
  Sums totals;
  const float count =
      add_share(totals, input, plan, window, blockIdx.y * lanes + lane, plan.parts * lanes);

  uint32_t total = combine_lanes<T, kMode>(totals.fold(), ::min(lanes, 32));
  if (lanes > 32) {
    if (lane % 32 == 0) of_warps[threadIdx.x / 32] = total;
    __syncthreads();
    const int warps = lanes / 32;
    total =
        combine_lanes<T, kMode>(of_warps[(threadIdx.x - lane) / 32 + (lane & (warps - 1))], warps);
  }
  if (lane != 0 || window >= plan.windows) return;
  if (plan.parts == 1) {
    Sums::put(y + window, total, count);
  } else {
    partials.put(window, total, count);
  }
}

template <class T, Mode kMode, std::derived_from<Sharing> Plan>
void launch(const Plan& plan, const Geometry<T, kMode>& g, const Cuda& gpu) {
  cuda::launch<runs_kernel<T, kMode, Plan>>(
      {dim3(plan.blocks(), plan.parts), kThreads}, gpu,
      Input<T>(g, plan.blocks() * plan.parts, Prefetch::Throughout), g.y,
      Partials{gpu.scratch<uint32_t>(), plan.parts}, plan);
  combine_parts(g, plan.parts, gpu);
}

}  // namespace opweld::pool::on_cuda
