// Which way the CPU takes through a pooling problem. Every type is computed in floats.
#include <opweld/ops/simd_targets.h>

#include <opweld/ops/pooling/definitions.hpp>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "opweld/ops/pooling/kernels_cpu.cpp"
#include <hwy/foreach_target.h>
#include <opweld/ops/pooling/cpu_channels-inl.h>
#include <opweld/ops/pooling/cpu_rows-inl.h>
#include <opweld/ops/pooling/cpu_sliding-inl.h>

#ifdef OPWELD_SIMD
// This runs on every processor, so it stands outside the code for one instruction set.
namespace opweld::HWY_NAMESPACE::pooling {
namespace {

// Only LongWindows goes on in double.
template <class T, Mode kMode>
bool is_exact_in_floats(const pool::Problem<T, kMode>& p) {
  return Floating<T> || kMode == Mode::Max ||
         1.0 * p.axes[0].kernel * p.axes[1].kernel * p.axes[2].kernel <= pool::kMostBytes;
}

bool has_short_windows(const Geometry& g) {
  const int64_t taps = g.across.most_taps();
  // Each tap is a shuffle, which pays if it serves several windows.
  const bool shares = g.across.out * 8 > g.across.in || taps < 8;
  return taps <= pool::Shuffles::kMostTaps && shares && !g.is_global;
}

// Sharing totals among windows costs more passes over them.
bool slides(const Geometry& g) {
  return g.across.kernel >= (2 * g.inner <= kLanes ? 7 : 5) && g.inner <= 32 &&
         g.row_out > kLanes && pool::Strips::fit(g);
}

template <class T, Mode kMode>
void run(const pool::Problem<T, kMode>& p, const Cpu& cpu) {
  const Geometry g(p);
  const bool is_exact = is_exact_in_floats(p);
  if (is_exact && slides(g)) {
    pool_sliding<kMode>(g, p.x, p.y, cpu);
  } else if (is_exact && 2 * g.inner <= kLanes && has_short_windows(g)) {
    pool_short_windows<kMode>(g, p.x, p.y, cpu);
  } else if (p.channels_first &&
             !(is_exact && g.is_global && g.images < 16 && g.image_in >= 2 * pool::kGrain)) {
    pool_rows(g, p.x, p.y, LongWindows<T, kMode>{}, cpu);
  } else {
    Channels<T, kMode>(g, p.x, p.y).run(cpu);
  }
}

template <class Op>
void vectorised(const Op& op, const Cpu& cpu) {
  run(op.problem(), cpu);
}

const std::string kLastName = std::string(kName) + "_last";
const auto kWhenLast = when([](const auto& op) {
  const auto p = op.problem();
  return supported() && p.channels_last && !p.channels_first && is_exact_in_floats(p);
});

}  // namespace

OPWELD_POOL_KERNEL(Cpu, vectorised, named(kLastName.c_str()), priority(kLanes), kWhenLast, strided,
                   strided_outputs);
OPWELD_POOL_KERNEL(Cpu, vectorised, named(kName), priority(kLanes),
                   when([](const auto& /*op*/) { return supported(); }));

}  // namespace opweld::HWY_NAMESPACE::pooling
#endif
