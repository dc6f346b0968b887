// PyTorch's tensors as the C ABI's, and back.
#pragma once

#include <algorithm>
#include <common/huge_pages.hpp>
#include <opweld/library.hpp>
#include <string>
#include <vector>

#include "errors.hpp"
#include "shim.hpp"

namespace opweld::pytorch {

// The shim gives its numbers for types and devices only at run time.
struct Codes {
  struct Type {
    int32_t torch;
    OpweldType ours;
  };

  Codes() {
#define OPWELD_ADD(name, code, bits) add("aoti_torch_dtype_" #name, {code, bits, 1});
    OPWELD_TORCH_TYPES(OPWELD_ADD)
#undef OPWELD_ADD
  }

  void add(const char* symbol, OpweldType type) {
    types.push_back({reinterpret_cast<int32_t (*)()>(find_symbol(symbol))(), type});
  }

  OpweldType from_torch(int32_t dtype) const {
    const auto found = std::ranges::find(types, dtype, &Type::torch);
    return found != types.end() ? found->ours : kForeignType;
  }
  int32_t to_torch(OpweldType type) const {
    return std::ranges::find_if(types, [type](const Type& t) { return t.ours == type; })->torch;
  }

  std::vector<Type> types;
  int32_t cpu = shim.aoti_torch_device_type_cpu();
  int32_t cuda = shim.aoti_torch_device_type_cuda();
};

// Valid while the tensor lives.
inline OpweldTensor describe(Handle handle, const Codes& codes) {
  bool defined = false;
  if (handle != nullptr) shim.aoti_torch_is_defined(handle, &defined);
  if (!defined) return kAbsent;
  int64_t rank = 0;
  int64_t* sizes = nullptr;
  int64_t* strides = nullptr;
  int32_t dtype = 0;
  int32_t device_type = 0;
  const void* data = nullptr;
  check(shim.aoti_torch_get_dim(handle, &rank) | shim.aoti_torch_get_sizes(handle, &sizes) |
            shim.aoti_torch_get_strides(handle, &strides) |
            shim.aoti_torch_get_dtype(handle, &dtype) |
            shim.aoti_torch_get_device_type(handle, &device_type) |
            shim.torch_get_const_data_ptr(handle, &data),
        "give the data of an input");
  OpweldDevice device = kCpu;
  if (device_type != codes.cpu) {
    device.type = device_type == codes.cuda ? OPWELD_CUDA : 0;
    shim.aoti_torch_get_device_index(handle, &device.id);
  }
  return {const_cast<void*>(data),
          device,
          static_cast<int32_t>(rank),
          codes.from_torch(dtype),
          sizes,
          strides,
          0};
}

// Owns up to one handle for each input or output of a call.
class Tensors {
 public:
  explicit Tensors(const Codes& codes) : codes_(codes) {}
  ~Tensors() {
    for (int i = 0; i < count_; ++i) {
      if (handles_[i] != nullptr) shim.aoti_torch_delete_tensor_object(handles_[i]);
    }
  }
  Tensors(const Tensors&) = delete;
  Tensors& operator=(const Tensors&) = delete;

  void adopt(Handle handle) { handles_[count_++] = handle; }
  const Handle* handles() const { return handles_; }
  Handle release(int index) { return std::exchange(handles_[index], nullptr); }

  // Adds a tensor from PyTorch's allocator, and returns its data.
  void* allocate(const OpweldOp& op, OpweldType type, const OpweldShape& shape,
                 const int64_t* strides, OpweldDevice device) {
    const bool on_cpu = device.type == OPWELD_CPU;
    const int32_t dtype = codes_.to_torch(type);
    Handle handle =
        on_cpu ? nullptr
               : empty_on_gpu({shape.dims, shape.rank}, {strides, shape.rank}, dtype, device.id);
    if (handle == nullptr && shim.aoti_torch_empty_strided(shape.rank, shape.dims, strides, dtype,
                                                           on_cpu ? codes_.cpu : codes_.cuda,
                                                           on_cpu ? -1 : device.id, &handle) != 0) {
      throw OutOfMemory(std::string(op.name) + ": out of memory: PyTorch could not allocate " +
                        std::to_string(element_count(shape)) + " elements of " + type_name(type));
    }
    adopt(handle);
    void* data = nullptr;
    check(shim.torch_get_mutable_data_ptr(handle, &data), "give the data of an output");
    if (on_cpu) prefer_huge_pages(data, type, shape);
    return data;
  }

  // Keeps the first rows. They are copied, so that the rest of the memory is freed.
  void shorten(int index, OpweldShape shape, const int64_t* strides, int64_t rows) {
    shape.dims[0] = rows;
    Handle part = nullptr;
    check(shim.aoti_torch__reinterpret_tensor(handles_[index], shape.rank, shape.dims, strides, 0,
                                              &part),
          "shorten an output");
    replace(index, part);
    Handle copy = nullptr;
    check(shim.aoti_torch_clone(part, &copy), "copy an output");
    replace(index, copy);
  }

 private:
  void replace(int index, Handle handle) {
    shim.aoti_torch_delete_tensor_object(std::exchange(handles_[index], handle));
  }

  const Codes& codes_;
  Handle handles_[OPWELD_MAX_TENSORS + 1];  // and the workspace
  int count_ = 0;
};

}  // namespace opweld::pytorch
