// Up to 16 rows on Hopper, in one launch, where the time is that of reading the weights once.
//
// A cluster takes 64 columns, and its blocks share the sum, as do the teams of a block. Each team
// streams its weights through shared memory in whole lines, in either layout. The partial sums are
// then added in a fixed order.
#include <algorithm>
#include <opweld/ops/fully_connected/activate.cuh>
#include <opweld/ops/fully_connected/launches.cuh>
#include <opweld/ops/fully_connected/sm90_tiling.cuh>
#include <opweld/ops/launch.cuh>
#include <opweld/ops/ptx.cuh>

namespace opweld::fc {
namespace {

constexpr int kRows = kFewRows;
constexpr int kColumns = 64;
constexpr int kTeam = 128;  // threads
constexpr int kTeams = 2;
constexpr int kThreads = kTeams * kTeam;
constexpr int kLine = 8;  // chunks of 16 bytes
// The most leave room for a block of the next kernel.
constexpr int kFewStages = 3, kManyStages = 5;
constexpr int kStageBytes = kTeams * (kColumns + kRows) * kLine * 16;

template <class T>
constexpr int kChunk = 16 / sizeof(T);
template <class T>
constexpr int kDepth = kLine * kChunk<T>;  // of one team's stage
template <class T>
constexpr int kStep = kTeams * kDepth<T>;

#if __CUDA_ARCH__ >= 900

__device__ int member() { return threadIdx.x % kTeam; }

// A matrix of 16-byte chunks, permuted so that eight of a row or of a column lie in different
// banks.
template <int kHeight, int kWidth>
struct Tile {
  float4 chunks[kHeight][kWidth];

  __device__ float4& at(int row, int chunk) { return chunks[row][chunk ^ (row % 8)]; }
};

// A team copies a matrix into tiles, step by step along the depth. All addresses are worked out
// beforehand, since with so few warps every instruction in the loop counts.
template <class T, bool kDepthLast, int kExtent>
class Reader {
  static constexpr int kHeight = kDepthLast ? kExtent : kDepth<T>;
  static constexpr int kWidth = kDepthLast ? kLine : kExtent / kChunk<T>;
  static constexpr int kApart = kTeam / kWidth;  // rows between a thread's chunks
  static constexpr int kEach = kHeight / kApart;

 public:
  using Target = Tile<kHeight, kWidth>;

  // Past `extent` and `depth`, both counted from `corner`, the tiles get zeros.
  __device__ Reader(const T* corner, int64_t stride, int extent, int depth)
      : advance_(kDepthLast ? kStep<T> : kStep<T> * stride) {
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      const int row = member() / kWidth + i * kApart, column = member() % kWidth * kChunk<T>;
      const int rest = depth - (kDepthLast ? column : row);
      from_[i] = corner + row * stride + column;
      steps_[i] = (kDepthLast ? row : column) < extent && rest > 0 ? ceil_div(rest, kStep<T>) : 0;
    }
  }

  __device__ void prefetch(int step) const {
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      if (step < steps_[i]) ptx::prefetch_to_l2(from_[i] + step * advance_);
    }
  }

  // Steps come in order.
  __device__ void request(Target& tile, int step) {
    const uint32_t first = ptx::shared_address(&tile.at(member() / kWidth, member() % kWidth));
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(first + i * kTeam * 16),
                   "l"(from_[i]), "r"(step < steps_[i] ? 16 : 0));
      from_[i] += advance_;
    }
  }

 private:
  const T* from_[kEach];
  int steps_[kEach];
  int64_t advance_;
};

template <class T, bool kTransposed>
struct Stage {
  typename Reader<T, kTransposed, kColumns>::Target weights;
  typename Reader<T, true, kRows>::Target x;
};

using Partial = float[kRows][kColumns];

// Four 8 x 8 matrices of halves. Each lane names one row of one of them.
template <bool kTurned>
__device__ uint4 load_matrices(const float4& row) {
  uint4 v;
#define OPWELD_LDMATRIX(turn)                                                             \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" turn ".shared.b16 {%0, %1, %2, %3}, [%4];" \
               : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)                               \
               : "r"(ptx::shared_address(&row)))
  if constexpr (kTurned) {
    OPWELD_LDMATRIX(".trans");
  } else {
    OPWELD_LDMATRIX("");
  }
