// The usual kernel. A thread makes whole chunks of the dense result, so its stores are wide
// whatever the shapes are. The operation and each input's access are chosen by branches that all
// threads take alike, so there is one kernel for each type.
#pragma once

#include <opweld/ops/elementwise/planner.hpp>
#include <opweld/ops/elementwise/reader.cuh>
#include <opweld/ops/launch.cuh>

namespace opweld::elementwise {

// A Walk, as a kernel is given it.
template <uint32_t kCount>
struct Route {
  Route(const Walk& walk, int64_t elements)
      : size(static_cast<uint32_t>(elements)),
        slab(static_cast<uint32_t>(walk.slab)),
        steps(static_cast<uint32_t>(walk.steps)),
        groups(static_cast<uint32_t>(walk.groups)),
        threads(walk.threads),
        columns(walk.columns) {}

  // The count is not above 0 for a thread with no work.
  __device__ Steps of(uint32_t thread) const {
    const uint32_t begin = threads.split(thread) * slab, end = begin + slab;
    const uint32_t group = columns.split(thread), whole = end / kCount;
    const uint32_t chunk = group == groups
                               ? whole
                               : ceil_div(begin, kCount) + group * steps * columns.value() + thread;
    uint32_t count = chunk < whole ? ::min(steps, columns.quotient(whole - chunk - 1) + 1) : 0;
    if (group == groups) count = end % kCount != 0;
    return {chunk * kCount, begin < size ? static_cast<int>(count) : 0,
            static_cast<int>(::min(size - chunk * kCount, kCount))};
  }

  uint32_t size, slab, steps, groups;
  Divisor threads, columns;
};

template <class T>
struct ChunkedJob {
  static constexpr int kCount = Chunk<T>::kCount;

  Source<T> x, y;
  std::byte* out;
  int32_t result_bytes, row;
  bool aligned;  // the result is, for a chunk's store
  Task task;
  Route<kCount> route;
  uint32_t early_blocks;  // these may start while the kernel before is still running
  uint32_t prefetched_blocks;
  uint32_t ahead;  // a block prefetches for the one this far on

