// Compiles only if what the adapter declares of PyTorch agrees with PyTorch's headers.
#include <ATen/PythonTorchFunctionTLS.h>
#include <ATen/record_function.h>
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

static_assert(sizeof(OwnedTensor) == sizeof(at::Tensor));
static_assert(sizeof(Numbers) == sizeof(c10::IntArrayRef));
static_assert(sizeof(c10::ScalarType) == sizeof(int8_t));
static_assert(sizeof(OptionalDevice) == sizeof(std::optional<c10::Device>));
static_assert(std::is_trivially_copyable_v<std::optional<c10::Device>>);

// For python/binding/torch_call.cpp.
OPWELD_SAME(at::impl::torch_function_mode_enabled, bool())
OPWELD_SAME(at::hasCallbacks, bool())
OPWELD_SAME(c10::impl::raw_local_dispatch_key_set, c10::impl::PODLocalDispatchKeySet)
static_assert(offsetof(c10::impl::PODLocalDispatchKeySet, included_) == 0);
static_assert(offsetof(c10::impl::PODLocalDispatchKeySet, excluded_) == sizeof(uint64_t));

}  // namespace opweld::pytorch
