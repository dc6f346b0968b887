// The pipeline as two launches, for small batches, and for GPUs without clusters.
//
// With few tokens the weights are most of the bytes, so the first launch spreads them over the
// whole GPU, a slice to a block. The second adds the slices' sums and finishes, a token to a block.
#include <opweld/ops/hyper_connections/definitions.hpp>
#include <opweld/ops/hyper_connections/stages.cuh>
#include <opweld/ops/launch.cuh>

namespace opweld::hc {
namespace {

constexpr int kTilesPerBlock = 8;  // of the first launch: one to a warp
constexpr int kMixThreads = kMostRanks * 32;
// A larger batch goes through in slabs, which bounds the workspace and keeps each slab in L2.
constexpr int64_t kSlab = 448;

// One token's sums by rank and slice. Entry r holds rows r, 8 + r and 16 + r, and then, if r is the
// token's place in its tile, the squares. That is how the tensor cores leave them.
using Partials = float4[kMostRanks][kSlices][8];
constexpr const char* kScratch = "min(size(...), 448) * 16384";
static_assert(kSlab == 448 && sizeof(Partials) == 16384);

struct Slab {
  int64_t first;
  int tokens;
  int ranks;
  int slices;  // of a rank

  float share;  // 1 / d
  Partials* partials;
};

// A row of the slice is spread over all the block's warps.
template <int kChunks, int kOwn>
__device__ void scale_rows(const float4 (&weights)[kChunks * kOwn], RowScale (&scales)[kOwn]) {
  __shared__ float by_warp[kOwn][8][kTilesPerBlock];
#pragma unroll
  for (int group = 0; group < kOwn; ++group) {
    float largest = 0;
#pragma unroll
    for (int c = 0; c < kChunks; ++c) largest = largest_of(largest, weights[c * kOwn + group]);
    largest = largest_in_row(largest);
    if (lane_id() % 4 == 0) by_warp[group][lane_id() / 4][threadIdx.x / 32] = largest;
  }
  __syncthreads();
#pragma unroll
  for (int group = 0; group < kOwn; ++group) {
    float largest = 0;
    for (const float other : by_warp[group][lane_id() / 4]) largest = fmaxf(largest, other);
    scales[group] = RowScale(largest);
  }
}

template <class T, Form kForm, int kChunks>
__global__ void __launch_bounds__(kTilesPerBlock * 32)
    project_slices(const Problem<T, kForm> p, const Slab slab) {
#if __CUDA_ARCH__ >= 800
  constexpr int kOwn = kGroups<kForm>;
  __shared__ uint4 fragments[kChunks][kFragments<kForm>][32];
  const int warp = threadIdx.x / 32;
  const int column = blockIdx.x * kChunks * kChunk + lane_id() % 4 * 8;
  const int tile_start = (blockIdx.y * kTilesPerBlock + warp) * kTile;
  const int64_t token = slab.first + tile_start + lane_id() / 4;
  const bool real = tile_start + lane_id() / 4 < slab.tokens;

  // Each warp splits the weights of one half of one stream. HcHead's four rows come twice.
  const auto weights_at = [&](int i) {
    const int row = has_sinkhorn(kForm) ? i % kOwn * 8 + lane_id() / 4 : lane_id() / 4 % kStreams;
    return p.fn + ((row * kStreams + warp / 2) * static_cast<int>(p.d) + column +
                   i / kOwn * kChunk + warp % 2 * 4);
  };
  const unsigned block = blockIdx.y * gridDim.x + blockIdx.x;
  if (threadIdx.x == 0) prefetch_weights(p, block, gridDim.x * gridDim.y);
  if (threadIdx.x == 32) prefetch_tokens(p, slab.first, slab.tokens, block, gridDim.x * gridDim.y);
  ptx::wait_for_earlier_kernel();
  // Only now, so that `finish_tokens` may read the operator's inputs as soon as it starts.
  ptx::let_next_kernel_start();

  float4 weights[kChunks * kOwn];
#pragma unroll
  for (int i = 0; i < kChunks * kOwn; ++i)
    weights[i] = *reinterpret_cast<const float4*>(weights_at(i));
  Columns streams[kChunks][kStreams] = {};
  if (real) {
    if constexpr (has_post(kForm)) {
      PostSources sources[kChunks];
#pragma unroll
      for (int c = 0; c < kChunks; ++c) sources[c].load(p, token, column + c * kChunk);
#pragma unroll
      for (int c = 0; c < kChunks; ++c) sources[c].post(p, token, column + c * kChunk, streams[c]);
    } else {
#pragma unroll
      for (int i = 0; i < kChunks * kStreams; ++i) {
        const int c = i % kChunks;
        const T* from = p.streams + (token * kStreams + i / kChunks) * p.d + column + c * kChunk;
        streams[c][i / kChunks] = load_columns(from);
      }
    }
  }
  RowScale scales[kOwn];
  if constexpr (kScalesRows<T>) scale_rows<kChunks>(weights, scales);
#pragma unroll
  for (int i = 0; i < kChunks * kOwn; ++i)
    fragments[i / kOwn][warp * kOwn + i % kOwn][lane_id()] = split<T>(weights[i], scales[i % kOwn]);
  __syncthreads();
  if (tile_start >= slab.tokens) return;

  SliceSums<T, kForm> sums;
#pragma unroll
  for (int i = 0; i < kChunks * kStreams; ++i) {
    const int c = i / kStreams;
    sums.add(i % kStreams, streams[c][i % kStreams],
             [&](int f) { return fragments[c][f][lane_id()]; });
  }
#pragma unroll
  for (int which = 0; which < 2; ++which) {
    const int t = tile_start + lane_id() % 4 * 2 + which;
    if (t >= slab.tokens) break;
    const auto dot = [&](int group) {
      return sums.dot(group % kOwn, which, scales[group % kOwn].down);
    };
    slab.partials[t][blockIdx.x / slab.slices][blockIdx.x % slab.slices][lane_id() / 4] = {
        dot(0), dot(1), dot(2), sums.squares(which)};
  }
#endif
}

// Warp r mixes the columns of rank r, and one more warp runs Sinkhorn meanwhile.
template <class T, Form kForm, int kWords>
__global__ void __launch_bounds__(kMixThreads + 32, 2)
    finish_tokens(const Problem<T, kForm> p, const Slab slab) {
#if __CUDA_ARCH__ >= 800
  constexpr int kChunks = Rank<kWords>::kChunks;
  __shared__ float by_rank[kMostRanks][32];
  __shared__ float y_squares[kMostRanks];
  const int rank = threadIdx.x / 32;
  const int lane = lane_id();
  const bool has_columns = rank < slab.ranks;
  const int64_t token = slab.first + blockIdx.x;
  const int column = rank * Rank<kWords>::kColumns;
  ptx::let_next_kernel_start();

  Columns streams[kChunks][kStreams];
  const auto load_streams = [&] {
#pragma unroll
    for (int i = 0; i < kChunks * kStreams; ++i) {
      const int c = i / kStreams;
      const int s = i % kStreams;
      streams[c][s] =
          load_part<kWords>(p.streams + (token * kStreams + s) * p.d + column, c, has_columns);
    }
  };
  if (!has_post(kForm)) load_streams();
  const Affine affine(p, lane < (has_sinkhorn(kForm) ? kSquaresRow : kStreams) ? lane : 0);
  const float given_gate = p.pre_in != nullptr ? p.pre_in[token * kStreams + lane % kStreams] : 0;
  if (p.norm_weight != nullptr && threadIdx.x == 0 && blockIdx.x == 0)
    ptx::prefetch_part(p.norm_weight, p.d * sizeof(T), 0, 1);
  ptx::wait_for_earlier_kernel();

  // Lane r adds row r.
  const int entry = lane < kSquaresRow ? lane % 8 * 4 + lane / 8 : blockIdx.x % kTile * 4 + 3;
  float terms[kSlices] = {};
  if (has_columns) {
#pragma unroll
    for (int slice = 0; slice < Rank<kWords>::kUsedSlices; ++slice)
      terms[slice] = reinterpret_cast<const float*>(slab.partials[blockIdx.x][rank][slice])[entry];
  }
  if (has_post(kForm)) load_streams();
  if (rank < kMostRanks)
    by_rank[rank][lane] = tree_sum<kSlices>([&](int slice) { return terms[slice]; });
  __syncthreads();
  const float sum = tree_sum<kMostRanks>([&](int r) { return by_rank[r][lane]; });
  const float logit = affine.logit(
      sum, fast_inverse_rms(shuffle(sum, kSquaresRow), slab.share / kStreams, p.norm_eps));
  const float pre = fast_sigmoid(logit) + p.hc_eps;

  if (rank == kMostRanks) {
    if constexpr (has_sinkhorn(kForm)) {
      if (p.pre_out != nullptr && lane < kStreams) p.pre_out[token * kStreams + lane] = pre;
      OwnLogits([&](int row) { return shuffle(logit, row); }).write(p, token, lane % kTile == 0);
    }
    return;
  }

  const float gate = p.pre_in != nullptr ? given_gate : pre;
  const float4 gates{shuffle(gate, 0), shuffle(gate, 1), shuffle(gate, 2), shuffle(gate, 3)};
  Columns y[kChunks];
#pragma unroll
  for (int c = 0; c < kChunks; ++c)
    y[c] = mix_columns<T>(gates, [&](int s) { return streams[c][s]; });
  if (p.norm_weight != nullptr) {
    Columns weight[kChunks];
#pragma unroll
    for (int c = 0; c < kChunks; ++c)
      weight[c] = load_part<kWords>(p.norm_weight + column, c, has_columns);
    const float squares = sum_of_squares<T, kWords>(y);
    if (lane == 0) y_squares[rank] = has_columns ? squares : 0;
    ptx::sync_some<kMixThreads>();
    const float norm = fast_inverse_rms(tree_sum<kMostRanks>([&](int r) { return y_squares[r]; }),
                                        slab.share, p.rms_eps);
#pragma unroll
    for (int c = 0; c < kChunks; ++c) y[c] = norm_columns<T>(y[c], norm, weight[c]);
  }
  if (has_columns) store_parts<kWords>(p.y + token * p.d + column, y);
#endif
}

template <class T, Form kForm, int kWords>
void run_slabs(const Problem<T, kForm>& p, Rank<kWords> rank, const Cuda& gpu) {
  const auto ranks = static_cast<int>(ranks_of(p.d));
  const int64_t even = ceil_div(p.tokens, ceil_div(p.tokens, kSlab));
  for (int64_t first = 0; first < p.tokens; first += even) {
    const Slab slab{first,      static_cast<int>(std::min(even, p.tokens - first)),
                    ranks,      rank.kUsedSlices,
                    1.0F / p.d, gpu.scratch<Partials>()};
    const dim3 slices(ranks * rank.kUsedSlices, ceil_div(slab.tokens, kTilesPerBlock * kTile));
    cuda::launch<project_slices<T, kForm, Rank<kWords>::kChunks>>({slices, kTilesPerBlock * 32},
                                                                  gpu, p, slab);
    cuda::launch<finish_tokens<T, kForm, kWords>>(
        {static_cast<unsigned>(slab.tokens), kMixThreads + 32}, gpu, p, slab);
  }
}

template <template <class> class Op, Half T>
void two_pass(const Op<T>& op, Cuda gpu) {
  const auto p = op.problem();
  with_rank(p.d, [&](auto rank) { run_slabs(p, rank, gpu); });
}

template <class T, Form kForm>
bool fits(const Problem<T, kForm>& p) {
  return is_tuned(p) && cuda::compiled_for<project_slices<T, kForm, 1>>() >= 80;
}

const auto kFits = when([](const auto& op) { return fits(op.problem()); });

}  // namespace

OPWELD_HC_KERNEL(Cuda, two_pass, kFits, aligned(16), priority(1), scratch(kScratch));

}  // namespace opweld::hc
