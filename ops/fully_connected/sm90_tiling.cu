#include <algorithm>
#include <opweld/ops/fully_connected/sm90_times.cuh>
#include <opweld/ops/launch.cuh>

namespace opweld::fc {
namespace {

// Never launched. The runtime is asked about it.
__global__ void probe([[maybe_unused]] int* out) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  __shared__ volatile int mark;
  *out = mark;
#endif
}

struct Costs {
  int depth;  // of a step
  float least_step, step, step_per_row;
  float tile, tile_per_row;
  float exchange, exchange_per_row;
  float not_hidden;  // of a block's ends, beside a second block
  int most_paired_rows;
  bool waits_for_loads;  // and not only for its own instructions
};

template <int... kRows>
tiles::Tiling fastest(const Shape& s, const Costs& costs, tiles::Heights<kRows...> /*heights*/) {
  // From this height on, an inbox leaves no room for a second block.
  constexpr int kTallRows = 64;
  const int64_t all_steps = ceil_div(s.k, costs.depth), across = ceil_div(s.n, tiles::kColumns);
  tiles::Tiling best{.time = kNever};
  for (int blocks = 1; blocks <= kMostBlocks; ++blocks) {
    const int64_t steps = ceil_div(all_steps, blocks), resident = resident_clusters(blocks);
    if (steps * (blocks - 1) >= all_steps || resident == 0) continue;
    for (const int rows : {kRows...}) {
      // Every row of tiles reads all the weights.
      if (rows < kTallRows && s.m > 8 * rows) continue;
      const int64_t down = ceil_div(s.m, rows), waves = ceil_div(down * across, resident);
      const bool tall = rows >= kTallRows;
      const bool roomy = rows > costs.most_paired_rows || (tall && blocks > 1) ||
                         (waves == 1 && (tall || !costs.waits_for_loads));
      const float step = std::max(costs.least_step, costs.step + costs.step_per_row * rows);
      const float exchange = costs.exchange + costs.exchange_per_row * rows * (blocks - 1) / blocks;
      const float ends =
          costs.tile + costs.tile_per_row * rows / blocks + (blocks > 1 ? exchange : 0);
      float time = real(waves) * real(steps) * step;
      if (costs.waits_for_loads) {
        const float lines = real(all_steps * across) * real(down * tiles::kColumns + s.m);
        time = 0.45F + slowest(time, cache_time(0.92F * lines), 1.05F * memory_time(s));
      }
      time += real(waves) * ends * (waves > 1 && !roomy ? costs.not_hidden : 1);
      if (time >= best.time) continue;
      best = {rows, blocks, roomy ? kWholeSharedBytes : kHalfSharedBytes, tiles::kMostStages, time};
    }
  }
  return best;
}

// One row of low tiles only streams the weights. That is fastest with about 7 MB on their way, and
// with room for all the blocks of the next kernel.
tiles::Tiling streaming(const Shape& s) {
  constexpr int kEnoughBlocks = 78, kLongSum = 32;
  const int64_t across = ceil_div(s.n, tiles::kColumns), steps = ceil_div(s.k, 64);
  const int multiprocessors = cuda::multiprocessors();
  int blocks = most_blocks(across, steps);
  while (across * (blocks - 1) >= kEnoughBlocks && steps >= 5 * blocks) --blocks;
  if (blocks == 1 && across < kEnoughBlocks) blocks = most_blocks(across, steps / 5, 2);
  while (ceil_div(steps, blocks) * (blocks - 1) >= steps) --blocks;
  const int64_t all = across * blocks;
  tiles::Tiling tiling{s.m <= 16 ? 16 : 32, blocks, kHalfSharedBytes, 5, memory_time(s)};
  if (steps >= kLongSum * blocks) {
    if (4 * all > 3 * multiprocessors) tiling.most_stages = 4;
  } else if (across > multiprocessors && 2 * across <= 3 * multiprocessors) {
    tiling.shared_bytes = 60 << 10;  // three blocks to a multiprocessor
  }
  return tiling;
}

}  // namespace

