// Passes before and after a product, for kernels that cannot do the whole job.
#include <opweld/ops/fully_connected/activate.cuh>
#include <opweld/ops/fully_connected/launches.cuh>
#include <opweld/ops/launch.cuh>
#include <opweld/ops/ptx.cuh>

namespace opweld::fc {
namespace {

constexpr int kThreads = 256;
constexpr int kWarps = kThreads / 32;
constexpr int kChunk = 8;  // halves in 16 bytes

// A warp pads this many chunks of a row.
constexpr int kChunksEach = 2;
constexpr int kPaddedSpan = 32 * kChunksEach * kChunk;

OPWELD_HD unsigned warps_across(const Padding& matrix) {
  return static_cast<unsigned>(ceil_div(matrix.new_width, kPaddedSpan));
}

unsigned warps_for(const Padding& matrix) {
  return matrix.to == nullptr ? 0 : static_cast<unsigned>(matrix.new_height) * warps_across(matrix);
}

// The two aligned chunks from `first` on, of `size` halves.
__device__ void load_chunks(const uint16_t* halves, int64_t first, int64_t size,
                            uint32_t (&words)[8]) {
  if (first + 2 * kChunk <= size) {
    const uint4 chunks[] = {reinterpret_cast<const uint4*>(halves + first)[0],
                            reinterpret_cast<const uint4*>(halves + first)[1]};
    memcpy(words, chunks, sizeof words);
    return;
  }
#pragma unroll
  for (int i = 0; i < 2 * kChunk; ++i) {
    if (first + i < size) words[i / 2] |= uint32_t{halves[first + i]} << (i % 2 * 16);
  }
}

// The chunk that starts `shift` halves into `words`, with zeros after its first `count`.
__device__ uint4 cut_chunk(uint32_t (&words)[8], int shift, int count) {
#pragma unroll
  for (int i = 0; i < 6; ++i) words[i] = shift & 4 ? words[i + 2] : words[i];
#pragma unroll
  for (int i = 0; i < 5; ++i) words[i] = shift & 2 ? words[i + 1] : words[i];
  const auto word = [&](int i) {
    const uint32_t mask = count > 2 * i + 1 ? ~0U : count > 2 * i ? 0xffff : 0;
    return __funnelshift_r(words[i], words[i + 1], shift % 2 * 16) & mask;
  };
  return {word(0), word(1), word(2), word(3)};
}

__device__ void pad_span(const Padding& matrix, unsigned warp) {
  const auto* from = static_cast<const uint16_t*>(matrix.from);
  const int64_t row = warp / warps_across(matrix);
  const int column = warp % warps_across(matrix) * kPaddedSpan + threadIdx.x % 32 * kChunk;
  const int left = row < matrix.height ? static_cast<int>(matrix.width) - column : 0;
  const int shift = static_cast<int>(row * matrix.width % kChunk);
  const int64_t first = row * matrix.width + column - shift;
  constexpr int kApart = 32 * kChunk;
#pragma unroll
  for (int i = 0; i < kChunksEach; ++i) {
    if (i * kApart < left) ptx::prefetch_to_l2(from + first + i * kApart);
  }
  ptx::wait_for_earlier_kernel();
  uint32_t words[kChunksEach][8] = {};
#pragma unroll
  for (int i = 0; i < kChunksEach; ++i) {
    if (i * kApart >= left) continue;
    load_chunks(from, first + i * kApart, matrix.height * matrix.width, words[i]);
  }
  auto* to = static_cast<uint4*>(matrix.to) + (row * matrix.new_width + column) / kChunk;
#pragma unroll
  for (int i = 0; i < kChunksEach; ++i) {
    if (column + i * kApart >= matrix.new_width) continue;
    to[32 * i] = cut_chunk(words[i], shift, left - i * kApart);
  }
}

__global__ void pad(const Padding first, unsigned for_first, const Padding second, unsigned all) {
  ptx::let_next_kernel_start();
  const unsigned warp = blockIdx.x * kWarps + threadIdx.x / 32;
  if (warp < for_first) {
    pad_span(first, warp);
  } else if (warp < all) {
    pad_span(second, warp - for_first);
  }
}

template <class T, int kCount>
struct alignas(kCount * sizeof(T) < 16 ? kCount * sizeof(T) : 16) Run {
  T items[kCount];
};

// A warp takes a span of a row, and a lane kCount neighbours.
template <class T, class Sum, int kCount>
__global__ void finish(const Problem<T> p, const Sum* sums, int64_t pitch, unsigned spans) {
  ptx::let_next_kernel_start();
  const int64_t column = (blockIdx.x % spans * 32 + threadIdx.x % 32) * int64_t{kCount};
  if (p.bias != nullptr && column < p.n) ptx::prefetch_to_l2(p.bias + column);
  ptx::wait_for_earlier_kernel();
  if (const int64_t row = int64_t{blockIdx.x / spans} * kWarps + threadIdx.x / 32;
      row < p.m && column < p.n) {
    const auto from = *reinterpret_cast<const Run<Sum, kCount>*>(sums + row * pitch + column);
    Run<T, kCount> run{};
    if (p.bias != nullptr) run = *reinterpret_cast<const Run<T, kCount>*>(p.bias + column);
    float values[1][kCount], bias[kCount];
#pragma unroll
    for (int j = 0; j < kCount; ++j) values[0][j] = from.items[j], bias[j] = run.items[j];
    add_and_activate<T>(values, bias, p.activation);
#pragma unroll
    for (int j = 0; j < kCount; ++j) run.items[j] = values[0][j];
    *reinterpret_cast<Run<T, kCount>*>(p.y + row * p.n + column) = run;
  }
}

}  // namespace

void launch_padding(const Padding& first, const Padding& second, const Cuda& gpu) {
  const unsigned for_first = warps_for(first), all = for_first + warps_for(second);
  if (all == 0) return;
  cuda::launch<pad>({static_cast<unsigned>(ceil_div(all, kWarps)), kThreads}, gpu, first, for_first,
                    second, all);
}

template <class T, class Sum>
void launch_finish(const Problem<T>& p, const Sum* sums, int64_t pitch, const Cuda& gpu) {
  const auto in_runs = [&]<int kCount>() {
    const unsigned spans = ceil_div(p.n, 32 * kCount), blocks = spans * ceil_div(p.m, kWarps);
    cuda::launch<finish<T, Sum, kCount>>({blocks, kThreads}, gpu, p, sums, pitch, spans);
  };
  if (p.n % kChunk == 0) return in_runs.template operator()<kChunk>();
  in_runs.template operator()<1>();
}

template void launch_finish(const Problem<float>&, const float*, int64_t, const Cuda&);
template void launch_finish(const Problem<f16>&, const float*, int64_t, const Cuda&);
template void launch_finish(const Problem<bf16>&, const float*, int64_t, const Cuda&);
template void launch_finish(const Problem<f16>&, const f16*, int64_t, const Cuda&);
template void launch_finish(const Problem<bf16>&, const bf16*, int64_t, const Cuda&);

}  // namespace opweld::fc
