// The PTX instructions that the built-in kernels use, each wrapped once.
#pragma once

#include <opweld/op.hpp>

namespace opweld::ptx {

// ---- Arithmetic ----

// A word holds two halves, the first in its low bits.
template <Half T>
__device__ inline uint32_t pack(float first, float second) {
  uint32_t word;
  if constexpr (std::is_same_v<T, bf16>) {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(second), "f"(first));
  } else {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(second), "f"(first));
  }
  return word;
}

template <Half T>
__device__ inline float2 unpack(uint32_t word) {
  if constexpr (std::is_same_v<T, bf16>) {
    return {__uint_as_float(word << 16), __uint_as_float(word & 0xffff0000)};
  } else {
    float2 pair;
    asm("{.reg .b16 a, b; mov.b32 {a, b}, %2; cvt.f32.f16 %0, a; cvt.f32.f16 %1, b;}"
        : "=f"(pair.x), "=f"(pair.y)
        : "r"(word));
    return pair;
  }
}

// These three are within 2 units in the last place, and flush subnormals.
__device__ inline float reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

__device__ inline float inverse_sqrt(float x) {
  asm("rsqrt.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

__device__ inline float power_of_two(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// d += a * b, for a of 16 x 16 and b of 16 x 8. With g = lane / 4, a lane holds row g of `a` in x
// and z, row g + 8 in y and w, and column g of b; of d, columns 2 * (lane % 4) and the next, for
// row g and then for row g + 8.
template <Half T>
__device__ inline void mma(float (&d)[4], uint4 a, uint32_t b0, uint32_t b1) {
#define OPWELD_MMA(type)                                                     \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                 \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])                       \
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1))
  if constexpr (std::is_same_v<T, bf16>) {
    OPWELD_MMA("bf16");
  } else {
    OPWELD_MMA("f16");
  }
#undef OPWELD_MMA
}

// ---- Memory ----

__device__ inline uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

// It returns no data, so it is safe even while another kernel is still writing there.
__device__ inline void prefetch_to_l2(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

// Copies 16 bytes to shared memory, or zeros without touching `from`.
__device__ inline void copy_async(void* to, const void* from, bool real) {
  asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(shared_address(to)),
               "l"(from), "r"(real ? 16 : 0)
               : "memory");
}

__device__ inline void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Waits for this thread's groups of copies, but for the latest `pending`, at most kMost.
template <int kMost>
__device__ inline void wait_for_copies(int pending) {
  if constexpr (kMost > 0) {
    if (pending < kMost) return wait_for_copies<kMost - 1>(pending);
  }
  asm volatile("cp.async.wait_group %0;" ::"n"(kMost) : "memory");
}

// A barrier for some of a block's warps.
template <int kThreads>
__device__ inline void sync_some() {
  asm volatile("bar.sync 1, %0;" ::"n"(kThreads) : "memory");
}

// ---- Programmatic dependent launch; nothing before Hopper ----

// No load from global memory, and no store to it, may come before this.
__device__ inline void wait_for_earlier_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

__device__ inline void let_next_kernel_start() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

// ---- Hopper's barriers and clusters ----

class Barrier {
 public:
  __device__ void initialise(int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address()), "r"(arrivals));
  }
  // One arrival for the whole warp, after all of its earlier accesses.
  __device__ void arrive_as_warp() {
    __syncwarp();
    if (threadIdx.x % 32 != 0) return;
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address()) : "memory");
  }
  // One arrival for the warp, after which the phase also needs this many bytes from `send`.
  __device__ void expect_as_warp(int bytes) {
    if (threadIdx.x % 32 != 0) return;
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address()),
                 "r"(bytes)
                 : "memory");
  }
  // Waits for the end of the phase with this number, counted from 0.
  __device__ void wait(uint32_t phase) {
    asm volatile(
        "{.reg .pred done;\n"
        "again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
        "@!done bra again;}" ::"r"(address()),
        "r"(phase & 1)
        : "memory");
  }
  __device__ uint32_t address() const { return shared_address(&state_); }

 private:
  uint64_t state_;
};

// Stores to the same place in another block of the cluster, and counts the bytes on its barrier.
__device__ inline void send(int rank, void* place, float4 value, const Barrier& barrier) {
  asm volatile(
      "{.reg .b32 to, counter;\n"
      "mapa.shared::cluster.u32 to, %0, %2;\n"
      "mapa.shared::cluster.u32 counter, %1, %2;\n"
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [to], {%3, %4, %5, %6}, "
      "[counter];}" ::"r"(shared_address(place)),
      "r"(barrier.address()), "r"(rank), "f"(value.x), "f"(value.y), "f"(value.z), "f"(value.w)
      : "memory");
}

// Every thread of a cluster calls this after the barriers were initialised, and
// `wait_for_cluster` before it sends.
__device__ inline void announce_barriers() {
  asm volatile("fence.mbarrier_init.release.cluster;\nbarrier.cluster.arrive.relaxed.aligned;" ::
                   : "memory");
}

__device__ inline void wait_for_cluster() {
  asm volatile("barrier.cluster.wait.aligned;" ::: "memory");
}

// Every warp of a group of four must make the same call.
template <int kRegisters>
__device__ inline void give_up_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

template <int kRegisters>
__device__ inline void take_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

}  // namespace opweld::ptx
