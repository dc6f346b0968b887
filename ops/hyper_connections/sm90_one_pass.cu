// The pipeline in one pass over memory, on Hopper.
//
// y needs `pre`, and `pre` needs the whole token, so a token has to wait on the chip in between.
// The weights fit only in the registers of many SMs together. So the blocks of a cluster divide the
// columns, tiles of 8 tokens pass through a ring in each block's shared memory, and only sums
// travel between blocks. Each warp has one role, and barriers carry a tile from one to the next:
//
//   loader -> workers: post, project -> sender => gate warp -> workers: mix => workers: norm
//                                              => Sinkhorn warp, in the tile's owner
//
// where => crosses the cluster.
#include <opweld/ops/hyper_connections/definitions.hpp>
#include <opweld/ops/hyper_connections/sm90_exchange.cuh>
#include <opweld/ops/hyper_connections/sm90_workers.cuh>
#include <opweld/ops/launch.cuh>

namespace opweld::hc {
namespace {

#if defined(__CUDA_ARCH__) && !defined(__CUDA_ARCH_FEAT_SM90_ALL)
// Built for another architecture, the kernel is empty. `clusters` tells by this bound.
template <class T, Form kForm, int kWords>
__global__ void __launch_bounds__(32)
    pipeline(const __grid_constant__ Problem<T, kForm>, const __grid_constant__ Schedule) {}
#else
template <class T, Form kForm, int kWords>
__global__ void __launch_bounds__((Crew<kForm, kWords>::kThreads), 1)
    pipeline(const __grid_constant__ Problem<T, kForm> p,
             const __grid_constant__ Schedule schedule) {
  using Warps = Crew<kForm, kWords>;
  extern __shared__ __align__(128) uint4 memory[];
  const Block<T, kForm, kWords> block{p, schedule,
                                      *reinterpret_cast<Shared<kForm, kWords>*>(memory)};
  const int warp = __shfl_sync(~0U, threadIdx.x / 32, 0);

  if (warp == Warps::kLoader) block.shared.initialise_barriers();
  if (warp < kWorkers) prefetch(block, warp);
  if (warp < kWorkers) block.shared.clear_missing_ranks(block.ranks());
  __syncthreads();
  ptx::announce_barriers();
  ptx::let_next_kernel_start();
  const auto wait_for_others = [] {
    ptx::wait_for_cluster();
    ptx::wait_for_earlier_kernel();
  };

  if (warp < kWorkers) {
    if constexpr (Warps::kMovesRegisters) ptx::take_registers<Warps::kWorkerRegisters>();
    wait_for_others();
    Worker<T, kForm, kWords, Warps::kHasMixers ? Jobs::Project : Jobs::Both>(block, warp).run();
  } else if (warp < Warps::kLoader) {
    if constexpr (Warps::kHasMixers) {
      ptx::give_up_registers<Warps::kMixerRegisters>();
      wait_for_others();
      Worker<T, kForm, kWords, Jobs::Mix>(block, warp - kWorkers).run();
    }
  } else {
    if constexpr (Warps::kMovesRegisters) ptx::give_up_registers<Warps::kOtherRegisters>();
    // The loader needs nothing of the other blocks, so it does not wait for them first.
    if (warp == Warps::kLoader && lane_id() == 0) run_loader(block);
    __syncwarp();
    wait_for_others();
    if (warp == Warps::kLoader + 1) {
      run_sender(block);
    } else if (warp == Warps::kLoader + 2) {
      run_gates(block);
    } else if (warp == Warps::kLoader + 3) {
      if constexpr (has_sinkhorn(kForm)) run_sinkhorn(block);
    }
  }
}
#endif

// How many clusters the device runs at once; 0 if it cannot run this kernel.
template <class T, Form kForm, int kWords>
int clusters(const Problem<T, kForm>& p, Rank<kWords> /*rank*/) {
  const unsigned ranks = ranks_of(p.d);
  const auto ask = [ranks](int /*device*/) {
    const auto kernel = pipeline<T, kForm, kWords>;
    constexpr int kThreads = Crew<kForm, kWords>::kThreads;
    constexpr int kBytes = sizeof(Shared<kForm, kWords>);
    cudaFuncAttributes compiled{};
    cuda::check(cudaFuncGetAttributes(&compiled, kernel));
    if (compiled.maxThreadsPerBlock < kThreads) return 0;
    cuda::check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, kBytes));
    cuda::check(cudaFuncSetAttribute(kernel, cudaFuncAttributeNonPortableClusterSizeAllowed, 1));
    cudaLaunchAttribute attributes[2];
    const cudaLaunchConfig_t config =
        cuda::Launch{ranks, kThreads, kBytes, ranks}.config(nullptr, false, attributes);
    int count = 0;
    // A partition of a GPU may refuse the cluster size outright.
    if (cudaOccupancyMaxActiveClusters(&count, kernel, &config) != cudaSuccess) cudaGetLastError();
    return count;
  };
  return cuda::per_device<kMostRanks>(ask, ranks - 1);
}

