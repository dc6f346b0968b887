// A thread makes chunks of the dense result, so its stores are wide whatever the shapes are. Memory
// is the limit, so the operation and each input's pattern are chosen by branches that all threads
// take alike, and there is one kernel for each type.
#include <cstdlib>
#include <opweld/ops/elementwise/definitions.hpp>
#include <opweld/ops/elementwise/packed.cuh>
#include <opweld/ops/elementwise/reader.cuh>
#include <opweld/ops/launch.cuh>
#include <opweld/ops/ptx.cuh>

namespace opweld {
namespace elementwise {
namespace {

constexpr int kThreads = 128;
constexpr int kChunks = 2;                 // of each input, that a thread has in flight
constexpr int64_t kSmallBytes = 32 << 10;  // for each multiprocessor
constexpr int64_t kMostIndex = (int64_t{1} << 31) - (1 << 16);

template <class T>
struct Job {
  Reader<Bits<T>> x, y;
  void* out;
  uint32_t size;
  int op;
  bool compares;
  int chunks;
};

template <class R, int kCount>
__device__ void store(const Chunk<R, kCount>& chunk, void* out, uint32_t first, uint32_t size) {
  R* to = static_cast<R*>(out) + first;
  if (first + kCount <= size && reinterpret_cast<uintptr_t>(out) % sizeof chunk == 0) {
    using Word = std::conditional_t<sizeof chunk == 16, uint4, Bits<Chunk<R, kCount>>>;
    *reinterpret_cast<Word*>(to) = detail::bit_cast<Word>(chunk);
    return;
  }
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    if (first + i < size) to[i] = chunk.items[i];
  }
}

template <class T, class Op>
__device__ void finish(const Job<T>& job, uint32_t first, uint4 x, uint4 y) {
  constexpr int kCount = 16 / sizeof(T);
  const auto a = detail::bit_cast<Chunk<T>>(x);
  const auto b = detail::bit_cast<Chunk<T>>(y);
  Chunk<typename Problem<T, Op>::Result, kCount> result{};
  with_constant<T>(static_cast<Op>(job.op), [&](auto op) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      result.items[i] = apply<Acc<T>>(op.value, a.items[i], b.items[i]);
    }
  });
  store(result, job.out, first, job.size);
}

template <class T>
__global__ void __launch_bounds__(kThreads) combine(const __grid_constant__ Job<T> job) {
  constexpr uint32_t kCount = 16 / sizeof(T);
  constexpr uint32_t kStep = kThreads * kCount;
  uint32_t first = blockIdx.x * job.chunks * kStep + threadIdx.x * kCount;
  ptx::let_next_kernel_start();
  ptx::wait_for_earlier_kernel();

  // The wide loads all start before anything waits for one.
  uint4 x[kChunks]{}, y[kChunks]{};
#pragma unroll
  for (int i = 0; i < kChunks; ++i) {
    if (i >= job.chunks || first + i * kStep + kCount > job.size) break;
    if (job.x.is_wide()) x[i] = job.x.load(first + i * kStep);
    if (job.y.is_wide()) y[i] = job.y.load(first + i * kStep);
  }
#pragma unroll 1
  for (int turn = 0; turn < job.chunks && first < job.size; ++turn, first += kStep) {
    if (first + kCount > job.size) {
      x[0] = job.x.one_by_one(first, job.size - 1);
      y[0] = job.y.one_by_one(first, job.size - 1);
    } else {
      if (!job.x.is_wide()) x[0] = job.x.gather(first);
      if (!job.y.is_wide()) y[0] = job.y.gather(first);
    }
    if (job.compares) {
      finish<T, Comparison>(job, first, x[0], y[0]);
    } else if (apply_packed<T>(static_cast<Operation>(job.op), x[0], y[0])) {
      store(detail::bit_cast<Chunk<T>>(x[0]), job.out, first, job.size);
    } else {
      finish<T, Operation>(job, first, x[0], y[0]);
    }
#pragma unroll
    for (int i = 1; i < kChunks; ++i) {
      x[i - 1] = x[i];
      y[i - 1] = y[i];
    }
  }
}

// How far from its first element an input reaches.
int64_t reach(const Layout& layout) {
  int64_t sum = 0;
  for (int i = 0; i < layout.rank; ++i)
    sum += (layout.extents[i] - 1) * std::abs(layout.strides[i]);
  return sum;
}

// The part of a problem from `begin` to `end` along an axis, outside which all extents are 1.
template <class T, class Op>
Problem<T, Op> slice(Problem<T, Op> p, int axis, int64_t begin, int64_t end) {
  const int64_t inner = p.size / p.x.layout.extents[axis];
  for (Operand<T>* input : {&p.x, &p.y}) {
    input->data += begin * input->layout.strides[axis];
    input->layout.extents[axis] = end - begin;
  }
  p.out += begin * inner;
  p.size = (end - begin) * inner;
  return p;
}

template <class T, class Op>
void run(const Problem<T, Op>& p, const Cuda& gpu) {
  if (std::max({p.size, reach(p.x.layout), reach(p.y.layout)}) > kMostIndex) {
    // Halves, until 32-bit arithmetic is enough. A cut at a multiple of 16 keeps them aligned.
    int axis = p.x.layout.rank - 1;
    while (p.x.layout.extents[axis] == 1) --axis;
    const int64_t extent = p.x.layout.extents[axis];
    const int64_t cut = extent >= 32 ? extent / 32 * 16 : extent / 2;
    run(slice(p, axis, 0, cut), gpu);
    run(slice(p, axis, cut, extent), gpu);
    return;
  }
  // A small input is quickest with as many threads as possible.
  const int64_t bytes = p.size * int64_t{sizeof(T)};
  const int chunks = bytes <= cuda::multiprocessors() * kSmallBytes ? 1 : kChunks;
  const Job<T> job{{p.x.data, p.x.layout.merged()},
                   {p.y.data, p.y.layout.merged()},
                   p.out,
                   static_cast<uint32_t>(p.size),
                   static_cast<int>(p.op),
                   std::is_same_v<Op, Comparison>,
                   chunks};
  const auto blocks = static_cast<unsigned>(ceil_div(bytes, 16 * kThreads * chunks));
  cuda::launch<combine<T>>({blocks, kThreads}, gpu, job);
}

template <class Definition>
void chunked(const Definition& op, const Cuda& gpu) {
  run(op.problem(), gpu);
}

}  // namespace
}  // namespace elementwise

OPWELD_KERNEL(Elementwise, Cuda, elementwise::chunked, named("chunked"), strided);
OPWELD_KERNEL(Compare, Cuda, elementwise::chunked, named("chunked"), strided);

}  // namespace opweld
