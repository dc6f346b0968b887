// The pipeline as two launches, for small batches, and for GPUs without clusters.
//
// With few tokens the weights are most of the bytes, so the first launch spreads them over the
// whole GPU, a slice to a block. The second adds the slices' sums and finishes, one or two tokens
// to a block.
#include <opweld/ops/hyper_connections/definitions.hpp>
#include <opweld/ops/hyper_connections/stages.cuh>
#include <opweld/ops/launch.cuh>

namespace opweld::hc {
namespace {

constexpr int kProjectThreads = 256;
constexpr int kMixThreads = kMostRanks * 32;
// A larger batch goes through in slabs, which bounds the workspace and keeps each slab in L2.
constexpr int64_t kSlab = 512;

// One token's sums by slice. Entry r holds rows r, 8 + r and 16 + r, and then, if r is the token's
// place in its tile, the squares. That is how the tensor cores leave them.
using Partials = float4[kMostRanks * kSlices][8];
constexpr const char* kScratch = "min(size(...), 512) * 16384";
static_assert(kSlab == 512 && sizeof(Partials) == 16384);

struct Slab {
  int64_t first;
  int tokens;
  int ranks;
  float share;  // 1 / d
  Partials* partials;
};

// A block of the first launch: one slice of up to kMostTokens tokens.
template <class T, Form kForm, int kWords>
class Slice {
  static constexpr unsigned kUnits = kStreams * kWords;
  // Two tokens' rows then lie in different banks.
  using Staged = Columns[kUnits + (kWords % 2 == 0 ? 4 : 0)];
  struct Shared {
    uint4 fragments[kWords][kFragments<kForm>][32];
    float scales_down[kSquaresRow];
  };
  // Warp w loads row w of each group of the weights, and a lane one or two halves of units.
  static constexpr int kHalves = ceil_div(2 * kUnits, 32);
  static constexpr int kLoads = kGroups<kForm> * kHalves;
  // To stage, a thread keeps one unit, or with the post stage one of each stream, for many tokens.
  static constexpr unsigned kPerToken = has_post(kForm) ? kWords : kUnits;
  static constexpr int kAtOnce = kProjectThreads / kPerToken;

 public:
  // Within the 99 KB that every GPU from Ampere on has for a block.
  static constexpr int kMostTokens = kWords == 4 ? 256 : 128;
  static constexpr size_t bytes_for(int tokens) {
    return sizeof(Shared) + ceil_div(std::min(tokens, kMostTokens), 16) * 16 * sizeof(Staged);
  }

  __device__ Slice(const Problem<T, kForm>& p, const Slab& slab, void* memory)
      : p_(p), slab_(slab), shared_(*static_cast<Shared*>(memory)) {}

  __device__ void run() const {
    const unsigned block = blockIdx.y * gridDim.x + blockIdx.x;
    if (threadIdx.x == 0) prefetch_weights(p_, block, gridDim.x * gridDim.y);
    if (threadIdx.x == 32)
      prefetch_tokens(p_, slab_.first, slab_.tokens, block, gridDim.x * gridDim.y);
    const float4* places[kLoads];
#pragma unroll
    for (int i = 0; i < kLoads; ++i) places[i] = weights_at(i / kHalves, i % kHalves);
    ptx::wait_for_earlier_kernel();
    // Not before, so that `finish_tokens` may read the operator's inputs as soon as it starts. Its
    // loads would hold up ours, so it starts only then if this launch is too short to hide it.
    const bool is_short = slab_.tokens <= 64;
    if (is_short) ptx::let_next_kernel_start();
    float4 weights[kLoads];
#pragma unroll
    for (int i = 0; i < kLoads; ++i) weights[i] = *places[i];
    stage();
    split_weights(weights);
    if (!is_short) ptx::let_next_kernel_start();
    ptx::wait_for_copies<0>();
    __syncthreads();

    const int warp = threadIdx.x / 32;
    if (count_ <= 4 * kTile) {
      if (warp * kTile < count_) project<1>(warp * kTile);
      return;
    }
#pragma unroll 1
    for (int t = warp * 2 * kTile; t < count_; t += kProjectThreads / 32 * 2 * kTile) project<2>(t);
  }

