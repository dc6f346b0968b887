// Lets Python call generated inference.
#include "register/op_impl_registry.h"

gert::Registered& gert::registered(const char* name) {
  static std::map<std::string, Registered> all;
  return all[name];
}

// Each shape is its rank, or -1 for none, and then its extents. The outputs end with -1.
extern "C" int infer_shapes(const char* op, size_t count, const int64_t* inputs,
                            const void* const* attributes, int64_t* outputs) {
  gert::InferShapeContext context{{}, {}, {attributes}};
  for (size_t i = 0; i < count; ++i) {
    const int64_t rank = *inputs++;
    if (rank < 0) continue;
    context.inputs[i].dims.assign(inputs, inputs + rank);
    inputs += rank;
  }
  const ge::graphStatus status = gert::registered(op).shapes(&context);
  for (const auto& output : context.outputs) {
    *outputs++ = static_cast<int64_t>(output.second.dims.size());
    for (const int64_t extent : output.second.dims) *outputs++ = extent;
  }
  *outputs = -1;
  return status;
}

extern "C" int infer_types(const char* op, const ge::DataType* inputs, ge::DataType* outputs) {
  gert::InferDataTypeContext context{};
  context.inputs = inputs;
  context.outputs = outputs;
  return gert::registered(op).types(&context);
}
