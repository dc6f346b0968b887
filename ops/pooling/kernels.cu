// Which CUDA kernel takes which problem, and how each is launched. The first that fits runs.
#include <opweld/ops/pooling/channels_last.cuh>
#include <opweld/ops/pooling/definitions.hpp>
#include <opweld/ops/pooling/global.cuh>
#include <opweld/ops/pooling/tiles.cuh>

namespace opweld::pool {
namespace {

constexpr int64_t kGridLimit = 65535;  // in y and z

// ---- Global means ----

// A part has at least 256 elements, and a plane at most 1024 parts.
constexpr const char* kPartSums = "4 * n * c * min(size(...s) / 256, 1024)";

// `wanted` parts would fill the GPU.
template <class T>
Means<T> cut(const Problem<T, Mode::Average>& p, int64_t wanted, const Cuda& gpu) {
  const int64_t size = p.plane_in();
  const int64_t most = std::clamp<int64_t>(size / 256, 1, 1024);
  // Short sums stay accurate.
  const int64_t parts = std::min(std::max(wanted, size >> 15), most);
  const int part_size = ceil_div(ceil_div(size, parts), 8) * 8;
  return {p.y, gpu.scratch<float>(), p.planes(), size, int(ceil_div(size, part_size)), part_size};
}

template <class T>
void add_parts(const Means<T>& means, const Cuda& gpu) {
  if (means.parts == 1) return;
  cuda::launch<add_parts_kernel<T>>({dim3(ceil_div(means.planes, kWarps)), kThreads}, gpu, means);
}

template <class T>
void global_last(const AdaptiveAvgPool<T>& op, Cuda gpu) {
  const auto p = op.problem();
  const int packets = p.channels / Packet<T>::kSize;
  // Blocks narrow to 128 bytes of each position, and only then are the planes cut.
  const int wanted = 6 * cuda::multiprocessors();
  const int groups = std::clamp<int64_t>(ceil_div(wanted, p.batch), ceil_div(packets, 32),
                                         std::max(packets / 8, 1));
  const int lanes = ceil_div(packets, groups);
  const auto means = cut(p, std::max<int64_t>(wanted / (groups * p.batch), 1), gpu);
  cuda::launch<channel_sums_kernel<T>>({dim3(groups, means.parts, p.batch), kThreads}, gpu, p.x,
                                       means, int(p.channels), lanes);
  add_parts(means, gpu);
}

template <class T>
void global(const AdaptiveAvgPool<T>& op, Cuda gpu) {
  const auto p = op.problem();
  const int64_t wanted = std::min(32 * cuda::multiprocessors() / p.planes(), p.plane_in() / 4096);
  const auto means = cut(p, std::max<int64_t>(wanted, 1), gpu);
  cuda::launch<plane_sums_kernel<T>>({dim3(ceil_div(p.planes(), kWarps), means.parts), kThreads},
                                     gpu, p.x, means);
  add_parts(means, gpu);
}

// ---- Channels last ----

template <class T, Mode kMode>
bool takes_last(const Problem<T, kMode>& p) {
  return is_channels_last(p) && p.batch <= kGridLimit && p.channels <= kGridLimit;
}

template <template <class> class Op, Floating T>
void channels_last(const Op<T>& op, Cuda gpu) {
  [&]<Mode kMode>(const Problem<T, kMode>& p) {
    const int64_t groups = ceil_div(p.channels, kPackets * Packet<T>::kSize);
    const auto across = [&](int shift) { return ceil_div(p.plane_out(), kSlots >> shift); };
    const Axis<int64_t>& down = p.axes[1];
    const int64_t rows = down.adaptive() ? down.in / down.out : down.kernel;
    int shift = 0;
    while (2 << shift <= std::min<int64_t>(rows, kSlots) &&
           (across(shift + 1) * groups * p.batch <= 6 * cuda::multiprocessors() ||
            2 * p.plane_out() <= kSlots >> shift)) {
      ++shift;
    }
    cuda::launch<channels_last_kernel<T, kMode>>({dim3(across(shift), groups, p.batch), kThreads},
                                                 gpu, p.x, p.y, Plane(p), int(p.channels), shift);
  }(op.problem());
}

// ---- Channels first ----

template <class T, Mode kMode>
Tiling strip_tiling(const Problem<T, kMode>& p) {
  return {p, kStrip, tile_bytes(p), [](int /*planes*/, int /*rows*/) { return 0; }};
}

template <class T>
void global_small(const AdaptiveAvgPool<T>& op, Cuda gpu) {
  const auto p = op.problem();
  const Tiling tiling = strip_tiling(p);
  const int size = p.plane_in();
  // More threads share a plane while some would be idle, or would meet in the same banks.
  int shift = 0;
  while (shift < 5 && 8 << shift <= size &&
         (tiling.planes << (shift + 1) <= kThreads || size % (2 << shift) == 0))
    ++shift;
  cuda::launch<small_planes_kernel<T>>(tiling.launch(), gpu, p.x, p.y, tiling, size, shift);
}

template <class T, Mode kMode, int kSize, int kStride>
void launch_strips(const Problem<T, kMode>& p, const Cuda& gpu) {
  const Tiling tiling = strip_tiling(p);
  cuda::launch<strips_kernel<T, kMode, kSize, kStride>>(
      tiling.launch(), gpu, p.x, p.y, tiling, SmallDivisor(tiling.plane.columns.out),
      SmallDivisor(ceil_div(tiling.rows, kStrip)));
}

// Null unless the window is square, is one of the usual ones, and always holds an element.
template <class T, Mode kMode>
auto strips_launcher(const Problem<T, kMode>& p)
    -> void (*)(const Problem<T, kMode>&, const Cuda&) {
  const auto is = [&](int size, int stride) {
    return std::all_of(p.axes + 1, p.axes + kAxes, [&](const Axis<int64_t>& a) {
      return a.kernel == size && a.stride == stride && a.dilation == 1 && a.before < size &&
             a.after < size;
    });
  };
  if (is(2, 2)) return launch_strips<T, kMode, 2, 2>;
  if (is(3, 2)) return launch_strips<T, kMode, 3, 2>;
  if (is(3, 1)) return launch_strips<T, kMode, 3, 1>;
  if constexpr (kMode == Mode::Max) {
    if (is(5, 1)) return launch_strips<T, kMode, 5, 1>;
  }
  return nullptr;
}

template <template <class> class Op, Floating T>
void strips(const Op<T>& op, Cuda gpu) {
  const auto p = op.problem();
  strips_launcher(p)(p, gpu);
}

template <class T, Mode kMode>
Tiling separable_tiling(const Problem<T, kMode>& p) {
  return {p, 1, tile_bytes(p), [&](int64_t planes, int64_t rows) {
            return (rows + p.axes[2].out) * sizeof(Span<int>) +
                   planes * rows * p.axes[2].in * sizeof(float);
          }};
}

template <template <class> class Op, Floating T>
void separable(const Op<T>& op, Cuda gpu) {
  [&]<Mode kMode>(const Problem<T, kMode>& p) {
    const Tiling tiling = separable_tiling(p);
    const Axis<int>& columns = tiling.plane.columns;
    cuda::launch<separable_kernel<T, kMode>>(tiling.launch(), gpu, p.x, p.y, tiling,
                                             SmallDivisor(columns.in), SmallDivisor(columns.out),
                                             SmallDivisor(tiling.rows));
  }(op.problem());
}

// ---- Everything else: a thread for each output ----

template <class T, Mode kMode>
__global__ void general_kernel(const __grid_constant__ Problem<T, kMode> p) {
  const int64_t count = p.planes() * p.plane_out();
  for (int64_t i = cuda::first_index(); i < count; i += cuda::index_step()) p.y[i] = pool_one(p, i);
}

template <class Op>
void general(const Op& op, Cuda gpu) {
  general_kernel<<<cuda::blocks_for(op.y.size(), kThreads), kThreads, 0, gpu.stream()>>>(
      op.problem());
}

const auto kWhenGlobalLast = when([](const auto& op) {
  const auto p = op.problem();
  return p.is_global() && takes_last(p);
});
const auto kWhenGlobal = when([](const auto& op) {
  const auto p = op.problem();
  return p.is_global() && p.plane_in() >= 512;  // a smaller plane would leave a warp idle
});
const auto kWhenGlobalSmall = when([](const auto& op) {
  const auto p = op.problem();
  return p.is_global() && p.plane_in() < 512 && Plane::holds(p) && strip_tiling(p).fits();
});
const auto kWhenLast = when([](const auto& op) {
  const auto p = op.problem();
  return Plane::holds(p) && takes_last(p);
});
const auto kWhenStrips = when([](const auto& op) {
  const auto p = op.problem();
  return Plane::holds(p) && strips_launcher(p) != nullptr && strip_tiling(p).fits();
});
const auto kWhenSeparable = when([](const auto& op) {
  const auto p = op.problem();
  return Plane::holds(p) && separable_tiling(p).fits();
});

}  // namespace

OPWELD_KERNEL(AdaptiveAvgPool, Cuda, global_last, kWhenGlobalLast, strided, aligned(16),
              scratch(kPartSums));
OPWELD_KERNEL(AdaptiveAvgPool, Cuda, global, kWhenGlobal, scratch(kPartSums));
OPWELD_KERNEL(AdaptiveAvgPool, Cuda, global_small, kWhenGlobalSmall);
OPWELD_POOL_KERNEL(Cuda, channels_last, kWhenLast, strided, aligned(16));
OPWELD_KERNEL(MaxPool, Cuda, strips, kWhenStrips);
OPWELD_KERNEL(AvgPool, Cuda, strips, kWhenStrips);
OPWELD_POOL_KERNEL(Cuda, separable, kWhenSeparable);
OPWELD_POOL_KERNEL(Cuda, general, strided);

}  // namespace opweld::pool
