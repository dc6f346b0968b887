// The bias and the activation, as the tuned kernels apply them.
#pragma once

#include <opweld/ops/fully_connected/problem.hpp>
#include <opweld/ops/ptx.cuh>

namespace opweld::fc {

// The exact form, in a third of erfc's instructions. The normal distribution's tail is exp(-v^2 /
// 2) times a smooth function, to which the polynomial was fitted within 4e-7 of its value.
__device__ inline float gelu_for_halves(float v) {
  const float t = ptx::reciprocal(fmaf(fabsf(v), 0.3015625F, 1));
  float smooth = 0.0363098681F;
  for (const float next : {-0.157171726F, 0.201937422F, -0.0505061671F, 0.127095401F, 0.100749552F,
                           0.121330723F, 0.120254867F}) {
    smooth = fmaf(smooth, t, next);
  }
  const float tail = smooth * t * ptx::power_of_two(v * v * -0.72134752F);
  return v * (v < 0 ? tail : 1 - tail);
}

template <class T, int kRows, int kWidth>
__device__ void add_and_activate(float (&sums)[kRows][kWidth], const float (&bias)[kWidth],
                                 Activation activation) {
  const auto apply = [&](auto function) {
#pragma unroll
    for (int i = 0; i < kRows * kWidth; ++i) {
      float& sum = sums[i / kWidth][i % kWidth];
      sum = function(sum + bias[i % kWidth]);
    }
  };
  if (activation == Activation::None) {
    apply([](float v) { return v; });
  } else if (activation == Activation::Relu) {
    apply([](float v) { return activate(v, Activation::Relu); });
  } else {
    apply([](float v) { return Half<T> ? gelu_for_halves(v) : activate(v, Activation::Gelu); });
  }
}

template <class T>
__device__ float add_and_activate(float sum, float bias, Activation activation) {
  float one[1][1] = {{sum}};
  add_and_activate<T>(one, {bias}, activation);
  return one[0][0];
}

}  // namespace opweld::fc
