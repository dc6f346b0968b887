// Floats, and halves at any alignment: the larger operand reaches the tensor cores through
// registers.
//
// The copy engine needs rows that start at multiples of 16 bytes. But every eighth row of halves,
// or every fourth of floats, is off by the same amount. So each such class of rows is copied from
// the boundary before it, and the threads gather their elements from there. A first launch writes
// the smaller operand as the tensor cores read it.
//
// A float is exactly the sum of three bfloat16 parts. Of the nine products of parts, the three
// least are below float's precision and are left out. The tensor cores truncate as they add, so
// each step starts a new sum, with its small products first, and the steps are added by ordinary
// rounding.
#include <opweld/ops/fully_connected/sm90_tiles.cuh>

namespace opweld::fc {
namespace {

template <class T>
constexpr int kMostPairedRows = Half<T> ? tiles::kMostPairedGathered : tiles::kMostPairedSplit;

// One step of an operand of T, as the tensor cores get it.
template <class T>
struct Step {
  using Part = std::conditional_t<Half<T>, T, bf16>;
  using Bits = std::conditional_t<Half<T>, uint16_t, float>;
  static constexpr int kParts = Half<T> ? 1 : 3;
  static constexpr int kDepth = 128 / sizeof(T);
  static constexpr int kLine = 2 * kDepth;                // bytes of one part of a row
  static constexpr int kGroupBytes = kParts * 8 * kLine;  // of eight rows

  // The order of a sum is free. This is the depth of element i of the thread with `quarter` as its
  // lane modulo 4, chosen so that a warp gathers from different banks.
  __device__ static int depth(bool depth_last, int quarter, int i) {
    return depth_last ? quarter + 4 * i : kDepth / 4 * quarter + i;
  }

  // Calls `put(part, word)` for each part of two elements.
  template <class Put>
  __device__ static void split(Bits first, Bits second, Put put) {
    if constexpr (Half<T>) {
      put(0, __byte_perm(first, second, 0x5410));
    } else {
      float2 rest{first * tiles::kScale, second * tiles::kScale};
#pragma unroll
      for (int part = 0; part < kParts; ++part) {
        const uint32_t word = ptx::pack<bf16>(rest.x, rest.y);
        put(part, word);
        const float2 taken = ptx::unpack<bf16>(word);
        rest = {rest.x - taken.x, rest.y - taken.y};
      }
    }
  }
};

// A dense matrix that is [extent, k] if `depth_last`, else [k, extent].
template <class T>
struct Operand {
  const T* data;
  int64_t extent, k;
  bool depth_last;
};

constexpr int kPreparingWarps = 8;

// Writes [step][group of 8 rows][part][row][swizzled chunk], with zeros past the operand's ends. A
// warp takes one step of one group, and its lanes run the way the operand lies.
template <class T, bool kDepthLast>
__global__ void prepare(const Operand<T> from, bool for_depth_last, std::byte* to) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  using S = Step<T>;
  constexpr int kWords = S::kLine / 4, kEach = 8 * kWords / 32;
  ptx::let_next_kernel_start();
  const unsigned steps = ceil_div(from.k, S::kDepth), groups = ceil_div(from.extent, 8);
  const unsigned piece = blockIdx.x * kPreparingWarps + threadIdx.x / 32;
  if (piece >= steps * groups) return;
  const unsigned step = kDepthLast ? piece % steps : piece / groups;
  const unsigned group = kDepthLast ? piece / steps : piece % groups;
  const int64_t across = kDepthLast ? from.k : 1, along = kDepthLast ? 1 : from.extent;
  const auto* corner = reinterpret_cast<const typename S::Bits*>(from.data) + 8 * group * across +
                       step * S::kDepth * along;
  const int rows = from.extent - 8 * group, depths = from.k - step * S::kDepth;
  const int lane = threadIdx.x % 32;
  if (const int row = kDepthLast ? lane / 4 : 0,
      depth = kDepthLast ? lane % 4 * S::kDepth / 4 : lane;
      row < rows && depth < depths) {
    ptx::prefetch_to_l2(corner + row * across + depth * along);
  }
  ptx::wait_for_earlier_kernel();

  const auto row_of = [&](int i) {
    return kDepthLast ? lane / kWords + 32 / kWords * i : lane % 8;
  };
  const auto word_of = [&](int i) { return kDepthLast ? lane % kWords : lane / 8 + 4 * i; };
  typename S::Bits values[kEach][2];
#pragma unroll
  for (int i = 0; i < 2 * kEach; ++i) {
    const int row = row_of(i / 2), word = word_of(i / 2);
    const int depth = S::depth(for_depth_last, word % 4, word / 4 * 2 + i % 2);
    const auto* place = corner + row * across + depth * along;
    values[i / 2][i % 2] = (row < rows) & (depth < depths) ? *place : 0;
  }
  to += (int64_t{step} * groups + group) * S::kGroupBytes;
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    const int line = row_of(i) * S::kLine;
    std::byte* place = to + line + (4 * word_of(i) ^ line / 128 * 16);
    S::split(values[i][0], values[i][1], [&](int part, uint32_t word) {
      *reinterpret_cast<uint32_t*>(place + part * 8 * S::kLine) = word;
    });
  }
#endif
}

