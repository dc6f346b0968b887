// Large products of halves. A block stays on its multiprocessor and takes one tile after another,
// so that a tile is loaded and the one before it is stored while the tensor cores work.
//
// One warp asks the copy engine for the operands, two groups of four warps multiply and activate,
// and three warps store. Blocks come in pairs on neighbouring tiles, and each loads half of the
// operand that they share, for both. The tiles' height is chosen for each call, so that the last
// round of tiles is nearly full.
#include <opweld/ops/fully_connected/activate.cuh>
#include <opweld/ops/fully_connected/sm90_boxes.cuh>
#include <opweld/ops/launch.cuh>

namespace opweld::fc {
namespace {

using tiles::Boxes, tiles::Ring;
using tiles::kColumns, tiles::kLeastRows, tiles::kMostRows, tiles::kUnit, tiles::kWorkers;

constexpr int kStorers = 96;  // threads
constexpr int kThreads = kWorkers + 32 + kStorers;
constexpr int kSharedBytes = 226 << 10;

// Finished rows on their way to y, in chunks of 16 bytes.
struct Piece {
  static constexpr int kRows = 32, kChunks = kColumns / 8;
  uint4 chunks[kRows][kChunks];

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  __device__ uint4& at(int row, int chunk) { return chunks[row][chunk ^ (row % 8)]; }
#endif
};

struct Tile {
  int top, height, left;
};

struct Plan : tiles::Pairing {
  int band;  // rows of pairs that are walked together, to share their operands in the cache
  int units, taller;  // a tile's height, and how many rows of tiles have one more
  int steps;
  int stage_bytes, stages, pieces;

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  __device__ Tile tile(unsigned pair) const {
    const unsigned first = pair / (band * across) * band, within = pair - first * across;
    const unsigned height = ::min(band, down - first), rank = __clusterRelativeBlockRank();
    const int i = first + within % height, j = within / height;
    const int row = shares_x ? i : 2 * i + rank, column = shares_x ? 2 * j + rank : j;
    return {kUnit * (row * units + ::min(row, taller)), kUnit * (units + (row < taller)),
            column * kColumns};
  }

  // Where, in a tile, the box of x starts that this block asks for.
  __device__ int own_row() const { return shares_x ? rows / 2 * __clusterRelativeBlockRank() : 0; }

  template <class Visit>
  __device__ void for_each_tile(Visit visit) const {
#pragma unroll 1
    for (int pair = blockIdx.x / 2; pair < down * across; pair += gridDim.x / 2) visit(tile(pair));
  }
#endif
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

// To the same place, and on the same barrier, in both blocks.
__device__ void copy_box_to_pair(void* to, const void* map, int3 corner,
                                 const ptx::Barrier& barrier) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::"
      "cluster [%0], [%1, {%2, %3, %4}], [%5], %6;" ::"r"(ptx::shared_address(to)),
      "l"(map), "r"(corner.x), "r"(corner.y), "r"(corner.z), "r"(barrier.address()),
      "h"(uint16_t{3})
      : "memory");
}

// One arrival for the warp, in each block.
__device__ void arrive_in_pair(const ptx::Barrier& barrier) {
  if (threadIdx.x % 32 >= 2) return;
  asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(
                   ptx::address_in(threadIdx.x % 32, barrier.address()))
               : "memory");
}

// Four 8 x 8 matrices of halves, transposed. Each lane names one row of one of them.
__device__ void store_turned(uint4& row, uint4 words) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(
                   ptx::shared_address(&row)),
               "r"(words.x), "r"(words.y), "r"(words.z), "r"(words.w)
               : "memory");
}

// While the earlier kernel ends.
template <class T, bool kTransposed>
__device__ void prefetch(const Boxes<T, kTransposed>& boxes, const Plan& plan) {
  constexpr int kAhead = 4;
  const Tile tile = plan.tile(blockIdx.x / 2);
  boxes.prefetch_maps();
#pragma unroll 1
  for (int step = 0; step < ::min(kAhead, plan.steps); ++step) {
    if (tile.top == 0) boxes.prefetch_weights(tile.left, step);
    if (tile.left <= kColumns) boxes.prefetch_x(tile.top + plan.own_row(), step);
  }
}

template <class T, bool kTransposed>
__device__ void request(const Boxes<T, kTransposed>& boxes, const Plan& plan, Ring ring) {
  const int rank = __clusterRelativeBlockRank(), row = plan.own_row();
  plan.for_each_tile([&](const Tile& tile) {
#pragma unroll 1
    for (int step = 0; step < plan.steps; ++step, ring.advance()) {
      ring.wait_until_empty();
      ring.full().expect_as_warp(plan.stage_bytes);
      if (plan.shares_x) {
        boxes.request_weights(ring.stage(), tile.left, step, ring.full());
        copy_box_to_pair(ring.stage() + tiles::stage_bytes(row), &boxes.x,
                         boxes.x_corner(tile.top + row, step), ring.full());
      } else {
        copy_box_to_pair(ring.stage() + rank * tiles::kBoxBytes, &boxes.weight,
                         boxes.weight_corner(tile.left, step, rank), ring.full());
        boxes.request_x(ring.stage(), tile.top, step, ring.full());
      }
    }
  });
  ptx::let_next_kernel_start();
  // The block must stay until the other one's last arrivals have come.
  for (int i = 0; i < plan.stages; ++i, ring.advance()) ring.wait_until_empty();
}

