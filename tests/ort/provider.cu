// A plugin execution provider that goes by the CUDA provider's name, so that a CPU-only ONNX
// Runtime runs the adapter's CUDA path. It has only memory, copies and one stream.
#include <cuda_runtime.h>
#include <onnxruntime_c_api.h>

#include <map>
#include <mutex>
#include <vector>

#define EXPORT extern "C" __attribute__((visibility("default")))
#define TRY(call) \
  if (OrtStatus* failure = (call)) return failure

namespace {

constexpr uint32_t kNvidia = 0x10DE;
constexpr uint32_t kVersion = 24;
constexpr const char* kName = "CUDAExecutionProvider";

const OrtApi* api;
const OrtEpApi* ep_api;
OrtMemoryInfo* gpu_memory;
cudaStream_t stream;  // it does not wait for the default stream, nor that for it
cudaGraphExec_t graph;
bool is_capturing;

OrtStatus* status_of(cudaError_t error) {
  return error == cudaSuccess ? nullptr : api->CreateStatus(ORT_EP_FAIL, cudaGetErrorString(error));
}

OrtStatus* wait() { return is_capturing ? nullptr : status_of(cudaStreamSynchronize(stream)); }

template <class T>
OrtStatus* give(T** out, T* value) {
  *out = value;
  return nullptr;
}

OrtStatus* copy(const OrtValue* from, OrtValue* to) {
  const void* source = nullptr;
  void* target = nullptr;
  size_t bytes = 0;
  TRY(api->GetTensorData(from, &source));
  TRY(api->GetTensorMutableData(to, &target));
  TRY(api->GetTensorSizeInBytes(from, &bytes));
  if (bytes == 0) return nullptr;
  return status_of(cudaMemcpyAsync(target, source, bytes, cudaMemcpyDefault, stream));
}

// Like the real provider's arena, it keeps what is freed, so a warm run can be captured.
struct Arena : OrtAllocator {
  std::mutex mutex;
  std::map<void*, size_t> lent;
  std::multimap<size_t, void*> spare;

  void* take(size_t bytes) {
    const std::scoped_lock lock(mutex);
    void* memory = nullptr;
    if (const auto found = spare.find(bytes); found != spare.end()) {
      memory = spare.extract(found).mapped();
    } else if (bytes == 0 || cudaMalloc(&memory, bytes) != cudaSuccess) {
      return nullptr;
    }
    // NaNs show what was never written, and what is read after it was freed and lent again.
    cudaMemsetAsync(memory, 0xff, bytes, stream);
    lent[memory] = bytes;
    return memory;
  }

