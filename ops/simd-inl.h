// Vectors of floats over Highway, for the instruction set that is being compiled.
//
// A file named *_cpu.cpp defines HWY_TARGET_INCLUDE, includes this, and is then compiled once per
// instruction set. Each becomes a kernel of its own, so `opweld check` tests them all.
#if defined(OPWELD_SIMD_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef OPWELD_SIMD_INL_H
#undef OPWELD_SIMD_INL_H
#else
#define OPWELD_SIMD_INL_H
#endif

#include <hwy/highway.h>

#include <opweld/op.hpp>

// Arrays of vectors stay in registers only if their loops are unrolled and their users inlined.
#define OPWELD_INLINE_LAMBDA HWY_ATTR __attribute__((always_inline))

// Each of these has fused multiply-adds and conversions for f16.
#undef OPWELD_SIMD
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2 || \
    (HWY_ARCH_ARM_A64 && HWY_TARGET == HWY_STATIC_TARGET)
#define OPWELD_SIMD

namespace opweld::HWY_NAMESPACE {

#if HWY_TARGET == HWY_AVX3
inline constexpr const char* kName = "avx512";
inline constexpr int kRegisters = 32;
inline bool supported() {
  return __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
         __builtin_cpu_supports("avx512vl");
}
#elif HWY_TARGET == HWY_AVX2
inline constexpr const char* kName = "avx2";
inline constexpr int kRegisters = 16;
inline bool supported() {
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
         __builtin_cpu_supports("bmi2");
}
#else
inline constexpr const char* kName = "neon";
inline constexpr int kRegisters = 32;
inline bool supported() { return true; }
#endif

}  // namespace opweld::HWY_NAMESPACE

HWY_BEFORE_NAMESPACE();
namespace opweld::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Tag = hn::ScalableTag<float>;
using Vector = hn::Vec<Tag>;
inline constexpr int64_t kLanes = hn::MaxLanes(Tag{});

HWY_INLINE Vector splat(float value) { return hn::Set(Tag{}, value); }
HWY_INLINE float sum_of(Vector v) { return hn::GetLane(hn::SumOfLanes(Tag{}, v)); }

// Without this, GCC loads a vector again for each use.
HWY_INLINE Vector in_register(Vector v) {
#if HWY_ARCH_X86
  asm("" : "+v"(v.raw));
#endif
  return v;
}

// The address may lie past the tensor, where no pointer can.
HWY_INLINE void prefetch(const void* from, int64_t bytes_ahead) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  __builtin_prefetch(
      reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(from) + bytes_ahead));
}

HWY_INLINE Vector load(const float* from) { return hn::LoadU(Tag{}, from); }

HWY_INLINE Vector load(const f16* from) {
  const auto bits = hn::LoadU(hn::Rebind<uint16_t, Tag>{}, &from->bits);
  return hn::PromoteTo(Tag{}, hn::BitCast(hn::Rebind<hwy::float16_t, Tag>{}, bits));
}

HWY_INLINE Vector load(const bf16* from) {
  const auto bits = hn::LoadU(hn::Rebind<uint16_t, Tag>{}, &from->bits);
  return hn::BitCast(Tag{}, hn::ShiftLeft<16>(hn::PromoteTo(hn::Rebind<uint32_t, Tag>{}, bits)));
}

HWY_INLINE void store(Vector v, float* to) { hn::StoreU(v, Tag{}, to); }

HWY_INLINE void store(Vector v, f16* to) {
  const hn::Rebind<uint16_t, Tag> halves;
  hn::StoreU(hn::BitCast(halves, hn::DemoteTo(hn::Rebind<hwy::float16_t, Tag>{}, v)), halves,
             &to->bits);
}

// Highway's own conversion truncates in some versions.
HWY_INLINE void store(Vector v, bf16* to) {
  const hn::Rebind<uint32_t, Tag> words;
  const hn::Rebind<uint16_t, Tag> halves;
  const auto bits = hn::BitCast(words, v);
  const auto odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(words, 1));
  const auto rounded = hn::ShiftRight<16>(hn::Add(hn::Add(bits, odd), hn::Set(words, 0x7fff)));
  const auto kept =
      hn::IfThenElse(hn::RebindMask(words, hn::Eq(v, v)), rounded, hn::Set(words, 0x7fff));
  hn::StoreU(hn::TruncateTo(halves, kept), halves, &to->bits);
}

}  // namespace opweld::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
#endif
