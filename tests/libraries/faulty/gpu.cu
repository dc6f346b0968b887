// Faults that only a GPU has.
#include "faulty.hpp"

namespace {

using opweld::Cuda;
using opweld::cuda::blocks_for;
using opweld::cuda::first_index;
using opweld::cuda::index_step;

__global__ void scan(Scan op) {
  for (int64_t row = first_index(); row < op.rows; row += index_step()) op.row(row, op.n, op.scale);
}

void launch(const Scan& op, cudaStream_t stream) {
  scan<<<blocks_for(op.rows, 64), 64, 0, stream>>>(op);
}

void right(const Scan& op, Cuda gpu) { launch(op, gpu.stream()); }

void uses_default_stream(const Scan& op, Cuda /*gpu*/) { launch(op, nullptr); }

__global__ void add_workspace(Scan op) { op.y[0] += op.sums[0]; }

void clears_on_default_stream(const Scan& op, Cuda gpu) {
  cudaMemsetAsync(op.sums.data(), 0, sizeof(float));
  launch(op, gpu.stream());
  add_workspace<<<1, 1, 0, gpu.stream()>>>(op);
}

void waits_for_stream(const Scan& op, Cuda gpu) {
  launch(op, gpu.stream());
  opweld::cuda::check(cudaStreamSynchronize(gpu.stream()));
}

void allocates(const Scan& op, Cuda gpu) {
  void* memory = nullptr;
  opweld::cuda::check(cudaMalloc(&memory, 256));
  launch(op, gpu.stream());
  cudaFree(memory);
}

__global__ void clear(float* y) { y[first_index()] = 0; }

// Every thread of the last block stores.
void overruns(const Scan& op, Cuda gpu) {
  clear<<<blocks_for(op.y.size(), 32), 32, 0, gpu.stream()>>>(op.y.data());
  launch(op, gpu.stream());
}

__global__ void copy_wide(Scan op) {
  *reinterpret_cast<float4*>(op.sums.data()) = *reinterpret_cast<const float4*>(op.x.data());
}

void loads_wide(const Scan& op, Cuda gpu) {
  if (op.x.size() >= 4) copy_wide<<<1, 1, 0, gpu.stream()>>>(op);
  launch(op, gpu.stream());
}

void faults(const Scan& op, Cuda gpu) {
  if (op.n == 1) clear<<<1, 1, 0, gpu.stream()>>>(nullptr);
  launch(op, gpu.stream());
}

// It ends by itself, so that it cannot hold a shared GPU for long.
__global__ void spin() {
  constexpr int64_t kCycles = 10'000'000'000;
  for (const int64_t start = clock64(); clock64() - start < kCycles;) __nanosleep(1000);
}

void hangs(const Scan& op, Cuda gpu) {
  if (op.n == 4099) spin<<<1, 1, 0, gpu.stream()>>>();
  launch(op, gpu.stream());
}

__global__ void row_per_block(Scan op) { op.row(blockIdx.y, op.n, op.scale); }

void exceeds_grid_limit(const Scan& op, Cuda gpu) {
  row_per_block<<<dim3(1, static_cast<unsigned>(op.rows)), 1, 0, gpu.stream()>>>(op);
}

__device__ volatile float first;

__global__ void through_global(Scan op) {
  first = op.x[0];
  for (int i = 0; i < 2; ++i) __nanosleep(1'000'000);
  op.y[0] = first * op.scale;
}

void shares_global(const Scan& op, Cuda gpu) {
  launch(op, gpu.stream());
  through_global<<<1, 1, 0, gpu.stream()>>>(op);
}

__global__ void add_to_last(Scan op) {
  for (int64_t i = first_index(); i < op.x.size(); i += index_step()) {
    if (i % op.n < op.n - 1) atomicAdd(&op.y[i / op.n * op.n + op.n - 1], op.x[i] * op.scale);
  }
}

__global__ void start_last(Scan op) {
  for (int64_t row = first_index(); row < op.rows; row += index_step()) {
    op.y[row * op.n + op.n - 1] = op.x[row * op.n + op.n - 1] * op.scale;
  }
}

// Each row's total is added in the order in which blocks happen to run.
void adds_atomically(const Scan& op, Cuda gpu) {
  launch(op, gpu.stream());
  start_last<<<blocks_for(op.rows, 64), 64, 0, gpu.stream()>>>(op);
  add_to_last<<<blocks_for(op.x.size(), 32), 32, 0, gpu.stream()>>>(op);
}

}  // namespace

OPWELD_KERNEL(RightOnGpu, Cuda, right);
OPWELD_KERNEL(UsesDefaultStream, Cuda, uses_default_stream);
OPWELD_KERNEL(ClearsOnDefaultStream, Cuda, clears_on_default_stream);
OPWELD_KERNEL(WaitsForStream, Cuda, waits_for_stream);
OPWELD_KERNEL(AllocatesOnGpu, Cuda, allocates);
OPWELD_KERNEL(OverrunsOnGpu, Cuda, overruns);
OPWELD_KERNEL(LoadsWideOnGpu, Cuda, loads_wide);
OPWELD_KERNEL(FaultsOnGpu, Cuda, faults);
OPWELD_KERNEL(HangsOnGpu, Cuda, hangs);
OPWELD_KERNEL(ExceedsGridLimit, Cuda, exceeds_grid_limit);
OPWELD_KERNEL(SharesDeviceGlobal, Cuda, shares_global);
OPWELD_KERNEL(AddsAtomically, Cuda, adds_atomically);
