// Any window, over channels last. An item is one packet of y, and a thread reads its taps straight
// from x. Where items are few or windows large, `back` by `down` by `across` threads share each.
#pragma once

#include <opweld/ops/pooling/input.cuh>
#include <opweld/ops/pooling/parts.cuh>

namespace opweld::pool::on_cuda {

struct Direct {
  static constexpr int kMostThreads = 512;

  Side depth, height, width;
  Divisor packets, columns, rows, slices;  // of y
  int inner, items;
  int column_step, row_step;  // the bytes between one thread's taps
  int64_t slice_step;
  Divisor slots = kThreads;  // the items of a block
  Divisor back, down, across;
  int parts = 1;
  Divisor down_parts, across_parts;  // over all parts, which multiply one of the two
  bool small;                        // the windows are, and each has one thread

  template <class T, Mode kMode>
  static bool takes(const Geometry<T, kMode>& g) {
    return g.fits_ints() && g.windows() * g.packets() <= INT32_MAX - kMostThreads;
  }

  template <class T, Mode kMode>
  explicit Direct(const Geometry<T, kMode>& g)
      : depth(g.depth),
        height(g.height),
        width(g.width),
        packets(g.packets()),
        columns(width.out),
        rows(height.out),
        slices(depth.out),
        inner(g.inner),
        items(g.windows() * packets),
        column_step(g.column_step()),
        row_step(g.row_step()),
        slice_step(g.slice_step()) {
    const int64_t tall = std::min(most_taps(g.height), g.height.in);
    const int64_t wide = std::min(most_taps(g.width), g.width.in);
    const int64_t deep = std::min(most_taps(g.depth), g.depth.in);
    const int64_t taps = tall * wide;
    // Enough threads to fill the GPU, while each still has a few loads; and for a few waves of
    // blocks, while each has many.
    const int64_t wanted = std::max(std::min(kFullGpu / items, deep * taps / 2),
                                    std::min(4 * kFullGpu / items, deep * taps / 16));
    small = (taps < 10 && deep < 4) || (wanted < 2 && taps <= 27);
    if (small || wanted < 2) return;
    // A block reads at least this many packets of a position. From a large input that is whole
    // lines of the cache, or whole positions where those straddle the lines.
    const bool straddles = packets % 4 != 0 && packets <= 32;
    const int lined = inner % kLanes<T> != 0 ? kInterleaved
                      : straddles            ? int{packets}
                      : packets % 8 == 4     ? 4
                                             : 8;
    const bool few = items <= 64 && g.size() <= 1 << 19;
    const int least = std::min<int>(packets, g.size() > 1 << 21 ? lined : few ? 2 : 4);
    const int threads = wanted * least > kThreads ? kMostThreads : kThreads;
    int sharers = std::bit_floor(std::min<uint64_t>(wanted, threads / least));
    slots = threads / sharers;
    back = evenly(deep, std::max(sharers / ceil_div(8, int{packets}), 1));
    slice_step *= back;
    sharers /= back;
    // Neighbouring threads read neighbouring positions, if one is less than a line of the cache.
    const int least_across =
        std::min({ceil_div(8, int{packets}), int(std::bit_floor(unsigned(wide))), sharers});
    down = evenly(tall, std::min(sharers / least_across, INT32_MAX / row_step));
    across = evenly(wide, std::min(sharers / down, INT32_MAX / column_step));
    if (packets < slots && slots < 2 * packets) slots = packets;
    const int64_t row_steps = ceil_div(tall, down), column_steps = ceil_div(wide, across);
    const bool by_rows = row_steps > column_steps;
    parts = std::min<int64_t>(
        count_parts(g, blocks(), this->threads(), ceil_div(deep, back) * row_steps * column_steps),
        by_rows ? std::min<int64_t>(row_steps, INT32_MAX / row_step / down)
                : std::min<int64_t>(column_steps, INT32_MAX / column_step / across));
    down_parts = down * (by_rows ? parts : 1);
    across_parts = across * (by_rows ? 1 : parts);
    row_step *= down_parts;
    column_step *= across_parts;
  }

