#include "shim.hpp"

#include <dlfcn.h>

#include <new>
#include <opweld/error.hpp>
#include <string>

#include "errors.hpp"

namespace opweld::pytorch {
namespace {

template <class Function>
Function* require(const char* file, const char* name) {
  void* symbol = find_symbol(name, file);
  if (symbol == nullptr) {
    throw Error(std::string("expected PyTorch 2.10 or later in this process, and found no ") +
                name + " in " + file);
  }
  return reinterpret_cast<Function*>(symbol);
}

constexpr const char* kCudaFile = "libtorch_cuda.so";

}  // namespace

Shim shim;

void load_shim() {
  if (shim.aoti_torch_library_def != nullptr) return;
#define OPWELD_FIND(name, type) require<type>(kCpuFile, #name),
  shim = {OPWELD_TORCH_SHIM(OPWELD_FIND)};
#undef OPWELD_FIND
}

// Python loads PyTorch's files privately. A program that links PyTorch statically has no such file.
void* find_symbol(const char* name, const char* file) {
  void* handle = dlopen(file, RTLD_LAZY | RTLD_NOLOAD);
  return dlsym(handle != nullptr ? handle : RTLD_DEFAULT, name);
}

Handle empty_on_gpu(Numbers sizes, Numbers strides, int32_t dtype, int32_t device) {
  static const auto empty = reinterpret_cast<EmptyOnGpu*>(
      find_symbol("_ZN2at6detail18empty_strided_cudaEN3c108ArrayRefIlEES3_NS1_10ScalarTypeE"
                  "St8optionalINS1_6DeviceEE",
                  kCudaFile));
  Handle handle = nullptr;
  if (empty == nullptr || shim.aoti_torch_new_uninitialized_tensor(&handle) != 0) return nullptr;
  const OptionalDevice place{static_cast<int8_t>(shim.aoti_torch_device_type_cuda()),
                             static_cast<int8_t>(device), true};
  try {
    new (handle) OwnedTensor(empty(sizes, strides, static_cast<int8_t>(dtype), place));
    return handle;
  } catch (const std::exception&) {
    shim.aoti_torch_delete_tensor_object(handle);
    return nullptr;
  }
}

void* current_cuda_stream(int32_t device) {
  static const auto get =
      require<CurrentCudaStream>(kCudaFile, "aoti_torch_get_current_cuda_stream");
  void* stream = nullptr;
  check(get(device, &stream), "find the current stream");
  return stream;
}

}  // namespace opweld::pytorch
