// The pipeline in one pass over memory, on Hopper.
//
// y needs `pre`, and `pre` needs the whole token, so a token has to wait on the chip in between.
// The weights fit only in the registers of many SMs together. So a cluster divides the columns:
// each warp keeps the weights of one slice for the whole launch, and tiles of tokens pass through
// its own ring in shared memory. Only sums travel between warps; sm90_exchange.cuh says how.
#include <opweld/ops/hyper_connections/definitions.hpp>
#include <opweld/ops/hyper_connections/sm90_exchange.cuh>
#include <opweld/ops/launch.cuh>

namespace opweld::hc {
namespace {

// Two warpgroups for slices, and one for the exchange.
constexpr int kThreads = (kMostSlices + 4) * 32;
constexpr int kSharedBytes = 227 * 1024;
constexpr int kMostStages = 12;
// Two chunks' weights take 192 registers, which the exchange's warps have to make room for.
constexpr int kSliceRegisters = 232;
constexpr int kExchangeRegisters = 40;

// Steps from a tile's projection to its mix. Steps of one chunk are short, so it takes more of them
// to cover a round.
template <int kChunks>
constexpr int kLagOf = kChunks == 1 ? 3 : 2;

// One slice warp's shared memory. A lane reads only the Columns that it wrote or copied itself.
template <Form kForm, int kChunks>
struct alignas(16) SliceMemory {
  static constexpr int kLag = kLagOf<kChunks>;
  // The streams, and before a post stage the sublayer's output.
  using Stage = Columns[kChunks][kStreams + (has_post(kForm) ? 1 : 0)][32];

  Row sums[kLag][kRows];
  Columns norm_weight[kChunks][4];
  Columns y[kLag][kChunks][32];  // waiting for their norm

  __device__ Stage& stage(int index) { return reinterpret_cast<Stage*>(this + 1)[index]; }
};

template <class T, Form kForm, int kChunks>
class SliceWarp {
  using Memory = SliceMemory<kForm, kChunks>;
  using Stage = typename Memory::Stage;
  static constexpr int kLag = Memory::kLag;

 public:
  __device__ SliceWarp(const Problem<T, kForm>& p, const Schedule& schedule, int slice,
                       Memory& memory)
      : p_(p),
        schedule_(schedule),
        memory_(memory),
        column_(schedule.division.column(blockIdx.x, slice)),
        has_last_(kChunks == 1 || schedule.division.has(slice, kChunks - 1)) {}

  __device__ void prefetch() const {
#pragma unroll 1
    for (int i = 0; i < kChunks * kFragments<kForm>; i += 2 * kGroups<kForm>) {
      // A fragment shares its sectors with the one for the other half of the lane's columns.
#pragma unroll
      for (int group = 0; group < kGroups<kForm>; ++group) {
        if (const float4* source = weights_of(i / kFragments<kForm>, i % kFragments<kForm> + group))
          ptx::prefetch_to_l2(source);
      }
    }
  }

  __device__ void run(Exchange<kLag>& exchange, const Place<kLag>& place) {
    const int ahead = schedule_.stages - kLag;
    start(ahead);
    int projected = 0;  // the stage of tile `step`
    int mixed = ahead;  // the stage of tile `step - kLag`, and then of tile `step + ahead`
#pragma unroll 1
    for (unsigned step = 0; step < place.steps(); ++step) {
      const unsigned slot = step % kLag;
      const Message& message = exchange.messages[slot];
      exchange.ready[slot].wait(step / kLag);
      if (has_norm() && step >= 2 * kLag) normalise(step - 2 * kLag, slot, message);
      if (step >= kLag && step - kLag < place.tiles)
        mix(step - kLag, slot, memory_.stage(mixed), message);
      load(step + ahead, memory_.stage(mixed));
      if (step < place.tiles) {
        ptx::wait_for_copies<kMostStages - kLag>(ahead);
        if constexpr (has_post(kForm)) post(memory_.stage(projected), message);
        project(step, slot, memory_.stage(projected));
      }
      if (step < place.rounds) exchange.summed[slot].arrive_as_warp();
      projected = projected + 1 == schedule_.stages ? 0 : projected + 1;
      mixed = mixed + 1 == schedule_.stages ? 0 : mixed + 1;
    }
    ptx::wait_for_copies<0>(0);
  }

