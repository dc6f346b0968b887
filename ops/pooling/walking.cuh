// Small windows, over channels first or over a few channels last. sm90_walking.cu has the method.
#pragma once

#include <opweld/ops/pooling/geometry.cuh>

namespace opweld::pool::on_cuda {

// Compiled apart from the other kernels, and only for Hopper.
template <class T, Mode kMode>
struct Walker {
  static bool takes(const Geometry<T, kMode>& g);
  static void run(const Geometry<T, kMode>& g, const Cuda& gpu);
};

// The same, in the form of the other plans.
struct Walking {
  template <class T, Mode kMode>
  static bool takes(const Geometry<T, kMode>& g) {
    return Walker<T, kMode>::takes(g);
  }
  template <class T, Mode kMode>
  explicit Walking(const Geometry<T, kMode>& /*g*/) {}
};

template <class T, Mode kMode>
void launch(const Walking& /*plan*/, const Geometry<T, kMode>& g, const Cuda& gpu) {
  Walker<T, kMode>::run(g, gpu);
}

}  // namespace opweld::pool::on_cuda
