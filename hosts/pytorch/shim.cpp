#include "shim.hpp"

#include <dlfcn.h>

#include <opweld/error.hpp>
#include <string>

#include "errors.hpp"

namespace opweld::pytorch {
namespace {

// Python loads PyTorch's files privately. A program that links PyTorch statically has no such file.
void* find_in(const char* file, const char* name) {
  void* handle = dlopen(file, RTLD_LAZY | RTLD_NOLOAD);
  return dlsym(handle != nullptr ? handle : RTLD_DEFAULT, name);
}

template <class Function>
Function* require(const char* file, const char* name) {
  void* symbol = find_in(file, name);
  if (symbol == nullptr) {
    throw Error(std::string("expected PyTorch 2.10 or later in this process, and found no ") +
                name + " in " + file);
  }
  return reinterpret_cast<Function*>(symbol);
}

constexpr const char* kCpuFile = "libtorch_cpu.so";

}  // namespace

Shim shim;

void load_shim() {
  if (shim.aoti_torch_library_def != nullptr) return;
#define OPWELD_FIND(name, type) require<type>(kCpuFile, #name),
  shim = {OPWELD_TORCH_SHIM(OPWELD_FIND)};
#undef OPWELD_FIND
}

void* find_symbol(const char* name) { return find_in(kCpuFile, name); }

void* current_cuda_stream(int32_t device) {
  static const auto get =
      require<CurrentCudaStream>("libtorch_cuda.so", "aoti_torch_get_current_cuda_stream");
  void* stream = nullptr;
  check(get(device, &stream), "find the current stream");
  return stream;
}

}  // namespace opweld::pytorch
