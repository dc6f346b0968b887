// x + x as a hand-written PyTorch operator, the way that PyTorch's C++ tutorial writes one.
#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>
#include <torch/library.h>

namespace {

at::Tensor twice(const at::Tensor& x) {
  TORCH_CHECK(x.scalar_type() == at::kFloat, "x must be float32");
  const at::Tensor dense = x.contiguous();
  at::Tensor y = at::empty(dense.sizes(), dense.options());
  const float* from = dense.const_data_ptr<float>();
  float* to = y.mutable_data_ptr<float>();
  for (int64_t i = 0; i < y.numel(); ++i) to[i] = from[i] + from[i];
  return y;
}

}  // namespace

TORCH_LIBRARY(by_hand, library) { library.def("twice(Tensor x) -> Tensor"); }
TORCH_LIBRARY_IMPL(by_hand, CPU, library) { library.impl("twice", twice); }
