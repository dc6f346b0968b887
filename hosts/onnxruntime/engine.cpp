#include "engine.hpp"

#include <cstdlib>
#include <cstring>
#include <utility>

namespace opweld::ort {
namespace {

constexpr std::pair<ElementType, OpweldType> kTypes[] = {
    {ElementType::Float, type_of<float>()},     {ElementType::Float16, type_of<f16>()},
    {ElementType::Bfloat16, type_of<bf16>()},   {ElementType::Int64, type_of<int64_t>()},
    {ElementType::Int32, type_of<int32_t>()},   {ElementType::Bool, type_of<bool>()},
    {ElementType::Double, type_of<double>()},   {ElementType::Int8, type_of<int8_t>()},
    {ElementType::Uint8, type_of<uint8_t>()},   {ElementType::Int16, type_of<int16_t>()},
    {ElementType::Uint16, type_of<uint16_t>()}, {ElementType::Uint32, type_of<uint32_t>()},
    {ElementType::Uint64, type_of<uint64_t>()}};

template <class Function>
void load(Function*& entry, const OrtApi* table, size_t index) {
  entry = reinterpret_cast<Function* const*>(table)[index];
}

}  // namespace

ElementType to_engine(OpweldType type) {
  for (const auto& [theirs, ours] : kTypes) {
    if (ours == type) return theirs;
  }
  return ElementType::Undefined;
}

OpweldType from_engine(ElementType type) {
  for (const auto& [theirs, ours] : kTypes) {
    if (theirs == type) return ours;
  }
  return kForeignType;
}

Engine::Engine(const ApiBase& base) {
  // Asking GetApi for a version that it lacks would print an error.
  const char* dot = std::strchr(base.GetVersionString(), '.');
  if (dot != nullptr) version_ = static_cast<uint32_t>(std::strtoul(dot + 1, nullptr, 10));
  load(CreateStatus, base.GetApi(1), 0);
#define OPWELD_ORT_LOAD(since, index, name, ...) \
  if (version_ >= since) load(name, base.GetApi(since), index);
  OPWELD_ORT_ENTRIES(OPWELD_ORT_LOAD)
  OPWELD_ORT_ENTRIES_25(OPWELD_ORT_LOAD)
#undef OPWELD_ORT_LOAD
}

bool Engine::succeeds(Status status) const {
  if (status != nullptr) ReleaseStatus(status);
  return status == nullptr;
}

void Engine::raise(Status status) const {
  const Owned<OrtStatus> owned(status, ReleaseStatus);
  throw std::runtime_error(GetErrorMessage(status));
}

OpweldDevice Engine::device_of(const OrtMemoryInfo* memory) const {
  DeviceType type{};
  MemoryInfoGetDeviceType(memory, &type);
  if (type == DeviceType::Cpu) return kCpu;
  return {OPWELD_CUDA, get<int>(MemoryInfoGetId, memory)};
}

OpweldType Engine::describe(const ShapeInfo* info, OpweldShape& shape) const {
  const auto rank = get<size_t>(GetDimensionsCount, info);
  shape.rank = static_cast<int32_t>(rank);
  if (rank <= OPWELD_MAX_RANK) check(GetDimensions(info, shape.dims, rank));
  return from_engine(get<ElementType>(GetTensorElementType, info));
}

void Engine::view(const OrtValue* value, OpweldDevice device, OpweldTensor& tensor,
                  OpweldShape& shape) const {
  tensor.device = device;
  tensor.data = get<void*>(GetTensorMutableData, const_cast<OrtValue*>(value));
  if (GetTensorElementTypeAndShapeDataReference != nullptr) {
    ElementType type{};
    tensor.rank = static_cast<int32_t>(
        get<size_t>(GetTensorElementTypeAndShapeDataReference, value, &type, &tensor.shape));
    tensor.type = from_engine(type);
  } else {
    const Owned<ShapeInfo> info(get<ShapeInfo*>(GetTensorTypeAndShape, value),
                                ReleaseTensorTypeAndShapeInfo);
    tensor.type = describe(info.get(), shape);
    tensor.rank = shape.rank;
    tensor.shape = shape.dims;
  }
}

}  // namespace opweld::ort
