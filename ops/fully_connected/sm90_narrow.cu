// Small products, where the time is that of a few trips to the cache.
//
// A block takes only 16 columns, so that many multiprocessors get work. Its warps share the sum,
// as may the blocks of a cluster, and load straight into registers, at any row length.
#include <array>
#include <limits>
#include <opweld/ops/fully_connected/activate.cuh>
#include <opweld/ops/fully_connected/launches.cuh>
#include <opweld/ops/fully_connected/sm90_tiling.cuh>
#include <opweld/ops/launch.cuh>

namespace opweld::fc {
namespace {

constexpr int kColumns = 16, kWarps = 16;
constexpr int kDepth = 32;  // of a warp's step
template <class T>
constexpr int kRows = Half<T> ? 16 : 4;

#if __CUDA_ARCH__ >= 900

// The first `room` of kCount elements, kAtOnce at a time, and zeros for the rest.
template <class Result, int kAtOnce, class T>
__device__ Result load(const T* from, int room) {
  constexpr int kBytes = kAtOnce * sizeof(T);
  using Word =
      std::conditional_t<kBytes == 16, uint4, std::conditional_t<kBytes == 4, uint32_t, uint16_t>>;
  Word words[sizeof(Result) / kBytes];
#pragma unroll
  for (int i = 0; i < sizeof(Result) / kBytes; ++i) {
    words[i] = {};
    if (i * kAtOnce < room) words[i] = reinterpret_cast<const Word*>(from)[i];
  }
  Result result;
  memcpy(&result, words, sizeof result);
  return result;
}

// A block's part of the product. `rows` and `columns` count to the ends of y.
template <class T>
struct Part {
  const T *x, *weight;
  int k, n, rows, columns;
  int begin, apart;  // the depth of the warp's first step, and from one to its next
};

// Halves go through the tensor cores. The order of a sum is free, so a lane takes eight depths in a
// row, of two neighbouring columns. It loads kAlong elements at once along the sum, and kAcross
// across it.
template <bool kTransposed, int kAlong, int kAcross, Half T>
__device__ void sum_up(const Part<T>& p, float* sums) {
  const int group = threadIdx.x % 32 / 4, quarter = threadIdx.x % 4;
  const int k = p.k, n = p.n;
  struct Step {
    uint4 x[2], weights[2];
  };
  const auto fetch = [&](int first) {
    const int depth = first + 8 * quarter, room = p.k - depth;
    Step step;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int row = group + 8 * i, column = 2 * group + i;
      step.x[i] = load<uint4, kAlong>(p.x + row * k + depth, row < p.rows ? room : 0);
      if constexpr (kTransposed) {
        step.weights[i] =
            load<uint4, kAlong>(p.weight + column * k + depth, column < p.columns ? room : 0);
      } else {
        const auto pair = [&](int j) {
          return load<uint32_t, kAcross>(p.weight + (depth + 4 * i + j) * n + 2 * group,
                                         4 * i + j < room ? p.columns - 2 * group : 0);
        };
        step.weights[i] = {pair(0), pair(1), pair(2), pair(3)};
      }
    }
    return step;
  };
  float mine[2][4] = {};
  const auto add = [&](const Step& step) {
    const auto turned = [](uint4 v) {
      return uint4{__byte_perm(v.x, v.y, 0x5410), __byte_perm(v.x, v.y, 0x7632),
                   __byte_perm(v.z, v.w, 0x5410), __byte_perm(v.z, v.w, 0x7632)};
    };
    const auto [a, b] = step.weights;
    const uint4 first = kTransposed ? uint4{a.x, b.x, a.y, b.y} : turned(a);
    const uint4 second = kTransposed ? uint4{a.z, b.z, a.w, b.w} : turned(b);
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      ptx::mma<T>(mine[i], first, step.x[i].x, step.x[i].y);
      ptx::mma<T>(mine[i], second, step.x[i].z, step.x[i].w);
    }
  };
  int first = p.begin;
  if constexpr (kAlong > 1 && kAcross > 1) {  // The registers hold two steps.
#pragma unroll 1
    for (; first + p.apart < p.k; first += 2 * p.apart) {
      const Step step = fetch(first), next = fetch(first + p.apart);
      add(step);
      add(next);
    }
  }
#pragma unroll 1
  for (; first < p.k; first += p.apart) add(fetch(first));
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const int row = i / 2 * 8 + 2 * quarter + i % 2;
    reinterpret_cast<float2*>(sums + row * kColumns)[group] = {mine[i / 2][i % 2],
                                                               mine[i / 2][i % 2 + 2]};
  }
}

