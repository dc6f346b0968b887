#include "plugins.hpp"

template <class Op>
__global__ void fill(Op op) {
  for (int64_t i = threadIdx.x; i < op.z.size(); i += blockDim.x) op.at(i);
}

template <class Op>
void one_block(const Op& op, opweld::Cuda gpu) {
  fill<<<1, 256, 0, gpu.stream()>>>(op);
}

OPWELD_KERNEL(SubtractAlong, opweld::Cuda, one_block);
OPWELD_KERNEL(Affine, opweld::Cuda, one_block);
OPWELD_KERNEL(Ramp, opweld::Cuda, one_block);