 private:
  __device__ bool has_norm() const { return has_sinkhorn(kForm) && p_.norm_weight != nullptr; }
  __device__ bool has(int chunk) const { return chunk + 1 < kChunks || has_last_; }
  __device__ static int token_of(unsigned tile) {
    return Place<kLag>::first_token(tile) + lane_id() / 4;
  }
  __device__ bool is_real(int token) const { return token < static_cast<int>(p_.tokens); }

  // The lane's first column in row `row` of a matrix that is d wide.
  template <class Element>
  __device__ Element* at(Element* matrix, int row) const {
    return matrix + (int64_t{row} * static_cast<int>(p_.d) + column_);
  }

  __device__ const float4* weights_of(int chunk, int fragment) const {
    return has(chunk) ? weights_at(p_, column_ + chunk * kChunk, fragment) : nullptr;
  }

  // The weights are asked for first, and split while the first tiles are on their way.
  __device__ void start(int ahead) {
    float4 raw[kChunks * kFragments<kForm>];
#pragma unroll
    for (int i = 0; i < kChunks * kFragments<kForm>; ++i) {
      const float4* source = weights_of(i / kFragments<kForm>, i % kFragments<kForm>);
      raw[i] = source != nullptr ? *source : float4{};
    }
    if (has_norm() && lane_id() < 4 * kChunks) {
      const int chunk = lane_id() / 4;
      ptx::copy_async(&memory_.norm_weight[chunk][lane_id() % 4],
                      at(p_.norm_weight, 0) + chunk * kChunk, has(chunk));
    }
#pragma unroll 1
    for (int tile = 0; tile < ahead; ++tile) load(tile, memory_.stage(tile));
#pragma unroll
    for (int i = 0; i < kChunks * kFragments<kForm>; ++i) weights_[i] = split(raw[i]);
  }

  // Tokens past the end become zeros.
  __device__ void load(unsigned tile, Stage& stage) const {
    const int token = token_of(tile);
    const bool real = is_real(token);
    if (is_real(Place<kLag>::first_token(tile))) {
#pragma unroll
      for (int unit = 0; unit < kStreams + (has_post(kForm) ? 1 : 0); ++unit) {
        const int safe = real ? token : 0;
        const T* from = unit == kStreams ? at(p_.sublayer, safe)
                                         : at(has_post(kForm) ? p_.residual : p_.streams,
                                              safe * kStreams + unit);
#pragma unroll
        for (int c = 0; c < kChunks; ++c)
          ptx::copy_async(&stage[c][unit][lane_id()], from + c * kChunk, real && has(c));
      }
    }
    ptx::commit_copies();
  }

  // In place, and four columns at a time, since few registers are left beside the weights.
  __device__ void post(Stage& stage, const Message& message) const {
    const int t = lane_id() / 4;
#pragma unroll 1
    for (int part = 0; part < 2 * kChunks; ++part) {
      if (!has(part / 2)) break;
      // Neighbouring pairs of tokens start with different halves, and so use different banks.
      const int half = (part + lane_id() / 8) % 2;
      const auto unit = [&](int u) -> Words<2>& {
        return reinterpret_cast<Words<2>*>(&stage[part / 2][u][lane_id()])[half];
      };
      const Words<2> from[] = {unit(0), unit(1), unit(2), unit(3), unit(kStreams)};
#pragma unroll
      for (int s = 0; s < kStreams; ++s)
        unit(s) = post_stream<T>(from, {message.comb[s][t], message.post[s][t]});
    }
    asm volatile("" ::: "memory");  // `project` reads the same bytes as another type.
  }

