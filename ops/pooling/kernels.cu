// Which CUDA kernel takes which problem. The first that fits runs.
#include <opweld/ops/pooling/definitions.hpp>
#include <opweld/ops/pooling/direct.cuh>
#include <opweld/ops/pooling/runs.cuh>
#include <opweld/ops/pooling/separable.cuh>
#include <opweld/ops/pooling/sliding.cuh>
#include <opweld/ops/pooling/walking.cuh>

namespace opweld::pool::on_cuda {
namespace {

// A thread for each element, for sizes and attributes that overflow the other kernels' ints.
template <class T, Mode kMode>
__global__ void general_kernel(const __grid_constant__ Problem<T, kMode> p) {
  const int64_t count = p.planes() * p.plane_out();
  for (int64_t i = cuda::first_index(); i < count; i += cuda::index_step()) {
    p.y[p.y_offset(i)] = pool_one(p, i);
  }
}

template <class Op>
void general(const Op& op, Cuda gpu) {
  general_kernel<<<cuda::blocks_for(op.y.size(), kThreads), kThreads, 0, gpu.stream()>>>(
      op.problem());
}

// Only a kernel that is registered with scratch may cut windows into parts.
template <class Plan, bool kInParts = false>
struct Planned {
  template <class Op>
  static bool takes(const Op& op) {
    const auto p = op.problem();
    if (p.planes() == 0 || !(p.channels_first || p.channels_last)) return false;
    const Geometry g(p, kInParts);
    if constexpr (kInParts) return Plan::takes(g) && Plan(g).parts > 1;
    return Plan::takes(g);
  }

  template <class Op>
  static void run(const Op& op, Cuda gpu) {
    const Geometry g(op.problem(), kInParts);
    launch(Plan(g), g, gpu);
  }
};
template <class Plan>
using InParts = Planned<Plan, true>;

// For what no other takes. The core has made x and y row-major.
template <class Op>
void copied(const Op& op, Cuda gpu) {
  const Geometry g(op.problem(), true);
  if (Runs::takes(g)) return launch(Runs(g), g, gpu);
  if (Walking::takes(g)) return launch(Walking(g), g, gpu);
  if (SlidingFirst::takes(g)) return launch(SlidingFirst(g), g, gpu);
  if (Patches::takes(g)) return launch(Patches(g), g, gpu);
  if (Separable::takes(g)) return launch(Separable(g), g, gpu);
  if (Direct::takes(g)) return launch(Direct(g), g, gpu);
  general(op, gpu);
}

}  // namespace

#define OPWELD_PLANNED(name, Kernel)                        \
  Cuda, Kernel::run, named(name), strided, strided_outputs, \
      when([](const auto& op) { return Kernel::takes(op); })

// Adaptive windows do not slide.
#define OPWELD_WINDOW_KERNEL(...)      \
  OPWELD_KERNEL(MaxPool, __VA_ARGS__); \
  OPWELD_KERNEL(AvgPool, __VA_ARGS__)

OPWELD_POOL_KERNEL(OPWELD_PLANNED("runs_in_parts", InParts<Runs>), scratch(kPartialBytes));
OPWELD_POOL_KERNEL(OPWELD_PLANNED("runs", Planned<Runs>));
OPWELD_POOL_KERNEL(OPWELD_PLANNED("walking", Planned<Walking>));
OPWELD_WINDOW_KERNEL(OPWELD_PLANNED("sliding_first", Planned<SlidingFirst>));
OPWELD_WINDOW_KERNEL(OPWELD_PLANNED("sliding_last", Planned<SlidingLast>), aligned(4));
OPWELD_POOL_KERNEL(OPWELD_PLANNED("patches_in_parts", InParts<Patches>), scratch(kPartialBytes));
OPWELD_POOL_KERNEL(OPWELD_PLANNED("patches", Planned<Patches>));
OPWELD_POOL_KERNEL(OPWELD_PLANNED("separable", Planned<Separable>));
OPWELD_POOL_KERNEL(OPWELD_PLANNED("direct_in_parts", InParts<Direct>), scratch(kPartialBytes));
OPWELD_POOL_KERNEL(OPWELD_PLANNED("direct", Planned<Direct>));
OPWELD_POOL_KERNEL(Cuda, copied, scratch(kPartialBytes));

}  // namespace opweld::pool::on_cuda
