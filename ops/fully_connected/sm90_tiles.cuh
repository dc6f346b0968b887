// What the wgmma kernels share: a block computes a tile of y, or its share of the tile's sums.
//
// The weight is wgmma's first operand, so a tile has 128 columns and as few rows as the problem
// needs. One warp asks the copy engine for the operands, step by step along the sum, and two groups
// of four warps multiply them. A `Feed` says how. The sums then go through shared memory, where the
// blocks of a cluster add theirs in a fixed order.
//
// A feed has the tile's kRows, a step's kDepth and kStageBytes, and how many blocks are kResident
// on a multiprocessor. `request` and `prefetch` ask for a step, `multiply` works through a block's
// steps, and `column` says where a thread's sums belong. Only a feed whose columns are kPermuted
// may have its operands swapped.
#pragma once

#include <opweld/ops/fully_connected/sm90_sums.cuh>
#include <opweld/ops/fully_connected/wgmma.cuh>
#include <opweld/ops/launch.cuh>

namespace opweld::fc::tiles {

constexpr int kThreads = kWorkers + 32;

struct Schedule {
  int row_tiles, column_tiles;
  int steps, steps_each;  // of the whole sum, and of a block
  int rows_each;          // of y, that a block finishes
  int stages;
  int ahead;  // steps that are prefetched
  int inbox;  // its offset in shared memory
  // Whether the operands have changed places, so that a tile's rows are columns of y.
  bool swapped;
};

// A block's work: its tile's first row and column, and its steps.
struct Share {
  int row, column, begin, end;
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

// Tiles are numbered in bands of rows, so that those which run together share their operands.
__device__ inline Share share_of(const Schedule& schedule, int rows) {
  constexpr unsigned kBand = 8;
  const unsigned tile = __clusterIdx().x, per_band = kBand * schedule.column_tiles;
  const unsigned top = tile / per_band * kBand, within = tile % per_band;
  const unsigned height = ::min(kBand, schedule.row_tiles - top);
  const int begin = __clusterRelativeBlockRank() * schedule.steps_each;
  return {static_cast<int>(top + within % height) * rows,
          static_cast<int>(within / height) * kColumns, begin,
          ::min(begin + schedule.steps_each, schedule.steps)};
}

// While the earlier kernel ends. Later blocks do not start that soon.
template <class Feed>
__device__ void prefetch_steps(const Feed& feed, const Share& share, int ahead) {
  feed.prefetch_maps();
  if (blockIdx.x >= kFirstBlocks) return;
#pragma unroll 1
  for (int step = share.begin; step < ::min(share.begin + ahead, share.end); ++step) {
    feed.prefetch(share, step);
  }
}

template <class Feed>
__device__ void request_steps(const Feed& feed, Ring ring, const Share& share) {
#pragma unroll 1
  for (int step = share.begin; step < share.end; ++step, ring.advance()) {
    ring.wait_until_empty();
    feed.request(ring.stage(), share, step, ring.full());
  }
  // Not sooner, so that the next kernel's prefetches use the memory's idle time between the two.
  ptx::let_next_kernel_start();
}

template <class Feed>
__device__ void store_sums(const float (&mine)[Feed::kRows / 2], const Sums<Feed::kPermuted>& sums,
                           bool swapped) {
  const auto store = [&](auto place, int apart) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      float* first = place(threadIdx.x % 4 * 2 + i % 2, Feed::column(i / 2));
#pragma unroll
      for (int j = 0; j < Feed::kRows / 8; ++j) first[8 * j * apart] = mine[4 * j + i];
    }
  };
  if (swapped) {
    store([&](int row, int column) { return &sums.at(column, row); }, 1);
  } else {
    store([&](int row, int column) { return &sums.at(row, column); }, kColumns + kPad);
  }
}

#endif

