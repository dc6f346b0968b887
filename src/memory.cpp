#include "memory.hpp"

#include <algorithm>
#include <cstring>
#include <opweld/registration.hpp>

#include "text.hpp"
#include "workspace.hpp"

namespace opweld::detail {
namespace {

const OpweldCudaRuntime* registered_runtime = nullptr;

template <class Element>
void gather_rows(Element* to, const OpweldTensor& from, int64_t begin, int64_t end) {
  const int last = from.rank - 1;
  const int64_t length = from.shape[last];
  const int64_t stride = from.strides[last];
  for (int64_t row = begin; row < end; ++row) {
    const auto* source = static_cast<const Element*>(from.data);
    int64_t rest = row;
    for (int axis = last - 1; axis >= 0; --axis) {
      source += rest % from.shape[axis] * from.strides[axis];
      rest /= from.shape[axis];
    }
    if (stride == 1) {
      std::copy_n(source, length, to + row * length);
    } else {
      for (int64_t i = 0; i < length; ++i) to[row * length + i] = source[i * stride];
    }
  }
}

}  // namespace

void set_cuda_runtime(const OpweldCudaRuntime* runtime) { registered_runtime = runtime; }

const OpweldCudaRuntime* cuda_runtime() { return registered_runtime; }

const OpweldCudaRuntime& cuda() {
  if (registered_runtime == nullptr) {
    refuse("expected tensors on the CPU, since this library has no CUDA kernels; got cuda");
  }
  return *registered_runtime;
}

Buffer copy_to(OpweldDevice to, const void* data, OpweldDevice from, size_t bytes) {
  const CurrentDevice current(cuda_runtime(), to.type == OPWELD_CUDA ? to : from);
  Buffer buffer;
  if (to.type == OPWELD_CPU) {
    constexpr std::align_val_t kAlignment{kBoundary};
    buffer.reset(operator new(bytes, kAlignment), [](void* p) { operator delete(p, kAlignment); });
  } else {
    void* memory = nullptr;
    check_cuda(cuda().allocate(std::max<size_t>(bytes, 1), &memory));
    buffer.reset(memory, cuda().release);
  }
  if (bytes == 0) return buffer;
  if (to.type == OPWELD_CPU && from.type == OPWELD_CPU) {
    std::memcpy(buffer.get(), data, bytes);
  } else {
    check_cuda(cuda().copy(buffer.get(), data, bytes, nullptr));
  }
  return buffer;
}

void gather(void* dense, const OpweldTensor& from, const OpweldContext& context) {
  if (from.device.type == OPWELD_CUDA) {
    check_cuda(cuda().gather(dense, &from, context.stream));
    return;
  }
  constexpr int64_t kElementsPerTask = 16384;
  int64_t rows = 1;
  for (int axis = 0; axis + 1 < from.rank; ++axis) rows *= from.shape[axis];
  const int64_t grain = ceil_div(kElementsPerTask, from.shape[from.rank - 1]);
  Cpu(context, nullptr, nullptr).parallel_for(rows, grain, [&](int64_t begin, int64_t end) {
    if (from.type.bits == 8) gather_rows(static_cast<uint8_t*>(dense), from, begin, end);
    if (from.type.bits == 16) gather_rows(static_cast<uint16_t*>(dense), from, begin, end);
    if (from.type.bits == 32) gather_rows(static_cast<uint32_t*>(dense), from, begin, end);
    if (from.type.bits == 64) gather_rows(static_cast<uint64_t*>(dense), from, begin, end);
  });
}

}  // namespace opweld::detail
