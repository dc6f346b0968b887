// The pipeline as two launches, for batches that fit in L2, and for GPUs without clusters.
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

// One token's sums, by rank, slice and row.
using Partials = float[kMostRanks][kMostSlices][32];
constexpr const char* kScratch = "min(size(...), 448) * 16384";
static_assert(kSlab == 448 && sizeof(Partials) == 16384);

struct Slab {
  int64_t first;
  int tokens;
  Partials* partials;
  int early = tuning("HC_EARLY", 3);
};

template <class T, Form kForm, int kChunks>
__global__ void __launch_bounds__(kTilesPerBlock * 32)
    project_slices(const Problem<T, kForm> p, const Division division, const Slab slab) {
#if __CUDA_ARCH__ >= 800
  // Each warp splits the weights of one half of one stream.
  constexpr int kOwn = kGroups<kForm>;
  __shared__ uint4 fragments[kChunks][kFragments<kForm>][32];
  const int warp = threadIdx.x / 32;
  const int rank = blockIdx.y;
  const int slice = blockIdx.x;
  const int column = rank * division.columns() + division.column(slice);
  const int tile_start = (blockIdx.z * kTilesPerBlock + warp) * kTile;
  const int64_t token = slab.first + tile_start + lane_id() / 4;
  const bool real = tile_start + lane_id() / 4 < slab.tokens;

  // Loads that have nothing to fetch repeat another, so that none of them sits behind a branch.
  const auto chunk_at = [&](int c) { return column + (division.has(slice, c) ? c * kChunk : 0); };
  const auto weights_at = [&](int c, int group) {
    const int row = has_sinkhorn(kForm) ? group * 8 + lane_id() / 4 : lane_id() / 4 % kStreams;
    return p.fn +
           ((row * kStreams + warp / 2) * static_cast<int>(p.d) + chunk_at(c) + warp % 2 * 4);
  };
  if (slab.early & 1) {
#pragma unroll
    for (int i = 0; i < kChunks * kOwn; ++i) {
      if (blockIdx.z == 0 && warp % 2 == 0 && lane_id() % 2 == 0)
        ptx::prefetch_to_l2(weights_at(i / kOwn, i % kOwn));
    }
  }
  if ((slab.early & 2) && real && lane_id() % 4 == 0) {
#pragma unroll
    for (int c = 0; c < kChunks; ++c) prefetch_columns(p, token, chunk_at(c));
  }
  ptx::wait_for_earlier_kernel();
  // Only now, so that `finish_tokens` may read the operator's inputs as soon as it starts.
  ptx::let_next_kernel_start();

  float4 weights[kChunks][kOwn];
#pragma unroll
  for (int i = 0; i < kChunks * kOwn; ++i) {
    weights[i / kOwn][i % kOwn] = *reinterpret_cast<const float4*>(weights_at(i / kOwn, i % kOwn));
  }
  Columns streams[kChunks][kStreams] = {};
  if (real) {
    if constexpr (has_post(kForm)) {
      PostSources sources[kChunks];
#pragma unroll
      for (int c = 0; c < kChunks; ++c) sources[c].load(p, token, chunk_at(c));
#pragma unroll
      for (int c = 0; c < kChunks; ++c) sources[c].post(p, token, chunk_at(c), streams[c]);
    } else {
#pragma unroll
      for (int i = 0; i < kChunks * kStreams; ++i) {
        const int c = i / kStreams;
        streams[c][i % kStreams] =
            load_columns(p.streams + (token * kStreams + i % kStreams) * p.d + chunk_at(c));
      }
    }
  }
#pragma unroll
  for (int i = 0; i < kChunks * kOwn; ++i) {
    fragments[i / kOwn][warp * kOwn + i % kOwn][lane_id()] = split(weights[i / kOwn][i % kOwn]);
  }
  __syncthreads();
  if (tile_start >= slab.tokens) return;

  SliceSums<T, kForm> sums;
#pragma unroll
  for (int i = 0; i < kChunks * kStreams; ++i) {
    const int c = i / kStreams;
    if (c > 0 && !division.has(slice, c)) break;
    sums.add(i % kStreams, streams[c][i % kStreams],
             [&](int f) { return fragments[c][f][lane_id()]; });
  }
  sums.for_each([&](int row, int t, float sum) {
    if (tile_start + t < slab.tokens) slab.partials[tile_start + t][rank][slice][row] = sum;
  });
#endif
}

