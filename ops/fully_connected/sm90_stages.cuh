// How the copy engine feeds the warps that multiply.
#pragma once

#include <opweld/ops/fully_connected/launches.cuh>
#include <opweld/ops/fully_connected/sm90_tiling.cuh>
#include <opweld/ops/ptx.cuh>
#include <opweld/ops/tensor_map.cuh>

namespace opweld::fc::tiles {

constexpr int kWorkers = 256;  // threads

template <class T>
CUtensorMap matrix_map(const T* data, int64_t height, int64_t width, int64_t pitch,
                       unsigned box_height, unsigned box_width, CUtensorMapSwizzle swizzle) {
  const auto size = [](int64_t value) { return static_cast<cuuint64_t>(value); };
  return cuda::tensor_map<3>(
      data, Half<T> ? CU_TENSOR_MAP_DATA_TYPE_UINT16 : CU_TENSOR_MAP_DATA_TYPE_UINT32,
      {size(width), size(height), 1}, {pitch * sizeof(T), pitch * sizeof(T)},
      {box_width, box_height, 1}, swizzle, CU_TENSOR_MAP_L2_PROMOTION_L2_128B);
}

struct Barriers {
  ptx::Barrier full[kMostStages], empty[kMostStages];
};

// The stages in shared memory, as one thread walks through them.
class Ring {
 public:
  __device__ Ring(std::byte* memory, int stage_bytes, int stages, Barriers& barriers)
      : memory_(memory), stage_bytes_(stage_bytes), stages_(stages), barriers_(barriers) {}

  __device__ std::byte* stage() const { return memory_ + slot_ * stage_bytes_; }
  __device__ ptx::Barrier& full() const { return barriers_.full[slot_]; }
  __device__ void wait_until_full() const { full().wait(round_); }
  __device__ void wait_until_empty() const {
    if (round_ > 0) barriers_.empty[slot_].wait(round_ - 1);
  }
  __device__ void advance() {
    previous_ = slot_;
    if (++slot_ == stages_) slot_ = 0, ++round_;
  }
  __device__ ptx::Barrier& previous_empty() const { return barriers_.empty[previous_]; }
  __device__ void release_previous() const { previous_empty().arrive(); }

 private:
  std::byte* memory_;
  int stage_bytes_, stages_;
  Barriers& barriers_;
  int slot_ = 0, previous_ = 0, round_ = 0;
};

}  // namespace opweld::fc::tiles
