// Large products, through cuBLASLt. Its own activations are not used: its GELU is the tanh form,
// and its ReLU does not promise to keep NaN.
#include <algorithm>
#include <opweld/ops/fully_connected/cublaslt.cuh>
#include <opweld/ops/fully_connected/general.cuh>
#include <opweld/ops/launch.cuh>
#include <opweld/ops/ptx.cuh>

namespace opweld::fc {
namespace {

constexpr int kThreads = 256;
constexpr int kChunk = 8;  // halves in 16 bytes, of which cuBLASLt's fast kernels need whole rows

template <class T>
constexpr cudaDataType kType = std::is_same_v<T, float> ? CUDA_R_32F
                               : std::is_same_v<T, f16> ? CUDA_R_16F
                                                        : CUDA_R_16BF;

int64_t round_up(int64_t extent, int64_t unit) { return ceil_div(extent, unit) * unit; }

// The start of the scratch is cuBLASLt's: room for a sum in 16 parts, up to 8 MiB.
#define OPWELD_LT_WORKSPACE_BYTES "256 * min(256 + size(...) * ceil_div(" OPWELD_FC_N ", 4), 32768)"

template <class T>
std::span<std::byte> workspace(const Problem<T>& p, const Cuda& gpu) {
  const int64_t bytes = 256 * std::min<int64_t>(256 + p.m * ceil_div(p.n, 4), 32768);
  return {gpu.scratch<std::byte>(), static_cast<size_t>(bytes)};
}

// A warp takes kSpan elements of a row at a time.
constexpr int kSpan = 128;

// y from `sums`, whose rows are `stride` apart. They may be y itself.
template <class T, class Sum>
__global__ void finish_rows(const Problem<T> p, const Sum* sums, int64_t stride) {
  ptx::let_next_kernel_start();
  ptx::wait_for_earlier_kernel();
  const int64_t across = ceil_div(p.n, kSpan);
  for (int64_t span = cuda::first_index() / 32; span < p.m * across;
       span += cuda::index_step() / 32) {
    const int64_t row = span / across, first = span % across * kSpan + threadIdx.x % 32;
    float values[kSpan / 32];
#pragma unroll
    for (int i = 0; i < kSpan / 32; ++i) {
      if (first + 32 * i < p.n) values[i] = sums[row * stride + first + 32 * i];
    }
#pragma unroll
    for (int i = 0; i < kSpan / 32; ++i) {
      if (first + 32 * i < p.n) p.finish(row, first + 32 * i, values[i]);
    }
  }
}

template <class T, class Sum>
void finish(const Problem<T>& p, const Sum* sums, int64_t stride, const Cuda& gpu) {
  const unsigned blocks = cuda::blocks_for(p.m * ceil_div(p.n, kSpan), kThreads / 32);
  cuda::launch<finish_rows<T, Sum>>({blocks, kThreads}, gpu, p, sums, stride);
}

// A matrix of halves, and its copy with zeros below it and to its right.
struct Padding {
  const uint16_t* from;
  uint16_t* to;
  int64_t height, width, new_height, new_width;

  bool needed() const { return height != new_height || width != new_width; }
  const void* result() const { return needed() ? to : from; }
  int64_t bytes() const { return needed() ? round_up(2 * new_height * new_width, 256) : 0; }
  int64_t chunks() const { return needed() ? new_height * new_width / kChunk : 0; }

