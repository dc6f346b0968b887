#include "row_mean.hpp"

// The whole operator is the kernel's argument, so no list of pointers and sizes is needed.
template <class T>
__global__ void mean_by_warps(RowMean<T> op) {
  const int lane = threadIdx.x % 32;
  for (int64_t row = opweld::cuda::first_index() / 32; row < op.rows;
       row += opweld::cuda::index_step() / 32) {
    float sum = 0;
    for (int64_t i = lane; i < op.n; i += 32) sum += op.x[row * op.n + i];
    sum = opweld::cuda::warp_sum(sum);
    if (lane == 0) op.y[row] = sum / op.n * op.scale;
  }
}

template <class T>
void warp_per_row(const RowMean<T>& op, opweld::Cuda gpu) {
  mean_by_warps<<<opweld::cuda::blocks_for(op.rows, 4), 128, 0, gpu.stream()>>>(op);
}

OPWELD_KERNEL(RowMean, opweld::Cuda, warp_per_row);
