// The entries of PyTorch's stable C shim that the adapter uses, found at run time.
// tests/pytorch/declarations.cpp holds them against PyTorch's headers.
#pragma once

#include <cstddef>
#include <cstdint>

struct AtenTensorOpaque;
class TorchLibraryOpaque;
struct StableListOpaque;
struct StringOpaque;

namespace opweld::pytorch {

using Status = int32_t;  // 0 is success; PyTorch logs the reason for any other
using Word = uint64_t;   // one argument or result: a number's bits, or an owning handle
using Handle = AtenTensorOpaque*;
using BoxedKernel = void (*)(Word* stack, uint64_t arguments, uint64_t results);

// The release whose encoding of words the adapter speaks: 2.10.
inline constexpr uint64_t kShimVersion = uint64_t{2} << 56 | uint64_t{10} << 48;

// X(PyTorch's name, DLPack's code, bits)
#define OPWELD_TORCH_TYPES(X)    \
  X(float32, OPWELD_FLOAT, 32)   \
  X(bfloat16, OPWELD_BFLOAT, 16) \
  X(float16, OPWELD_FLOAT, 16)   \
  X(float64, OPWELD_FLOAT, 64)   \
  X(int64, OPWELD_INT, 64)       \
  X(int32, OPWELD_INT, 32)       \
  X(int16, OPWELD_INT, 16)       \
  X(int8, OPWELD_INT, 8)         \
  X(uint64, OPWELD_UINT, 64)     \
  X(uint32, OPWELD_UINT, 32)     \
  X(uint16, OPWELD_UINT, 16)     \
  X(uint8, OPWELD_UINT, 8)       \
  X(bool, OPWELD_BOOL, 8)

// X(name, type)
#define OPWELD_TORCH_SHIM(X)                                                             \
  X(aoti_torch_library_init_fragment,                                                    \
    Status(const char*, const char*, uint32_t, TorchLibraryOpaque**))                    \
  X(aoti_torch_library_init_impl,                                                        \
    Status(const char*, const char*, const char*, uint32_t, TorchLibraryOpaque**))       \
  X(aoti_torch_library_def, Status(TorchLibraryOpaque*, const char*))                    \
  X(torch_library_impl, Status(TorchLibraryOpaque*, const char*, BoxedKernel, uint64_t)) \
  X(aoti_torch_delete_library_object, Status(TorchLibraryOpaque*))                       \
  X(aoti_torch_device_type_cpu, int32_t())                                               \
  X(aoti_torch_device_type_cuda, int32_t())                                              \
  X(aoti_torch_grad_mode_is_enabled, bool())                                             \
  X(aoti_torch_is_defined, Status(Handle, bool*))                                        \
  X(aoti_torch_get_dim, Status(Handle, int64_t*))                                        \
  X(aoti_torch_get_sizes, Status(Handle, int64_t**))                                     \
  X(aoti_torch_get_strides, Status(Handle, int64_t**))                                   \
  X(aoti_torch_get_dtype, Status(Handle, int32_t*))                                      \
  X(aoti_torch_get_device_type, Status(Handle, int32_t*))                                \
  X(aoti_torch_get_device_index, Status(Handle, int32_t*))                               \
  X(torch_get_const_data_ptr, Status(Handle, const void**))                              \
  X(torch_get_mutable_data_ptr, Status(Handle, void**))                                  \
  X(aoti_torch_empty_strided,                                                            \
    Status(int64_t, const int64_t*, const int64_t*, int32_t, int32_t, int32_t, Handle*)) \
  X(aoti_torch__reinterpret_tensor,                                                      \
    Status(Handle, int64_t, const int64_t*, const int64_t*, int64_t, Handle*))           \
  X(aoti_torch_new_uninitialized_tensor, Status(Handle*))                                \
  X(aoti_torch_clone, Status(Handle, Handle*))                                           \
  X(aoti_torch_delete_tensor_object, Status(Handle))                                     \
  X(torch_list_size, Status(StableListOpaque*, size_t*))                                 \
  X(torch_list_get_item, Status(StableListOpaque*, size_t, Word*))                       \
  X(torch_delete_list, Status(StableListOpaque*))                                        \
  X(torch_string_length, Status(StringOpaque*, size_t*))                                 \
  X(torch_string_c_str, Status(StringOpaque*, const char**))                             \
  X(torch_delete_string, Status(StringOpaque*))                                          \
  X(torch_get_num_threads, Status(uint32_t*))                                            \
  X(torch_parallel_for, Status(int64_t, int64_t, int64_t, void (*)(int64_t, int64_t, void*), void*))

using CurrentCudaStream = Status(int32_t, void**);

template <class Function>
using Pointer = Function*;

struct Shim {
#define OPWELD_MEMBER(name, type) Pointer<type> name;
  OPWELD_TORCH_SHIM(OPWELD_MEMBER)  // NOLINT(bugprone-reserved-identifier): PyTorch names them
#undef OPWELD_MEMBER
};

// Filled by `load_shim`, before any operator is registered.
extern Shim shim;
void load_shim();

inline constexpr const char* kCpuFile = "libtorch_cpu.so";

// Null if PyTorch lacks it.
void* find_symbol(const char* name, const char* file = kCpuFile);

// at::detail::empty_strided_cuda, in types that are passed as PyTorch's are.
struct Numbers {
  const int64_t* data;
  int64_t count;
};
struct OptionalDevice {
  int8_t type, index;
  bool is_given;
};
struct OwnedTensor {
  ~OwnedTensor() {}  // NOLINT(modernize-use-equals-default): so it is returned in memory
  void* shared;
};
using EmptyOnGpu = OwnedTensor(Numbers, Numbers, int8_t, OptionalDevice);

// The shim's way to a new tensor on a GPU leads through the dispatcher. This is the way of
// PyTorch's own kernels. It gives null for any failure.
Handle empty_on_gpu(Numbers sizes, Numbers strides, int32_t dtype, int32_t device);

void* current_cuda_stream(int32_t device);

}  // namespace opweld::pytorch
