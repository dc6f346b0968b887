// cuBLASLt's matrix product. The library is large, so it is opened on first use and never linked.
#pragma once

#include <opweld/ops/fully_connected/problem.hpp>
#include <span>

namespace opweld::fc::lt {

// Row-major y[m, n] = x[m, k] * weight + bias, accumulated in f32.
struct Product {
  cudaDataType input, output;  // The bias has the output's type.
  const void* x;
  const void* weight;
  const void* bias;
  void* y;
  int64_t m, k, n;
  bool transposed;
};

// Whether cuBLASLt could be opened for the current device.
bool available();

// False, with nothing launched, if it has no algorithm for this product.
bool multiply(const Product& product, std::span<std::byte> workspace, cudaStream_t stream);

}  // namespace opweld::fc::lt