// wgmma is compiled only for sm_90a, which the runtime does not tell from sm_90.
bool has_hopper_kernels() {
  return cuda::per_device([](int /*device*/) {
           cudaFuncAttributes attributes{};
           cuda::check(cudaFuncGetAttributes(&attributes, probe));
           return attributes.sharedSizeBytes > 0 ? 1 : 0;
         }) != 0;
}

int resident_clusters(int blocks) {
  const auto ask = [size = static_cast<unsigned>(blocks)](int /*device*/) {
    cuda::allow_shared_bytes<probe>(kWholeSharedBytes);
    return cuda::resident_clusters(probe, {size, 32, kWholeSharedBytes, size});
  };
  return blocks == 1 ? cuda::multiprocessors() : cuda::per_device<kMostBlocks>(ask, blocks - 1);
}

int most_blocks(int64_t clusters, int64_t parts, int per_multiprocessor) {
  auto blocks = static_cast<int>(std::clamp<int64_t>(parts, 1, kMostBlocks));
  while (blocks > 1 && int64_t{per_multiprocessor} * resident_clusters(blocks) < clusters) --blocks;
  return blocks;
}

float ideal_time(const Shape& shape) {
  return slowest(real(shape.m * shape.n) * real(shape.k) / 3.9e8F, memory_time(shape));
}

namespace tiles {

Tiling direct_tiling(const Shape& shape) {
  if (shape.m <= 32 && shape.n > 1024) return streaming(shape);
  constexpr Costs kCosts{64, 0.246F, 0.028F, 0.0027F, 0.6F, 0.009F, 0.36F, 0.035F, 0.6F, 128, true};
  return fastest(shape, kCosts, kDirectHeights);
}

Tiling gathered_tiling(const Shape& shape) {
  constexpr Costs kCosts{
      64, 0.3F, 0.25F, 0.0016F, 0.43F, 0.008F, 0.4F, 0.012F, 0.6F, kMostPairedGathered, false};
  return fastest(shape, kCosts, kGatheredHeights);
}

Tiling split_tiling(const Shape& shape) {
  // Few rows wait for the memory, which many short blocks keep busy to the end.
  if (shape.m <= 16 && shape.k >= 2048 && shape.n > int64_t{kColumns} * cuda::multiprocessors() &&
      resident_clusters(4) > 0) {
    return {16, 4, kHalfSharedBytes, 5};
  }
  constexpr Costs kCosts{32,    0.56F,   0.223F, 0.0046F,          0.76F, 0.0113F,
                         0.58F, 0.0257F, 0.6F,   kMostPairedSplit, false};
  return fastest(shape, kCosts, kSplitHeights);
}

Pairing persistent_pairing(const Shape& shape) {
  const int64_t units = ceil_div(shape.m, kUnit), columns = ceil_div(shape.n, kColumns);
  const int resident = resident_clusters(2);
  const float steps = real(ceil_div(shape.k, 64));
  Pairing best{.time = kNever};
  for (int most = kMostRows; most >= kLeastRows && resident > 0; most -= kUnit) {
    for (const bool shares_x : {true, false}) {
      const int64_t down = ceil_div(shape.m, shares_x ? most : 2 * most);
      const int64_t across = shares_x ? ceil_div(columns, 2) : columns;
      const int64_t row_tiles = shares_x ? down : 2 * down;
      if (units / row_tiles * kUnit < kLeastRows || down * across > 1 << 30) continue;
      const auto rows = static_cast<int>(ceil_div(units, row_tiles)) * kUnit;
      const float rounds = real(ceil_div(down * across, resident));
      const int lines = shares_x ? 2 * kColumns + rows : kColumns + 2 * rows;
      const float time =
          2.2F + rounds * 0.0045F * rows +
          slowest(rounds * steps * std::max(0.2F, 0.0021F * rows),
                  cache_time(1.06F * steps * real(down * across) * lines), memory_time(shape));
      if (time >= best.time) continue;
      best = {shares_x, static_cast<int>(down), static_cast<int>(across), rows, time};
    }
  }
  return best;
}

}  // namespace tiles
}  // namespace opweld::fc