// In f32 a lane takes four columns and four depths.
template <bool kTransposed, int kAlong, int kAcross>
__device__ void sum_up(const Part<float>& p, float* sums) {
  const int lane = threadIdx.x % 32;
  const int eighth = kTransposed ? lane % 8 : lane / 4;
  const int column = 4 * (kTransposed ? lane / 8 : lane % 4);
  const int k = p.k, n = p.n;
  using Four = std::array<float, 4>;
  float mine[16] = {};
#pragma unroll 1
  for (int first = p.begin; first < p.k; first += p.apart) {
    const int depth = first + 4 * eighth, room = p.k - depth;
    Four x[4], weights[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      x[i] = load<Four, kAlong>(p.x + i * k + depth, i < p.rows ? room : 0);
      weights[i] = kTransposed ? load<Four, kAlong>(p.weight + (column + i) * k + depth,
                                                    column + i < p.columns ? room : 0)
                               : load<Four, kAcross>(p.weight + (depth + i) * n + column,
                                                     i < room ? p.columns - column : 0);
    }
#pragma unroll
    for (int i = 0; i < 64; ++i) {
      const int along = i / 16, row = i / 4 % 4, across = i % 4;
      mine[i % 16] =
          fmaf(x[row][along], kTransposed ? weights[across][along] : weights[along][across],
               mine[i % 16]);
    }
  }
  // Each round halves what a lane holds, until it has sums 2 * eighth and the next.
#pragma unroll
  for (int round = 0; round < 3; ++round) {
    const int bit = 4 >> round;
    const bool upper = (eighth & bit) != 0;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      if (i >= 2 * bit) break;
      const float low = mine[i], high = mine[i + 2 * bit];
      mine[i] = (upper ? high : low) +
                __shfl_xor_sync(~0U, upper ? low : high, kTransposed ? bit : 4 * bit);
    }
  }
  *reinterpret_cast<float2*>(sums + eighth / 2 * kColumns + column + eighth % 2 * 2) = {mine[0],
                                                                                        mine[1]};
}

// With the widest loads that the rows' lengths allow.
template <bool kTransposed, class T>
__device__ void sum_up_widest(const Part<T>& p, float* sums) {
  constexpr int kAlong = 16 / sizeof(T), kAcross = Half<T> ? 2 : 4;
  const auto with = [&]<int kCount>() {
    if (kTransposed || p.n % kAcross == 0) return sum_up<kTransposed, kCount, kAcross>(p, sums);
    sum_up<kTransposed, kCount, 1>(p, sums);
  };
  if (p.k % kAlong == 0) return with.template operator()<kAlong>();
  if constexpr (Half<T>) {
    if (p.k % 2 == 0) return with.template operator()<2>();
  }
  with.template operator()<1>();
}

#endif