  // One warp does so for the first batch of a block, with two lines of an input to a lane.
  __device__ void prefetch(uint32_t block) const {
    constexpr uint32_t kApart = kLineBytes / (kCount * sizeof(T)), kLines = kThreads / kApart;
    if (block >= prefetched_blocks) return;
    const uint32_t lane = threadIdx.x % 32;
    const Steps steps = route.of(block * kThreads + lane % kLines * kApart);
    const int32_t in_x = x.locator.offset(steps.first), in_y = y.locator.offset(steps.first);
#pragma unroll
    for (int turn = 0; turn < Chunk<T>::kInBatch * kLines / 32; ++turn) {
      const int step = (turn * 32 + lane) / kLines;
      if (step >= steps.count) return;
      x.prefetch(in_x, step);
      y.prefetch(in_y, step);
    }
  }
};

// For the result's last chunk, and for a result that is not aligned.
[[gnu::noinline]] __device__ inline void store_bytes(uint4 vector, std::byte* to, int64_t row_bytes,
                                                     int steps, int chunk_bytes, int bytes) {
  auto bits = detail::bit_cast<unsigned __int128>(vector);
#pragma unroll 1
  for (int step = 0; step < steps; ++step, to += row_bytes) {
#pragma unroll 1
    for (int i = 0; i < chunk_bytes; ++i, bits >>= 8) {
      if (i < bytes) to[i] = static_cast<std::byte>(bits);
    }
  }
}

// Each vector of the results starts with its steps' chunks, of kBytes each.
template <int kBytes, class T>
__device__ void store(const ChunkedJob<T>& job, const Batch& results, std::byte* to, Steps steps) {
  using Shape = Chunk<T>;
  each_step<Shape::kInVector, kBytes / Shape::kCount>(
      steps.count, false, [&](int step, auto taken) {
        const uint32_t* chunk =
            results + step / Shape::kInVector * 4 + step % Shape::kInVector * kBytes / 4;
        std::byte* at = advanced(to, job.row, taken);
        if constexpr (kBytes == 2) {
          *reinterpret_cast<uint16_t*>(at) = static_cast<uint16_t>(*chunk);
        } else {
          Words<kBytes / 4> words;
          for (int i = 0; i < kBytes / 4; ++i) words.at[i] = chunk[i];
          *reinterpret_cast<Words<kBytes / 4>*>(at) = words;
        }
      });
}

// There is more than one batch only if every step has the same chunk of y.
template <class T>
__global__ void __launch_bounds__(kThreads, kResidentBlocks)
    combine_chunks(const __grid_constant__ ChunkedJob<T> job) {
  using Shape = Chunk<T>;
  constexpr int kCount = Shape::kCount;
  ptx::let_next_kernel_start();
  const uint32_t warp = threadIdx.x / 32;
  const bool early = blockIdx.x < job.early_blocks;
  if (early && warp == 0) job.prefetch(blockIdx.x);
  if (early && warp == 1) {
    job.x.prefetch_line(threadIdx.x % 32 * ::min(gridDim.x, job.early_blocks) + blockIdx.x);
    job.y.prefetch_line(threadIdx.x % 32 * ::min(gridDim.x, job.early_blocks) + blockIdx.x);
  }
  Steps steps = job.route.of(blockIdx.x * kThreads + threadIdx.x);
  if (steps.count <= 0) return;
  Reader<T, false> x_reader(job.x, steps);
  const Reader<T, true> y_reader(job.y, steps);
  std::byte* to = advanced(job.out, job.result_bytes, steps.first);
  ptx::wait_for_earlier_kernel();

  Batch x, y;
  x_reader.start(steps.count, x);
  y_reader.start(steps.count, y);
  if (warp == blockIdx.x % (kThreads / 32)) job.prefetch(blockIdx.x + job.ahead);
  y_reader.finish(steps.count, y);
  while (true) {
    x_reader.finish(steps.count, x);
    job.task.template run<T>(x, y, ceil_div<uint32_t>(steps.count, Shape::kInVector));
    if (steps.elements < kCount || !job.aligned) {
#pragma unroll
      for (int i = 0; i < kVectors; ++i) {
        const int step = i * Shape::kInVector;
        store_bytes(vector_of(x, i), advanced(to, job.row, step * job.result_bytes),
                    int64_t{job.row} * job.result_bytes,
                    ::min(steps.count - step, Shape::kInVector), kCount * job.result_bytes,
                    steps.elements * job.result_bytes);
      }
    } else if (sizeof(T) > 1 && compares(job.task.op)) {
      store<kCount>(job, x, to, steps);
    } else {
      store<kCount * sizeof(T)>(job, x, to, steps);
    }
    if (steps.count <= Shape::kInBatch) return;
    steps.count -= Shape::kInBatch;
    to = advanced(to, job.row, Shape::kInBatch * job.result_bytes);
    x_reader.next_batch();
    x_reader.start(steps.count, x);
  }
}

template <class T>
void launch_chunked(const Problem<T>& p, const Cuda& gpu) {
  constexpr int kCount = Chunk<T>::kCount;
  const int64_t resident_blocks = cuda::multiprocessors() * kResidentBlocks;
  const Walk walk = Planner(p, cuda::multiprocessors()).best();
  // The input that is read only once goes second.
  const bool swap = p.x.layout.strides[walk.axis] == 0 && p.y.layout.strides[walk.axis] != 0;
  const auto blocks =
      static_cast<unsigned>(ceil_div(p.size() / walk.slab * walk.threads, kThreads));
  const int64_t chunk_bytes = kCount * p.result_bytes();
  const ChunkedJob<T> job{
      .x{swap ? p.y : p.x, walk},
      .y{swap ? p.x : p.y, walk},
      .out = static_cast<std::byte*>(p.out),
      .result_bytes = static_cast<int32_t>(p.result_bytes()),
      .row = static_cast<int32_t>(walk.columns * kCount),
      .aligned = reinterpret_cast<uintptr_t>(p.out) % chunk_bytes == 0,
      .task{p.op, swap},
      .route{walk, p.size()},
      .early_blocks = static_cast<uint32_t>(resident_blocks),
      .prefetched_blocks = streams(p.x.layout) || streams(p.y.layout) ? blocks : 0,
      .ahead = static_cast<uint32_t>(blocks_ahead(p, walk.steps * kThreads * kCount))};
  cuda::launch<combine_chunks<T>>({blocks, kThreads}, gpu, job);
}

}  // namespace opweld::elementwise
