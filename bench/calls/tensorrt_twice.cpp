// x + x in float32, as a TensorRT plugin written by hand. It has only the runtime phase.
#include <opweld/abi.h>

#include <new>

#include "tensorrt/api.hpp"

// tensorrt_twice.cu has it, if nvcc was found.
[[gnu::weak]] int32_t launch_twice(const float* x, float* y, int64_t size, CUstream_st* stream);

namespace {

using namespace nvinfer1;

// The version says where the tensors are: "cpu" or "cuda".
template <class Interface, bool kOnGpu>
struct Identified : Interface {
  const char* getPluginName() const noexcept override { return "Twice"; }
  const char* getPluginVersion() const noexcept override { return kOnGpu ? "cuda" : "cpu"; }
  const char* getPluginNamespace() const noexcept override { return "by_hand"; }
};

const PluginFieldCollection kNoFields{};

template <bool kOnGpu>
struct Twice final : IPluginV3, Identified<IPluginV3OneCore, kOnGpu>, IPluginV3OneRuntime {
  IPluginCapability* getCapabilityInterface(PluginCapabilityType type) noexcept override {
    if (type == PluginCapabilityType::kCORE) return static_cast<IPluginV3OneCore*>(this);
    return type == PluginCapabilityType::kBUILD ? nullptr : static_cast<IPluginV3OneRuntime*>(this);
  }
  IPluginV3* clone() noexcept override { return new (std::nothrow) Twice; }
  IPluginV3* attachToContext(IPluginResourceContext*) noexcept override { return clone(); }
  const PluginFieldCollection* getFieldsToSerialize() noexcept override { return &kNoFields; }
  int32_t onShapeChange(const PluginTensorDesc*, int32_t, const PluginTensorDesc*,
                        int32_t) noexcept override {
    return 0;
  }

  int32_t enqueue(const PluginTensorDesc* in, const PluginTensorDesc*, const void* const* from,
                  void* const* to, void*, CUstream_st* stream) noexcept override {
    if (in->type != DataType::kFLOAT) return 1;
    int64_t size = 1;
    for (int32_t axis = 0; axis < in->dims.nbDims; ++axis) size *= in->dims.d[axis];
    const auto* x = static_cast<const float*>(from[0]);
    auto* y = static_cast<float*>(to[0]);
    if (kOnGpu) return launch_twice(x, y, size, stream);
    for (int64_t i = 0; i < size; ++i) y[i] = x[i] + x[i];
    return 0;
  }
};

template <bool kOnGpu>
struct Creator final : Identified<IPluginCreatorV3One, kOnGpu> {
  const PluginFieldCollection* getFieldNames() noexcept override { return &kNoFields; }
  IPluginV3* createPlugin(const char*, const PluginFieldCollection*,
                          TensorRTPhase) noexcept override {
    return new (std::nothrow) Twice<kOnGpu>;
  }
};

Creator<false> on_cpu;
Creator<true> on_gpu;
IPluginCreatorInterface* const kCreators[] = {&on_cpu, &on_gpu};

}  // namespace

extern "C" OPWELD_EXPORT IPluginCreatorInterface* const* getCreators(int32_t& count) {
  count = launch_twice != nullptr ? 2 : 1;
  return kCreators;
}