  int blocks() const { return ceil_div(items, int{slots}); }
  OPWELD_HD int sharers() const { return back * down * across; }
  OPWELD_HD unsigned threads() const { return slots * sharers(); }
};

// Leaves the totals of an item's sharers with the first.
template <class T, Mode kMode>
__device__ void combine_sharers(Totals<T, kMode>& totals, const Direct& plan, int sharer) {
  extern __shared__ uint4 shared[];
  constexpr int kRadix = 4;
  uint4* own = shared + threadIdx.x;
#pragma unroll 1
  for (int left = plan.sharers(); left > 1;) {
    const int kept = ceil_div(left, kRadix);
    if (sharer >= kept && sharer < left) totals.store(own, blockDim.x);
    __syncthreads();
#pragma unroll
    for (int i = 1; i < kRadix; ++i) {
      if (sharer < kept && sharer + i * kept < left) {
        totals += Totals<T, kMode>::load(own + i * kept * plan.slots, blockDim.x);
      }
    }
    left = kept;
  }
}

template <class T, Mode kMode, Grain kGrain, bool kSmall>
__global__ void __launch_bounds__(kSmall ? kThreads : Direct::kMostThreads, kSmall ? 4 : 2)
    direct_kernel(const __grid_constant__ Input<T> input, T* y, Partials partials,
                  const __grid_constant__ Direct plan) {
  const auto [sharer, slot] =
      kSmall ? Divisor::Result{0, int(threadIdx.x)} : plan.slots.divide(threadIdx.x);
  const int item = blockIdx.x * plan.slots + slot;
  const auto [window, packet] = plan.packets.divide(::min(item, plan.items - 1));
  const auto [line, column] = plan.columns.divide(window);
  const auto [plane, row] = plan.rows.divide(line);
  const auto [image, slice] = plan.slices.divide(plane);
  Span<int> deep = plan.depth.span(slice);
  Span<int> tall = plan.height.span(row);
  Span<int> wide = plan.width.span(column);
  if (!kSmall && plan.sharers() * plan.parts > 1) {
    const auto [rest, across] = plan.across.divide(sharer);
    const auto [back, down] = plan.down.divide(rest);
    deep = plan.depth.share(deep, back, plan.back);
    const int row_part = plan.down_parts != plan.down ? blockIdx.y : 0;
    tall = plan.height.share(tall, row_part * plan.down + down, plan.down_parts);
    wide =
        plan.width.share(wide, (blockIdx.y - row_part) * plan.across + across, plan.across_parts);
  }

  const Portion<T, kGrain> portion(packet, plan.packets, plan.inner);
  const int64_t top = (int64_t{image} * plan.depth.in + deep.first) * plan.height.in + tall.first;
  const T* corner = input.x + (top * plan.width.in + wide.first) * plan.inner + portion.first();
  const int next_row = plan.row_step - (wide.taps - 1U) * plan.column_step;
  input.wait();

  // As many loads as 64 registers hold.
  constexpr int kBatch = kGrain == Grain::Element ? 2
                         : kSmall ? std::array{9, 5, 0, 4}[Totals<T, kMode>::kPieces - 1]
                                  : 4;
  Totals<T, kMode> totals;
#pragma unroll 1
  for (int i = 0; i < deep.taps; ++i, corner = after_bytes(corner, plan.slice_step)) {
    int left = wide.taps;
    add_taps<kBatch>(totals, input, portion, corner, tall.taps * wide.taps, [&] {
      const bool last = left == 1;
      left = last ? wide.taps : left - 1;
      return last ? next_row : plan.column_step;
    });
  }
  if (!kSmall) combine_sharers(totals, plan, sharer);
  if (sharer != 0 || item >= plan.items) return;

  const int64_t element = int64_t{window} * plan.inner + portion.first();
  const float count = float(deep.divisor) * tall.divisor * wide.divisor;
  if (!kSmall && plan.parts > 1) {
#pragma unroll
    for (int i = 0; i < kLanes<T>; ++i) {
      if (portion.has(i)) partials.put(element + portion.offset(i), totals.cell(i), count);
    }
    return;
  }
  portion.store(totals.finish(count), y + element);
}

template <class T, Mode kMode>
void launch(const Direct& plan, const Geometry<T, kMode>& g, const Cuda& gpu) {
  const size_t bytes = plan.sharers() > 1 ? plan.threads() * sizeof(Totals<T, kMode>) : 0;
  const auto go = [&]<Grain kGrain, bool kSmall>() {
    cuda::launch<direct_kernel<T, kMode, kGrain, kSmall>>(
        {dim3(plan.blocks(), plan.parts), plan.threads(), bytes}, gpu,
        Input<T>(g, int64_t{plan.blocks()} * plan.parts, Prefetch::Throughout), g.y,
        Partials{gpu.scratch<uint32_t>(), plan.parts}, plan);
  };
  const Grain grain = g.grain(g.inner);
  if (grain != Grain::Packet) {
    constexpr Grain kFinest = sizeof(T) == 4 ? Grain::Word : Grain::Element;
    grain == Grain::Word ? go.template operator()<Grain::Word, false>()
                         : go.template operator()<kFinest, false>();
  } else if (plan.small) {
    go.template operator()<Grain::Packet, true>();
  } else {
    go.template operator()<Grain::Packet, false>();
  }
  combine_parts(g, plan.parts, gpu);
}

}  // namespace opweld::pool::on_cuda
