// Aligned halves with few tiles: a block takes one, or its share of one's sum.
#include <opweld/ops/fully_connected/sm90_boxes.cuh>
#include <opweld/ops/fully_connected/sm90_tiles.cuh>

namespace opweld::fc {
namespace {

template <class T, int kTileRows, bool kTransposed>
struct Direct : tiles::Boxes<T, kTransposed> {
  static constexpr int kRows = kTileRows;
  static constexpr int kDepth = tiles::kBoxDepth;
  static constexpr int kStageBytes = tiles::stage_bytes(kRows);
  static constexpr int kResident = 2;
  [[maybe_unused]] static constexpr bool kPermuted = false;

  Direct(const Problem<T>& p, Pitches pitches) : tiles::Boxes<T, kTransposed>(p, pitches, kRows) {}

  __device__ void prefetch(const tiles::Share& share, int step) const {
    if (share.row == 0) this->prefetch_weights(share.column, step);
    if (share.column == 0) this->prefetch_x(share.row, step);
  }

  __device__ void request(std::byte* stage, const tiles::Share& share, int step,
                          ptx::Barrier& full) const {
    full.expect_as_warp(kStageBytes);
    this->request_weights(stage, share.column, step, full);
    this->request_x(stage, share.row, step, full);
  }

  __device__ void multiply(tiles::Ring ring, int steps, float (&sums)[kRows / 2]) const {
    const int group = __shfl_sync(~0U, threadIdx.x / 128, 0);
    wgmma::pin(sums);
#pragma unroll 1
    for (int step = 0; step < steps; ++step, ring.advance()) {
      this->start_products(ring, group, sums);
      wgmma::wait<1>();
      if (step > 0) ring.release_previous();
    }
    wgmma::wait<0>();
    wgmma::pin(sums);
  }
};

}  // namespace

template <Half T>
void launch_direct(const Problem<T>& p, Pitches pitches, const Cuda& gpu) {
  const tiles::Tiling tiling = tiles::direct_tiling(Shape{p.m, p.k, p.n});
  tiles::with_height(tiles::kDirectHeights, tiling, [&](auto rows) {
    if (p.transposed) {
      tiles::launch(Direct<T, rows, true>(p, pitches), p, false, tiling, gpu);
    } else {
      tiles::launch(Direct<T, rows, false>(p, pitches), p, false, tiling, gpu);
    }
  });
}

template void launch_direct(const Problem<f16>&, Pitches, const Cuda&);
template void launch_direct(const Problem<bf16>&, Pitches, const Cuda&);

}  // namespace opweld::fc