 private:
  __device__ Staged* staged() const { return reinterpret_cast<Staged*>(&shared_ + 1); }

  // Of a unit, from the start of a token or of a row of fn.
  __device__ int offset_of(unsigned unit) const {
    return unit / kWords * static_cast<int>(p_.d) + (blockIdx.x * kWords + unit % kWords) * 8;
  }

  // HcHead's four rows come twice.
  __device__ const float4* weights_at(int group, int turn) const {
    const int warp = threadIdx.x / 32;
    const int row = has_sinkhorn(kForm) ? group * 8 + warp : warp % kStreams;
    const unsigned half = ::min(turn * 32U + lane_id(), 2 * kUnits - 1);
    return reinterpret_cast<const float4*>(
        p_.fn + (row * kStreams * static_cast<int>(p_.d) + offset_of(half / 2) + half % 2 * 4));
  }

  __device__ void split_weights(const float4 (&weights)[kLoads]) const {
    const unsigned row = threadIdx.x / 32;
#pragma unroll
    for (int group = 0; group < kGroups<kForm>; ++group) {
      const float4* own = weights + group * kHalves;
      RowScale scale;
      if constexpr (kScalesRows<T>) {
        const float largest = largest_of(largest_of(0, own[0]), own[kHalves - 1]);
        scale = RowScale(__int_as_float(__reduce_max_sync(~0U, __float_as_int(largest))));
        if (lane_id() == 0) shared_.scales_down[group * 8 + row] = scale.down;
      }
#pragma unroll
      for (int turn = 0; turn < kHalves; ++turn) {
        const unsigned half = turn * 32 + lane_id();
        if (half >= 2 * kUnits) break;
        shared_.fragments[half / 8][half % 2 * kGroups<kForm> + group][row * 4 + half / 2 % 4] =
            split<T>(own[turn], scale);
      }
    }
  }

  // Starts to bring the streams into shared memory.
  __device__ void stage() const {
    const unsigned unit = threadIdx.x % kPerToken;
    const int offset = offset_of(unit);
    int t = threadIdx.x < kAtOnce * kPerToken ? threadIdx.x / kPerToken : kMostTokens;
    const T* from = p_.streams + (slab_.first + first_ + t) * kStreams * p_.d + offset;
#pragma unroll 1
    for (; t < count_; t += kAtOnce) {
      if constexpr (has_post(kForm)) {
        Columns streams[kStreams];
        post_columns(p_, slab_.first + first_ + t, offset, streams);
#pragma unroll
        for (int s = 0; s < kStreams; ++s)
          store_columns(&staged()[t][s * kWords + unit], streams[s]);
      } else {
        ptx::copy_async(&staged()[t][unit], from);
        from += kAtOnce * kStreams * static_cast<int>(p_.d);
      }
    }
    ptx::commit_copies();
  }

  // One warp projects the tiles that begin at `first`. They share each load of the weights.
  template <int kTiles>
  __device__ void project(int first) const {
    const int row = lane_id() / 4;
    SliceSums<T, kForm> sums[kTiles];
#pragma unroll
    for (int step = 0; step < kWords; ++step) {
#pragma unroll
      for (int i = 0; i < kTiles; ++i) {
        sums[i].add(load_columns(&staged()[first + i * kTile + row][step * 4 + lane_id() % 4]),
                    [&](int fragment) { return shared_.fragments[step][fragment][lane_id()]; });
      }
    }
#pragma unroll
    for (int i = 0; i < 2 * kTiles; ++i) {
      const int t = first + i / 2 * kTile + lane_id() % 4 * 2 + i % 2;
      const auto dot = [&](int group) {
        group %= kGroups<kForm>;
        return sums[i / 2].dot(group, i % 2, shared_.scales_down[group * 8 + row]);
      };
      const float4 entry{dot(0), dot(1), dot(2), sums[i / 2].squares(i % 2)};
      if (t < count_) slab_.partials[first_ + t][blockIdx.x][row] = entry;
    }
  }

