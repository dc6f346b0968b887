#include "addresses.hpp"

static __global__ void report(Addresses op) { op.reference(); }

static void one_thread(const Addresses& op, opweld::Cuda gpu) {
  report<<<1, 1, 0, gpu.stream()>>>(op);
}

OPWELD_KERNEL(Addresses, opweld::Cuda, one_thread);
