// One call of FullyConnected in plain values, and what every kernel does with a finished sum.
#pragma once

#include <opweld/op.hpp>

namespace opweld::fc {

enum class Activation : uint8_t { None, Relu, Gelu };

template <class Real>
OPWELD_HD Real activate(Real value, Activation activation) {
  if (activation == Activation::Relu) return value < 0 ? Real{0} : value;  // keeps NaN
  if (activation == Activation::Gelu) {
    // 1 + erf would cancel for negative values.
    return Real{0.5} * value * std::erfc(value * Real{-0.70710678118654752});
  }
  return value;
}

// y[m, n] = activation(x[m, k] * weight + bias[n])
template <class T>
struct Problem {
  const T* x;
  const T* weight;
  const T* bias;  // may be null
  T* y;
  int64_t m, k, n;
  bool transposed;
  Activation activation;

  OPWELD_HD T weight_at(int64_t depth, int64_t column) const {
    return weight[transposed ? column * k + depth : depth * n + column];
  }

  template <class Real>
  OPWELD_HD void finish(int64_t row, int64_t column, Real sum) const {
    if (bias != nullptr) sum += static_cast<Acc<T>>(bias[column]);
    y[row * n + column] = static_cast<Acc<T>>(activate(sum, activation));
  }
};

}  // namespace opweld::fc