// Warp r mixes the columns of rank r, and one more warp runs Sinkhorn meanwhile.
template <class T, Form kForm, int kChunks>
__global__ void __launch_bounds__(kMixThreads + 32, 2)
    finish_tokens(const Problem<T, kForm> p, const Division division, const Slab slab,
                  const float share) {
#if __CUDA_ARCH__ >= 800
  __shared__ float by_rank[kMostRanks][32];
  __shared__ float y_squares[kMostRanks];
  const int rank = threadIdx.x / 32;
  const int lane = lane_id();
  const int64_t token = slab.first + blockIdx.x;
  const int column = rank * division.columns() + lane * 8;
  const auto has = [&](int c) {
    return rank < division.ranks && c * kMixed + lane * 8 < division.columns();
  };
  ptx::let_next_kernel_start();

  Columns streams[kChunks][kStreams];
  const auto load_streams = [&] {
#pragma unroll
    for (int i = 0; i < kChunks * kStreams; ++i) {
      const int c = i / kStreams;
      const int s = i % kStreams;
      streams[c][s] =
          load_columns(p.streams + (token * kStreams + s) * p.d + column + c * kMixed, has(c));
    }
  };
  if (!has_post(kForm)) load_streams();
  const bool is_logit = lane < (has_sinkhorn(kForm) ? kSquaresRow : kStreams);
  const Affine affine(p, is_logit ? lane : 0);
  const float given_gate = p.pre_in != nullptr ? p.pre_in[token * kStreams + lane % kStreams] : 0;
  if (p.norm_weight != nullptr && has(0)) ptx::prefetch_to_l2(p.norm_weight + column);
  ptx::wait_for_earlier_kernel();

  // Lane r adds row r.
  const bool has_sums = rank < division.ranks && (is_logit || lane == kSquaresRow);
  const float own = tree_sum<kMostSlices>([&](int slice) {
    return has_sums && slice < division.slices ? slab.partials[blockIdx.x][rank][slice][lane]
                                               : 0.0F;
  });
  if (has_post(kForm)) load_streams();
  if (rank < kMostRanks) by_rank[rank][lane] = own;
  __syncthreads();
  const float sum = tree_sum<kMostRanks>([&](int r) { return by_rank[r][lane]; });
  const float logit =
      affine.logit(sum, fast_inverse_rms(shuffle(sum, kSquaresRow), share / kStreams, p.norm_eps));
  const float pre = fast_sigmoid(logit) + p.hc_eps;

  if (rank == kMostRanks) {
    if constexpr (has_sinkhorn(kForm)) {
      if (p.pre_out != nullptr && lane < kStreams) p.pre_out[token * kStreams + lane] = pre;
      write_post_and_comb(p, token, lane % kTile == 0,
                          [&](int row) { return shuffle(logit, row); });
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
    float squares = 0;
#pragma unroll
    for (int c = 0; c < kChunks; ++c) {
      weight[c] = load_columns(p.norm_weight + column + c * kMixed, has(c));
      if (has(c)) squares = add_squares<T>(squares, y[c]);
    }
    squares = lane_sum<32>(squares);
    if (lane == 0) y_squares[rank] = squares;
    ptx::sync_some<kMixThreads>();
    const float norm = fast_inverse_rms(tree_sum<kMostRanks>([&](int r) { return y_squares[r]; }),
                                        share, p.rms_eps);
#pragma unroll
    for (int c = 0; c < kChunks; ++c) y[c] = norm_columns<T>(y[c], norm, weight[c]);
  }
#pragma unroll
  for (int c = 0; c < kChunks; ++c) {
    if (has(c)) store_columns(p.y + token * p.d + column + c * kMixed, y[c]);
  }
#endif
}

template <int kChunks, class T, Form kForm>
void run_slabs(const Problem<T, kForm>& p, const Division& division, const Cuda& gpu) {
  const int64_t even = ceil_div(ceil_div(p.tokens, ceil_div(p.tokens, kSlab)), kTile) * kTile;
  for (int64_t first = 0; first < p.tokens; first += even) {
    const Slab slab{first, static_cast<int>(std::min(even, p.tokens - first)),
                    gpu.scratch<Partials>()};
    const dim3 slices(division.slices, division.ranks,
                      ceil_div(slab.tokens, kTilesPerBlock * kTile));
    cuda::launch<project_slices<T, kForm, kChunks>>({slices, kTilesPerBlock * 32}, gpu, p, division,
                                                    slab);
    cuda::launch<finish_tokens<T, kForm, kChunks>>(
        {static_cast<unsigned>(slab.tokens), kMixThreads + 32}, gpu, p, division, slab, 1.0F / p.d);
  }
}

template <template <class> class Op, Half T>
void two_pass(const Op<T>& op, Cuda gpu) {
  const auto p = op.problem();
  const Division division(p.d);
  division.chunks_per_slice == 1 ? run_slabs<1>(p, division, gpu) : run_slabs<2>(p, division, gpu);
}

template <class T, Form kForm>
bool fits(const Problem<T, kForm>& p) {
  return is_tuned(p) && cuda::compiled_for<project_slices<T, kForm, 1>>() >= 80;
}

const auto kFits = when([](const auto& op) { return fits(op.problem()); });

}  // namespace

OPWELD_HC_KERNEL(Cuda, two_pass, kFits, aligned(16), priority(1), scratch(kScratch));

}  // namespace opweld::hc
