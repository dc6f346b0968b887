// Runs an AOTInductor package with no Python: aot_host PACKAGE LIBRARY...
#include <ATen/ops/arange.h>
#include <opweld/pytorch.h>
#include <torch/csrc/inductor/aoti_package/model_package_loader.h>

#include <iostream>

int main(int count, char** arguments) {
  for (int i = 2; i < count; ++i) {
    if (const char* reason = opweld_torch_register(arguments[i])) {
      std::cerr << reason << '\n';
      return 1;
    }
  }
  torch::inductor::AOTIModelPackageLoader model(arguments[1]);
  const at::Tensor x = at::arange(8, at::kFloat);
  const at::Tensor y = model.run({x, at::arange(3, at::kLong)})[0];
  for (int64_t i = 0; i < y.numel(); ++i) std::cout << y[i].item<float>() << ' ';

  try {
    model.run({x, at::arange(100, at::kLong)});
  } catch (const std::exception&) {
    std::cout << "refused";
  }
}