  const Problem<T, kForm>& p_;
  const Slab& slab_;
  Shared& shared_;
  const int first_ = blockIdx.y * kMostTokens;
  const int count_ = ::min(kMostTokens, slab_.tokens - first_);
};

// The bound has a warp to spare. That leaves registers for a block of `finish_tokens` in the same
// SM, so that each kernel can start while the other runs.
template <class T, Form kForm, int kWords>
__global__ void __launch_bounds__(kProjectThreads + 32, 2)
    project_slices(const __grid_constant__ Problem<T, kForm> p, const __grid_constant__ Slab slab) {
#if __CUDA_ARCH__ >= 800
  extern __shared__ uint4 memory[];
  Slice<T, kForm, kWords>(p, slab, memory).run();
#endif
}

// Tokens of a block of the second launch, as far as its registers hold them.
template <int kWords>
constexpr int kPerBlock = kWords == 4 ? 2 : 1;

// Warp r mixes the columns of rank r. Meanwhile, one more warp for each token runs its Sinkhorn.
template <class T, Form kForm, int kWords>
__global__ void __launch_bounds__(kMixThreads + 32 * kPerBlock<kWords>, 2)
    finish_tokens(const Problem<T, kForm> p, const Slab slab) {
#if __CUDA_ARCH__ >= 800
  constexpr int kTokens = kPerBlock<kWords>;
  __shared__ float by_rank[kTokens][kMostRanks][32];
  __shared__ float y_squares[kTokens][kMostRanks];
  const int rank = threadIdx.x / 32;
  const int lane = lane_id();
  const bool has_columns = rank < slab.ranks;
  const int column = rank * Rank<kWords>::kColumns;
  // Calls visit(the token's number in the block, in the slab, and in the batch).
  const auto each_token = [&](const auto& visit) {
#pragma unroll
    for (int i = 0; i < kTokens; ++i) {
      const unsigned place = i * gridDim.x + blockIdx.x;
      if (i == 0 || place < slab.tokens) visit(i, place, slab.first + place);
    }
  };

  Words<kWords> streams[kTokens][kStreams] = {};
  const auto load_streams = [&](int i, unsigned /*place*/, int64_t token) {
#pragma unroll
    for (int s = 0; s < kStreams && has_columns; ++s)
      streams[i][s] = load_row<kWords>(p.streams + (token * kStreams + s) * p.d + column, lane);
  };
  if (!has_post(kForm)) each_token(load_streams);
  const Affine affine(p, lane < (has_sinkhorn(kForm) ? kSquaresRow : kStreams) ? lane : 0);
  float given_gates[kTokens] = {};
  each_token([&](int i, unsigned /*place*/, int64_t token) {
    if (p.pre_in != nullptr) given_gates[i] = p.pre_in[token * kStreams + lane % kStreams];
  });
  const bool normalises = has_sinkhorn(kForm) && p.norm_weight != nullptr;
  if (normalises && threadIdx.x == 0 && blockIdx.x == 0)
    ptx::prefetch_part(p.norm_weight, p.d * sizeof(T), 0, 1);
  ptx::wait_for_earlier_kernel();
  // Only now are the SMs alike, so that the next kernel's blocks spread evenly over them.
  ptx::let_next_kernel_start();

  // Lane r adds row r.
  each_token([&](int i, unsigned place, int64_t token) {
    const int entry = lane < kSquaresRow ? lane % 8 * 4 + lane / 8 : place % kTile * 4 + 3;
    float terms[kSlices] = {};
#pragma unroll
    for (int slice = 0; slice < kSlices && has_columns; ++slice)
      terms[slice] =
          reinterpret_cast<const float*>(slab.partials[place][rank * kSlices + slice])[entry];
    if (has_post(kForm)) load_streams(i, place, token);
    if (rank < kMostRanks)
      by_rank[i][rank][lane] = tree_sum<kSlices>([&](int slice) { return terms[slice]; });
  });
  __syncthreads();
  const auto logit_of = [&](int i) {
    const float sum = tree_sum<kMostRanks>([&](int r) { return by_rank[i][r][lane]; });
    return affine.logit(
        sum, fast_inverse_rms(shuffle(sum, kSquaresRow), slab.share / kStreams, p.norm_eps));
  };

  if (rank >= kMostRanks) {
    if constexpr (has_sinkhorn(kForm)) {
      const int place = (rank - kMostRanks) * gridDim.x + blockIdx.x;
      if (place >= slab.tokens) return;
      const int64_t token = slab.first + place;
      const float logit = logit_of(rank - kMostRanks);
      if (p.pre_out != nullptr && lane < kStreams)
        p.pre_out[token * kStreams + lane] = fast_sigmoid(logit) + p.hc_eps;
      OwnLogits([&](int row) { return shuffle(logit, row); }).write(p, token, lane % kTile == 0);
    }
    return;
  }

  each_token([&](int i, unsigned /*place*/, int64_t token) {
    const float gate = p.pre_in != nullptr ? given_gates[i] : fast_sigmoid(logit_of(i)) + p.hc_eps;
    const float4 gates{shuffle(gate, 0), shuffle(gate, 1), shuffle(gate, 2), shuffle(gate, 3)};
    auto y = mix_row<T, kWords>(gates, [&](int s) { return streams[i][s]; });
    if (normalises) {
      const auto weight = load_row<kWords>(p.norm_weight + (has_columns ? column : 0), lane);
      const float squares = sum_of_squares<T>(y);
      if (lane == 0) y_squares[i][rank] = has_columns ? squares : 0;
      ptx::sync_some<kMixThreads>();
      const float total = tree_sum<kMostRanks>([&](int r) { return y_squares[i][r]; });
      y = norm_row<T>(y, fast_inverse_rms(total, slab.share, p.rms_eps), weight);
    }
    if (has_columns) store_row(p.y + token * p.d + column, lane, y);
  });
#endif
}

template <class T, Form kForm, int kWords>
void run_slabs(const Problem<T, kForm>& p, Rank<kWords> /*rank*/, const Cuda& gpu) {
  using Block = Slice<T, kForm, kWords>;
  constexpr auto kProject = project_slices<T, kForm, kWords>;
  static_assert(Block::bytes_for(kSlab) <= 99 << 10);
  cuda::allow_shared_bytes<kProject>(Block::bytes_for(kSlab));
  const auto ranks = static_cast<int>(ranks_of(p.d));
  const int64_t even = ceil_div(p.tokens, ceil_div(p.tokens, kSlab));
  for (int64_t first = 0; first < p.tokens; first += even) {
    const auto tokens = static_cast<int>(std::min(even, p.tokens - first));
    const Slab slab{first, tokens, ranks, 1.0F / p.d, gpu.scratch<Partials>()};
    const dim3 slices(ranks * kSlices, ceil_div(tokens, Block::kMostTokens));
    cuda::launch<kProject>({slices, kProjectThreads, Block::bytes_for(tokens)}, gpu, p, slab);
    // Every SM gets a token before any gets two.
    const unsigned blocks = std::max<int>(std::min(tokens, cuda::multiprocessors()),
                                          ceil_div(tokens, kPerBlock<kWords>));
    const unsigned threads =
        kMixThreads + (has_sinkhorn(kForm) ? 32 * ceil_div(tokens, blocks) : 0);
    cuda::launch<finish_tokens<T, kForm, kWords>>({blocks, threads}, gpu, p, slab);
  }
}

template <template <class> class Op, Half T>
void two_pass(const Op<T>& op, Cuda gpu) {
  const auto p = op.problem();
  with_rank(p.d, [&](auto rank) { run_slabs(p, rank, gpu); });
}

template <class T, Form kForm>
bool fits(const Problem<T, kForm>& p) {
  return is_tuned(p) && cuda::compiled_for<project_slices<T, kForm, 4>>() >= 80;
}

const auto kFits = when([](const auto& op) { return fits(op.problem()); });

}  // namespace

OPWELD_HC_KERNEL(Cuda, two_pass, kFits, aligned(16), priority(1), scratch(kScratch));

}  // namespace opweld::hc
