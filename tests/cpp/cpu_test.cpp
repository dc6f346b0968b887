// What CPU kernels build on: the thread pool and the half types.
#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstdlib>
#include <opweld/device.hpp>
#include <thread>

#include "support.hpp"

namespace opweld {
namespace {

// The pool has workers however few cores there are.
[[maybe_unused]] const int kIsSet = setenv("OPWELD_NUM_THREADS", "4", 1);

const OpweldContext& pooled() {
  static const OpweldContext kContext{sizeof kContext, nullptr, 0, nullptr, shared_threads()};
  return kContext;
}

void expect_each_index_once(int64_t count, int64_t grain) {
  std::vector<int> visits(count);
  Cpu(pooled(), nullptr, nullptr).parallel_for(count, grain, [&](int64_t begin, int64_t end) {
    EXPECT_LT(begin, end);
    EXPECT_EQ(begin % std::max<int64_t>(grain, 1), 0);
    for (int64_t i = begin; i < end; ++i) ++visits[i];
  });
  EXPECT_EQ(std::ranges::count(visits, 1), count) << "with a grain of " << grain;
}

TEST(Threads, VisitEachIndexOnce) {
  EXPECT_EQ(shared_threads().count, 4);
  for (const int64_t count : {0, 1, 2, 15, 16, 17, 1000, 4097}) {
    for (const int64_t grain : {0, 1, 3, 16, 5000}) expect_each_index_once(count, grain);
  }
}

TEST(Threads, RunAtTheSameTime) {
  std::atomic<int> arrived = 0;
  Cpu(pooled(), nullptr, nullptr).parallel_for(4, 1, [&](int64_t /*begin*/, int64_t /*end*/) {
    ++arrived;
    while (arrived < 4) std::this_thread::yield();
  });
  EXPECT_EQ(arrived, 4);
}

TEST(Threads, ServeNestedLoopsAndSeveralCallers) {
  const auto caller = [] {
    for (int round = 0; round < 50; ++round) {
      Cpu(pooled(), nullptr, nullptr).parallel_for(8, 1, [](int64_t /*begin*/, int64_t /*end*/) {
        expect_each_index_once(40, 4);
      });
    }
  };
  const std::jthread callers[] = {std::jthread(caller), std::jthread(caller), std::jthread(caller)};
}

TEST(Threads, HandAnExceptionToTheCaller) {
  const auto body = [](int64_t begin, int64_t /*end*/) {
    if (begin > 0) throw Error("a piece failed");
  };
  EXPECT_REFUSED(Cpu(pooled(), nullptr, nullptr).parallel_for(64, 1, body), "a piece failed");
  expect_each_index_once(64, 1);
}

// The value of a positive bit pattern by IEEE 754's formula, going on past the largest number.
double value_of(int bits, int fraction_bits) {
  const int bias = (1 << (14 - fraction_bits)) - 1;
  const int exponent = bits >> fraction_bits;
  const int fraction = bits % (1 << fraction_bits) + (exponent > 0 ? 1 << fraction_bits : 0);
  return std::ldexp(fraction, std::max(exponent, 1) - bias - fraction_bits);
}

// Every value converts exactly, and the floats at and beside every midpoint round the right way.
template <class Half>
void expect_exact_conversions(int fraction_bits) {
  const int infinity = 0x7fff >> fraction_bits << fraction_bits;
  for (int pattern = 0; pattern <= 0xffff; ++pattern) {
    Half half;
    half.bits = static_cast<uint16_t>(pattern);
    const float value = half;
    const int magnitude = pattern & 0x7fff;
    if (magnitude > infinity) {
      ASSERT_TRUE(std::isnan(value) && std::isnan(float{Half(value)})) << pattern;
      continue;
    }
    const float sign = pattern == magnitude ? 1 : -1;
    const double exact = magnitude == infinity ? kInfinity : value_of(magnitude, fraction_bits);
    ASSERT_EQ(value, sign * exact) << pattern;
    ASSERT_EQ(Half(value).bits, pattern);
    if (magnitude == infinity) continue;
    const auto middle =
        static_cast<float>(sign * (exact + value_of(magnitude + 1, fraction_bits)) / 2);
    ASSERT_EQ(Half(std::nextafter(middle, 0.0F)).bits, pattern);
    ASSERT_EQ(Half(middle).bits, pattern + pattern % 2);
    ASSERT_EQ(Half(std::nextafter(middle, sign * INFINITY)).bits, pattern + 1);
  }
  EXPECT_EQ(Half(std::numeric_limits<float>::max()).bits, infinity);
  EXPECT_EQ(Half(std::numeric_limits<float>::denorm_min()).bits, 0);
  EXPECT_TRUE(std::isnan(float{Half(detail::bit_cast<float>(0x7f800001))}));
}

TEST(Halves, HaveLimitsAndCompoundAssignment) {
  using F16 = std::numeric_limits<f16>;
  using Bf16 = std::numeric_limits<bf16>;
  EXPECT_EQ((Numbers{F16::lowest(), F16::denorm_min(), F16::min(), F16::epsilon(), F16::max()}),
            (Numbers{-65504, 0x1p-24, 0x1p-14, 0x1p-10, 65504}));
  EXPECT_EQ((Numbers{Bf16::min(), Bf16::epsilon(), Bf16::max(), Bf16::infinity()}),
            (Numbers{0x1p-126, 0x1p-7, 0x1.fep127, INFINITY}));
  EXPECT_TRUE(std::isnan(float{F16::quiet_NaN()}));
  f16 value = 1;
  (((value += 4) *= f16(3)) -= 1) /= 4;
  EXPECT_EQ(float{value}, 3.5);
}

TEST(Halves, Float16) { expect_exact_conversions<f16>(10); }
TEST(Halves, BFloat16) { expect_exact_conversions<bf16>(7); }

}  // namespace
}  // namespace opweld