template <class T, bool kTransposed, int kRows>
__device__ __forceinline__ void multiply(Ring& ring, int steps, int group,
                                         float (&all)[kMostRows / 2]) {
  auto& sums = reinterpret_cast<float (&)[kRows / 2]>(all);
  for (float& sum : sums) sum = 0;
  wgmma::pin(sums);
  __builtin_assume(steps > 0);
#pragma unroll 1
  for (int step = 0; step < steps; ++step) {
    Boxes<T, kTransposed>::start_products(ring, group, sums);
    // The other group keeps the tensor cores busy, and the stage is free a step sooner.
    wgmma::wait<0>();
    ring.advance();
    arrive_in_pair(ring.previous_empty());
  }
  wgmma::pin(sums);
}

// A product's height is part of its instruction, so there is a loop for each.
template <class T, bool kTransposed, int kLow = kLeastRows, int kHigh = kMostRows>
__device__ __forceinline__ void multiply_rows(int rows, Ring& ring, int steps, int group,
                                              float (&sums)[kMostRows / 2]) {
  constexpr int kMiddle = (kLow + kHigh) / (2 * kUnit) * kUnit;
  if constexpr (kLow == kHigh) {
    multiply<T, kTransposed, kLow>(ring, steps, group, sums);
  } else if (rows <= kMiddle) {
    multiply_rows<T, kTransposed, kLow, kMiddle>(rows, ring, steps, group, sums);
  } else {
    multiply_rows<T, kTransposed, kMiddle + kUnit, kHigh>(rows, ring, steps, group, sums);
  }
}

template <class T, bool kTransposed>
__device__ void work(const Plan& plan, const Problem<T>& p, Ring stages, Ring pieces) {
  const int warp = __shfl_sync(~0U, threadIdx.x / 32, 0), lane = threadIdx.x % 32;
  plan.for_each_tile([&](const Tile& tile) {
    T offsets[2];
    for (int half = 0; half < 2; ++half) {
      const int column = tile.left + Boxes<T, kTransposed>::column(half);
      offsets[half] = p.bias != nullptr && column < p.n ? p.bias[column] : T{0};
    }
    float sums[kMostRows / 2];  // those below the tile are never set
    multiply_rows<T, kTransposed>(__shfl_sync(~0U, tile.height, 0), stages, plan.steps, warp / 4,
                                  sums);
    const float bias[4] = {offsets[0], offsets[0], offsets[1], offsets[1]};
#pragma unroll
    for (int row = 0; row < kMostRows; row += Piece::kRows) {
      if (row >= tile.height) break;
      float v[Piece::kRows / 8][4];
#pragma unroll
      for (int i = 0; i < Piece::kRows / 2; ++i) v[i / 4][i % 4] = sums[row / 2 + i];
      add_and_activate<T>(v, bias, p.activation);
      pieces.wait_until_empty();
      auto& piece = *reinterpret_cast<Piece*>(pieces.stage());
#pragma unroll
      for (int j = 0; j < Piece::kRows / 8; j += 2) {
        const auto word = [&](int i) {
          const float* two = &v[j + i / 2][i % 2 * 2];
          return ptx::pack<T>(two[0], two[1]);
        };
        store_turned(piece.at(8 * j + lane / 16 * 8 + lane % 8, 2 * warp + lane / 8 % 2),
                     {word(0), word(1), word(2), word(3)});
      }
      pieces.full().arrive();
      pieces.advance();
    }
  });
}

// In words of whatever size y's rows are aligned to.
template <class Word>
__device__ void store(const Plan& plan, void* y, int m, int n, Ring pieces) {
  constexpr int kEach = sizeof(Word) / 2, kWords = kColumns / kEach;
  constexpr int kLanes = kWords < 32 ? kWords : 32, kApart = kStorers / kLanes;
  constexpr int kDown = ceil_div(Piece::kRows, kApart), kAcross = kWords / kLanes;
  const int first = threadIdx.x % kStorers / kLanes, column = threadIdx.x % kLanes * kEach;
  plan.for_each_tile([&](const Tile& tile) {
    const int room = n - tile.left - column;
#pragma unroll 1
    for (int top = tile.top; top < tile.top + tile.height; top += Piece::kRows) {
      const int rows = ::min(::min(tile.top + tile.height, m) - top, Piece::kRows);
      auto& piece = *reinterpret_cast<Piece*>(pieces.stage());
      Word words[kDown][kAcross];
      pieces.wait_until_full();
#pragma unroll
      for (int i = 0; i < kDown * kAcross; ++i) {
        const int row = ::min(first + i / kAcross * kApart, Piece::kRows - 1);
        const uint4& chunk = piece.at(row, column / 8 + i % kAcross * kLanes * kEach / 8);
        words[i / kAcross][i % kAcross] = reinterpret_cast<const Word*>(&chunk)[column % 8 / kEach];
      }
      pieces.advance();
      pieces.release_previous();
      auto* to = static_cast<uint16_t*>(y) + int64_t{top + first} * n + tile.left + column;
#pragma unroll
      for (int i = 0; i < kDown; ++i, to += int64_t{kApart} * n) {
#pragma unroll
        for (int j = 0; j < kAcross; ++j) {
          if (first + i * kApart < rows && j * kLanes * kEach < room) {
            reinterpret_cast<Word*>(to)[j * kLanes] = words[i][j];
          }
        }
      }
    }
  });
}