template <class T, int kTileRows, bool kDepthLast>
struct Gathered {
  using S = Step<T>;
  static constexpr int kRows = kTileRows;
  static constexpr int kDepth = S::kDepth;
  static constexpr int kClasses = 16 / sizeof(T);
  // The box of one class.
  static constexpr int kHeight = (kDepthLast ? tiles::kColumns : kDepth) / kClasses;
  static constexpr int kWidth = (kDepthLast ? kDepth : tiles::kColumns) + kClasses;
  static constexpr int kBoxBytes = kHeight * kWidth * sizeof(T);
  static constexpr int kPreparedBytes = kRows / 8 * S::kGroupBytes;
  static constexpr int kStageBytes = ceil_div(kPreparedBytes + kClasses * kBoxBytes, 1024) * 1024;
  static constexpr int kResident = kRows <= kMostPairedRows<T> ? 2 : 1;
  [[maybe_unused]] static constexpr bool kPermuted = kDepthLast;

  CUtensorMap maps[kClasses];
  int starts[kClasses];  // the offset in a stage of each class's first element
  const std::byte* prepared;
  int groups;

  Gathered(const Operand<T>& large, const std::byte* prepared, int64_t rows)
      : prepared(prepared), groups(static_cast<int>(ceil_div(rows, 8))) {
    const int64_t height = kDepthLast ? large.extent : large.k;
    const int64_t width = kDepthLast ? large.k : large.extent;
    for (int i = 0; i < kClasses; ++i) {
      // A class without rows repeats another. Its sums are not stored.
      const int64_t first = std::min<int64_t>(i, height - 1);
      const T* row = large.data + first * width;
      const int shift = reinterpret_cast<uintptr_t>(row) % 16 / sizeof(T);
      maps[i] = tiles::matrix_map(row - shift, ceil_div(height - first, kClasses), shift + width,
                                  kClasses * width, kHeight, kWidth, CU_TENSOR_MAP_SWIZZLE_NONE);
      starts[i] = kPreparedBytes + i * kBoxBytes + shift * sizeof(T);
    }
  }

  __device__ static int3 corner(const tiles::Share& share, int step) {
    return kDepthLast ? int3{step * kDepth, share.column / kClasses, 0}
                      : int3{share.column, step * kHeight, 0};
  }

  __device__ void prefetch_maps() const {
    for (const CUtensorMap& map : maps) ptx::prefetch_map(&map);
  }

  // Not the smaller operand, which the earlier kernel is writing.
  __device__ void prefetch(const tiles::Share& share, int step) const {
    if (share.row != 0) return;
    for (const CUtensorMap& map : maps) ptx::prefetch_box(&map, corner(share, step));
  }

  __device__ void request(std::byte* stage, const tiles::Share& share, int step,
                          ptx::Barrier& full) const {
    const int group = share.row / 8, bytes = ::min(kRows / 8, groups - group) * S::kGroupBytes;
    full.expect_as_warp(bytes + kClasses * kBoxBytes);
    for (int i = 0; i < kClasses; ++i) {
      ptx::copy_box(stage + kPreparedBytes + i * kBoxBytes, &maps[i], corner(share, step), full);
    }
    ptx::copy_bytes(stage, prepared + (int64_t{step} * groups + group) * S::kGroupBytes, bytes,
                    full);
  }

  // Where the classes are those of the columns, a warp keeps to one.
  __device__ static int column(int half) {
    const int warp = threadIdx.x / 32, within = 8 * half + threadIdx.x % 32 / 4;
    if (!kDepthLast) return 16 * warp + within;
    return (warp / kClasses * 16 + within) * kClasses + warp % kClasses;
  }

  // The offset in a stage of the thread's first element, but for `starts` where that varies.
  __device__ int own_offset() const {
    const int depth = S::depth(kDepthLast, threadIdx.x % 4, 0);
    if (!kDepthLast) return (depth / kClasses * kWidth + column(0)) * sizeof(T);
    return starts[column(0) % kClasses] + (column(0) / kClasses * kWidth + depth) * sizeof(T);
  }

  // A thread's part of a step: four words of two elements for each slice of 16 depths.
  static constexpr int kSlices = kDepth / 16;
  using Fragments = uint32_t[S::kParts][kSlices][4];

