// The pipeline in one pass over memory, on Hopper.
//
// y needs `pre`, and `pre` needs the whole token, so a token has to wait on the chip in between.
// The weights fit only in the registers of many SMs together. So the blocks of a cluster divide the
// columns, tiles of 8 tokens pass through a ring in each block's shared memory, and only sums
// travel between blocks. Each warp has one role, and barriers carry a tile from one to the next:
//
//   loader -> post -> project -> sender => gate warp -> mix -> sender => gate warp -> norm
//                                       => Sinkhorn warp, in the tile's owner
//
// where => crosses the cluster. Workers or mixers do the steps that are named by what they do.
#include <opweld/ops/hyper_connections/definitions.hpp>
#include <opweld/ops/hyper_connections/sm90_exchange.cuh>
#include <opweld/ops/hyper_connections/sm90_workers.cuh>
#include <opweld/ops/launch.cuh>
#include <opweld/ops/tensor_map.cuh>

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
  auto& shared = *reinterpret_cast<Shared<kForm, kWords>*>(memory);
  // Each role makes its own. Values that live across the change of registers would be spilled.
  const auto block = [&] { return Block<T, kForm, kWords>{p, schedule, shared}; };
  const int warp = __shfl_sync(~0U, threadIdx.x / 32, 0);

  if (warp == Warps::kLoader) shared.initialise_barriers();
  if (warp < kWorkers) prefetch(block(), warp);
  shared.clear_missing_ranks(gridDim.x);
  __syncthreads();
  ptx::announce_barriers();
  ptx::let_next_kernel_start();
  const auto wait_for_others = [] {
    ptx::wait_for_cluster();
    ptx::wait_for_earlier_kernel();
  };

  if (warp < kWorkers) {
    if constexpr (has_sinkhorn(kForm)) ptx::take_registers<Warps::kWorkerRegisters>();
    wait_for_others();
    Worker<T, kForm, kWords, Warps::kMixers != 0 ? Jobs::Project : Jobs::Both>(block(), warp).run();
  } else if (warp < Warps::kLoader) {
    if constexpr (Warps::kMixers != 0) {
      ptx::give_up_registers<Warps::kMixerRegisters>();
      wait_for_others();
      Worker<T, kForm, kWords, Jobs::Mix>(block(), warp - kWorkers).run();
    }
  } else {
    if constexpr (has_sinkhorn(kForm)) ptx::give_up_registers<Warps::kOtherRegisters>();
    // The weights need nothing of the other blocks. But no warp may depend on another before it has
    // waited for the cluster: racecheck holds them all there until the last one comes.
    if (warp == Warps::kLoader) start_loading(block());
    __syncwarp();
    wait_for_others();
    if (warp == Warps::kLoader) {
      run_loader(block());
    } else if (warp == Warps::kLoader + 1) {
      run_sender(block());
    } else if (warp == Warps::kLoader + 2) {
      run_gates(block());
    } else if constexpr (has_sinkhorn(kForm)) {
      run_sinkhorn(block());
    }
  }
}
#endif

// How many clusters the device runs at once; 0 if it cannot run this kernel.
template <class T, Form kForm, int kWords>
int clusters(const Problem<T, kForm>& p, Rank<kWords> /*rank*/) {
  const unsigned ranks = ranks_of(p.d);
  const auto ask = [ranks](int /*device*/) {
    constexpr auto kKernel = pipeline<T, kForm, kWords>;
    constexpr int kThreads = Crew<kForm, kWords>::kThreads;
    constexpr int kBytes = sizeof(Shared<kForm, kWords>);
    cudaFuncAttributes compiled{};
    cuda::check(cudaFuncGetAttributes(&compiled, kKernel));
    if (compiled.maxThreadsPerBlock < kThreads) return 0;
    cuda::allow_shared_bytes<kKernel>(kBytes);
    cuda::check(cudaFuncSetAttribute(kKernel, cudaFuncAttributeNonPortableClusterSizeAllowed, 1));
    return cuda::resident_clusters(kKernel, {ranks, kThreads, kBytes, ranks});
  };
  return cuda::per_device<kMostRanks>(ask, ranks - 1);
}

// A map of a dense [outer, middle, d] tensor, whose boxes are one rank's columns wide.
template <class Element>
CUtensorMap map_of(const Element* data, int64_t outer, int middle, int64_t d, dim3 box) {
  // A box may be 256 elements wide, so the map takes 8 bytes for an element.
  constexpr unsigned kPerElement = 8 / sizeof(Element);
  return cuda::tensor_map<3>(data, CU_TENSOR_MAP_DATA_TYPE_UINT64,
                             {cuuint64_t(d / kPerElement), cuuint64_t(middle), cuuint64_t(outer)},
                             {d * sizeof(Element), middle * d * sizeof(Element)},
                             {box.x / kPerElement, box.y, box.z});
}

template <class T, Form kForm, int kWords>
void run(const Problem<T, kForm>& p, Rank<kWords> rank, const Cuda& gpu) {
  constexpr unsigned kColumns = Rank<kWords>::kColumns;
  const Schedule schedule{
      .weights = map_of(p.fn, p.logits(), kStreams, p.d, {kColumns, kStreams, 4}),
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
  if (!is_tuned(p) || p.tokens > kMostTokens) return false;
  // Each cluster loads all the weights, and two_pass spreads them over all SMs. So with HcPre's 24
  // rows it wins for as long as one wave of its blocks holds the batch.
  const int64_t few = !has_sinkhorn(kForm) ? 0
                      : words_of(p.d) > 4  ? 128
                      : has_post(kForm)    ? 144
                                           : 256;
  if (p.tokens <= few) return false;
  // A block's turn to own a tile must not come round again within one exchange.
  if (ranks_of(p.d) <= Exchange<4>::kLag) return false;
  return with_rank(p.d, [&](auto rank) { return clusters(p, rank); }) > 0;
}

const auto kFits = when([](const auto& op) { return fits(op.problem()); });

}  // namespace

OPWELD_HC_KERNEL(Cuda, one_pass, kFits, aligned(16), priority(2));

}  // namespace opweld::hc
