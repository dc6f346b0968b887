// A thread takes its share of the result block by block, with both inputs made dense by a Stage.
#include <opweld/ops/elementwise/definitions.hpp>
#include <opweld/ops/elementwise/stage.hpp>

#define HWY_DISABLED_TARGETS (~(HWY_AVX3 | HWY_AVX2 | HWY_BASELINE_TARGETS))
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "opweld/ops/elementwise/kernels_cpu.cpp"
#include <hwy/foreach_target.h>
#include <opweld/ops/simd-inl.h>

#ifdef OPWELD_SIMD
HWY_BEFORE_NAMESPACE();
namespace opweld::HWY_NAMESPACE {
namespace {

using elementwise::Comparison;
using elementwise::Operation;
using elementwise::Problem;
using elementwise::Stage;

constexpr int64_t kGrainBytes = 64 << 10;

// elementwise::apply, on vectors.
HWY_INLINE Vector apply(Operation op, Vector a, Vector b) {
  switch (op) {
    case Operation::Sum:
      return hn::Add(a, b);
    case Operation::Prod:
      return hn::Mul(a, b);
    case Operation::Max:
      return hn::IfThenElse(hn::Or(hn::Gt(a, b), hn::IsNaN(a)), a, b);
    case Operation::Min:
      return hn::IfThenElse(hn::Or(hn::Lt(a, b), hn::IsNaN(a)), a, b);
    case Operation::Sub:
      return hn::Sub(a, b);
    case Operation::Div:
      return hn::Div(a, b);
    case Operation::FloorDiv: {
      const Vector whole = hn::Floor(hn::Div(a, b));
      const Vector rest = hn::NegMulAdd(whole, b, a);
      const auto high = hn::Lt(hn::IfThenElse(hn::Lt(b, splat(0)), hn::Neg(rest), rest), splat(0));
      return hn::IfThenElse(high, hn::Sub(whole, splat(1)), whole);
    }
    default: {
      if (hn::AllTrue(Tag{}, hn::Eq(b, splat(2)))) return hn::Mul(a, a);
      float bases[kLanes], exponents[kLanes];
      store(a, bases);
      store(b, exponents);
      for (int i = 0; i < kLanes; ++i) bases[i] = elementwise::apply(op, bases[i], exponents[i]);
      return load(bases);
    }
  }
}

HWY_INLINE hn::Mask<Tag> apply(Comparison op, Vector a, Vector b) {
  if (op == Comparison::Equal) return hn::Eq(a, b);
  return op == Comparison::Greater ? hn::Gt(a, b) : hn::Lt(a, b);
}

using HWY_NAMESPACE::store;

HWY_INLINE void store(hn::Mask<Tag> mask, uint8_t* to) {
  const hn::Rebind<uint32_t, Tag> words;
  const hn::Rebind<uint8_t, Tag> bytes;
  const auto ones = hn::IfThenElseZero(hn::RebindMask(words, mask), hn::Set(words, 1));
  hn::StoreU(hn::TruncateTo(bytes, ones), bytes, to);
}

// Keeps memory busy while the next block is staged. The address need not be valid.
HWY_INLINE void prefetch(const void* here) {
  constexpr uintptr_t kAhead = 2048;
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(here) + kAhead));
}

template <auto kOp, class T, class Result>
void combine(const T* HWY_RESTRICT a, const T* HWY_RESTRICT b, Result* HWY_RESTRICT out,
             int64_t count) {
  int64_t i = 0;
  if constexpr (Floating<T>) {
    for (; i + kLanes <= count; i += kLanes) {
      prefetch(a + i);
      prefetch(b + i);
      prefetch(out + i);
      store(apply(kOp, load(a + i), load(b + i)), out + i);
    }
    count = i + count % kLanes;  // tells the compiler that little is left
  }
  // Integers need no conversion, and the compiler vectorises them well.
  for (; i < count; ++i) out[i] = elementwise::apply<Acc<T>>(kOp, a[i], b[i]);
}

template <class T, class Op>
void blocks(const Problem<T, Op>& p, int64_t begin, int64_t end) {
  void (*function)(const T*, const T*, decltype(p.out), int64_t) = nullptr;
  elementwise::with_constant<T>(p.op, [&](auto op) { function = combine<op.value>; });
  Stage<T> x(p.x), y(p.y);
  while (begin < end) {
    const int64_t count = y.limit(begin, x.limit(begin, std::min(end - begin, Stage<T>::kBlock)));
    function(x.read(begin, count), y.read(begin, count), p.out + begin, count);
    begin += count;
  }
}

}  // namespace
}  // namespace opweld::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

// This part also runs on processors that lack the instruction set.
namespace opweld::HWY_NAMESPACE {
namespace {

template <class Definition>
void vectorised(const Definition& op, const Cpu& cpu) {
  const auto p = op.problem();
  cpu.parallel_for(p.size, kGrainBytes / sizeof *p.x.data,
                   [&](int64_t begin, int64_t end) { blocks(p, begin, end); });
}

const auto kWhenSupported = when([](const auto& /*op*/) { return supported(); });

}  // namespace

OPWELD_KERNEL(Elementwise, Cpu, vectorised, named(kName), kWhenSupported, priority(kLanes),
              strided);
OPWELD_KERNEL(Compare, Cpu, vectorised, named(kName), kWhenSupported, priority(kLanes), strided);

}  // namespace opweld::HWY_NAMESPACE
#endif