#endif

template <class T, bool kTransposed>
__global__ void __launch_bounds__(kThreads, 1)
    persistent(const __grid_constant__ Boxes<T, kTransposed> boxes,
               const __grid_constant__ Plan plan, const __grid_constant__ Problem<T> p) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ __align__(1024) std::byte memory[];
  __shared__ tiles::Barriers of_stages, of_pieces;
  const Ring stages(memory, plan.stage_bytes, plan.stages, of_stages);
  const Ring pieces(memory + plan.stages * plan.stage_bytes, sizeof(Piece), plan.pieces, of_pieces);
  if (threadIdx.x < tiles::kMostStages) {
    of_stages.full[threadIdx.x].initialise(1);
    of_stages.empty[threadIdx.x].initialise(2 * kWorkers / 32);
    of_pieces.full[threadIdx.x].initialise(kWorkers);
    of_pieces.empty[threadIdx.x].initialise(kStorers);
    ptx::fence_before_copies();
  }
  if (threadIdx.x == kWorkers) prefetch(boxes, plan);
  __syncthreads();
  ptx::announce_barriers();
  ptx::wait_for_cluster();
  ptx::wait_for_earlier_kernel();

  // The shuffle tells the compiler that whole warps take each branch.
  const int warp = __shfl_sync(~0U, threadIdx.x / 32, 0);
  const int m = static_cast<int>(p.m), n = static_cast<int>(p.n);
  if (warp < kWorkers / 32) {
    work<T, kTransposed>(plan, p, stages, pieces);
  } else if (warp == kWorkers / 32) {
    if (threadIdx.x == kWorkers) request(boxes, plan, stages);
  } else if (n % 8 == 0) {
    store<uint4>(plan, p.y, m, n, pieces);
  } else if (n % 2 == 0) {
    store<uint32_t>(plan, p.y, m, n, pieces);
  } else {
    store<uint16_t>(plan, p.y, m, n, pieces);
  }
#endif
}

template <class T, bool kTransposed>
void launch(const Problem<T>& p, Pitches pitches, const Cuda& gpu) {
  constexpr auto kKernel = persistent<T, kTransposed>;
  constexpr int kMostBand = 12, kLeastPieces = 2, kPieceBytes = sizeof(Piece);
  cuda::allow_shared_bytes<kKernel>(kSharedBytes);
  Plan plan{tiles::persistent_pairing(Shape{p.m, p.k, p.n})};
  const int units = static_cast<int>(ceil_div(p.m, kUnit));
  const int row_tiles = plan.shares_x ? plan.down : 2 * plan.down;
  plan.band = static_cast<int>(ceil_div(plan.down, ceil_div(plan.down, kMostBand)));
  plan.units = units / row_tiles;
  plan.taller = units % row_tiles;
  plan.steps = static_cast<int>(ceil_div(p.k, tiles::kBoxDepth));
  plan.stage_bytes = tiles::stage_bytes(plan.rows);
  plan.stages = (kSharedBytes - kLeastPieces * kPieceBytes) / plan.stage_bytes;
  plan.pieces = (kSharedBytes - plan.stages * plan.stage_bytes) / kPieceBytes;
  static_assert(kSharedBytes / tiles::stage_bytes(kLeastRows) <= tiles::kMostStages);

  const Boxes<T, kTransposed> boxes(p, pitches, plan.shares_x ? plan.rows / 2 : plan.rows);
  // No more blocks than it takes for the fewest rounds.
  const int pairs = plan.down * plan.across;
  const unsigned blocks = 2 * ceil_div(pairs, ceil_div(pairs, resident_clusters(2)));
  cuda::launch<kKernel>({blocks, kThreads, kSharedBytes, 2}, gpu, boxes, plan, p);
}

}  // namespace

template <Half T>
void launch_persistent(const Problem<T>& p, Pitches pitches, const Cuda& gpu) {
  (p.transposed ? launch<T, true> : launch<T, false>)(p, pitches, gpu);
}

template void launch_persistent(const Problem<f16>&, Pitches, const Cuda&);
template void launch_persistent(const Problem<bf16>&, Pitches, const Cuda&);

}  // namespace opweld::fc
