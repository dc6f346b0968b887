// The pipeline for any shape, type, alignment and GPU, in three launches: post, project, and the
// rest. The width is cut into pieces whatever the batch, so a token's bits do not depend on it.
#include <algorithm>
#include <opweld/ops/hyper_connections/definitions.hpp>
#include <opweld/ops/launch.cuh>
#include <opweld/ops/ptx.cuh>

namespace opweld::hc {
namespace {

constexpr int kRows = 8;               // of fn, in the registers of a warp
constexpr int kPerLane = 8;            // columns
constexpr int kPiece = 32 * kPerLane;  // of the width
constexpr int kThreads = 256;

// Room for the pieces' sums of whole tokens of eight streams, up to 8 MB. With fewer streams, more
// tokens fit.
constexpr const char* kScratch = "min(size(...), 24000 / (d / 32 + 1) + 1) * (d / 32 + 1) * 324";
int64_t floats_of_scratch(int64_t tokens, int64_t d) {
  return std::min(tokens, 24000 / (d / 32 + 1) + 1) * (d / 32 + 1) * (kMostLogits + 1);
}
static_assert(kPiece / kMostStreams == 32 && (kMostLogits + 1) * sizeof(float) == 324);

// The tokens of one round of launches.
struct Slab {
  int64_t first;
  int tokens;
  int pieces;
  float* sums;  // [token][piece][row of fn, then the squares]
};

struct Warp {
  static constexpr int kSize = 32;
  __device__ static int member() { return threadIdx.x % 32; }
  __device__ static void meet() { __syncwarp(); }
};

// Calls function(p). With the usual four streams its loops unroll, and their loads overlap.
template <class P, class Function>
__device__ void unrolled_for_four(P p, const Function& function) {
  if (p.m != 4) return function(p);
  p.m = 4;
  function(p);
}

template <class T, Form kForm>
__global__ void __launch_bounds__(kThreads) post_columns(const Problem<T, kForm> problem) {
  ptx::wait_for_earlier_kernel();
  unrolled_for_four(problem, [](const auto& p) {
    for (int64_t token = blockIdx.y; token < p.tokens; token += gridDim.y) {
      for (int64_t column = cuda::first_index(); column < p.d; column += cuda::index_step()) {
        for (int stream = 0; stream < p.m; ++stream) post_element(p, token, stream, column);
      }
    }
  });
}

template <class A, class B>
__device__ float dot(const A (&a)[kPerLane], const B (&b)[kPerLane]) {
  float sum = 0;
#pragma unroll
  for (int i = 0; i < kPerLane; ++i) sum = fmaf(float{a[i]}, float{b[i]}, sum);
  return sum;
}

// Lane r gets the warp's sum of dots[r], and lane kRows that of `squares`. In each exchange a lane
// keeps one of two values, and hands its partner the other.
__device__ float row_sums(float (&dots)[kRows], float squares) {
  const auto exchange = [](float lower, float upper, int distance) {
    const bool is_upper = (threadIdx.x & distance) != 0;
    return (is_upper ? upper : lower) + __shfl_xor_sync(~0U, is_upper ? lower : upper, distance);
  };
#pragma unroll
  for (int half = kRows / 2; half > 0; half /= 2) {
#pragma unroll
    for (int i = 0; i < half; ++i) dots[i] = exchange(dots[i], dots[half + i], half);
    squares = exchange(squares, squares, half);
  }
  const float sum = exchange(dots[0], squares, kRows);
  return exchange(sum, sum, 2 * kRows);
}

// A block takes one piece of `per_block` tokens, and each of its warps kRows rows of fn.
template <class T, Form kForm>
__global__ void __launch_bounds__(kMostLogits / kRows * 32)
    project_pieces(const Problem<T, kForm> p, const Slab slab, const int per_block) {
  const int lane = threadIdx.x % 32;
  const int first_row = threadIdx.x / 32 * kRows;
  const int64_t start = int64_t{blockIdx.x} * kPiece;
  const int length = static_cast<int>(::min(p.width() - start, int64_t{kPiece}));
  const int first = blockIdx.y * per_block;
  const int count = ::min(per_block, slab.tokens - first);
  const T* streams = p.streams + (slab.first + first) * p.width() + start;

  // The registers go to the weights, so too few loads would be in flight without this.
  constexpr int kLines = kPiece * sizeof(T) / 128;
  for (int i = threadIdx.x; i < count * kLines; i += blockDim.x) {
    const int column = i % kLines * (kPiece / kLines);
    if (column < length) ptx::prefetch_to_l2(streams + i / kLines * p.width() + column);
  }
  ptx::wait_for_earlier_kernel();
  ptx::let_next_kernel_start();

  // Rows and tokens past the end repeat the last, which spares branches.
  const auto load = [&]<class Element>(const Element* piece, Element(&values)[kPerLane]) {
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) {
      values[i] = Element{};
      if (i * 32 + lane < length) values[i] = piece[i * 32];
    }
  };
  float weights[kRows][kPerLane];
#pragma unroll
  for (int r = 0; r < kRows; ++r)
    load(p.fn + ::min(first_row + r, p.logits() - 1) * p.width() + start + lane, weights[r]);

