// Compiles only if the adapter's own declarations agree with ONNX Runtime's header.
#include <onnxruntime_c_api.h>

#include <onnxruntime/api.hpp>
#include <type_traits>

namespace {

namespace ort = opweld::ort;

// Spells one of our types as the header does.
template <class T>
struct Theirs : std::type_identity<T> {};
template <class T>
struct Theirs<T*> : std::type_identity<typename Theirs<T>::type*> {};
template <class T>
struct Theirs<const T> : std::type_identity<const typename Theirs<T>::type> {};
template <class Result, class... Arguments>
struct Theirs<Result(Arguments...)>
    : std::type_identity<typename Theirs<Result>::type(typename Theirs<Arguments>::type...)> {};

#define SAME_TYPE(ours, theirs)                       \
  static_assert(sizeof(ort::ours) == sizeof(theirs)); \
  template <>                                         \
  struct Theirs<ort::ours> : std::type_identity<theirs> {}
SAME_TYPE(ErrorCode, OrtErrorCode);
SAME_TYPE(MemoryType, OrtMemType);
SAME_TYPE(DeviceType, OrtMemoryInfoDeviceType);
SAME_TYPE(Presence, OrtCustomOpInputOutputCharacteristic);
SAME_TYPE(AttributeType, OrtOpAttrType);
SAME_TYPE(ElementType, ONNXTensorElementDataType);
SAME_TYPE(ApiBase, OrtApiBase);
SAME_TYPE(CustomOp, OrtCustomOp);

// The header's pointer may add noexcept, and nothing else.
template <class Ours, class Declared>
constexpr bool kAgree = std::is_convertible_v<Declared, typename Theirs<Ours>::type>;

#define SAME_ENTRY(version, index, name, ...)                     \
  static_assert(offsetof(OrtApi, name) == index * sizeof(void*)); \
  static_assert(kAgree<decltype(ort::Api::name), decltype(OrtApi::name)>);
OPWELD_ORT_ENTRIES(SAME_ENTRY)
#if ORT_API_VERSION >= 25
OPWELD_ORT_ENTRIES_25(SAME_ENTRY)
#endif

// Entries that follow these came with later versions.
#define OLD_ENOUGH(version, index, ...)                                                  \
  static_assert(index * sizeof(void*) <= (version == ort::kOldestVersion                 \
                                              ? offsetof(OrtApi, KernelInfoGetAllocator) \
                                              : sizeof(OrtApi)) &&                       \
                version <= ORT_API_VERSION);
OPWELD_ORT_ENTRIES(OLD_ENOUGH)

#define SAME_FIELD(type, name)                                           \
  static_assert(offsetof(ort::type, name) == offsetof(Ort##type, name)); \
  static_assert(kAgree<decltype(ort::type::name), decltype(Ort##type::name)>)
SAME_FIELD(ApiBase, GetApi);
SAME_FIELD(ApiBase, GetVersionString);
SAME_FIELD(CustomOp, version);
SAME_FIELD(CustomOp, GetName);
SAME_FIELD(CustomOp, GetExecutionProviderType);
SAME_FIELD(CustomOp, GetInputType);
SAME_FIELD(CustomOp, GetInputTypeCount);
SAME_FIELD(CustomOp, GetOutputType);
SAME_FIELD(CustomOp, GetOutputTypeCount);
SAME_FIELD(CustomOp, KernelDestroy);
SAME_FIELD(CustomOp, GetInputCharacteristic);
SAME_FIELD(CustomOp, GetOutputCharacteristic);
SAME_FIELD(CustomOp, GetInputMemoryType);
SAME_FIELD(CustomOp, CreateKernelV2);
SAME_FIELD(CustomOp, KernelComputeV2);
SAME_FIELD(CustomOp, InferOutputShapeFn);

#define SAME_VALUE(ours, theirs) \
  static_assert(static_cast<Theirs<decltype(ort::ours)>::type>(ort::ours) == theirs)
SAME_VALUE(ErrorCode::Fail, ORT_FAIL);
SAME_VALUE(ErrorCode::InvalidArgument, ORT_INVALID_ARGUMENT);
SAME_VALUE(MemoryType::Default, OrtMemTypeDefault);
SAME_VALUE(DeviceType::Cpu, OrtMemoryInfoDeviceType_CPU);
SAME_VALUE(DeviceType::Gpu, OrtMemoryInfoDeviceType_GPU);
SAME_VALUE(Presence::Required, INPUT_OUTPUT_REQUIRED);
SAME_VALUE(Presence::Optional, INPUT_OUTPUT_OPTIONAL);
SAME_VALUE(AttributeType::Int, ORT_OP_ATTR_INT);
SAME_VALUE(AttributeType::Ints, ORT_OP_ATTR_INTS);
SAME_VALUE(AttributeType::Float, ORT_OP_ATTR_FLOAT);
SAME_VALUE(AttributeType::Floats, ORT_OP_ATTR_FLOATS);
SAME_VALUE(AttributeType::String, ORT_OP_ATTR_STRING);

#define SAME_ELEMENT(ours, theirs) \
  SAME_VALUE(ElementType::ours, ONNX_TENSOR_ELEMENT_DATA_TYPE_##theirs)
SAME_ELEMENT(Undefined, UNDEFINED);
SAME_ELEMENT(Float, FLOAT);
SAME_ELEMENT(Uint8, UINT8);
SAME_ELEMENT(Int8, INT8);
SAME_ELEMENT(Uint16, UINT16);
SAME_ELEMENT(Int16, INT16);
SAME_ELEMENT(Int32, INT32);
SAME_ELEMENT(Int64, INT64);
SAME_ELEMENT(Bool, BOOL);
SAME_ELEMENT(Float16, FLOAT16);
SAME_ELEMENT(Double, DOUBLE);
SAME_ELEMENT(Uint32, UINT32);
SAME_ELEMENT(Uint64, UINT64);
SAME_ELEMENT(Bfloat16, BFLOAT16);

}  // namespace