// A map of a dense [outer, middle, d] tensor, whose boxes are one rank's columns wide.
template <class Element>
CUtensorMap map_of(const Element* data, int64_t outer, int middle, int64_t d, dim3 box) {
  static const auto kEncode = [] {
    void* function = nullptr;
    cuda::check(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, 12000,
                                                 cudaEnableDefault));
    return reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(function);
  }();
  // A box may be 256 elements wide, so the map takes 8 bytes for an element.
  constexpr unsigned kPerElement = 8 / sizeof(Element);
  const cuuint64_t extents[] = {cuuint64_t(d / kPerElement), cuuint64_t(middle), cuuint64_t(outer)};
  const cuuint64_t pitches[] = {d * sizeof(Element), middle * d * sizeof(Element)};
  const cuuint32_t sides[] = {box.x / kPerElement, box.y, box.z};
  const cuuint32_t steps[] = {1, 1, 1};
  CUtensorMap map;
  const auto encode = [&] {
    return kEncode(&map, CU_TENSOR_MAP_DATA_TYPE_UINT64, 3, const_cast<Element*>(data), extents,
                   pitches, sides, steps, CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_NONE,
                   CU_TENSOR_MAP_L2_PROMOTION_NONE, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  };
  CUresult status = encode();
  if (status == CUDA_ERROR_INVALID_CONTEXT) {
    // The runtime gives a new thread its context on first use, but this is the driver's function.
    int device = 0;
    cuda::check(cudaGetDevice(&device));
    cuda::check(cudaSetDevice(device));
    status = encode();
  }
  if (status != CUDA_SUCCESS)
    throw std::runtime_error("CUDA: a tensor map was refused with error " + std::to_string(status));
  return map;
}

template <class T, Form kForm, int kWords>
void run(const Problem<T, kForm>& p, Rank<kWords> rank, const Cuda& gpu) {
  constexpr unsigned kColumns = Rank<kWords>::kColumns;
  const Schedule schedule{
      .weights = map_of(p.fn, p.logits(), kStreams, p.d, {kColumns, 2, 8}),
      .streams = map_of(has_post(kForm) ? p.residual : p.streams, p.tokens, kStreams, p.d,
                        {kColumns, kStreams, kTile}),
      .sublayer = has_post(kForm) ? map_of(p.sublayer, p.tokens, 1, p.d, {kColumns, 1, kTile})
                                  : CUtensorMap{},
      .tiles = static_cast<unsigned>(ceil_div(p.tokens, kTile)),
      .share = 1.0F / p.d};
  const dim3 blocks(ranks_of(p.d), std::min<unsigned>(schedule.tiles, clusters(p, rank)));
  cuda::launch<pipeline<T, kForm, kWords>>(
      {blocks, Crew<kForm, kWords>::kThreads, sizeof(Shared<kForm, kWords>), blocks.x}, gpu, p,
      schedule);
}

template <template <class> class Op, Half T>
void one_pass(const Op<T>& op, Cuda gpu) {
  const auto p = op.problem();
  with_rank(p.d, [&](auto rank) { run(p, rank, gpu); });
}

template <class T, Form kForm>
bool fits(const Problem<T, kForm>& p) {
  constexpr int64_t kMostTokens = INT32_MAX / 8;  // rows of the streams are counted in an int
  // Below this, two_pass wins: it spreads the weights over all SMs, and each cluster loads them
  // all.
  constexpr int64_t kLeastTokens = has_post(kForm) ? 129 : has_sinkhorn(kForm) ? 81 : 65;
  if (!is_tuned(p) || p.tokens < kLeastTokens || p.tokens > kMostTokens) return false;
  // A block's turn to own a tile must not come round again within one exchange.
  if (ranks_of(p.d) <= Exchange<4>::kLag) return false;
  return with_rank(p.d, [&](auto rank) { return clusters(p, rank); }) > 0;
}

const auto kFits = when([](const auto& op) { return fits(op.problem()); });

}  // namespace

OPWELD_HC_KERNEL(Cuda, one_pass, kFits, aligned(16), priority(2));

}  // namespace opweld::hc
