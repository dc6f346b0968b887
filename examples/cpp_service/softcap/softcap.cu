#include "softcap.hpp"

using opweld::cuda::first_index, opweld::cuda::index_step;

template <class T>
__global__ void cap_each(Softcap<T> op) {
  for (int64_t i = first_index(); i < op.y.size(); i += index_step()) op.at(i);
}

template <class T>
void thread_per_element(const Softcap<T>& op, opweld::Cuda gpu) {
  cap_each<<<opweld::cuda::blocks_for(op.y.size(), 256), 256, 0, gpu.stream()>>>(op);
}

OPWELD_KERNEL(Softcap, opweld::Cuda, thread_per_element);