#undef OPWELD_LDMATRIX
  return v;
}

// Halves go through the tensor cores, 16 columns to a warp.
template <class T, bool kTransposed, int kUsed>
struct Sums {
  static constexpr int kPartials = 1;
  float sums[2][4] = {};

  __device__ void add(Stage<T, kTransposed>& stage) {
    const int warp = member() / 32, lane = member() % 32;
    const int row = lane / 16 * 8 + lane % 8, chunk = lane / 8 % 2;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const uint4 weights = load_matrices<!kTransposed>(
          kTransposed ? stage.weights.at(16 * warp + lane % 16, 2 * i + lane / 16)
                      : stage.weights.at(16 * i + row, 2 * warp + chunk));
      const uint4 x = load_matrices<false>(stage.x.at(row, 2 * i + chunk));
      ptx::mma<T>(sums[0], weights, x.x, x.y);
      ptx::mma<T>(sums[1], weights, x.z, x.w);
    }
  }

  __device__ void store(Partial* partials, int /*rows*/) const {
    const int row = member() % 4 * 2, column = member() / 32 * 16 + member() % 32 / 4;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      partials[0][row + i / 4 * 8 + i % 2][column + i / 2 % 2 * 8] = sums[i / 4][i % 4];
    }
  }
};

// In f32 a thread takes four columns and one chunk of the depth, of the first kUsed rows.
template <bool kTransposed, int kUsed>
struct Sums<float, kTransposed, kUsed> {
  static constexpr int kPartials = kLine;
  float sums[kUsed][4] = {};

  __device__ static int column(int j) {
    return kTransposed ? member() % 16 + 16 * j : member() % 16 * 4 + j;
  }

  __device__ void add(Stage<float, kTransposed>& stage) {
    const int chunk = member() / 16;
    float weights[4][4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float4 v = kTransposed ? stage.weights.at(column(i), chunk)
                                   : stage.weights.at(4 * chunk + i, member() % 16);
      weights[i][0] = v.x, weights[i][1] = v.y, weights[i][2] = v.z, weights[i][3] = v.w;
    }
#pragma unroll
    for (int row = 0; row < kUsed; ++row) {
      const float4 v = stage.x.at(row, chunk);
      const float x[4] = {v.x, v.y, v.z, v.w};
#pragma unroll
      for (int i = 0; i < 16; ++i) {
        const int depth = i / 4, j = i % 4;
        sums[row][j] =
            fmaf(x[depth], kTransposed ? weights[j][depth] : weights[depth][j], sums[row][j]);
      }
    }
  }

  __device__ void store(Partial* partials, int rows) const {
#pragma unroll
    for (int i = 0; i < kUsed * 4; ++i) {
      if (i / 4 < rows) partials[member() / 16][i / 4][column(i % 4)] = sums[i / 4][i % 4];
    }
  }
};

// Adds up a cluster's sums. Each block finishes some columns, and gets every block's sums for them.
// A thread stands for the same four sums in every block.
class Exchange {
 public:
  __device__ void open() {
    if (const int quad = threadIdx.x; quad < kQuads) {
      owners_[quad] = {quad % blocks(), quad / blocks(),
                       (kQuads - 1 - quad % blocks()) / blocks() + 1};
    }
    if (blocks() == 1) return;
    if (threadIdx.x == 0) arrived_.initialise(1);
    ptx::announce_barriers();
  }

  template <int kPartials>
  __device__ void send(const Partial* partials, int rows) {
    const int row = threadIdx.x / kQuads;
    const Owner owner = owners_[threadIdx.x % kQuads];
    if (blocks() > 1) {
      ptx::wait_for_cluster();
      const int slots = owners_[rank()].slots;
      if (threadIdx.x == 0) arrived_.expect_as_warp(rows * slots * blocks() * sizeof(float4));
    }
    if (row >= rows) return;
    float4 sum{};
#pragma unroll
    for (int i = 0; i < kPartials; ++i) {
      const float4 v = reinterpret_cast<const float4*>(partials[i])[threadIdx.x];
      sum = {sum.x + v.x, sum.y + v.y, sum.z + v.z, sum.w + v.w};
    }
    float4* place = &inbox_[row][owner.slot * blocks() + rank()];
    if (blocks() > 1) {
      ptx::send(owner.rank, place, sum, arrived_);
    } else {
      *place = sum;
    }
  }

