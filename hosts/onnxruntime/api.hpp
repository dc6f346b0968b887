// The part of ONNX Runtime's C API that the adapter uses, so that building needs no SDK.
// tests/ort/declarations.cpp asserts all of it against the real header.
#pragma once

#include <cstddef>
#include <cstdint>

struct OrtAllocator;
struct OrtApi;
struct OrtCustomOpDomain;
struct OrtKernelContext;
struct OrtKernelInfo;
struct OrtMemoryInfo;
struct OrtOpAttr;
struct OrtSessionOptions;
struct OrtShapeInferContext;
struct OrtStatus;
struct OrtTensorTypeAndShapeInfo;
struct OrtTypeInfo;
struct OrtValue;

namespace opweld::ort {

// Version n of the API came with ONNX Runtime 1.n.
inline constexpr uint32_t kOldestVersion = 18;

enum class ErrorCode { Fail = 1, InvalidArgument = 2 };
enum class MemoryType { Default = 0 };
enum class DeviceType { Cpu = 0, Gpu = 1 };
enum class Presence { Required = 0, Optional = 1 };
enum class AttributeType { Int = 1, Ints = 2, Float = 3, Floats = 4, String = 5 };
enum class ElementType {
  Undefined = 0,
  Float = 1,
  Uint8 = 2,
  Int8 = 3,
  Uint16 = 4,
  Int16 = 5,
  Int32 = 6,
  Int64 = 7,
  Bool = 9,
  Float16 = 10,
  Double = 11,
  Uint32 = 12,
  Uint64 = 13,
  Bfloat16 = 16
};

using Status = OrtStatus*;  // null is success
using ShapeInfo = OrtTensorTypeAndShapeInfo;

struct ApiBase {
  const OrtApi* (*GetApi)(uint32_t version);
  const char* (*GetVersionString)();
};

// OrtCustomOp, as far as version 18 reads it.
struct CustomOp {
  uint32_t version;
  void* (*CreateKernel)(const CustomOp*, const OrtApi*, const OrtKernelInfo*);
  const char* (*GetName)(const CustomOp*);
  const char* (*GetExecutionProviderType)(const CustomOp*);
  ElementType (*GetInputType)(const CustomOp*, size_t);
  size_t (*GetInputTypeCount)(const CustomOp*);
  ElementType (*GetOutputType)(const CustomOp*, size_t);
  size_t (*GetOutputTypeCount)(const CustomOp*);
  void (*KernelCompute)(void*, OrtKernelContext*);
  void (*KernelDestroy)(void*);
  Presence (*GetInputCharacteristic)(const CustomOp*, size_t);
  Presence (*GetOutputCharacteristic)(const CustomOp*, size_t);
  MemoryType (*GetInputMemoryType)(const CustomOp*, size_t);
  int (*GetVariadicInputMinArity)(const CustomOp*);
  int (*GetVariadicInputHomogeneity)(const CustomOp*);
  int (*GetVariadicOutputMinArity)(const CustomOp*);
  int (*GetVariadicOutputHomogeneity)(const CustomOp*);
  Status (*CreateKernelV2)(const CustomOp*, const OrtApi*, const OrtKernelInfo*, void**);
  Status (*KernelComputeV2)(void*, OrtKernelContext*);
  Status (*InferOutputShapeFn)(const CustomOp*, OrtShapeInferContext*);
  int (*GetStartVersion)(const CustomOp*);
  int (*GetEndVersion)(const CustomOp*);
  size_t (*GetMayInplace)(int**, int**);
  void (*ReleaseMayInplace)(int*, int*);
  size_t (*GetAliasMap)(int**, int**);
  void (*ReleaseAliasMap)(int*, int*);
};

// OrtApi is an array of functions that only grows. ENTRY(version, index, name, type) gives each
// one's place, and the version of the API that we ask for to have it.
// clang-format off
#define OPWELD_ORT_ENTRIES(ENTRY) \
  ENTRY(18, 0, CreateStatus, Status(ErrorCode, const char*)) \
  ENTRY(18, 2, GetErrorMessage, const char*(const OrtStatus*)) \
  ENTRY(18, 26, CreateCustomOpDomain, Status(const char*, OrtCustomOpDomain**)) \
  ENTRY(18, 27, CustomOpDomain_Add, Status(OrtCustomOpDomain*, const CustomOp*)) \
  ENTRY(18, 28, AddCustomOpDomain, Status(OrtSessionOptions*, OrtCustomOpDomain*)) \
  ENTRY(18, 51, GetTensorMutableData, Status(OrtValue*, void**)) \
  ENTRY(18, 55, CastTypeInfoToTensorInfo, Status(const OrtTypeInfo*, const ShapeInfo**)) \
  ENTRY(18, 57, CreateTensorTypeAndShapeInfo, Status(ShapeInfo**)) \
  ENTRY(18, 58, SetTensorElementType, Status(ShapeInfo*, ElementType)) \
  ENTRY(18, 59, SetDimensions, Status(ShapeInfo*, const int64_t*, size_t)) \
  ENTRY(18, 60, GetTensorElementType, Status(const ShapeInfo*, ElementType*)) \
  ENTRY(18, 61, GetDimensionsCount, Status(const ShapeInfo*, size_t*)) \
  ENTRY(18, 62, GetDimensions, Status(const ShapeInfo*, int64_t*, size_t)) \
  ENTRY(18, 63, GetSymbolicDimensions, Status(const ShapeInfo*, const char**, size_t)) \
  ENTRY(18, 65, GetTensorTypeAndShape, Status(const OrtValue*, ShapeInfo**)) \
  ENTRY(18, 72, MemoryInfoGetId, Status(const OrtMemoryInfo*, int*)) \
  ENTRY(18, 75, AllocatorAlloc, Status(OrtAllocator*, size_t, void**)) \
  ENTRY(18, 76, AllocatorFree, Status(OrtAllocator*, void*)) \
  ENTRY(18, 77, AllocatorGetInfo, Status(const OrtAllocator*, const OrtMemoryInfo**)) \
  ENTRY(18, 78, GetAllocatorWithDefaultOptions, Status(OrtAllocator**)) \
  ENTRY(18, 85, KernelInfoGetAttribute_float, Status(const OrtKernelInfo*, const char*, float*)) \
  ENTRY(18, 86, KernelInfoGetAttribute_int64, Status(const OrtKernelInfo*, const char*, int64_t*)) \
  ENTRY(18, 87, KernelInfoGetAttribute_string, Status(const OrtKernelInfo*, const char*, char*, size_t*)) \
  ENTRY(18, 90, KernelContext_GetInput, Status(const OrtKernelContext*, size_t, const OrtValue**)) \
  ENTRY(18, 91, KernelContext_GetOutput, Status(OrtKernelContext*, size_t, const int64_t*, size_t, OrtValue**)) \
  ENTRY(18, 93, ReleaseStatus, void(OrtStatus*)) \
  ENTRY(18, 96, ReleaseValue, void(OrtValue*)) \
  ENTRY(18, 98, ReleaseTypeInfo, void(OrtTypeInfo*)) \
  ENTRY(18, 99, ReleaseTensorTypeAndShapeInfo, void(ShapeInfo*)) \
  ENTRY(18, 130, AddSessionConfigEntry, Status(OrtSessionOptions*, const char*, const char*)) \
  ENTRY(18, 132, ReleaseAllocator, void(OrtAllocator*)) \
  ENTRY(18, 162, KernelInfoGetAttributeArray_float, Status(const OrtKernelInfo*, const char*, float*, size_t*)) \
  ENTRY(18, 163, KernelInfoGetAttributeArray_int64, Status(const OrtKernelInfo*, const char*, int64_t*, size_t*)) \
  ENTRY(18, 193, KernelContext_GetGPUComputeStream, Status(const OrtKernelContext*, void**)) \
  ENTRY(18, 194, GetTensorMemoryInfo, Status(const OrtValue*, const OrtMemoryInfo**)) \
  ENTRY(18, 225, MemoryInfoGetDeviceType, void(const OrtMemoryInfo*, DeviceType*)) \
  ENTRY(18, 230, KernelInfo_GetInputCount, Status(const OrtKernelInfo*, size_t*)) \
  ENTRY(18, 231, KernelInfo_GetOutputCount, Status(const OrtKernelInfo*, size_t*)) \
  ENTRY(18, 232, KernelInfo_GetInputName, Status(const OrtKernelInfo*, size_t, char*, size_t*)) \
  ENTRY(18, 233, KernelInfo_GetOutputName, Status(const OrtKernelInfo*, size_t, char*, size_t*)) \
  ENTRY(18, 234, KernelInfo_GetInputTypeInfo, Status(const OrtKernelInfo*, size_t, OrtTypeInfo**)) \
  ENTRY(18, 235, KernelInfo_GetOutputTypeInfo, Status(const OrtKernelInfo*, size_t, OrtTypeInfo**)) \
  ENTRY(18, 236, KernelInfoGetAttribute_tensor, Status(const OrtKernelInfo*, const char*, OrtAllocator*, OrtValue**)) \
  ENTRY(18, 237, HasSessionConfigEntry, Status(const OrtSessionOptions*, const char*, int*)) \
  ENTRY(18, 238, GetSessionConfigEntry, Status(const OrtSessionOptions*, const char*, char*, size_t*)) \
  ENTRY(18, 249, KernelInfoGetConstantInput_tensor, Status(const OrtKernelInfo*, size_t, int*, const OrtValue**)) \
  ENTRY(18, 267, ShapeInferContext_GetInputCount, Status(const OrtShapeInferContext*, size_t*)) \
  ENTRY(18, 268, ShapeInferContext_GetInputTypeShape, Status(const OrtShapeInferContext*, size_t, ShapeInfo**)) \
  ENTRY(18, 269, ShapeInferContext_GetAttribute, Status(const OrtShapeInferContext*, const char*, const OrtOpAttr**)) \
  ENTRY(18, 270, ShapeInferContext_SetOutputTypeShape, Status(const OrtShapeInferContext*, size_t, const ShapeInfo*)) \
  ENTRY(18, 271, SetSymbolicDimensions, Status(ShapeInfo*, const char**, size_t)) \
  ENTRY(18, 272, ReadOpAttr, Status(const OrtOpAttr*, AttributeType, void*, size_t, size_t*)) \
  ENTRY(18, 274, KernelContext_ParallelFor, Status(const OrtKernelContext*, void (*)(void*, size_t), size_t, size_t, void*)) \
  ENTRY(18, 277, KernelContext_GetScratchBuffer, Status(const OrtKernelContext*, const OrtMemoryInfo*, size_t, void**)) \
  ENTRY(18, 278, KernelInfoGetAllocator, Status(const OrtKernelInfo*, MemoryType, OrtAllocator**)) \
  ENTRY(24, 414, GetTensorElementTypeAndShapeDataReference, Status(const OrtValue*, ElementType*, const int64_t**, size_t*))
#define OPWELD_ORT_ENTRIES_25(ENTRY) \
  ENTRY(25, 417, KernelInfoGetAttributeArray_string, Status(const OrtKernelInfo*, const char*, OrtAllocator*, char***, size_t*))
// clang-format on

// Entries that are newer than the running ONNX Runtime are null.
struct Api {
  template <class Function>
  using Pointer = Function*;
#define OPWELD_ORT_MEMBER(version, index, name, ...) Pointer<__VA_ARGS__> name = nullptr;
  OPWELD_ORT_ENTRIES(OPWELD_ORT_MEMBER)
  OPWELD_ORT_ENTRIES_25(OPWELD_ORT_MEMBER)
#undef OPWELD_ORT_MEMBER
};

}  // namespace opweld::ort
