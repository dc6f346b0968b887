// Compiles only if what the adapter declares of PyTorch agrees with PyTorch's headers.
#include <torch/csrc/autograd/autograd_not_implemented_fallback.h>
#include <torch/csrc/stable/c/shim.h>
#include <torch/library.h>

#include <pytorch/autograd.hpp>
#include <type_traits>

namespace opweld::pytorch {

#define OPWELD_SAME(name, type) static_assert(std::is_same_v<decltype(::name), type>);
OPWELD_TORCH_SHIM(OPWELD_SAME)
OPWELD_SAME(aoti_torch_get_current_cuda_stream, CurrentCudaStream)

#define OPWELD_EXISTS(name, code, bits) OPWELD_SAME(aoti_torch_dtype_##name, int32_t())
OPWELD_TORCH_TYPES(OPWELD_EXISTS)

static_assert(kShimVersion == TORCH_VERSION_2_10_0);
static_assert(AOTI_TORCH_SUCCESS == 0);

OPWELD_SAME(torch::autograd::autogradNotImplementedFallback, torch::CppFunction())
static_assert(sizeof(torch::CppFunction) * 4 <= sizeof(FunctionStorage));
static_assert(alignof(torch::CppFunction) <= alignof(FunctionStorage));
static_assert(static_cast<int>(torch::_RegisterOrVerify::REGISTER) == 0);

}  // namespace opweld::pytorch
