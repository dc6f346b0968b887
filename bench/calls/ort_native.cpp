// x + x as a custom operator written by hand, straight on ONNX Runtime's C API.
#include <onnxruntime_c_api.h>

namespace {

const OrtApi* api;

OrtStatus* compute(void* /*kernel*/, OrtKernelContext* context) {
  const OrtValue* input = nullptr;
  OrtValue* output = nullptr;
  ONNXTensorElementDataType type{};
  const int64_t* dims = nullptr;
  size_t rank = 0;
  const void* x = nullptr;
  void* y = nullptr;
  if (OrtStatus* status = api->KernelContext_GetInput(context, 0, &input)) return status;
  if (OrtStatus* status =
          api->GetTensorElementTypeAndShapeDataReference(input, &type, &dims, &rank)) {
    return status;
  }
  if (OrtStatus* status = api->KernelContext_GetOutput(context, 0, dims, rank, &output)) {
    return status;
  }
  if (OrtStatus* status = api->GetTensorData(input, &x)) return status;
  if (OrtStatus* status = api->GetTensorMutableData(output, &y)) return status;
  int64_t size = 1;
  for (size_t axis = 0; axis < rank; ++axis) size *= dims[axis];
  const auto* from = static_cast<const float*>(x);
  for (int64_t i = 0; i < size; ++i) static_cast<float*>(y)[i] = from[i] + from[i];
  return nullptr;
}

// Without this, ONNX Runtime cannot plan the memory of the node or of those after it.
OrtStatus* infer_shape(const OrtCustomOp* /*op*/, OrtShapeInferContext* context) {
  OrtTensorTypeAndShapeInfo* shape = nullptr;
  if (OrtStatus* status = api->ShapeInferContext_GetInputTypeShape(context, 0, &shape)) {
    return status;
  }
  return api->ShapeInferContext_SetOutputTypeShape(context, 0, shape);
}

OrtCustomOp describe() {
  OrtCustomOp op{};
  op.version = 24;
  op.GetName = [](const OrtCustomOp*) { return "Twice"; };
  op.GetExecutionProviderType = [](const OrtCustomOp*) -> const char* { return nullptr; };
  op.GetInputTypeCount = op.GetOutputTypeCount = [](const OrtCustomOp*) -> size_t { return 1; };
  op.GetInputType = op.GetOutputType = [](const OrtCustomOp*, size_t) {
    return ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT;
  };
  op.GetInputCharacteristic =
      op.GetOutputCharacteristic = [](const OrtCustomOp*, size_t) { return INPUT_OUTPUT_REQUIRED; };
  op.GetInputMemoryType = [](const OrtCustomOp*, size_t) { return OrtMemTypeDefault; };
  op.CreateKernelV2 = [](const OrtCustomOp*, const OrtApi*, const OrtKernelInfo*,
                         void**) -> OrtStatus* { return nullptr; };
  op.KernelComputeV2 = compute;
  op.InferOutputShapeFn = infer_shape;
  op.KernelDestroy = [](void*) {};
  return op;
}

}  // namespace

extern "C" __attribute__((visibility("default"))) OrtStatus* RegisterCustomOps(
    OrtSessionOptions* options, const OrtApiBase* base) {
  static const OrtCustomOp kTwice = describe();
  api = base->GetApi(kTwice.version);
  OrtCustomOpDomain* domain = nullptr;
  if (OrtStatus* status = api->CreateCustomOpDomain("native", &domain)) return status;
  if (OrtStatus* status = api->CustomOpDomain_Add(domain, &kTwice)) return status;
  return api->AddCustomOpDomain(options, domain);
}
