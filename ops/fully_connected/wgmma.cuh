// Hopper's asynchronous matrix product, which a group of four warps issues together.
#pragma once

#include <opweld/ops/ptx.cuh>

namespace opweld::wgmma {

// A matrix of halves in shared memory. Its lines have 64 or 128 bytes, whose chunks of 16 are
// swizzled as the copy engine does it, and they come in groups of eight.
struct Matrix {
  uint64_t descriptor;

  __device__ Matrix(const void* start, int line_bytes, int group_bytes)
      : descriptor((ptx::shared_address(start) & 0x3ffff) >> 4 | uint64_t{1} << 16 |
                   static_cast<uint64_t>(group_bytes >> 4) << 32 |
                   uint64_t{line_bytes == 128 ? 1U : 2U} << 62) {}

  __device__ Matrix plus(int bytes) const {
    Matrix moved = *this;
    moved.descriptor += bytes >> 4;
    return moved;
  }
};

// Before the first product that uses registers which the thread has written.
__device__ inline void begin() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

// Closes a batch of products.
__device__ inline void commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int kBatchesLeft>
__device__ inline void wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kBatchesLeft) : "memory");
}

// Keeps the compiler from moving other uses of the sums across `begin` or `wait`.
template <int kCount>
__device__ inline void pin(float (&sums)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) asm volatile("" : "+f"(sums[i])::"memory");
}

// The sums' names in the instruction, and their operands.
#define OPWELD_NAMES_8 "%0, %1, %2, %3, %4, %5, %6, %7"
#define OPWELD_NAMES_16 OPWELD_NAMES_8 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define OPWELD_NAMES_24 OPWELD_NAMES_16 ", %16, %17, %18, %19, %20, %21, %22, %23"
#define OPWELD_NAMES_32 OPWELD_NAMES_24 ", %24, %25, %26, %27, %28, %29, %30, %31"
#define OPWELD_NAMES_40 OPWELD_NAMES_32 ", %32, %33, %34, %35, %36, %37, %38, %39"
#define OPWELD_NAMES_48 OPWELD_NAMES_40 ", %40, %41, %42, %43, %44, %45, %46, %47"
#define OPWELD_NAMES_56 OPWELD_NAMES_48 ", %48, %49, %50, %51, %52, %53, %54, %55"
#define OPWELD_NAMES_64 OPWELD_NAMES_56 ", %56, %57, %58, %59, %60, %61, %62, %63"
#define OPWELD_NAMES_72 OPWELD_NAMES_64 ", %64, %65, %66, %67, %68, %69, %70, %71"
#define OPWELD_NAMES_80 OPWELD_NAMES_72 ", %72, %73, %74, %75, %76, %77, %78, %79"
#define OPWELD_NAMES_88 OPWELD_NAMES_80 ", %80, %81, %82, %83, %84, %85, %86, %87"
#define OPWELD_NAMES_96 OPWELD_NAMES_88 ", %88, %89, %90, %91, %92, %93, %94, %95"
#define OPWELD_NAMES_104 OPWELD_NAMES_96 ", %96, %97, %98, %99, %100, %101, %102, %103"
#define OPWELD_NAMES_112 OPWELD_NAMES_104 ", %104, %105, %106, %107, %108, %109, %110, %111"
#define OPWELD_NAMES_120 OPWELD_NAMES_112 ", %112, %113, %114, %115, %116, %117, %118, %119"
#define OPWELD_NAMES_128 OPWELD_NAMES_120 ", %120, %121, %122, %123, %124, %125, %126, %127"
#define OPWELD_FOUR(i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3])
#define OPWELD_EIGHT(i) OPWELD_FOUR(i), OPWELD_FOUR(i + 4)
#define OPWELD_SUMS_8 OPWELD_EIGHT(0)
#define OPWELD_SUMS_16 OPWELD_SUMS_8, OPWELD_EIGHT(8)
#define OPWELD_SUMS_24 OPWELD_SUMS_16, OPWELD_EIGHT(16)
#define OPWELD_SUMS_32 OPWELD_SUMS_24, OPWELD_EIGHT(24)
#define OPWELD_SUMS_40 OPWELD_SUMS_32, OPWELD_EIGHT(32)
#define OPWELD_SUMS_48 OPWELD_SUMS_40, OPWELD_EIGHT(40)
#define OPWELD_SUMS_56 OPWELD_SUMS_48, OPWELD_EIGHT(48)
#define OPWELD_SUMS_64 OPWELD_SUMS_56, OPWELD_EIGHT(56)
#define OPWELD_SUMS_72 OPWELD_SUMS_64, OPWELD_EIGHT(64)
#define OPWELD_SUMS_80 OPWELD_SUMS_72, OPWELD_EIGHT(72)
#define OPWELD_SUMS_88 OPWELD_SUMS_80, OPWELD_EIGHT(80)
#define OPWELD_SUMS_96 OPWELD_SUMS_88, OPWELD_EIGHT(88)
#define OPWELD_SUMS_104 OPWELD_SUMS_96, OPWELD_EIGHT(96)
#define OPWELD_SUMS_112 OPWELD_SUMS_104, OPWELD_EIGHT(104)
#define OPWELD_SUMS_120 OPWELD_SUMS_112, OPWELD_EIGHT(112)
#define OPWELD_SUMS_128 OPWELD_SUMS_120, OPWELD_EIGHT(120)