  __device__ void project(unsigned tile, unsigned slot, const Stage& stage) const {
    const int token = token_of(tile);
    SliceSums<T, kForm> sums;
#pragma unroll
    for (int i = 0; i < kChunks * kStreams; ++i) {
      const int c = i / kStreams;
      const int s = i % kStreams;
      const Columns x = stage[c][s][lane_id()];
      if (has_post(kForm) && is_real(token) && has(c))
        store_columns(at(p_.residual_out, token * kStreams + s) + c * kChunk, x);
      sums.add(s, x, [&](int fragment) { return weights_[c * kFragments<kForm> + fragment]; });
    }
    sums.for_each([&](int row, int t, float sum) { memory_.sums[slot][row][t] = sum; });
  }

  __device__ void mix(unsigned tile, unsigned slot, const Stage& stage,
                      const Message& message) const {
    const float4 gates = message.gates[lane_id() / 4];
    float squares = 0;
#pragma unroll
    for (int c = 0; c < kChunks; ++c) {
      if (!has(c)) break;
      const Columns y = mix_columns<T>(gates, [&](int s) { return stage[c][s][lane_id()]; });
      if (has_norm()) {
        memory_.y[slot][c][lane_id()] = y;
        squares = add_squares<T>(squares, y);
      } else {
        store_y(tile, c, y);
      }
    }
    if (!has_norm()) return;
    squares = lane_sum<4>(squares);
    if (lane_id() % 4 == 0) memory_.sums[slot][kYSquaresRow][lane_id() / 4] = squares;
  }

  __device__ void normalise(unsigned tile, unsigned slot, const Message& message) const {
#pragma unroll
    for (int c = 0; c < kChunks; ++c) {
      if (!has(c)) break;
      store_y(tile, c,
              norm_columns<T>(memory_.y[slot][c][lane_id()], message.norm[lane_id() / 4],
                              memory_.norm_weight[c][lane_id() % 4]));
    }
  }

  __device__ void store_y(unsigned tile, int chunk, const Columns& y) const {
    if (is_real(token_of(tile))) store_columns(at(p_.y, token_of(tile)) + chunk * kChunk, y);
  }