  template <class T>
  __device__ void finish(const Problem<T>& p, int64_t left, const float* bias) {
    if (blocks() > 1) {
      arrived_.wait(0);
    } else {
      __syncthreads();
    }
    for (int slot = threadIdx.x / (4 * kRows); slot * blocks() + rank() < kQuads;
         slot += kThreads / (4 * kRows)) {
      const int row = threadIdx.x / 4 % kRows;
      const int column = 4 * (slot * blocks() + rank()) + threadIdx.x % 4;
      if (row >= p.m || left + column >= p.n) return;
      const float* parts = &inbox_[row][slot * blocks()].x + threadIdx.x % 4;
      float sum = 0;
#pragma unroll
      for (int from = 0; from < kMostBlocks; ++from) sum += from < blocks() ? parts[4 * from] : 0;
      p.y[row * p.n + left + column] = add_and_activate<T>(sum, bias[column], p.activation);
    }
  }

  __device__ static int rank() { return __clusterRelativeBlockRank(); }
  __device__ static int blocks() { return __clusterSizeInBlocks(); }

 private:
  static constexpr int kQuads = kColumns / 4;
  static_assert(kThreads == kRows * kQuads);

  // The block that finishes four columns, their place among that block's, and how many it has.
  struct Owner {
    int rank, slot, slots;
  };

  Owner owners_[kQuads];
  float4 inbox_[kRows][kQuads + kMostBlocks - 1];
  ptx::Barrier arrived_;
};

#endif

struct Schedule {
  int steps;  // of the whole sum
  int stages;
  int ahead;  // steps that are prefetched
};

template <class T, bool kTransposed, int kUsed>
__global__ void __launch_bounds__(kThreads, 2)
    stream_weights(const __grid_constant__ Problem<T> p, const Schedule schedule) {
#if __CUDA_ARCH__ >= 900
  using TeamSums = Sums<T, kTransposed, kUsed>;
  static_assert(kTeams * sizeof(Stage<T, kTransposed>) == kStageBytes);
  extern __shared__ __align__(128) std::byte memory[];
  auto* const stages = reinterpret_cast<Stage<T, kTransposed>(*)[kTeams]>(memory);
  auto* const partials = reinterpret_cast<Partial*>(memory);  // once the stages are done with
  __shared__ Exchange exchange;
  __shared__ float bias[kColumns];

  const int team = threadIdx.x / kTeam, rows = static_cast<int>(p.m);
  const int64_t left = int64_t{__clusterIdx().x} * kColumns;
  const int first = Exchange::rank() * schedule.steps / Exchange::blocks();
  const int steps = (Exchange::rank() + 1) * schedule.steps / Exchange::blocks() - first;
  const int begin = first * kStep<T> + team * kDepth<T>;
  const int depth = ::min(static_cast<int>(p.k) - begin, steps * kStep<T>);
  Reader<T, kTransposed, kColumns> weights(
      p.weight + (kTransposed ? left * p.k + begin : begin * p.n + left), kTransposed ? p.k : p.n,
      static_cast<int>(p.n - left), depth);
  Reader<T, true, kRows> x(p.x + begin, p.k, rows, depth);
  // A group is committed even past the end, so that groups can be counted.
  const auto request = [&](int step, int slot) {
    if (step < steps) {
      weights.request(stages[slot][team].weights, step);
      x.request(stages[slot][team].x, step);
    }
    ptx::commit_copies();
  };
  const bool biased = p.bias != nullptr && threadIdx.x < kColumns && left + threadIdx.x < p.n;

  exchange.open();
#pragma unroll 1
  for (int step = 0; step < schedule.ahead && blockIdx.x < kFirstBlocks; ++step) {
    weights.prefetch(step);
    if (left == 0) x.prefetch(step);
  }
  if (biased) ptx::prefetch_to_l2(p.bias + left + threadIdx.x);

  ptx::wait_for_earlier_kernel();

  const int lead = schedule.stages - 1;  // steps that are requested before they are needed
#pragma unroll
  for (int step = 0; step < kManyStages - 1; ++step) {
    if (step < lead) request(step, step);
  }
  const T offset = biased ? p.bias[left + threadIdx.x] : T{0};
  TeamSums sums;
  for (int step = 0, slot = 0, free = lead; step < steps; ++step) {
    // Not sooner, so that the next kernel's prefetches use the memory's idle time between the two.
    if (step == ::max(steps - (kManyStages - 1), 0)) ptx::let_next_kernel_start();
    if (schedule.stages == kFewStages) {
      ptx::wait_for_copies<kFewStages - 2>();
    } else {
      ptx::wait_for_copies<kManyStages - 2>();
    }
    __syncthreads();
    request(step + lead, free);
    sums.add(stages[slot][team]);
    free = slot;
    slot = slot == lead ? 0 : slot + 1;
  }
  if (threadIdx.x < kColumns) bias[threadIdx.x] = offset;
  __syncthreads();
  sums.store(partials + team * TeamSums::kPartials, rows);
  __syncthreads();
  exchange.send<kTeams * TeamSums::kPartials>(partials, rows);
  exchange.finish(p, left, bias);
#endif
}