template <class Feed, class T>
__global__ void __launch_bounds__(kThreads, Feed::kResident)
    tile(const __grid_constant__ Feed feed, const __grid_constant__ Problem<T> p,
         const Schedule schedule) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ __align__(1024) std::byte memory[];
  __shared__ Barriers barriers;
  __shared__ ptx::Barrier inbox;
  __shared__ float bias[kColumns];
  const Share share = share_of(schedule, Feed::kRows);
  Ring ring(memory, Feed::kStageBytes, schedule.stages, barriers);
  const bool swapped = Feed::kPermuted && schedule.swapped;
  const int top = swapped ? share.column : share.row;
  const Sums<Feed::kPermuted> sums{
      .values = reinterpret_cast<float*>(memory),
      .inbox = reinterpret_cast<float*>(memory + schedule.inbox),
      .top = top,
      .left = swapped ? share.row : share.column,
      .height = ::min(swapped ? kColumns : Feed::kRows, static_cast<int>(p.m) - top),
      .width = swapped ? Feed::kRows : kColumns,
      .share = schedule.rows_each};
  const bool shares = sums.others() > 0;

  if (threadIdx.x < schedule.stages) {
    barriers.full[threadIdx.x].initialise(1);
    barriers.empty[threadIdx.x].initialise(kWorkers);
    if (threadIdx.x == 0) inbox.initialise(1), sums.expect(inbox);
    ptx::fence_before_copies();
  }
  if (threadIdx.x == kWorkers) prefetch_steps(feed, share, schedule.ahead);
  const bool biased =
      p.bias != nullptr && threadIdx.x < sums.width && sums.left + threadIdx.x < p.n;
  if (biased) ptx::prefetch_to_l2(p.bias + sums.left + threadIdx.x);
  __syncthreads();
  if (shares) ptx::announce_barriers();
  ptx::wait_for_earlier_kernel();

  // The shuffle tells the compiler that whole warps take each branch.
  if (__shfl_sync(~0U, threadIdx.x / 32, 0) == kWorkers / 32) {
    if (threadIdx.x == kWorkers) request_steps(feed, ring, share);
    __syncwarp();
    if (!shares) return;
    ptx::wait_for_cluster();
    ptx::arrive_in_cluster();
  } else {
    if (threadIdx.x < kColumns)
      bias[threadIdx.x] = biased ? float{p.bias[sums.left + threadIdx.x]} : 0;
    float mine[Feed::kRows / 2] = {};
    feed.multiply(ring, share.end - share.begin, mine);
    ptx::sync_some<kWorkers>();  // The sums take the place of the stages.
    store_sums<Feed>(mine, sums, swapped);
    if (shares) {
      ptx::fence_before_copies();
      ptx::wait_for_cluster();
    }
    ptx::sync_some<kWorkers>();
    if (threadIdx.x % 32 == 0 && threadIdx.x / 32 < sums.others()) {
      sums.send(threadIdx.x / 32, inbox);
    }
    __syncwarp();
    if (p.n % 4 == 0 && reinterpret_cast<uintptr_t>(p.y) % (4 * sizeof(T)) == 0) {
      sums.template finish<true>(p, bias, inbox);
    } else {
      sums.template finish<false>(p, bias, inbox);
    }
    __syncwarp();
  }
  if (shares) ptx::wait_for_cluster();  // The copy engine may still be reading this block's sums.
#endif
}

template <class Feed, class T>
void launch(const Feed& feed, const Problem<T>& p, bool swapped, Tiling tiling, const Cuda& gpu) {
  constexpr auto kKernel = tile<Feed, T>;
  cuda::allow_shared_bytes<kKernel>(kWholeSharedBytes);
  const int steps = static_cast<int>(ceil_div(p.k, Feed::kDepth));
  const int height = static_cast<int>(std::min<int64_t>(swapped ? kColumns : Feed::kRows, p.m));
  const int rows_each = static_cast<int>(ceil_div(height, tiling.blocks));
  const int row_bytes = ((swapped ? Feed::kRows : kColumns) + kPad) * sizeof(float);
  const int inbox_bytes = (tiling.blocks - 1) * rows_each * row_bytes;
  const int stages =
      std::min((tiling.shared_bytes - inbox_bytes) / Feed::kStageBytes, tiling.most_stages);
  const int column_tiles = static_cast<int>(ceil_div(swapped ? p.m : p.n, kColumns));
  const Schedule schedule{.row_tiles = static_cast<int>(ceil_div(swapped ? p.n : p.m, Feed::kRows)),
                          .column_tiles = column_tiles,
                          .steps = steps,
                          .steps_each = static_cast<int>(ceil_div(steps, tiling.blocks)),
                          .rows_each = rows_each,
                          .stages = stages,
                          .ahead = steps_ahead(int64_t{column_tiles} * tiling.blocks),
                          .inbox = stages * Feed::kStageBytes,
                          .swapped = swapped};
  const size_t bytes = tiling.shared_bytes;
  const unsigned blocks = tiling.blocks, all = schedule.row_tiles * schedule.column_tiles * blocks;
  cuda::launch<kKernel>({all, kThreads, bytes, blocks == 1 ? 0 : blocks}, gpu, feed, p, schedule);
}

}  // namespace opweld::fc::tiles
