// The copy engine brings a tile of x to shared memory, and takes the tile of y away. In between,
// threads touch single elements, so no row needs to be aligned.
#include <optional>
#include <opweld/ops/pooling/input.cuh>
#include <opweld/ops/pooling/sliding_tiles.cuh>
#include <opweld/ops/pooling/walking.cuh>
#include <opweld/ops/pooling/walking_loops.cuh>

namespace opweld::pool::on_cuda {
namespace {

// A block's part of x or of y.
struct alignas(16) Part {
  uintptr_t global;
  int shared;
  int slices, rows, run;  // the last in bytes

  // Gives each segment to a thread of the first warp, which calls copy(global, shared, bytes).
  template <class Copy>
  __device__ void for_segments(const Box& box, Copy copy) const {
    const int length = run + (box.pieces > 1 ? 0 : (rows - 1) * int(box.row_bytes));
#pragma unroll 1
    for (int i = threadIdx.x;; i += 32) {
      const auto [stack, piece] = box.pieces.divide(i);
      const int first = stack * box.stack;
      if (first >= slices) break;
      if (piece >= rows) continue;
      // NOLINTNEXTLINE(performance-no-int-to-ptr): one type serves both x and y
      copy(reinterpret_cast<char*>(global + unsigned(first) * box.slice_bytes +
                                   uint64_t(unsigned(piece)) * box.row_bytes),
           shared + stack * box.stack_pitch + piece * box.row_pitch,
           (::min(slices - first, box.stack) - 1) * box.slice_pitch + length);
    }
  }
};

// Copies the packets that hold these bytes.
template <class T>
__device__ void start_load(const Input<T>& input, const char* from, char* to, int bytes,
                           ptx::Barrier& arrived) {
  const int head = misalignment(from);
  from -= head, to -= head, bytes = (head + bytes + 15) & -16;
  // The first and the last packet of x may stick out of it.
  const auto packet = [&](int at) { return reinterpret_cast<const T*>(from + at); };
  if (input.is_ragged()) {
    if (!input.holds(packet(bytes - 16))) {
      bytes -= 16;
      input.load_near(packet(bytes)).store(to + bytes);
    }
    if (bytes > 0 && !input.holds(packet(0))) {
      input.load_near(packet(0)).store(to);
      from += 16, to += 16, bytes -= 16;
    }
    if (bytes == 0) return;
  }
  asm volatile("mbarrier.expect_tx.shared::cta.b64 [%0], %1;" ::"r"(arrived.address()), "r"(bytes)
               : "memory");
  ptx::copy_bytes(to, from, bytes, arrived);
}

// The copy engine takes the whole packets, and the thread the ends.
template <class T>
__device__ void start_store(const char* from, char* to, int bytes) {
  using Bits = typename Packet<T>::Bits;
  const int head = ::min(-misalignment(to) & 15, bytes), whole = (bytes - head) & -16;
  if (whole > 0) {
    asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2;" ::"l"(to + head),
                 "r"(ptx::shared_address(from + head)), "r"(whole)
                 : "memory");
  }
  if (whole == bytes) return;
  const auto copy_ragged = [](const char* from, char* to, int bytes) {
    __builtin_assume(__isGlobal(to));
    Bits items[kLanes<T> - 1];
#pragma unroll
    for (int i = 0; i < kLanes<T> - 1; ++i) items[i] = reinterpret_cast<const Bits*>(from)[i];
#pragma unroll
    for (int i = 0; i < kLanes<T> - 1; ++i) {
      if (i * int(sizeof(T)) < bytes) reinterpret_cast<Bits*>(to)[i] = items[i];
    }
  };
  copy_ragged(from, to, head);
  copy_ragged(from + head + whole, to + head + whole, bytes - head - whole);
}

// Shared memory starts with this, and then has the factors, y and x.
struct Front {
  Header tile;
  Part in, out;
  ptx::Barrier arrived;
};
static_assert(sizeof(Front) <= Walk::kFactorsAt);

template <class T, Mode kMode, int kFirst, int kLast, int kRegisters>
__global__ void __maxnreg__(kRegisters) walking_kernel(const __grid_constant__ Input<T> input, T* y,
                                                       const __grid_constant__ Walk plan) {
#if __CUDA_ARCH__ >= 900
  char* const shared = reinterpret_cast<char*>(shared_packets());
  Front& front = *reinterpret_cast<Front*>(shared);
  auto* const factors = reinterpret_cast<float*>(shared + Walk::kFactorsAt);
  input.prefetch();

  // One warp works out the tile for all, while the kernel before may still be running.
  if (threadIdx.x < 32) {
    const auto [strip, column_tile] = plan.column_tiles.divide(blockIdx.x);
    const auto [slab, row_tile] = plan.row_tiles.divide(strip);
    const auto [image_tile, slice_tile] = plan.slice_tiles.divide(slab);
    const Reach deep(plan.depth, slice_tile, plan.slices);
    const Reach down(plan.height, row_tile, plan.rows);
    const Reach across(plan.width, column_tile, plan.columns);
    const int image = image_tile * plan.images;
    const int images = ::min(plan.images, plan.all_images - image);
    const auto corner = [&](const T* all, const Box& box, unsigned slice, unsigned row,
                            unsigned column) {
      return uintptr_t(all) + slice * box.slice_bytes + uint64_t{row} * box.row_bytes +
             column * plan.position;
    };
    const uintptr_t from =
        corner(input.x, plan.x, image * plan.depth.in + deep.from, down.from, across.from);
    const Part in{from, plan.x.at + int(from % 128), (images - 1) * plan.depth.in + deep.length,
                  down.length, across.length * plan.position};
    const uintptr_t to =
        corner(y, plan.y, image * plan.depth.out + deep.first, down.first, across.first);
    const Part out{to, plan.y.at + int(to % 128), (images - 1) * plan.depth.out + deep.count,
                   down.count, across.count * plan.position};
    if (threadIdx.x == 0) {
      front.arrived.initialise(32);
      ptx::fence_before_copies();
      front.in = in;
      front.out = out;
      front.tile = {in.shared,  out.shared,   out.slices, down.count, across.count, deep.first,
                    down.first, across.first, deep.from,  down.from,  across.from};
    }
#pragma unroll 1
    for (int row = threadIdx.x; kMode == Mode::Average && row < plan.factors; row += 32) {
      factors[row] = Single<T, kMode>::factor(plan.height.plain_span(down.first + row).divisor);
    }
  }
  __syncthreads();
  input.wait_for_earlier_kernel();
  if (threadIdx.x < 32) {
    const Part in = front.in;
    in.for_segments(plan.x, [&](const char* global, int place, int bytes) {
      start_load(input, global, shared + place, bytes, front.arrived);
    });
    front.arrived.arrive();
  }

#pragma unroll 1
  for (int index = threadIdx.x; index < plan.items; index += blockDim.x) {
    const Header tile = front.tile;
    uint32_t channel = index;
    uint32_t strip = plan.inner.split(channel);
    uint32_t stack = plan.strips.split(strip);
    uint32_t plane = plan.stacks.split(stack);
    const int row = plan.abreast.split(plane) * plan.band;
    const int column = strip * plan.across;
    const auto place = [&](const Box& box) -> int {
      return stack * box.stack_pitch + channel * sizeof(T);
    };
    const Item item{
        shared + tile.x + place(plan.x),
        shared + tile.y + place(plan.y) + row * plan.y.row_pitch + column * plan.position,
        factors + row,
        int(plane),
        ::min(plan.planes, tile.planes - int(stack) * plan.planes),
        tile.row + row,
        tile.column + column,
        ::min(plan.band, tile.rows - row),
        tile.columns - column};
    if (item.plane >= item.planes || item.rows <= 0 || item.columns <= 0) continue;
    walk_by_stencil<T, kMode, kFirst, kLast>(plan, tile, item, front.arrived);
  }
  ptx::fence_before_copies();
  __syncthreads();

  if (threadIdx.x < 32) {
    const Part out = front.out;
    out.for_segments(plan.y, [&](char* global, int place, int bytes) {
      start_store<T>(shared + place, global, bytes);
    });
    // Shared memory must last until the copy engine has read it.
    asm volatile("cp.async.bulk.commit_group;\ncp.async.bulk.wait_group.read 0;" ::: "memory");
  }
#endif
}

template <class T, Mode kMode, Family kFamily>
constexpr auto kKernel = walking_kernel<T, kMode, kFamily.first, kFamily.last, kFamily.registers>;

template <class T, Mode kMode>
std::optional<Walk> plan_walk(const Geometry<T, kMode>& g) {
  if (!g.fits_ints() || g.outer * std::max(g.depth.in, g.depth.out) > INT32_MAX / 2 ||
      g.size() > int64_t{1} << 38 || g.inner * sizeof(T) > 512 ||
      std::max(g.width.in, g.width.out) * g.inner > INT32_MAX / 4 || g.skips_input() ||
      !std::ranges::all_of(std::array{g.depth, g.height, g.width}, is_solid)) {
    return {};
  }
  Volume volume{g.outer, g.depth, g.height, g.width, g.inner, g.inner * int{sizeof(T)}};
  // In one dimension, threads walk through the batch.
  if (!g.has_depth() && !g.has_height()) {
    volume.height.in = volume.height.out = std::exchange(volume.images, 1);
  }
  const auto& stencils = kStencils<sizeof(T)>;
  int index = std::size(stencils) - 1;
  while (index >= 0 && !volume.fits(stencils[index])) --index;
  if (index < 0 || volume.width.kernel > 1024) return {};
  const Walk plan(volume, index, stencils[index]);
  if (plan.launch.shared_bytes > Walk::kMostBytes) return {};
  return plan;
}

}  // namespace