#define OPWELD_WGMMA(n, count, type, rest, ...)                                \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #n "k16.f32." type "." type \
               " {" OPWELD_NAMES_##count "}, " rest ";"                        \
               : OPWELD_SUMS_##count                                           \
               : __VA_ARGS__)
#define OPWELD_EITHER_TYPE(n, count, ...)        \
  if constexpr (std::is_same_v<T, bf16>) {       \
    OPWELD_WGMMA(n, count, "bf16", __VA_ARGS__); \
  } else {                                       \
    OPWELD_WGMMA(n, count, "f16", __VA_ARGS__);  \
  }

// d += a * b', for a of 64 x 16 and b of n x 16. Warp w has rows 16 * w onwards of `d`, and of an
// `a` in registers, as for ptx::mma: d[4 * j] onwards are those of b's rows 8 * j onwards.
// The lines of a matrix run along the sum, except those of a `kTurned` a.
#define OPWELD_MULTIPLY(n, count, o0, o1, o2, o3, o4, o5)                                       \
  template <Half T, bool kTurned>                                                               \
  __device__ inline void multiply(float (&d)[count], Matrix a, Matrix b) {                      \
    OPWELD_EITHER_TYPE(n, count, "%" #o0 ", %" #o1 ", 1, 1, 1, %" #o2 ", 0", "l"(a.descriptor), \
                       "l"(b.descriptor), "n"(int{kTurned}))                                    \
  }                                                                                             \
  template <Half T, bool kAdd = true>                                                           \
  __device__ inline void multiply(float (&d)[count], const uint32_t (&a)[4], Matrix b) {        \
    OPWELD_EITHER_TYPE(                                                                         \
        n, count, "{%" #o0 ", %" #o1 ", %" #o2 ", %" #o3 "}, %" #o4 ", %" #o5 ", 1, 1, 0",      \
        "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b.descriptor), "n"(int{kAdd}))          \
  }
OPWELD_MULTIPLY(16, 8, 8, 9, 10, 11, 12, 13)
OPWELD_MULTIPLY(32, 16, 16, 17, 18, 19, 20, 21)
OPWELD_MULTIPLY(48, 24, 24, 25, 26, 27, 28, 29)
OPWELD_MULTIPLY(64, 32, 32, 33, 34, 35, 36, 37)
OPWELD_MULTIPLY(80, 40, 40, 41, 42, 43, 44, 45)
OPWELD_MULTIPLY(96, 48, 48, 49, 50, 51, 52, 53)
OPWELD_MULTIPLY(112, 56, 56, 57, 58, 59, 60, 61)
OPWELD_MULTIPLY(128, 64, 64, 65, 66, 67, 68, 69)
OPWELD_MULTIPLY(144, 72, 72, 73, 74, 75, 76, 77)
OPWELD_MULTIPLY(160, 80, 80, 81, 82, 83, 84, 85)
OPWELD_MULTIPLY(176, 88, 88, 89, 90, 91, 92, 93)
OPWELD_MULTIPLY(192, 96, 96, 97, 98, 99, 100, 101)
OPWELD_MULTIPLY(208, 104, 104, 105, 106, 107, 108, 109)
OPWELD_MULTIPLY(224, 112, 112, 113, 114, 115, 116, 117)
OPWELD_MULTIPLY(240, 120, 120, 121, 122, 123, 124, 125)
OPWELD_MULTIPLY(256, 128, 128, 129, 130, 131, 132, 133)

}  // namespace opweld::wgmma