  void give_back(void* memory) {
    const std::scoped_lock lock(mutex);
    if (memory != nullptr) spare.emplace(lent.extract(memory).mapped(), memory);
  }
}& arena = *new Arena{};

OrtDataTransferImpl transfer;
OrtSyncNotificationImpl notification;
OrtSyncStreamImpl sync_stream;
OrtKernelImpl copy_kernel;
OrtKernelRegistry* kernels;
OrtEp provider;
OrtEpFactory factory;

void describe_memory() {
  arena.version = kVersion;
  arena.Alloc = [](OrtAllocator*, size_t bytes) { return arena.take(bytes); };
  arena.Free = [](OrtAllocator*, void* memory) { arena.give_back(memory); };
  arena.Info = [](const OrtAllocator*) -> const OrtMemoryInfo* { return gpu_memory; };

  transfer.ort_version_supported = kVersion;
  transfer.Release = [](OrtDataTransferImpl*) noexcept {};
  transfer.CanCopy = [](const OrtDataTransferImpl*, const OrtMemoryDevice* from,
                        const OrtMemoryDevice* to) noexcept {
    return ep_api->MemoryDevice_GetDeviceType(from) == OrtMemoryInfoDeviceType_GPU ||
           ep_api->MemoryDevice_GetDeviceType(to) == OrtMemoryInfoDeviceType_GPU;
  };
  transfer.CopyTensors = [](OrtDataTransferImpl*, const OrtValue** from, OrtValue** to,
                            OrtSyncStream**, size_t count) noexcept {
    for (size_t i = 0; i < count; ++i) TRY(copy(from[i], to[i]));
    return wait();
  };
}

// There is one stream, so only the host ever has to wait.
void describe_stream() {
  const auto nothing = [](auto*...) noexcept -> OrtStatus* { return nullptr; };
  notification.ort_version_supported = kVersion;
  notification.Release = [](OrtSyncNotificationImpl*) noexcept {};
  notification.Activate = nothing;
  notification.WaitOnDevice = nothing;
  notification.WaitOnHost = [](OrtSyncNotificationImpl*) noexcept { return wait(); };

  sync_stream.ort_version_supported = kVersion;
  sync_stream.Release = [](OrtSyncStreamImpl*) noexcept {};
  sync_stream.GetHandle = [](OrtSyncStreamImpl*) noexcept -> void* { return stream; };
  sync_stream.CreateNotification = [](OrtSyncStreamImpl*,
                                      OrtSyncNotificationImpl** out) noexcept -> OrtStatus* {
    *out = &notification;
    return nullptr;
  };
  sync_stream.Flush = [](OrtSyncStreamImpl*) noexcept { return wait(); };
  sync_stream.OnSessionRunEnd = nothing;
}

OrtStatus* run_copy(OrtKernelImpl*, OrtKernelContext* context) noexcept {
  const OrtValue* from = nullptr;
  OrtValue* to = nullptr;
  ONNXTensorElementDataType type{};
  const int64_t* dims = nullptr;
  size_t rank = 0;
  TRY(api->KernelContext_GetInput(context, 0, &from));
  TRY(api->GetTensorElementTypeAndShapeDataReference(from, &type, &dims, &rank));
  TRY(api->KernelContext_GetOutput(context, 0, dims, rank, &to));
  TRY(copy(from, to));
  return wait();
}

// The nodes that ONNX Runtime puts between the CPU's nodes and the GPU's.
OrtStatus* add_copy_kernel(const char* op_type, OrtMemType from, OrtMemType to) {
  copy_kernel.ort_version_supported = kVersion;
  copy_kernel.Compute = run_copy;
  copy_kernel.Release = [](OrtKernelImpl*) noexcept {};
  OrtKernelDefBuilder* builder = nullptr;
  OrtKernelDef* definition = nullptr;
  TRY(ep_api->CreateKernelDefBuilder(&builder));
  TRY(ep_api->KernelDefBuilder_SetOperatorType(builder, op_type));
  TRY(ep_api->KernelDefBuilder_SetSinceVersion(builder, 1, 1));
  TRY(ep_api->KernelDefBuilder_SetExecutionProvider(builder, kName));
  TRY(ep_api->KernelDefBuilder_SetInputMemType(builder, 0, from));
  TRY(ep_api->KernelDefBuilder_SetOutputMemType(builder, 0, to));
  TRY(ep_api->KernelDefBuilder_Build(builder, &definition));
  const auto create = [](void*, const OrtKernelInfo*, OrtKernelImpl** out) {
    return give(out, &copy_kernel);
  };
  return ep_api->KernelRegistry_AddKernel(kernels, definition, create, nullptr);
}

// As the real provider does, it takes each node for which a kernel is registered in its name.
OrtStatus* claim_nodes(OrtEp*, const OrtGraph* model, OrtEpGraphSupportInfo* support) noexcept {
  size_t count = 0;
  TRY(api->Graph_GetNumNodes(model, &count));
  std::vector<const OrtNode*> nodes(count);
  TRY(api->Graph_GetNodes(model, nodes.data(), count));
  for (const OrtNode* node : nodes) {
    const OrtKernelDef* kernel = nullptr;
    TRY(ep_api->EpGraphSupportInfo_LookUpKernel(support, node, &kernel));
    if (kernel != nullptr) TRY(ep_api->EpGraphSupportInfo_AddSingleNode(support, node));
  }
  return nullptr;
}

// It stands on the CPU's entry, since ONNX Runtime may not discover a GPU inside a container.
OrtStatus* list_devices(OrtEpFactory*, const OrtHardwareDevice* const* devices, size_t count,
                        OrtEpDevice** out, size_t, size_t* found) noexcept {
  *found = 0;
  for (size_t i = 0; i < count; ++i) {
    if (api->HardwareDevice_Type(devices[i]) != OrtHardwareDeviceType_CPU) continue;
    TRY(ep_api->CreateEpDevice(&factory, devices[i], nullptr, nullptr, out));
    *found = 1;
    return ep_api->EpDevice_AddAllocatorInfo(*out, gpu_memory);
  }
  return nullptr;
}

void describe_factory() {
  provider.ort_version_supported = kVersion;
  provider.GetName = [](const OrtEp*) noexcept { return kName; };
  provider.GetCapability = claim_nodes;
  provider.GetKernelRegistry = [](OrtEp*, const OrtKernelRegistry** out) noexcept {
    return give<const OrtKernelRegistry>(out, kernels);
  };

  factory.ort_version_supported = kVersion;
  factory.GetName = [](const OrtEpFactory*) noexcept { return kName; };
  factory.GetVendor = [](const OrtEpFactory*) noexcept { return "opweld's tests"; };
  factory.GetVendorId = [](const OrtEpFactory*) noexcept { return kNvidia; };
  factory.GetVersion = [](const OrtEpFactory*) noexcept { return "1.0.0"; };
  factory.GetSupportedDevices = list_devices;
  factory.CreateEp = [](OrtEpFactory*, const OrtHardwareDevice* const*,
                        const OrtKeyValuePairs* const*, size_t, const OrtSessionOptions*,
                        const OrtLogger*, OrtEp** out) noexcept { return give(out, &provider); };
  factory.ReleaseEp = [](OrtEpFactory*, OrtEp*) noexcept {};
  factory.CreateAllocator = [](OrtEpFactory*, const OrtMemoryInfo*, const OrtKeyValuePairs*,
                               OrtAllocator** out) noexcept {
    return give<OrtAllocator>(out, &arena);
  };
  factory.ReleaseAllocator = [](OrtEpFactory*, OrtAllocator*) noexcept {};
  factory.CreateDataTransfer = [](OrtEpFactory*, OrtDataTransferImpl** out) noexcept {
    return give(out, &transfer);
  };
  factory.IsStreamAware = [](const OrtEpFactory*) noexcept { return true; };
  factory.CreateSyncStreamForDevice =
      [](OrtEpFactory*, const OrtMemoryDevice*, const OrtKeyValuePairs*,
         OrtSyncStreamImpl** out) noexcept { return give(out, &sync_stream); };
}

}  // namespace

