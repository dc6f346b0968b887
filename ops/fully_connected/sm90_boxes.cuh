// Halves whose rows start at multiples of 16 bytes: the tensor cores read what the copy engine
// wrote. A stage has a box of weights for each group of four warps, and then rows of x.
#pragma once

#include <opweld/ops/fully_connected/sm90_stages.cuh>
#include <opweld/ops/fully_connected/wgmma.cuh>

namespace opweld::fc::tiles {

constexpr int kBoxDepth = 64, kLine = 128;  // a step, in elements and in bytes
constexpr int kBoxBytes = 64 * kLine;

constexpr int stage_bytes(int rows) { return 2 * kBoxBytes + rows * kLine; }

template <Half T, bool kTransposed>
struct Boxes {
  static constexpr auto kSwizzle = CU_TENSOR_MAP_SWIZZLE_128B;

  CUtensorMap weight, x;

  // A box of x has `rows` rows.
  Boxes(const Problem<T>& p, Pitches pitches, int rows)
      : weight(matrix_map(p.weight, kTransposed ? p.n : p.k, kTransposed ? p.k : p.n,
                          pitches.weight, 64, 64, kSwizzle)),
        x(matrix_map(p.x, p.m, p.k, pitches.x, rows, kBoxDepth, kSwizzle)) {}

  __device__ static int3 weight_corner(int left, int step, int group) {
    const int column = left + 64 * group, depth = step * kBoxDepth;
    return kTransposed ? int3{depth, column, 0} : int3{column, depth, 0};
  }
  __device__ static int3 x_corner(int top, int step) { return {step * kBoxDepth, top, 0}; }

  __device__ void prefetch_maps() const {
    ptx::prefetch_map(&weight);
    ptx::prefetch_map(&x);
  }

  __device__ void prefetch_weights(int left, int step) const {
    for (int group = 0; group < 2; ++group) {
      ptx::prefetch_box(&weight, weight_corner(left, step, group));
    }
  }
  __device__ void prefetch_x(int top, int step) const {
    ptx::prefetch_box(&x, x_corner(top, step));
  }

  __device__ void request_weights(std::byte* stage, int left, int step, ptx::Barrier& full) const {
    for (int group = 0; group < 2; ++group) {
      ptx::copy_box(stage + group * kBoxBytes, &weight, weight_corner(left, step, group), full);
    }
  }
  __device__ void request_x(std::byte* stage, int top, int step, ptx::Barrier& full) const {
    ptx::copy_box(stage + stage_bytes(0), &x, x_corner(top, step), full);
  }

  // Of the tile, for the lower or upper half of a thread's sums.
  __device__ static int column(int half) {
    return threadIdx.x / 32 * 16 + 8 * half + threadIdx.x % 32 / 4;
  }

  // Waits for the ring's stage, and commits one batch.
  template <int kSums>
  __device__ static void start_products(const Ring& ring, int group, float (&sums)[kSums]) {
    const wgmma::Matrix a(ring.stage() + group * kBoxBytes, kLine, 8 * kLine);
    const wgmma::Matrix b(ring.stage() + stage_bytes(0), kLine, 8 * kLine);
    ring.wait_until_full();
    wgmma::begin();
#pragma unroll
    for (int depth = 0; depth < kBoxDepth; depth += 16) {
      wgmma::multiply<T, !kTransposed>(sums, a.plus(depth * (kTransposed ? 2 : kLine)),
                                       b.plus(2 * depth));
    }
    wgmma::commit();
  }
};

}  // namespace opweld::fc::tiles
