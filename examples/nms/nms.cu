#include "key.hpp"

constexpr int kWarp = 32;
constexpr int kThreads = 512;
constexpr unsigned kAllLanes = 0xffffffff;

// Every thread of the block gets the greatest key.
static __device__ uint64_t block_max(uint64_t key) {
  __shared__ uint64_t of_warp[kThreads / kWarp];
  for (int distance = kWarp / 2; distance > 0; distance /= 2) {
    key = max(key, __shfl_xor_sync(kAllLanes, key, distance));
  }
  if (threadIdx.x % kWarp == 0) of_warp[threadIdx.x / kWarp] = key;
  __syncthreads();
  for (const uint64_t other : of_warp) key = max(key, other);
  __syncthreads();
  return key;
}

// A block takes a list. Each round keeps the best candidate; one pass then strikes out those that
// it covers and finds the next best, so nothing is sorted. A thread touches only its own keys.
static __global__ void suppress(Nms op) {
  for (int64_t list = blockIdx.x; list < op.lists; list += gridDim.x) {
    uint64_t* const keys = op.keys.data() + list * op.n;
    uint64_t own_best = kNoCandidate;
    for (int64_t i = threadIdx.x; i < op.n; i += kThreads) {
      keys[i] = key_of(op, list, i);
      own_best = max(own_best, keys[i]);
    }
    int64_t count = 0;
    for (; count < op.limit; ++count) {
      const uint64_t best = block_max(own_best);
      if (best == kNoCandidate) break;
      if (threadIdx.x == 0) op.kept[list * op.limit + count] = index_of(best);
      const Box winner = op.box(list, index_of(best));
      own_best = kNoCandidate;
      for (int64_t i = threadIdx.x; i < op.n; i += kThreads) {
        if (keys[i] == kNoCandidate) continue;
        if (keys[i] == best || overlap(op.box(list, i), winner) > op.iou_threshold) {
          keys[i] = kNoCandidate;
        }
        own_best = max(own_best, keys[i]);
      }
    }
    if (threadIdx.x == 0) op.kept_count[list] = count;
  }
}

// One warp finds the row at which each list starts.
static __global__ void number_rows(Nms op, int64_t* first_row) {
  int64_t rows = 0;
  for (int64_t base = 0; base < op.lists; base += kWarp) {
    const int64_t list = base + threadIdx.x;
    const int64_t count = list < op.lists ? op.kept_count[list] : 0;
    int64_t running = count;
    for (int distance = 1; distance < kWarp; distance *= 2) {
      const int64_t before = __shfl_up_sync(kAllLanes, running, distance);
      if (threadIdx.x >= distance) running += before;
    }
    if (list < op.lists) first_row[list] = rows + running - count;
    rows += __shfl_sync(kAllLanes, running, kWarp - 1);
  }
  if (threadIdx.x == 0) op.found.set(rows);
}

static __global__ void join(Nms op, const int64_t* first_row) {
  for (int64_t i = opweld::cuda::first_index(); i < op.kept.size();
       i += opweld::cuda::index_step()) {
    const int64_t list = i / op.limit;
    const int64_t place = i % op.limit;
    if (place < op.kept_count[list]) op.write(first_row[list] + place, list, op.kept[i]);
  }
}

static void block_per_list(const Nms& op, opweld::Cuda gpu) {
  using opweld::cuda::blocks_for;
  int64_t* first_row = gpu.scratch<int64_t>();
  suppress<<<blocks_for(op.lists, 1), kThreads, 0, gpu.stream()>>>(op);
  number_rows<<<1, kWarp, 0, gpu.stream()>>>(op, first_row);
  join<<<blocks_for(op.kept.size(), kThreads), kThreads, 0, gpu.stream()>>>(op, first_row);
}

OPWELD_KERNEL(Nms, opweld::Cuda, block_per_list, opweld::scratch("8 * batch * classes"));