  // Lanes from kRows on have the squares.
  const int row = lane < kRows ? first_row + lane : p.logits();
  const bool stores = lane < kRows ? row < p.logits() : lane == kRows && first_row == 0;
  const int64_t per_token = int64_t{slab.pieces} * (p.logits() + 1);
  float* sums = slab.sums + first * per_token + int64_t{blockIdx.x} * (p.logits() + 1) + row;
  constexpr int kAtOnce = 4;
  for (int t = 0; t < count; t += kAtOnce) {
    T x[kAtOnce][kPerLane];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i)
      load(streams + ::min(t + i, count - 1) * p.width() + lane, x[i]);
    float dots[kAtOnce][kRows], squares[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      squares[i] = dot(x[i], x[i]);
#pragma unroll
      for (int r = 0; r < kRows; ++r) dots[i][r] = dot(x[i], weights[r]);
    }
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i, sums += per_token) {
      const float sum = row_sums(dots[i], squares[i]);
      if (stores && t + i < count) *sums = sum;
    }
  }
}

// Among the first kThreads threads of a block.
template <class T, Form kForm>
__device__ void mix_and_norm(const Problem<T, kForm>& p, int64_t token, const float* gates) {
  // Results are stored only once several are found, or each load would wait for the last store.
  constexpr int kAtOnce = 4;
  T* y = p.y + token * p.d;
  float squares = 0;
  const auto fill = [&](const auto& element) {
    for (int64_t first = threadIdx.x; first < p.d; first += kAtOnce * kThreads) {
      T found[kAtOnce];
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        found[i] = element(first + i * kThreads < p.d ? first + i * kThreads : first);
      }
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        if (first + i * kThreads >= p.d) break;
        const float rounded = y[first + i * kThreads] = found[i];
        squares = fmaf(rounded, rounded, squares);
      }
    }
  };
  fill([&](int64_t column) { return mix_element(p, token, gates, column); });
  if (p.norm_weight == nullptr) return;

  __shared__ float by_warp[kThreads / 32];
  const float of_warp = cuda::warp_sum(squares);
  if (threadIdx.x % 32 == 0) by_warp[threadIdx.x / 32] = of_warp;
  ptx::sync_some<kThreads>();
  float total = 0;
  for (const float part : by_warp) total += part;
  const auto norm = static_cast<float>(inverse_rms(total, p.d, p.rms_eps));
  fill([&](int64_t column) { return y[column] * norm * p.norm_weight[column]; });
}

// A block takes a token. Its last warp runs Sinkhorn while the others mix.
template <class T, Form kForm>
__global__ void __launch_bounds__(kThreads + 32, 4)
    finish_token(const Problem<T, kForm> p, const Slab slab) {
  constexpr int kWarps = kThreads / 32 + 1;
  __shared__ double by_warp[kWarps][kMostLogits + 1];
  __shared__ double sums[kMostLogits + 1];
  __shared__ float gates[kMostStreams];
  const int warp = threadIdx.x / 32;
  const int rows = p.logits() + 1;
  // The last tokens are the likeliest to be in L2 still.
  const int place = slab.tokens - 1 - blockIdx.x;
  const int64_t token = slab.first + place;
  ptx::wait_for_earlier_kernel();

  const float* pieces = slab.sums + int64_t{place} * slab.pieces * rows;
  share_out<Warp>(rows, [&](int row) {
    double sum = 0;
#pragma unroll 8
    for (int64_t piece = warp; piece < slab.pieces; piece += kWarps)
      sum += pieces[piece * rows + row];
    by_warp[warp][row] = sum;
  });
  __syncthreads();
  if (warp == kWarps - 1) {
    share_out<Warp>(rows, [&](int row) {
      double sum = 0;
      for (const auto& part : by_warp) sum += part[row];
      sums[row] = sum;
    });
    find_gates<Warp>(p, token, sums, gates);
  }
  __syncthreads();
  if (warp == kWarps - 1) return write_post_and_comb<Warp>(p, token, sums);
  unrolled_for_four(p, [&](const auto& known) { mix_and_norm(known, token, gates); });
}

template <class T, Form kForm>
void run(const Problem<T, kForm>& p, const Cuda& gpu) {
  if constexpr (has_post(kForm)) {
    const dim3 blocks(cuda::blocks_for(p.d, kThreads), std::min<int64_t>(p.tokens, 65535));
    cuda::launch<post_columns<T, kForm>>({blocks, kThreads}, gpu, p);
  }
  if constexpr (kForm != Form::Post) {
    const int64_t pieces = std::max<int64_t>(ceil_div(p.width(), kPiece), 1);
    const int64_t room = floats_of_scratch(p.tokens, p.d);
    const int64_t even = ceil_div(p.tokens, ceil_div(p.tokens, room / pieces / (p.logits() + 1)));
    for (int64_t first = 0; first < p.tokens; first += even) {
      const Slab slab{first, static_cast<int>(std::min(even, p.tokens - first)),
                      static_cast<int>(pieces), gpu.scratch<float>()};
      // Each block loads its weights anew, so it takes as many tokens as still fill the GPU.
      const auto per_block = static_cast<int>(
          std::clamp<int64_t>(slab.tokens * pieces / (8 * cuda::multiprocessors()), 4, 32));
      const dim3 blocks(pieces, ceil_div(slab.tokens, per_block));
      const auto threads = static_cast<unsigned>(ceil_div(p.logits(), kRows) * 32);
      cuda::launch<project_pieces<T, kForm>>({blocks, threads}, gpu, p, slab, per_block);
      cuda::launch<finish_token<T, kForm>>({dim3(slab.tokens), kThreads + 32}, gpu, p, slab);
    }
  }
}

template <class Op>
void general(const Op& op, Cuda gpu) {
  run(op.problem(), gpu);
}

}  // namespace

OPWELD_HC_KERNEL(Cuda, general, scratch(kScratch));
OPWELD_KERNEL(HcPost, Cuda, general);

}  // namespace opweld::hc
