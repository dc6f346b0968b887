// The part of the safety runtime's plugin interface that opweld uses, as of TensorRT 11.1.
#pragma once

#include <string>  // NvInferConsistency.h needs it
#include <vector>

#include "api.hpp"

// Only the safety editions of TensorRT have these headers.
#if defined(OPWELD_TENSORRT_HEADERS) && __has_include(<NvInferSafePlugin.h>)
#include <NvInferConsistency.h>
#else

namespace nvinfer2::safe {

struct PhysicalDims {
  int32_t nbDims;
  int64_t d[9];
};

struct TensorDescriptor {
  const char* tensorName = nullptr;
  PhysicalDims shape{-1, {}};
  PhysicalDims stride{-1, {}};
  nvinfer1::DataType dataType{};
  uint64_t bytesPerComponent = 0;
  uint64_t componentsPerVector = 1;
  int64_t vectorizedDim = -1;
  uint64_t sizeInBytes = 0;
  int32_t ioMode = 0;
  uint32_t memPlacement = 0;
  PhysicalDims strideOrder{-1, {}};  // for each dimension, how many others change faster
  nvinfer1::Dims userShape{-1, {}};
};

class ISafeMemAllocator;
struct RuntimeErrorInformation;

// It has further functions, for warnings and the like, which opweld never calls.
struct ISafeRecorder : nvinfer1::IErrorRecorder {};

struct ISafePluginResourceContext {
  virtual ISafeMemAllocator* getSafeMemAllocator() const noexcept = 0;
  virtual ISafeRecorder* getSafeRecorder() const noexcept = 0;
  virtual RuntimeErrorInformation* getRuntimeErrorInformation() const noexcept = 0;
  virtual ~ISafePluginResourceContext() = default;
};

struct IPluginV3OneSafeCore : nvinfer1::IPluginCapability {
  nvinfer1::InterfaceInfo getInterfaceInfo() const noexcept override {
    return {"PLUGIN_V3ONE_SAFE_CORE", 1, 0};
  }
  virtual const char* getPluginName() const noexcept = 0;
  virtual const char* getPluginVersion() const noexcept = 0;
  virtual const char* getPluginNamespace() const noexcept = 0;
};

struct IPluginV3OneSafeBuild : nvinfer1::IPluginCapability {
  nvinfer1::InterfaceInfo getInterfaceInfo() const noexcept override {
    return {"PLUGIN_V3ONE_SAFE_BUILD", 1, 0};
  }
  virtual int32_t configurePlugin(const TensorDescriptor* in, int32_t inputs,
                                  const TensorDescriptor* out, int32_t outputs) noexcept = 0;
  virtual int32_t getOutputDataTypes(nvinfer1::DataType* out, int32_t outputs,
                                     const nvinfer1::DataType* in,
                                     int32_t inputs) const noexcept = 0;
  virtual int32_t getOutputShapes(const nvinfer1::Dims* in, int32_t inputs, nvinfer1::Dims* out,
                                  int32_t outputs) const noexcept = 0;
  virtual bool supportsFormatCombination(int32_t position, const TensorDescriptor* all,
                                         int32_t inputs, int32_t outputs) noexcept = 0;
  virtual int32_t getNbOutputs() const noexcept = 0;
  virtual size_t getWorkspaceSize(const TensorDescriptor*, int32_t, const TensorDescriptor*,
                                  int32_t) const noexcept {
    return 0;
  }
  virtual int32_t getValidTactics(int32_t*, int32_t) noexcept { return 0; }
  virtual int32_t getNbTactics() noexcept { return 0; }
  virtual const char* getTimingCacheID() noexcept { return nullptr; }
  virtual int32_t getFormatCombinationLimit() noexcept { return 100; }
  virtual const char* getMetadataString() noexcept { return nullptr; }
};

// MSS: one engine for multiple static shapes.
struct IPluginV3OneSafeBuildMSS : IPluginV3OneSafeBuild {
  nvinfer1::InterfaceInfo getInterfaceInfo() const noexcept override {
    return {"PLUGIN_V3ONE_SAFE_BUILDMSS", 1, 0};
  }
  virtual int32_t getSymbolicOutputShapes(const nvinfer1::DimsExprs* in, int32_t inputs,
                                          nvinfer1::DimsExprs* out, int32_t outputs,
                                          nvinfer1::IExprBuilder& builder) const noexcept = 0;
};

struct IPluginV3OneSafeRuntime : nvinfer1::IPluginCapability {
  nvinfer1::InterfaceInfo getInterfaceInfo() const noexcept override {
    return {"PLUGIN_V3ONE_SAFE_RUNTIME", 1, 0};
  }
  virtual int32_t setTactic(int32_t) noexcept { return 0; }
  virtual int32_t enqueue(const TensorDescriptor* in, const TensorDescriptor* out,
                          const void* const* from, void* const* to, void* workspace,
                          CUstream_st* stream) noexcept = 0;
  virtual int32_t initResource(const ISafePluginResourceContext* context) noexcept = 0;
  virtual nvinfer1::IPluginV3* clone() noexcept = 0;
  virtual const nvinfer1::PluginFieldCollection* getFieldsToSerialize() noexcept = 0;
};

struct ISafePluginCreatorV3One : nvinfer1::IPluginCreatorInterface {
  nvinfer1::InterfaceInfo getInterfaceInfo() const noexcept override {
    return {"PLUGIN SAFE CREATOR_V3ONE", 1, 0};
  }
  virtual nvinfer1::IPluginV3* createPlugin(const char* name,
                                            const nvinfer1::PluginFieldCollection* fields,
                                            nvinfer1::TensorRTPhase phase) noexcept = 0;
  virtual const nvinfer1::PluginFieldCollection* getFieldNames() noexcept = 0;
  virtual const char* getPluginName() const noexcept = 0;
  virtual const char* getPluginVersion() const noexcept = 0;
  virtual const char* getPluginNamespace() const noexcept = 0;
  virtual ISafeRecorder* getSafeRecorder() const noexcept = 0;
  virtual void setSafeRecorder(ISafeRecorder& recorder) noexcept = 0;
};

namespace consistency {

class IPluginChecker {
 public:
  virtual bool validate(const std::vector<TensorDescriptor>& in,
                        const std::vector<TensorDescriptor>& out,
                        nvinfer1::PluginFieldCollection* fields) noexcept = 0;
  virtual ~IPluginChecker() = default;
};

}  // namespace consistency
}  // namespace nvinfer2::safe

#endif

namespace opweld::tensorrt {
namespace safe = nvinfer2::safe;
}  // namespace opweld::tensorrt