EXPORT OrtStatus* CreateEpFactories(const char*, const OrtApiBase* base, const OrtLogger*,
                                    OrtEpFactory** factories, size_t, size_t* count) {
  api = base->GetApi(kVersion);
  ep_api = api->GetEpApi();
  describe_memory();
  describe_stream();
  describe_factory();
  *factories = &factory;
  *count = 1;
  TRY(ep_api->CreateKernelRegistry(&kernels));
  TRY(add_copy_kernel("MemcpyFromHost", OrtMemTypeCPUInput, OrtMemTypeDefault));
  TRY(add_copy_kernel("MemcpyToHost", OrtMemTypeDefault, OrtMemTypeCPUOutput));
  TRY(status_of(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking)));
  return api->CreateMemoryInfo_V2("Cuda", OrtMemoryInfoDeviceType_GPU, kNvidia, 0,
                                  OrtDeviceMemoryType_DEFAULT, 0, OrtDeviceAllocator, &gpu_memory);
}

EXPORT OrtStatus* ReleaseEpFactory(OrtEpFactory*) { return nullptr; }

// The rest is for the tests, through ctypes. All but the first return a cudaError_t.

EXPORT size_t blocks_in_use() {
  const std::scoped_lock lock(arena.mutex);
  return arena.lent.size();
}

EXPORT int begin_capture() {
  is_capturing = true;
  return cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
}

EXPORT int end_capture() {
  is_capturing = false;
  cudaGraph_t captured = nullptr;
  if (const cudaError_t error = cudaStreamEndCapture(stream, &captured)) return error;
  return cudaGraphInstantiate(&graph, captured, 0);
}

EXPORT int replay() {
  // The tests write the inputs on the default stream.
  if (const cudaError_t error = cudaDeviceSynchronize()) return error;
  if (const cudaError_t error = cudaGraphLaunch(graph, stream)) return error;
  return cudaStreamSynchronize(stream);
}
