// x + x as a hand-written Paddle operator, the way that Paddle's guide writes one.
#if __has_include(<paddle/extension.h>)
#include <paddle/extension.h>

static std::vector<paddle::Tensor> twice(const paddle::Tensor& x) {
  PD_CHECK(x.is_cpu() && x.dtype() == paddle::DataType::FLOAT32, "x must be float32 on the CPU");
  paddle::Tensor y = paddle::empty(x.shape(), x.dtype(), x.place());
  const float* from = x.data<float>();
  float* to = y.data<float>();
  for (int64_t i = 0, count = x.numel(); i < count; ++i) to[i] = from[i] + from[i];
  return {y};
}

PD_BUILD_OP(by_hand_twice).Inputs({"x"}).Outputs({"y"}).SetKernelFn(PD_KERNEL(twice));
#endif