// A step of floats takes about as long as its loads, so the busiest multiprocessor sets the time.
// The figures are microseconds on an H100.
int blocks_for_floats(const Problem<float>& p, int64_t clusters, int64_t steps) {
  const float step = p.m > 8 ? 0.6F : p.m > 4 ? 0.5F : 0.33F;
  const auto time = [&](int blocks) {
    const int64_t turns = ceil_div(clusters, resident_clusters(blocks));
    const auto each = static_cast<float>(ceil_div(steps, blocks)), load = static_cast<float>(turns);
    const float arithmetic = load * each * step * (turns > 1 ? 0.7F : 1);
    return std::max(arithmetic, 2 * ideal_time({1, p.k, p.n})) + 1.1F * load + 0.048F * each;
  };
  int best = 1;
  for (int blocks = 2; blocks <= std::min<int64_t>(kMostBlocks, steps); ++blocks) {
    if (resident_clusters(blocks) > 0 && time(blocks) < time(best)) best = blocks;
  }
  return best;
}

template <class T, bool kTransposed, int kUsed>
void launch_clusters(const Problem<T>& p, const Cuda& gpu) {
  constexpr auto kKernel = stream_weights<T, kTransposed, kUsed>;
  cuda::allow_shared_bytes<kKernel>(kManyStages * kStageBytes);
  const int64_t clusters = ceil_div(p.n, kColumns), steps = ceil_div(p.k, kStep<T>);
  unsigned blocks = most_blocks(clusters, steps);
  if constexpr (!Half<T>) blocks = blocks_for_floats(p, clusters, steps);
  // With two or three blocks on each multiprocessor, enough bytes are on their way.
  const bool crowded =
      clusters > resident_clusters(blocks) && clusters * blocks <= 2 * kFirstBlocks;
  const Schedule schedule{static_cast<int>(steps), crowded ? kFewStages : kManyStages,
                          steps_ahead(clusters * blocks)};
  const size_t bytes = std::max<size_t>(schedule.stages * kStageBytes,
                                        kTeams * (Half<T> ? 1 : kLine) * kRows * kColumns * 4);
  cuda::launch<kKernel>(
      {static_cast<unsigned>(clusters * blocks), kThreads, bytes, blocks == 1 ? 0 : blocks}, gpu, p,
      schedule);
}

template <class T, int kUsed>
void launch_for_rows(const Problem<T>& p, const Cuda& gpu) {
  if constexpr (kUsed < kRows) {
    if (p.m > kUsed) return launch_for_rows<T, 2 * kUsed>(p, gpu);
  }
  (p.transposed ? launch_clusters<T, true, kUsed> : launch_clusters<T, false, kUsed>)(p, gpu);
}

}  // namespace

template <class T>
void launch_few_rows(const Problem<T>& p, const Cuda& gpu) {
  launch_for_rows<T, Half<T> ? kRows : 4>(p, gpu);
}

template void launch_few_rows(const Problem<float>&, const Cuda&);
template void launch_few_rows(const Problem<f16>&, const Cuda&);
template void launch_few_rows(const Problem<bf16>&, const Cuda&);

}  // namespace opweld::fc
