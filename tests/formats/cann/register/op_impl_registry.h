// A stand-in for the little of CANN that generated inference uses, so that tests can run it.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

// NOLINTBEGIN: the names are CANN's.
namespace ge {

enum graphStatus { GRAPH_SUCCESS, GRAPH_FAILED };
enum DataType {
  DT_UNDEFINED,
  DT_FLOAT,
  DT_FLOAT16,
  DT_BF16,
  DT_INT32,
  DT_INT64,
  DT_BOOL,
  DT_INT8,
  DT_UINT8
};

}  // namespace ge

namespace gert {

struct Shape {
  std::vector<int64_t> dims;
  size_t GetDimNum() const { return dims.size(); }
  int64_t GetDim(size_t axis) const { return dims.at(axis); }
  void SetDimNum(size_t rank) { dims.resize(rank); }
  void AppendDim(int64_t extent) { dims.push_back(extent); }
};

template <class T>
struct TypedContinuousVector {
  const T* items;
  size_t count;
  const T* GetData() const { return items; }
  size_t GetSize() const { return count; }
};

struct RuntimeAttrs {
  const void* const* values;
  template <class T>
  const T* GetAttrPointer(size_t index) const {
    return static_cast<const T*>(values[index]);
  }
};

struct InferShapeContext {
  std::map<size_t, Shape> inputs, outputs;
  RuntimeAttrs attributes;
  const Shape* GetRequiredInputShape(size_t i) const { return GetOptionalInputShape(i); }
  const Shape* GetOptionalInputShape(size_t i) const {
    return inputs.count(i) != 0 ? &inputs.at(i) : nullptr;
  }
  Shape* GetOutputShape(size_t i) { return &outputs[i]; }
  const RuntimeAttrs* GetAttrs() const { return &attributes; }
};

struct InferDataTypeContext {
  const ge::DataType* inputs;
  ge::DataType* outputs;
  ge::DataType GetRequiredInputDataType(size_t i) const { return inputs[i]; }
  ge::DataType GetOptionalInputDataType(size_t i) const { return inputs[i]; }
  ge::graphStatus SetOutputDataType(size_t i, ge::DataType type) {
    outputs[i] = type;
    return ge::GRAPH_SUCCESS;
  }
};

struct Registered {
  ge::graphStatus (*shapes)(InferShapeContext*);
  ge::graphStatus (*types)(InferDataTypeContext*);
  Registered& InferShape(decltype(shapes) function) { return shapes = function, *this; }
  Registered& InferDataType(decltype(types) function) { return types = function, *this; }
};

Registered& registered(const char* name);

}  // namespace gert

#define IMPL_OP_INFERSHAPE(Op) gert::Registered& registered##Op = gert::registered(#Op)
// NOLINTEND
