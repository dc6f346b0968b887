#include <opweld/ops/fully_connected/cublaslt.cuh>

#if __has_include(<cublasLt.h>)
#include <cublasLt.h>
#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <map>
#include <optional>
#include <opweld/ops/fully_connected/cublaslt_ranking.cuh>
#include <string>
#include <tuple>
#include <vector>

namespace opweld::fc::lt {
namespace {

struct Api {
  void* library = dlopen(("libcublasLt.so." + std::to_string(CUBLAS_VER_MAJOR)).c_str(),
                         RTLD_LAZY | RTLD_LOCAL);
  bool complete = library != nullptr;

  void* find(const char* name) {
    void* symbol = complete ? dlsym(library, name) : nullptr;
    complete = symbol != nullptr;
    return symbol;
  }
#define OPWELD_ENTRY(member, name) \
  decltype(&name) member = reinterpret_cast<decltype(&name)>(find(#name))
  OPWELD_ENTRY(create, cublasLtCreate);
  OPWELD_ENTRY(status_text, cublasLtGetStatusString);
  OPWELD_ENTRY(init_layout, cublasLtMatrixLayoutInit_internal);
  OPWELD_ENTRY(init_operation, cublasLtMatmulDescInit_internal);
  OPWELD_ENTRY(set_operation, cublasLtMatmulDescSetAttribute);
  OPWELD_ENTRY(init_preference, cublasLtMatmulPreferenceInit_internal);
  OPWELD_ENTRY(set_preference, cublasLtMatmulPreferenceSetAttribute);
  OPWELD_ENTRY(heuristic, cublasLtMatmulAlgoGetHeuristic);
  OPWELD_ENTRY(describe, cublasLtMatmulAlgoConfigGetAttribute);
  OPWELD_ENTRY(matmul, cublasLtMatmul);
#undef OPWELD_ENTRY
};

const Api& api() {
  static const Api opened;
  return opened;
}

void check(cublasStatus_t status) {
  if (status != CUBLAS_STATUS_SUCCESS) {
    throw Error(std::string("cuBLASLt: ") + api().status_text(status));
  }
}

// The current device's, or null. It lasts as long as the process, and any thread may use it.
cublasLtHandle_t handle() {
  constexpr int kMostDevices = 32;
  static std::atomic<cublasLtHandle_t> handles[kMostDevices];
  const int place = cuda::per_device([](int device) {
    if (device >= kMostDevices || !api().complete) return kMostDevices;
    // The first call may come while a graph is being captured, which forbids allocating.
    cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
    cuda::check(cudaThreadExchangeStreamCaptureMode(&mode));
    cublasLtHandle_t made = nullptr;
    const cublasStatus_t status = api().create(&made);
    cuda::check(cudaThreadExchangeStreamCaptureMode(&mode));
    if (status != CUBLAS_STATUS_SUCCESS) return kMostDevices;
    handles[device] = made;
    return device;
  });
  return place < kMostDevices ? handles[place].load() : nullptr;
}

// cuBLAS is column-major, so a row-major [height, width] is its transpose.
cublasLtMatrixLayoutOpaque_t layout(cudaDataType type, int64_t height, int64_t width) {
  cublasLtMatrixLayoutOpaque_t result;
  check(api().init_layout(&result, sizeof result, type, width, height, width));
  return result;
}

cublasLtMatmulDescOpaque_t operation_for(const Product& p) {
  cublasLtMatmulDescOpaque_t result;
  // This compute type never uses TF32.
  check(api().init_operation(&result, sizeof result, CUBLAS_COMPUTE_32F, CUDA_R_32F));
  const auto set = [&](cublasLtMatmulDescAttributes_t name, auto value) {
    check(api().set_operation(&result, name, &value, sizeof value));
  };
  set(CUBLASLT_MATMUL_DESC_TRANSA, p.transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
  if (p.bias != nullptr) {
    set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
    set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, p.bias);
  }
  return result;
}

// Capped, so that the algorithm and with it the bits do not hang on where an allocator put a
// tensor.
uint32_t alignment(const void* data) {
  return 1U << __builtin_ctzll(reinterpret_cast<uintptr_t>(data) | 16);
}

cublasLtMatmulPreferenceOpaque_t preference_for(const Product& p, uint64_t workspace_bytes) {
  cublasLtMatmulPreferenceOpaque_t result;
  check(api().init_preference(&result, sizeof result));
  const auto set = [&](cublasLtMatmulPreferenceAttributes_t name, auto value) {
    check(api().set_preference(&result, name, &value, sizeof value));
  };
  const uint32_t of_output = std::min(alignment(p.y), alignment(p.bias));
  set(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, workspace_bytes);
  // The other schemes round partial sums to the output's type.
  set(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment(p.weight));
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment(p.x));
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, of_output);
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, of_output);
  return result;
}

struct Description {
  cublasLtMatmulDescOpaque_t operation;
  cublasLtMatrixLayoutOpaque_t weight, x, y;
};

Algorithm read_algorithm(const cublasLtMatmulAlgo_t& algorithm) {
  const auto get = [&](cublasLtMatmulAlgoConfigAttributes_t name, auto value) {
    size_t written = 0;
    check(api().describe(&algorithm, name, &value, sizeof value, &written));
    return static_cast<int>(value);
  };
  return {.tile = get(CUBLASLT_ALGO_CONFIG_TILE_ID, uint32_t{}),
          .cluster = get(CUBLASLT_ALGO_CONFIG_CLUSTER_SHAPE_ID, uint16_t{}),
          .parts = get(CUBLASLT_ALGO_CONFIG_SPLITK_NUM, int32_t{})};
}

std::optional<cublasLtMatmulAlgo_t> choose(const Product& p, Description& d, size_t bytes) {
  auto preference = preference_for(p, bytes);
  cublasLtMatmulHeuristicResult_t offers[6];
  const int wanted = p.input != CUDA_R_32F && has_hopper_kernels() ? std::size(offers) : 1;
  int found = 0;
  const cublasStatus_t status = api().heuristic(handle(), &d.operation, &d.weight, &d.x, &d.y, &d.y,
                                                &preference, wanted, offers, &found);
  if (status != CUBLAS_STATUS_SUCCESS || found == 0) return std::nullopt;
  if (found == 1) return offers[0].algo;
  std::vector<Algorithm> algorithms(found);
  for (int i = 0; i < found; ++i) algorithms[i] = read_algorithm(offers[i].algo);
  return offers[likely_fastest(algorithms, {p.m, p.k, p.n})].algo;
}

// Choosing takes longer than a launch.
std::optional<cublasLtMatmulAlgo_t> remembered(const Product& p, Description& d, size_t bytes) {
  constexpr size_t kMostRemembered = 4096;
  using Key = std::tuple<cublasLtHandle_t, std::array<int64_t, 12>>;
  thread_local std::map<Key, std::optional<cublasLtMatmulAlgo_t>> choices;
  const Key key{handle(),
                {p.m, p.k, p.n, p.input, p.output, p.transposed, p.bias != nullptr,
                 static_cast<int64_t>(bytes), alignment(p.x), alignment(p.weight),
                 alignment(p.bias), alignment(p.y)}};
  if (const auto known = choices.find(key); known != choices.end()) return known->second;
  if (choices.size() == kMostRemembered) choices.clear();
  return choices.emplace(key, choose(p, d, bytes)).first->second;
}

}  // namespace

bool available() { return handle() != nullptr; }

bool multiply(const Product& p, std::span<std::byte> workspace, cudaStream_t stream) {
  Description d{.operation = operation_for(p),
                .weight = p.transposed ? layout(p.input, p.n, p.k) : layout(p.input, p.k, p.n),
                .x = layout(p.input, p.m, p.k),
                .y = layout(p.output, p.m, p.n)};
  const auto algorithm = remembered(p, d, workspace.size());
  if (!algorithm) return false;
  const float one = 1, zero = 0;
  check(api().matmul(handle(), &d.operation, &one, p.weight, &d.weight, p.x, &d.x, &zero, p.y, &d.y,
                     p.y, &d.y, &*algorithm, workspace.data(), workspace.size(), stream));
  return true;
}

}  // namespace opweld::fc::lt
#else
namespace opweld::fc::lt {

// A toolkit may be installed without cuBLAS.
bool available() { return false; }
bool multiply(const Product&, std::span<std::byte>, cudaStream_t) { return false; }

}  // namespace opweld::fc::lt
#endif
