#include "features.hpp"

template <class Op, class... Extra>
__global__ void for_each(Op op, int64_t count, Extra... extra) {
  for (int64_t i = opweld::cuda::first_index(); i < count; i += opweld::cuda::index_step()) {
    op.at(i, extra...);
  }
}

template <class Op, class... Extra>
void launch(const Op& op, opweld::Cuda gpu, int64_t count, Extra... extra) {
  for_each<<<opweld::cuda::blocks_for(count, 128), 128, 0, gpu.stream()>>>(op, count, extra...);
}

template <class Op>
void per_element(const Op& op, opweld::Cuda gpu) {
  launch(op, gpu, op.y.size());
}

void with_lists(const Attributes& op, opweld::Cuda gpu) {
  launch(op, gpu, op.y.size(), op.affine());
}

template <class T>
void packed_on_gpu(const Project<T>& op, opweld::Cuda gpu) {
  launch(op, gpu, op.y.size(), gpu.packed<T>(), int64_t{1}, int64_t{op.k});
}

template <class T>
void unpacked(const Project<T>& op, opweld::Cuda gpu) {
  launch(op, gpu, op.y.size(), op.w.data(), int64_t{op.n}, int64_t{1});
}

template <class T>
void per_row(const RunningSum<T>& op, opweld::Cuda gpu) {
  launch(op, gpu, op.positives.size());
}

template <class T>
void one_thread(const Positives<T>& op, opweld::Cuda gpu) {
  launch(op, gpu, 1);
}

OPWELD_KERNEL(Twice, opweld::Cuda, per_element);
OPWELD_KERNEL(Attributes, opweld::Cuda, with_lists);
OPWELD_KERNEL(Project, opweld::Cuda, packed_on_gpu,
              opweld::pack([](const auto& op) { return op.transposed(); }));
OPWELD_KERNEL(Project, opweld::Cuda, unpacked);
OPWELD_KERNEL(RunningSum, opweld::Cuda, per_row);
OPWELD_KERNEL(Positives, opweld::Cuda, one_thread);
OPWELD_KERNEL(Exceeds, opweld::Cuda, per_element, opweld::strided);
OPWELD_KERNEL(Pick, opweld::Cuda, per_element);
OPWELD_KERNEL(Nested, opweld::Cuda, forward);