template <class T, Mode kMode>
bool Walker<T, kMode>::takes(const Geometry<T, kMode>& g) {
  // On planes of a few windows' size, SlidingFirst is quicker.
  const bool narrow = g.inner == 1 && sizeof(T) > 1 && g.height.stride == 1 &&
                      g.height.kernel >= 5 && g.width.in <= 4 * g.width.kernel &&
                      g.size() >= 150'000;
  return !g.has_channel_packets() && !(narrow && SlidingFirst::takes(g)) && plan_walk(g) &&
         cuda::compiled_for<kKernel<T, kMode, kLight>>() >= 90;
}

template <class T, Mode kMode>
void Walker<T, kMode>::run(const Geometry<T, kMode>& g, const Cuda& gpu) {
  const Walk plan = plan_walk(g).value();
  const Input<T> input(g, plan.launch.blocks.x, Prefetch::Throughout);
  const auto go = [&]<Family kFamily> {
    cuda::allow_shared_bytes<kKernel<T, kMode, kFamily>>(Walk::kMostBytes);
    cuda::launch<kKernel<T, kMode, kFamily>>(plan.launch, gpu, input, g.y, plan);
  };
  if (plan.stencil < kLight.last) return go.template operator()<kLight>();
  if (plan.stencil < kMedium.last) return go.template operator()<kMedium>();
  go.template operator()<kHeavy>();
}

template struct Walker<float, Mode::Max>;
template struct Walker<f16, Mode::Max>;
template struct Walker<bf16, Mode::Max>;
template struct Walker<int8_t, Mode::Max>;
template struct Walker<uint8_t, Mode::Max>;
template struct Walker<float, Mode::Average>;
template struct Walker<f16, Mode::Average>;
template struct Walker<bf16, Mode::Average>;
template struct Walker<int8_t, Mode::Average>;

}  // namespace opweld::pool::on_cuda
