// Quotients and powers of 16 bytes of elements, in few enough instructions to keep up with memory.
// None has a branch for each element, which would keep the elements from overlapping. A short cut
// for floats gives NaN for the rare inputs that it does not cover, and those are then mended.
#pragma once

#include <opweld/ops/elementwise/words.cuh>

namespace opweld::elementwise {

// Adding this to a float rounds it, and leaves the integer in the low bits.
inline constexpr float kWhole = 0x1.8p23F;
inline constexpr uint32_t kNaN = 0x7fffffff;

// ---- Mending ----

// Replaces each NaN with the exact result.
template <Operation kOp, Floating T>
[[gnu::noinline]] __device__ uint32_t mended(uint32_t results, uint32_t x, uint32_t y) {
#pragma unroll 1
  for (int shift = 0; shift < 32; shift += 8 * sizeof(T)) {
    const auto element = [&](uint32_t word) -> float {
      return detail::bit_cast<T>(static_cast<Bits<T>>(word >> shift));
    };
    if (!isnan(element(results))) continue;
    const T exact = apply<kOp>(element(x), element(y));
    results = select(uint32_t{Bits<T>(-1)} << shift,
                     uint32_t{detail::bit_cast<Bits<T>>(exact)} << shift, results);
  }
  return results;
}

template <Operation kOp, Floating T>
__device__ uint4 mended(uint4 r, uint4 x, uint4 y) {
  bool whole;
  if constexpr (Half<T>) {
    const Halves<T> most = __hmax2_nan(__hmax2_nan(halves<T>(r.x), halves<T>(r.y)),
                                       __hmax2_nan(halves<T>(r.z), halves<T>(r.w)));
    whole = __hbeq2(most, most);
  } else {
    const auto f = detail::bit_cast<float4>(r);
    whole = !(isnan(f.x) | isnan(f.y) | isnan(f.z) | isnan(f.w));
  }
  if (whole) return r;
  return {mended<kOp, T>(r.x, x.x, y.x), mended<kOp, T>(r.y, x.y, y.y),
          mended<kOp, T>(r.z, x.z, y.z), mended<kOp, T>(r.w, x.w, y.w)};
}

// ---- Quotients ----

// Quotients that round to the same halves as IEEE's.
template <Half T>
__device__ uint32_t half_quotients(uint32_t a, uint32_t b) {
  if constexpr (std::is_same_v<T, f16>) {
    return each_half<T>(a, b, [](float x, float y) {
      const float inverse = ptx::reciprocal(y), rough = x * inverse;
      const float refined = fmaf(fmaf(-rough, y, x), inverse, rough);
      return fabsf(refined) > 0 ? refined : rough;  // refining spoils infinities and the sign of 0
    });
  } else {
    // With so few digits, only a subnormal quotient comes close to a tie.
    const uint32_t rough =
        each_half<T>(a, b, [](float x, float y) { return x * ptx::reciprocal(y); });
    const Halves<T> size = halves<T>(b & ~kHalfSigns);
    const uint32_t tiny = __hlt2_mask(halves<T>(rough & ~kHalfSigns), two_to<T>(-125)) &
                          __hne2_mask(halves<T>(a), halves<T>(0));
    return rough | tiny | __hlt2_mask(size, two_to<T>(-126));
  }
}

// kWhole + floor(a / b), for |b| < 2^126. The remainder's sign corrects the nearest whole number.
// It is exact up to a quotient of 2^21, and close enough for a half beyond.
__device__ inline float shifted_floor(float a, float b) {
  const float inverse = ptx::reciprocal(b), nearest = fmaf(a, inverse, kWhole);
  return __fmaf_rd(fmaf(kWhole - nearest, b, a), inverse, nearest);
}

template <Floating T>
__device__ uint32_t floor_quotients(uint32_t a, uint32_t b) {
  if constexpr (Half<T>) {
    const auto one = [](float x, float y) { return shifted_floor(x, y) - kWhole; };
    const uint32_t floors = each_half<T>(a, b, one) | ((a ^ b) & kHalfSigns);  // for a zero
    if (std::is_same_v<T, f16>) return floors;
    return floors | __hge2_mask(halves<T>(b & ~kHalfSigns), two_to<T>(126));
  } else {
    const float y = __uint_as_float(b), whole = shifted_floor(__uint_as_float(a), y) - kWhole;
    const bool covered = (fabsf(whole) < 0x1p21F) & (fabsf(y) < 0x1p126F);
    return __float_as_uint(covered ? whole : NAN) | ((a ^ b) & 0x80000000);
  }
}

// A byte is a subnormal float as it stands, and a product with it rounds to a whole number. The
// divisor is made a little smaller, so that the reciprocal's error never falls short. Saturating
// leaves a low byte of 0 after a division by 0.
__device__ inline uint32_t unsigned_quotients(uint32_t a, uint32_t b) {
  const auto one = [&](int i) {
    constexpr float kShrink = 1 - 0x1p-12F;
    const float shifted = __uint_as_float(__dp4a(b, 1U << 8 * i, __float_as_uint(kWhole)));
    float result = __uint_as_float(__dp4a(a, 1U << 8 * i, 0U));
    asm("mul.rz.sat.f32 %0, %0, %1;"
        : "+f"(result)
        : "f"(ptx::reciprocal(fmaf(shifted, kShrink, -kWhole * kShrink))));
    return __float_as_uint(result);
  };
  return low_bytes(one(0), one(1), one(2), one(3));
}

template <Operation kOp, Byte T>
__device__ uint32_t byte_quotients(uint32_t a, uint32_t b) {
  if constexpr (!std::is_signed_v<T>) return unsigned_quotients(a, b);
  const uint32_t negative = spread_signs(a ^ b), divisor = sizes_of(b);
  uint32_t dividend = sizes_of(a);
  if (kOp == Operation::FloorDiv) dividend += (divisor & negative) - (kEachByte & negative);
  const uint32_t size = unsigned_quotients(dividend, divisor);  // at most 128, so nothing borrows
  return select(negative, (kByteSigns - size) ^ kByteSigns, size);
}

// Most are indices, which floats hold exactly. Those need a third of the instructions.
template <Operation kOp, class T>
__device__ uint4 integer_quotients(uint4 x, uint4 y) {
  constexpr int kCount = sizeof x / sizeof(T);
  auto a = detail::bit_cast<Items<T, kCount>>(x);
  const auto b = detail::bit_cast<Items<T, kCount>>(y);
  Bits<T> any = 0;
  for (int i = 0; i < kCount; ++i) any |= a.at[i] | (static_cast<Bits<T>>(b.at[i]) - 1);
  if (any < 1 << 20) {
    for (int i = 0; i < kCount; ++i) {
      const float shifted =
          shifted_floor(static_cast<int32_t>(a.at[i]), static_cast<int32_t>(b.at[i]));
      a.at[i] = __float_as_uint(shifted) - __float_as_uint(kWhole);
    }
  } else {
    for (int i = 0; i < kCount; ++i) a.at[i] = apply<kOp>(a.at[i], b.at[i]);
  }
  return detail::bit_cast<uint4>(a);
}

// ---- Powers ----

// By squaring, from the highest bit that any exponent has. No product's low byte depends on the
// bytes above the factors'.
template <Byte T>
__device__ uint4 byte_powers(uint4 x, uint4 y) {
  if (std::is_signed_v<T> && (any_of(y) & kByteSigns) != 0) {
    // With a negative exponent, only bases 1 and -1 give more than a fraction. The rest become 0^1.
    const uint4 fractions = each_word(x, y, [](uint32_t a, uint32_t b) {
      return spread_signs(b & ((sizes_of(a) + 0x7e * kEachByte) | ~(a << 7)));
    });
    x = each_word(x, fractions, [](uint32_t a, uint32_t mask) { return a & ~mask; });
    y = each_word(y, fractions, [](uint32_t b, uint32_t mask) {
      return select(spread_signs(b), (b | mask) & kEachByte, b);
    });
  }
  const auto a = detail::bit_cast<Words<4>>(x), b = detail::bit_cast<Words<4>>(y);
  const auto factors = [&](int word, int shift) {
    return select(spread_signs(b.at[word] << shift), a.at[word], kEachByte);
  };
  uint32_t any = any_of(y);
  any |= any << 16;
  int shift = __clz(any | any << 8 | 1 << 24);  // brings the bit to the top of its byte
  uint32_t powers[16];
#pragma unroll
  for (int i = 0; i < 16; ++i) powers[i] = factors(i / 4, shift) >> i % 4 * 8;
#pragma unroll 1
  while (++shift < 8) {
#pragma unroll
    for (int i = 0; i < 16; ++i) powers[i] *= powers[i] * (factors(i / 4, shift) >> i % 4 * 8);
  }
  const auto word = [&](int i) {
    return low_bytes(powers[i], powers[i + 1], powers[i + 2], powers[i + 3]);
  };
  return {word(0), word(4), word(8), word(12)};
}

// For bases that are normal floats, 0 or infinite. The hardware's logarithm is within 2^-22, so up
// to an exponent of 32 the error is a small part of a half's last place.
template <Half T>
__device__ uint32_t sizes_of_powers(uint32_t a, uint32_t b) {
  return each_half<T>(a, b, [](float x, float y) {
    const float exponent = y * ptx::logarithm(x);
    if (std::is_same_v<T, f16>) return ptx::power_of_two(exponent);
    const float root = ptx::power_of_two(exponent / 2);  // which would flush a subnormal result
    return root * root;
  });
}

template <Half T>
__device__ uint4 half_powers(uint4 x, uint4 y) {
  constexpr bool kF16 = std::is_same_v<T, f16>;
  const auto size = [](uint32_t word) { return halves<T>(word & ~kHalfSigns); };
  const auto is_small = [](const Halves<T>& a) {
    return __hlt2_mask(a, two_to<T>(kF16 ? -14 : -126));
  };
  const auto is_two = [](uint32_t b) { return __heq2_mask(halves<T>(b), two_to<T>(1)); };
  const auto is_large = [&](uint32_t b) { return __hgt2_mask(size(b), two_to<T>(5)); };
  const auto square = [](uint32_t a, uint32_t /*b*/) {
    return word_of(__hmul2_rn(halves<T>(a), halves<T>(a)));
  };
  const uint4 special = each_word(x, y, [&](uint32_t a, uint32_t b) {
    return is_small(halves<T>(a)) | is_two(b) | is_large(b);
  });
  if (any_of(special) == 0)
    return each_word(x, y, [](uint32_t a, uint32_t b) { return sizes_of_powers<T>(a, b); });
  if ((is_two(y.x) & is_two(y.y) & is_two(y.z) & is_two(y.w)) == ~0U)
    return each_word(x, y, square);
  return each_word(x, y, [&](uint32_t a, uint32_t b) {
    const Halves<T> shift = two_to<T>(kF16 ? 10 : 7), rounded = __hadd2_rn(size(b), shift);
    const uint32_t sign = a & kHalfSigns & __heq2_mask(__hsub2_rn(rounded, shift), size(b));
    const uint32_t subnormal =
        kF16 ? 0 : is_small(size(a)) & __hne2_mask(halves<T>(a), halves<T>(0));
    const uint32_t powers = sizes_of_powers<T>(a ^ sign, b) | (sign & word_of(rounded) << 15);
    return select(is_two(b), square(a, b), powers | is_large(b) | subnormal);
  });
}

// The logarithm to base 2 of a normal float, as the sum of two. The float is 2^e (1 + s) / (1 - s),
// with the fraction from 1 / sqrt(2) to sqrt(2).
__device__ inline float2 long_logarithm(uint32_t bits) {
  constexpr float kSlope = 2.88539004F, kSlopeError = 3.85192598e-8F;  // 2 / ln(2)
  const auto scale = static_cast<int32_t>((bits - 0x3f3504f3) & 0xff800000);
  const float e = static_cast<float>(scale) * 0x1p-23F, fraction = __uint_as_float(bits - scale);
  const float above = fraction - 1, inverse = ptx::reciprocal(fraction + 1);
  const float s = __fmul_rn(above, inverse), z = s * s;
  const float s_error = fmaf(-s, above, fmaf(-2, s, above)) * inverse;
  float curve = 0.336489528F;
  for (const float term : {0.411927283F, 0.577078819F, 0.961796701F, kSlopeError})
    curve = fmaf(curve, z, term);
  const float straight = fmaf(s, kSlope, e);
  const float error = fmaf(s_error, fmaf(3, curve, kSlope), fmaf(s, kSlope, e - straight));
  const float high = fmaf(s, curve, straight);
  return {high, fmaf(s, curve, straight - high) + error};
}

// |a|^b.
__device__ inline uint32_t size_of_power(uint32_t a, uint32_t b) {
  const uint32_t size = a & 0x7fffffff;
  const float2 log = long_logarithm(size);
  const float exponent = __uint_as_float(b);
  const float shifted = fmaf(exponent, log.x, kWhole), whole = shifted - kWhole;
  const float rest = fmaf(exponent, log.y, fmaf(exponent, log.x, -whole));
  float power = 1.53289438e-4F;  // of 2, to the rest
  for (const float term :
       {1.33909762e-3F, 9.61850025e-3F, 5.55035956e-2F, 0.240226477F, 0.693147182F, 1.0F})
    power = fmaf(power, rest, term);
  const bool covered = (size - 0x00800000 < 0x7f000000) & (fabsf(whole) <= 125);
  return either(covered, __float_as_uint(power) + (__float_as_uint(shifted) << 23), kNaN);
}

// For squares, and bases that are not above 0.
__device__ inline uint32_t with_special_cases(uint32_t size, float a, float b) {
  const float rounded = b + kWhole;
  const bool real = (a > 0) | ((rounded - kWhole == b) & (fabsf(b) < 0x1p22F));
  const uint32_t sign = __float_as_uint(a) & __float_as_uint(rounded) << 31;
  const bool zero = (__float_as_uint(a) == 0) & (b > 0);
  return either(b == 2, __float_as_uint(a * a), either(zero, 0, either(real, size | sign, kNaN)));
}

__device__ inline uint4 float_powers(uint4 x, uint4 y) {
  const auto a = detail::bit_cast<float4>(x), b = detail::bit_cast<float4>(y);
  const bool squares = (b.x == 2) | (b.y == 2) | (b.z == 2) | (b.w == 2);
  if (squares && b.x == b.y && b.x == b.z && b.x == b.w)
    return detail::bit_cast<uint4>(float4{a.x * a.x, a.y * a.y, a.z * a.z, a.w * a.w});
  uint4 r = each_word(x, y, [](uint32_t p, uint32_t q) { return size_of_power(p, q); });
  if (squares | !((a.x > 0) & (a.y > 0) & (a.z > 0) & (a.w > 0))) {
    r = {with_special_cases(r.x, a.x, b.x), with_special_cases(r.y, a.y, b.y),
         with_special_cases(r.z, a.z, b.z), with_special_cases(r.w, a.w, b.w)};
  }
  return mended<Operation::Pow, float>(r, x, y);
}

}  // namespace opweld::elementwise