template <class T, bool kTransposed>
__global__ void __launch_bounds__(32 * kWarps, 2) narrow(const __grid_constant__ Problem<T> p) {
#if __CUDA_ARCH__ >= 900
  constexpr int kSums = kRows<T> * kColumns;
  __shared__ __align__(8) float sums[kWarps][kSums], inbox[kMostBlocks - 1][kSums];
  __shared__ ptx::Barrier arrived;
  const int rank = __clusterRelativeBlockRank(), blocks = __clusterSizeInBlocks();
  const int warp = threadIdx.x / 32, k = static_cast<int>(p.k), n = static_cast<int>(p.n);
  const int64_t top = blockIdx.y * kRows<T>, left = __clusterIdx().x * kColumns;
  const Part<T> part{.x = p.x + top * k,
                     .weight = p.weight + (kTransposed ? left * k : left),
                     .k = k,
                     .n = n,
                     .rows = static_cast<int>(p.m - top),
                     .columns = static_cast<int>(n - left),
                     .begin = (warp / 2 * blocks + rank) * 2 * kDepth + warp % 2 * kDepth,
                     .apart = blocks * kWarps * kDepth};
  const int row = threadIdx.x / kColumns, column = threadIdx.x % kColumns;
  const bool inside = threadIdx.x < kSums && row < part.rows && column < part.columns;
  const bool biased = inside && p.bias != nullptr;

  if (blocks > 1) {
    if (threadIdx.x == 0) {
      arrived.initialise(1);
      arrived.expect_as_warp((blocks - 1) * ::min(part.rows, kRows<T>) *
                             ::min(part.columns, kColumns) * sizeof(float));
    }
    ptx::announce_barriers();
  }
  // The operands are small, so all of them are fetched while the earlier kernel ends.
  if (threadIdx.x == 0 || threadIdx.x == 32) {
    const bool of_x = threadIdx.x == 0;
    const unsigned bytes = (of_x ? p.m : n) * k * sizeof(T) / 16 * 16;
    ptx::prefetch_part(of_x ? p.x : p.weight, bytes, blockIdx.y * gridDim.x + blockIdx.x,
                       gridDim.x * gridDim.y);
  }
  if (biased) ptx::prefetch_to_l2(p.bias + left + column);
  if (blocks > 1) ptx::wait_for_cluster();
  ptx::wait_for_earlier_kernel();
  ptx::let_next_kernel_start();

  const T bias = biased ? p.bias[left + column] : T{0};
  sum_up_widest<kTransposed>(part, sums[warp]);
  __syncthreads();
  if (!inside) return;
  float sum = 0;
#pragma unroll
  for (int i = 0; i < kWarps; ++i) sum += sums[i][threadIdx.x];
  if (rank > 0) return ptx::send(0, &inbox[rank - 1][threadIdx.x], sum, arrived);
  if (blocks > 1) {
    arrived.wait(0);
#pragma unroll
    for (int i = 1; i < kMostBlocks; ++i) sum += i < blocks ? inbox[i - 1][threadIdx.x] : 0;
  }
  p.y[(top + row) * n + left + column] = add_and_activate<T>(sum, bias, p.activation);
#endif
}

}  // namespace

template <class T>
float narrow_trips(int64_t m, int64_t k, int64_t n) {
  const int64_t tiles = ceil_div(m, kRows<T>) * ceil_div(n, kColumns);
  const int multiprocessors = cuda::multiprocessors();
  // A second round of blocks would wait for the first. The limit on k keeps offsets within an int.
  if (tiles > 2 * multiprocessors || k > 1 << 20) return std::numeric_limits<float>::infinity();
  return static_cast<float>(tiles * k) / static_cast<float>(multiprocessors * kWarps * kDepth);
}

template <class T>
void launch_narrow(const Problem<T>& p, const Cuda& gpu) {
  const unsigned across = ceil_div(p.n, kColumns), down = ceil_div(p.m, kRows<T>);
  const int64_t tiles = int64_t{across} * down;
  // A block keeps at least half of its warps busy, and two share a multiprocessor for a long sum.
  const int64_t parts = 2 * p.k / (kWarps * kDepth);
  const unsigned blocks =
      std::max(most_blocks(tiles, parts), most_blocks(tiles, std::min<int64_t>(parts / 4, 2), 2));
  const cuda::Launch shape{{across * blocks, down}, 32 * kWarps, 0, blocks == 1 ? 0 : blocks};
  if (p.transposed) {
    cuda::launch<narrow<T, true>>(shape, gpu, p);
  } else {
    cuda::launch<narrow<T, false>>(shape, gpu, p);
  }
}

template float narrow_trips<float>(int64_t, int64_t, int64_t);
template float narrow_trips<f16>(int64_t, int64_t, int64_t);
template float narrow_trips<bf16>(int64_t, int64_t, int64_t);
template void launch_narrow(const Problem<float>&, const Cuda&);
template void launch_narrow(const Problem<f16>&, const Cuda&);
template void launch_narrow(const Problem<bf16>&, const Cuda&);

}  // namespace opweld::fc
