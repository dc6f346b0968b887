// From a tile's sums in shared memory to y.
#pragma once

#include <opweld/ops/fully_connected/activate.cuh>
#include <opweld/ops/fully_connected/sm90_stages.cuh>

namespace opweld::fc::tiles {

constexpr int kPad = 4;  // floats after each row of sums
// Floats are scaled, so that even a subnormal's last bit is within bfloat16's range.
constexpr float kScale = 0x1p16F;

// For sums that are not finite, or too large for that scale.
__device__ __noinline__ inline float sum_in_double(const Problem<float>& p, int64_t row,
                                                   int64_t column) {
  constexpr int kAtOnce = 8;
  const float* x = p.x + row * p.k;
  double sum = 0;
  for (int64_t first = 0; first < p.k && !isnan(sum); first += kAtOnce) {
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      const int64_t depth = ::min(first + i, p.k - 1);
      const double product = double{x[depth]} * p.weight_at(depth, column);
      sum += first + i < p.k ? product : 0;
    }
  }
  return static_cast<float>(sum);
}

__device__ inline void unscale(float (&sums)[4], const Problem<float>& p, int row, int column,
                               int apart) {
  for (float& sum : sums) sum *= 1 / (kScale * kScale);
  if (isfinite(sums[0] + sums[1] + sums[2] + sums[3])) return;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if (!isfinite(sums[i])) sums[i] = sum_in_double(p, row, column + i * apart);
  }
}

// The sums are laid out as y is. Each block of a cluster finishes `share` rows, and gets the other
// blocks' sums for them in its inbox.
template <bool kTwisted>
struct Sums {
  float* values;
  float* inbox;
  int top, left, height, width;
  int share;

  __device__ float& at(int row, int column) const {
    return values[row * pitch() + (column ^ twist(row))];
  }

  __device__ void expect(ptx::Barrier& arrived) const {
    arrived.expect_as_warp(others() * bytes_of(rank()));
  }

  // To one of the others.
  __device__ void send(int other, const ptx::Barrier& arrived) const {
    const int to = other + (other >= rank()), slot = rank() - (rank() > to);
    if (bytes_of(to) == 0) return;
    ptx::send_bytes(to, inbox + slot * share * pitch(), values + to * share * pitch(), bytes_of(to),
                    arrived);
  }

  // A warp takes every eighth row, and a lane four columns: neighbours if y is `kAligned` for that,
  // else 32 apart.
  template <bool kAligned, class T>
  __device__ void finish(const Problem<T>& p, const float (&offsets)[kColumns],
                         ptx::Barrier& arrived) const {
    constexpr int kApart = kAligned ? 1 : 32;
    constexpr int kTogether = Half<T> ? 4 : 2;  // rows
    const int column = threadIdx.x % 32 * (kAligned ? 4 : 1);
    const int room = ::min(width, static_cast<int>(p.n) - left) - column;
    const auto inside = [&](int i) { return (kAligned ? 0 : i * kApart) < room; };
    float bias[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) bias[i] = offsets[column + i * kApart];
    if (others() > 0) collect(arrived);
    if (room <= 0) return;

    const int turn = twist(first_row());
    const int64_t next_line = kWarps * p.n;
    T* to = p.y + (top + first_row()) * p.n + left + column;
#pragma unroll 1
    for (int first = first_row(); first < end_row(); first += kTogether * kWarps) {
      float v[kTogether][4];
#pragma unroll
      for (int j = 0; j < kTogether; ++j) {
        const int row = first + j * kWarps < end_row() ? first + j * kWarps : first;
        const float* line = values + row * pitch();
        float4 sum;
        if constexpr (kAligned) {
          sum = *reinterpret_cast<const float4*>(line + column);
          if ((turn & 1) != 0) sum = {sum.y, sum.x, sum.w, sum.z};
          if ((turn & 2) != 0) sum = {sum.z, sum.w, sum.x, sum.y};
        } else {
          const auto element = [&](int i) {
            return inside(i) ? line[(column ^ turn) + 32 * i] : 0;
          };
          sum = {element(0), element(1), element(2), element(3)};
        }
        v[j][0] = sum.x, v[j][1] = sum.y, v[j][2] = sum.z, v[j][3] = sum.w;
        if constexpr (!Half<T>) unscale(v[j], p, top + row, left + column, kApart);
      }
      add_and_activate<T>(v, bias, p.activation);
#pragma unroll
      for (int j = 0; j < kTogether; ++j, to += next_line) {
        if (first + j * kWarps >= end_row()) continue;
        if constexpr (!kAligned) {
#pragma unroll
          for (int i = 0; i < 4; ++i) {
            if (inside(i)) to[i * kApart] = v[j][i];
          }
        } else if constexpr (Half<T>) {
          *reinterpret_cast<uint2*>(to) = {ptx::pack<T>(v[j][0], v[j][1]),
                                           ptx::pack<T>(v[j][2], v[j][3])};
        } else {
          *reinterpret_cast<float4*>(to) = {v[j][0], v[j][1], v[j][2], v[j][3]};
        }
      }
    }
  }

  // Adds the inbox to the warp's rows.
  __device__ void collect(ptx::Barrier& arrived) const {
    const int column = threadIdx.x % 32 * 4;
    arrived.wait(0);
    __syncwarp();
    ptx::arrive_in_cluster();
#pragma unroll 1
    for (int row = first_row(); row < end_row() && column < width; row += kWarps) {
      auto& place = *reinterpret_cast<float4*>(values + row * pitch() + column);
      const float* parts = inbox + (row - rank() * share) * pitch() + column;
      float4 sum = place;
#pragma unroll 1
      for (int slot = 0; slot < others(); ++slot, parts += share * pitch()) {
        const float4 part = *reinterpret_cast<const float4*>(parts);
        sum = {sum.x + part.x, sum.y + part.y, sum.z + part.z, sum.w + part.w};
      }
      place = sum;
    }
    __syncwarp();
  }

  static constexpr int kWarps = kWorkers / 32;
  __device__ int first_row() const { return rank() * share + threadIdx.x / 32; }
  __device__ int end_row() const { return ::min((rank() + 1) * share, height); }
  __device__ static int rank() { return __clusterRelativeBlockRank(); }
  __device__ static int others() { return __clusterSizeInBlocks() - 1; }
  __device__ int pitch() const { return width + kPad; }
  __device__ int bytes_of(int block) const {
    return ::max(::min(share, height - block * share), 0) * pitch() * sizeof(float);
  }
  // A warp stores to every second row at once. If its columns are four apart too, the twist is
  // needed to spread them over the banks.
  __device__ static int twist(int row) { return kTwisted ? row / 2 % 4 : 0; }
};

}  // namespace opweld::fc::tiles