  __device__ void gather(const std::byte* own, Fragments& fragments) const {
    const auto element = [&](int half, int i) {
      const std::byte* row = kDepthLast ? own : own + starts[i % kClasses];
      const int index = kDepthLast ? 8 * half * kWidth + 4 * i : i / kClasses * kWidth + 8 * half;
      return reinterpret_cast<const typename S::Bits*>(row)[index];
    };
#pragma unroll
    for (int i = 0; i < 4 * kSlices; ++i) {
      S::split(element(i % 2, i / 2 * 2), element(i % 2, i / 2 * 2 + 1),
               [&](int part, uint32_t word) { fragments[part][i / 4][i % 4] = word; });
    }
  }

  // Floats start a new sum, from the least products to the greatest.
  __device__ static void start_products(const Fragments& a, wgmma::Matrix b,
                                        float (&sums)[kRows / 2]) {
    wgmma::pin(sums);
    wgmma::begin();
#pragma unroll
    for (int order = S::kParts - 1; order >= 0; --order) {
#pragma unroll
      for (int i = 0; i < (order + 1) * kSlices; ++i) {
        const int part = i / kSlices, slice = i % kSlices;
        const wgmma::Matrix other = b.plus((order - part) * 8 * S::kLine + 32 * slice);
        if (!Half<T> && order == S::kParts - 1 && i == 0) {
          wgmma::multiply<typename S::Part, false>(sums, a[part][slice], other);
        } else {
          wgmma::multiply<typename S::Part>(sums, a[part][slice], other);
        }
      }
    }
    wgmma::commit();
  }

  // With floats the two groups take turns, so that one splits and adds while the other multiplies.
  __device__ void multiply(tiles::Ring ring, int steps, float (&sums)[kRows / 2]) const {
    // The shuffles keep the compiler from working these out again in each step.
    const int own = __shfl_sync(~0U, own_offset(), threadIdx.x);
    const int group = __shfl_sync(~0U, threadIdx.x / 128, 0);
    float piece[kRows / 2];
    auto& target = Half<T> ? sums : piece;
    if (!Half<T> && group == 1) pass_turn(0);
#pragma unroll 1
    for (int step = 0; step < steps; ++step) {
      Fragments fragments;
      ring.wait_until_full();
      gather(ring.stage() + own, fragments);
      if (!Half<T>) wait_for_turn(group);
      start_products(fragments, wgmma::Matrix(ring.stage(), S::kLine, S::kGroupBytes), target);
      if (!Half<T> && step + group < steps) pass_turn(1 - group);
      ring.advance();
      wgmma::wait<0>();
      wgmma::pin(target);
      ring.release_previous();
      if constexpr (!Half<T>) {
#pragma unroll
        for (int i = 0; i < kRows / 2; ++i) sums[i] += piece[i];
      }
    }
  }

  __device__ static void wait_for_turn(int group) {
    asm volatile("bar.sync %0, %1;" ::"r"(2 + group), "n"(tiles::kWorkers));
  }
  __device__ static void pass_turn(int group) {
    asm volatile("bar.arrive %0, %1;" ::"r"(2 + group), "n"(tiles::kWorkers));
  }
};

}  // namespace

template <class T>
void launch_gathered(const Problem<T>& p, const Cuda& gpu) {
  Operand<T> small{p.x, p.m, p.k, true}, large{p.weight, p.n, p.k, p.transposed};
  const bool swapped = p.m > p.n;
  if (swapped) std::swap(small, large);

  const Shape work{small.extent, p.k, large.extent};
  const int64_t steps = ceil_div(p.k, Step<T>::kDepth);
  const auto blocks = static_cast<unsigned>(ceil_div(steps * ceil_div(work.m, 8), kPreparingWarps));
  auto* const prepared = gpu.scratch<std::byte>();
  const cuda::Launch shape{blocks, 32 * kPreparingWarps};
  if (small.depth_last) {
    cuda::launch<prepare<T, true>>(shape, gpu, small, large.depth_last, prepared);
  } else {
    cuda::launch<prepare<T, false>>(shape, gpu, small, large.depth_last, prepared);
  }

  const tiles::Tiling tiling = Half<T> ? tiles::gathered_tiling(work) : tiles::split_tiling(work);
  const auto run = [&](auto rows) {
    if (large.depth_last) {
      tiles::launch(Gathered<T, rows, true>(large, prepared, work.m), p, swapped, tiling, gpu);
    } else {
      tiles::launch(Gathered<T, rows, false>(large, prepared, work.m), p, swapped, tiling, gpu);
    }
  };
  if constexpr (Half<T>) {
    tiles::with_height(tiles::kGatheredHeights, tiling, run);
  } else {
    tiles::with_height(tiles::kSplitHeights, tiling, run);
  }
}

template void launch_gathered(const Problem<float>&, const Cuda&);
template void launch_gathered(const Problem<f16>&, const Cuda&);
template void launch_gathered(const Problem<bf16>&, const Cuda&);

}  // namespace opweld::fc
