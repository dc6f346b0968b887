// The pipeline for any shape, type, alignment and GPU. A block takes a few tokens through every
// stage, and finds them in L2 the second time.
#include <opweld/ops/hyper_connections/definitions.hpp>

namespace opweld::hc {
namespace {

constexpr int kWarps = 16;
constexpr int kThreads = kWarps * 32;
constexpr int kTokens = 4;  // of a block: each weight that it loads serves them all
constexpr int kRows = 8;    // of fn, in one pass over the tokens

// Every thread gets the sum over the block.
__device__ float block_sum(float value) {
  __shared__ float by_warp[kWarps];
  value = cuda::warp_sum(value);
  __syncthreads();
  if (threadIdx.x % 32 == 0) by_warp[threadIdx.x / 32] = value;
  __syncthreads();
  float sum = 0;
  for (const float part : by_warp) sum += part;
  return sum;
}

// Fills sums[token][row] for kRows rows from `first_row`. The row after the last is the squares.
template <class T, Form kForm>
__device__ void project(const Problem<T, kForm>& p, int64_t first, int tokens, int first_row,
                        double (*sums)[kMostLogits + 1]) {
  __shared__ float by_warp[kWarps][kTokens][kRows + 1];
  float totals[kTokens][kRows + 1] = {};
  for (int64_t k = threadIdx.x; k < p.width(); k += kThreads) {
    float weights[kRows];
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      weights[r] = first_row + r < p.logits() ? p.fn[(first_row + r) * p.width() + k] : 0;
    }
#pragma unroll
    for (int t = 0; t < kTokens; ++t) {
      const float x = t < tokens ? float{p.streams[(first + t) * p.width() + k]} : 0;
#pragma unroll
      for (int r = 0; r <= kRows; ++r)
        totals[t][r] = fmaf(x, r < kRows ? weights[r] : x, totals[t][r]);
    }
  }
#pragma unroll
  for (int i = 0; i < kTokens * (kRows + 1); ++i) {
    const float sum = cuda::warp_sum(totals[i / (kRows + 1)][i % (kRows + 1)]);
    if (threadIdx.x % 32 == 0) by_warp[threadIdx.x / 32][i / (kRows + 1)][i % (kRows + 1)] = sum;
  }
  __syncthreads();
  const int t = threadIdx.x / (kRows + 1);
  const int r = threadIdx.x % (kRows + 1);
  if (t < tokens && (r == kRows || first_row + r < p.logits())) {
    double sum = 0;
    for (const auto& part : by_warp) sum += part[t][r];
    sums[t][r == kRows ? p.logits() : first_row + r] = sum;
  }
  __syncthreads();
}

template <class T, Form kForm>
__device__ void mix_and_norm(const Problem<T, kForm>& p, int64_t token, const float* gates) {
  T* y = p.y + token * p.d;
  float squares = 0;
  for (int64_t column = threadIdx.x; column < p.d; column += kThreads) {
    const float rounded = y[column] = mix_element(p, token, gates, column);
    squares = fmaf(rounded, rounded, squares);
  }
  if (p.norm_weight == nullptr) return;
  const auto norm = static_cast<float>(inverse_rms(block_sum(squares), p.d, p.rms_eps));
  for (int64_t column = threadIdx.x; column < p.d; column += kThreads) {
    y[column] = y[column] * norm * p.norm_weight[column];
  }
}

template <class T, Form kForm>
__global__ void __launch_bounds__(kThreads) pipeline(const Problem<T, kForm> p) {
  __shared__ double sums[kTokens][kMostLogits + 1];
  __shared__ float gates[kTokens][kMostStreams];
  for (int64_t first = int64_t{blockIdx.x} * kTokens; first < p.tokens;
       first += gridDim.x * kTokens) {
    const int tokens = static_cast<int>(p.tokens - first < kTokens ? p.tokens - first : kTokens);
    for (int i = 0; has_post(kForm) && i < tokens * p.m; ++i) {
      for (int64_t column = threadIdx.x; column < p.d; column += kThreads) {
        post_element(p, first + i / p.m, i % p.m, column);
      }
    }
    __syncthreads();
    for (int row = 0; row < p.logits(); row += kRows) project(p, first, tokens, row, sums);
    if (threadIdx.x < tokens)
      coefficients(p, first + threadIdx.x, sums[threadIdx.x], gates[threadIdx.x]);
    __syncthreads();
    for (int t = 0; t < tokens; ++t) mix_and_norm(p, first + t, gates[t]);
  }
}

template <class T>
__global__ void post_columns(const Problem<T, Form::Post> p) {
  for (int64_t i = cuda::first_index(); i < p.tokens * p.d; i += cuda::index_step()) {
    for (int stream = 0; stream < p.m; ++stream) post_element(p, i / p.d, stream, i % p.d);
  }
}

template <class Op>
void general(const Op& op, Cuda gpu) {
  const auto p = op.problem();
  pipeline<<<cuda::blocks_for(p.tokens, kTokens), kThreads, 0, gpu.stream()>>>(p);
}

template <class T>
void general(const HcPost<T>& op, Cuda gpu) {
  post_columns<<<cuda::blocks_for(op.tokens * op.d, 256), 256, 0, gpu.stream()>>>(op.problem());
}

}  // namespace

OPWELD_HC_KERNEL(Cuda, general);
OPWELD_KERNEL(HcPost, Cuda, general);

}  // namespace opweld::hc