  __device__ void copy_chunk(int64_t chunk) const {
    const int64_t row = chunk * kChunk / new_width, column = chunk * kChunk % new_width;
    alignas(16) uint16_t values[kChunk];
#pragma unroll
    for (int i = 0; i < kChunk; ++i) {
      values[i] = row < height && column + i < width ? from[row * width + column + i] : 0;
    }
    reinterpret_cast<uint4*>(to)[chunk] = *reinterpret_cast<const uint4*>(values);
  }
};

__global__ void pad_both(const Padding first, int64_t chunks, const Padding second, int64_t all) {
  ptx::let_next_kernel_start();
  ptx::wait_for_earlier_kernel();
  for (int64_t i = cuda::first_index(); i < all; i += cuda::index_step()) {
    if (i < chunks) {
      first.copy_chunk(i);
    } else {
      second.copy_chunk(i - chunks);
    }
  }
}

// Straight into y. An activation follows in place, which for halves is exact only for ReLU.
template <class T>
void cublaslt(const FullyConnected<T>& op, Cuda gpu) {
  Problem<T> p = op.problem();
  const lt::Product product{kType<T>, kType<T>, p.x, p.weight, p.bias,
                            p.y,      p.m,      p.k, p.n,      p.transposed};
  if (!lt::multiply(product, workspace(p, gpu), gpu.stream())) return launch_general(p, gpu);
  p.bias = nullptr;
  if (p.activation != Activation::None) finish<T, T>(p, p.y, p.n, gpu);
}

// From padded copies of the operands, into sums in f32.
template <Half T>
void cublaslt_staged(const FullyConnected<T>& op, Cuda gpu) {
  const Problem<T> p = op.problem();
  const int64_t k = round_up(p.k, kChunk), n = round_up(p.n, kChunk);
  Padding x{&p.x->bits, nullptr, p.m, p.k, p.m, k};
  Padding weight = p.transposed ? Padding{&p.weight->bits, nullptr, p.n, p.k, n, k}
                                : Padding{&p.weight->bits, nullptr, p.k, p.n, k, n};
  std::byte* const spare = gpu.scratch<std::byte>() + workspace(p, gpu).size();
  x.to = reinterpret_cast<uint16_t*>(spare);
  weight.to = reinterpret_cast<uint16_t*>(spare + x.bytes());
  auto* const sums = reinterpret_cast<float*>(spare + x.bytes() + weight.bytes());
  if (const int64_t all = x.chunks() + weight.chunks(); all > 0) {
    cuda::launch<pad_both>({cuda::blocks_for(all, kThreads), kThreads}, gpu, x, x.chunks(), weight,
                           all);
  }
  const lt::Product product{kType<T>, CUDA_R_32F, x.result(), weight.result(), nullptr, sums,
                            p.m,      k,          n,          p.transposed};
  if (!lt::multiply(product, workspace(p, gpu), gpu.stream())) return launch_general(p, gpu);
  finish<T, float>(p, sums, n, gpu);
}

constexpr const char* kStagedBytes = OPWELD_LT_WORKSPACE_BYTES
    " + 4 * size(...) * (" OPWELD_FC_N
    " + 7) + min(w0 % 8 + w1 % 8, 1) * "
    "(512 + 2 * size(...) * (" OPWELD_FC_K " + 7) + 2 * (w0 + 7) * (w1 + 7))";

template <class T>
bool takes(const FullyConnected<T>& op) {
  constexpr int64_t kMostExtent = INT32_MAX - kChunk;
  return op.k > 0 && op.k <= kMostExtent && op.m <= kMostExtent && op.n <= kMostExtent &&
         lt::available();
}

template <class T>
bool needs_staging(const FullyConnected<T>& op) {
  const bool few = op.m <= 16;  // too few to be worth a copy of the weights
  const bool ragged = op.k % kChunk != 0 || op.n % kChunk != 0;
  // cuBLASLt's kernels for such shapes may add the bias to a sum that is already rounded.
  const bool rounds_twice = op.bias.given() && (ragged || few);
  return Half<T> && (op.activation == Activation::Gelu || rounds_twice || (ragged && !few));
}

}  // namespace

OPWELD_KERNEL(FullyConnected, Cuda, cublaslt, priority(1), scratch(OPWELD_LT_WORKSPACE_BYTES),
              when([](const auto& op) { return !needs_staging(op) && takes(op); }));
OPWELD_KERNEL(FullyConnected, Cuda, cublaslt_staged, priority(1), scratch(kStagedBytes),
              when([](const auto& op) { return needs_staging(op) && takes(op); }));

}  // namespace opweld::fc