  const Problem<T, kForm>& p_;
  const Schedule& schedule_;
  Memory& memory_;
  const int column_;
  const bool has_last_;
  uint4 weights_[kChunks * kFragments<kForm>];
};

#if defined(__CUDA_ARCH__) && !defined(__CUDA_ARCH_FEAT_SM90_ALL)
// Built for another architecture, the kernel is empty. `clusters` tells by this bound.
template <class T, Form kForm, int kChunks>
__global__ void __launch_bounds__(32)
    pipeline(const __grid_constant__ Problem<T, kForm>, const __grid_constant__ Schedule) {}
#else
template <class T, Form kForm, int kChunks>
__global__ void __launch_bounds__(kThreads, 1) pipeline(const __grid_constant__ Problem<T, kForm> p,
                                                        const __grid_constant__ Schedule schedule) {
  constexpr int kLag = kLagOf<kChunks>;
  constexpr bool kMovesRegisters = kChunks * kGroups<kForm> > 3;
  extern __shared__ uint4 shared[];
  auto& exchange = *reinterpret_cast<Exchange<kLag>*>(shared);
  auto* slices = reinterpret_cast<std::byte*>(&exchange + 1);
  const int warp = __shfl_sync(~0U, threadIdx.x / 32, 0);
  const Place<kLag> place(schedule, has_sinkhorn(kForm) && p.norm_weight != nullptr);

  if (threadIdx.x == 0) exchange.initialise(schedule.division.slices);
  __syncthreads();
  ptx::announce_barriers();
  ptx::let_next_kernel_start();

  if (warp < kMostSlices) {
    if constexpr (kMovesRegisters) ptx::take_registers<kSliceRegisters>();
    if (warp >= schedule.division.slices) return;
    auto& memory =
        *reinterpret_cast<SliceMemory<kForm, kChunks>*>(slices + warp * schedule.slice_bytes);
    SliceWarp<T, kForm, kChunks> slice(p, schedule, warp, memory);
    slice.prefetch();
    ptx::wait_for_earlier_kernel();
    slice.run(exchange, place);
  } else {
    if constexpr (kMovesRegisters) ptx::give_up_registers<kExchangeRegisters>();
    ptx::wait_for_cluster();
    ptx::wait_for_earlier_kernel();
    if (warp == kMostSlices) {
      run_sender<kForm>(exchange, slices, schedule, place);
    } else if (warp == kMostSlices + 1) {
      run_gates(exchange, p, schedule, place);
    } else if (warp == kMostSlices + 3) {
      if constexpr (has_sinkhorn(kForm)) run_sinkhorn(exchange, p, schedule, place);
    }
  }
}
#endif

// How many clusters the device runs at once; 0 if it cannot run this kernel.
template <class T, Form kForm, int kChunks, int kRanks>
int clusters() {
  return cuda::per_device([](int /*device*/) {
    const auto kernel = pipeline<T, kForm, kChunks>;
    cudaFuncAttributes compiled{};
    cuda::check(cudaFuncGetAttributes(&compiled, kernel));
    if (compiled.maxThreadsPerBlock < kThreads) return 0;
    cuda::check(
        cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, kSharedBytes));
    cuda::check(cudaFuncSetAttribute(kernel, cudaFuncAttributeNonPortableClusterSizeAllowed, 1));
    cudaLaunchAttribute attributes[2];
    const cudaLaunchConfig_t config =
        cuda::Launch{kRanks, kThreads, kSharedBytes, kRanks}.config(nullptr, false, attributes);
    int count = 0;
    // A partition of a GPU may refuse the cluster size outright.
    if (cudaOccupancyMaxActiveClusters(&count, kernel, &config) != cudaSuccess) cudaGetLastError();
    return count;
  });
}

template <int kChunks, class T, Form kForm>
int clusters(const Problem<T, kForm>& /*p*/, const Division& division) {
  return division.ranks == kMostRanks ? clusters<T, kForm, kChunks, kMostRanks>()
                                      : clusters<T, kForm, kChunks, kMostRanks / 2>();
}

template <int kChunks, class T, Form kForm>
void run(const Problem<T, kForm>& p, const Division& division, const Cuda& gpu) {
  using Memory = SliceMemory<kForm, kChunks>;
  constexpr int kExchangeBytes = sizeof(Exchange<Memory::kLag>);
  constexpr int kStageBytes = sizeof(typename Memory::Stage);
  const int room =
      (kSharedBytes - kExchangeBytes) / division.slices - static_cast<int>(sizeof(Memory));
  const int stages = std::min(room / kStageBytes, tuning("HC_STAGES", kMostStages));
  const Schedule schedule{division, static_cast<int>(ceil_div(p.tokens, kTile)), stages,
                          static_cast<int>(sizeof(Memory)) + stages * kStageBytes, 1.0F / p.d};
  const dim3 blocks(division.ranks, std::min(schedule.tiles, clusters<kChunks>(p, division)));
  cuda::launch<pipeline<T, kForm, kChunks>>({blocks, kThreads, kSharedBytes, blocks.x}, gpu, p,
                                            schedule);
}

template <template <class> class Op, Half T>
void one_pass(const Op<T>& op, Cuda gpu) {
  const auto p = op.problem();
  const Division division(p.d);
  division.chunks_per_slice == 1 ? run<1>(p, division, gpu) : run<2>(p, division, gpu);
}

template <class T, Form kForm>
bool fits(const Problem<T, kForm>& p) {
  constexpr int64_t kMostTokens = INT32_MAX / 8;  // rows of the streams are counted in an int
  if (!is_tuned(p) || p.tokens < tuning("HC_LEAST", 256) || p.tokens > kMostTokens) return false;
  const Division division(p.d);
  return (division.chunks_per_slice == 1 ? clusters<1>(p, division) : clusters<2>(p, division)) > 0;
}

const auto kFits = when([](const auto& op) { return fits(op.problem()); });

}  // namespace

OPWELD_HC_KERNEL(Cuda, one_pass, kFits, aligned(16), priority(2));

}  // namespace opweld::hc
