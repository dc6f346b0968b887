// Pooling on the CPU. For a few rows of y at a time, the windows' depth and height are reduced into
// padded lines of floats, and then their width along those lines.
#include <algorithm>
#include <cstring>
#include <opweld/ops/pooling/definitions.hpp>

#define HWY_DISABLED_TARGETS (~(HWY_AVX3 | HWY_AVX2 | HWY_BASELINE_TARGETS))
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "opweld/ops/pooling/kernels_cpu.cpp"
#include <hwy/foreach_target.h>
#include <opweld/ops/simd-inl.h>

#ifdef OPWELD_SIMD
HWY_BEFORE_NAMESPACE();
namespace opweld::HWY_NAMESPACE {
namespace {

using pool::Mode;
using pool::Problem;
using Axis = pool::Axis<int64_t>;
using Span = pool::Span<int64_t>;

constexpr int64_t kWidest = 8192;  // of a padded row, of x or of y
constexpr int64_t kMostRows = 32;  // in one batch of lines
constexpr int64_t kGrain = 16384;  // elements

// ---- Elements ----

template <class T>
HWY_INLINE Vector widen(const T* from) {
  if constexpr (Floating<T>) {
    return load(from);
  } else {
    const auto bytes = hn::LoadU(hn::Rebind<T, Tag>{}, from);
    return hn::ConvertTo(Tag{}, hn::PromoteTo(hn::Rebind<int32_t, Tag>{}, bytes));
  }
}

template <class T>
HWY_INLINE void narrow(Vector v, T* to) {
  if constexpr (Floating<T>) {
    store(v, to);
  } else {
    const hn::Rebind<T, Tag> bytes;
    hn::StoreU(hn::DemoteTo(bytes, hn::NearestInt(v)), bytes, to);
  }
}

// A vector may reach past its row, but not past `end`.
template <class T>
HWY_INLINE Vector widen_before(const T* end, const T* from) {
  if (HWY_LIKELY(end - from >= kLanes)) return widen(from);
  T few[kLanes] = {};
  std::memcpy(few, from, (end - from) * sizeof(T));
  return widen(few);
}

template <class T>
HWY_INLINE void narrow_before(const T* end, Vector v, T* to) {
  if (HWY_LIKELY(end - to >= kLanes)) return narrow(v, to);
  T few[kLanes];
  narrow(v, few);
  std::memcpy(to, few, (end - to) * sizeof(T));
}

template <Mode kMode>
HWY_INLINE Vector combine(Vector total, Vector v) {
  if constexpr (kMode == Mode::Average) return hn::Add(total, v);
#if HWY_ARCH_X86
  // This maximum gives its second operand if either is NaN.
  return hn::IfThenElse(hn::Eq(v, v), hn::Max(v, total), v);
#else
  return hn::IfThenElse(hn::Or(hn::Gt(v, total), hn::IsNaN(v)), v, total);
#endif
}

// ---- Global means ----

constexpr int64_t kPiece = 4096;  // short sums stay accurate

template <class T>
HWY_INLINE float sum_piece(const T* from, int64_t size, const T* end) {
  Vector even = splat(0);
  Vector odd = splat(0);
  int64_t i = 0;
  for (; i + 2 * kLanes <= size; i += 2 * kLanes) {
    even = hn::Add(even, widen(from + i));
    odd = hn::Add(odd, widen(from + i + kLanes));
  }
  if (i + kLanes <= size) {
    even = hn::Add(even, widen(from + i));
    i += kLanes;
  }
  const auto inside = hn::FirstN(Tag{}, size - i);
  return sum_of(
      hn::Add(hn::Add(even, odd), hn::IfThenElseZero(inside, widen_before(end, from + i))));
}

template <class T>
void mean_planes(const T* x, T* y, int64_t planes, int64_t size) {
  const T* end = x + planes * size;
  for (int64_t plane = 0; plane < planes; ++plane, x += size) {
    if (size <= kPiece) {
      y[plane] = sum_piece(x, size, end) / size;
      continue;
    }
    double total = 0;
    for (int64_t i = 0; i < size; i += kPiece)
      total += sum_piece(x + i, std::min(kPiece, size - i), end);
    y[plane] = total / size;
  }
}

// ---- Windows ----

int64_t line_width(const Axis& across) {
  return across.before + std::max(across.in, across.end(across.out - 1));
}

// Reduces rows of x into kVectors vectors of a line.
template <int kVectors, class T, Mode kMode>
HWY_INLINE void reduce_down(const Problem<T, kMode>& p, const T* corner, int64_t layers,
                            int64_t rows, const T* end, float* to) {
  const int64_t row_step = p.axes[1].dilation * p.axes[2].in;
  const int64_t layer_step = p.axes[0].dilation * p.axes[1].in * p.axes[2].in;
  Vector totals[kVectors];
  for (Vector& total : totals) total = splat(pool::identity<T, kMode>());
  for (int64_t d = 0; d < layers; ++d) {
    for (int64_t h = 0; h < rows; ++h) {
      const T* from = corner + d * layer_step + h * row_step;
      for (int i = 0; i < kVectors - 1; ++i) {
        totals[i] = combine<kMode>(totals[i], widen(from + i * kLanes));
      }
      Vector& last = totals[kVectors - 1];
      last = combine<kMode>(last, widen_before(end, from + (kVectors - 1) * kLanes));
    }
  }
  for (int i = 0; i < kVectors; ++i) store(totals[i], to + i * kLanes);
}

// kVectors vectors of windows along a line, at a stride of 1 or 2.
template <int kVectors, int kStride, Mode kMode>
HWY_INLINE void reduce_across(const float* line, const Axis& across, float* to) {
  const auto tap = [&](int i, int64_t offset) HWY_ATTR {
    const float* from = line + offset + i * kLanes * kStride;
    if constexpr (kStride == 1) return load(from);
    return hn::ConcatEven(Tag{}, load(from + kLanes), load(from));
  };
  Vector totals[kVectors];
  for (int i = 0; i < kVectors; ++i) totals[i] = tap(i, 0);
  for (int64_t k = 1; k < across.kernel; ++k) {
    for (int i = 0; i < kVectors; ++i) {
      totals[i] = combine<kMode>(totals[i], tap(i, k * across.dilation));
    }
  }
  for (int i = 0; i < kVectors; ++i) store(totals[i], to + i * kLanes);
}

// The windows of `count` outputs, each stored at or before where it starts.
template <Mode kMode>
void reduce_lines(float* lines, int64_t count, const Axis& across) {
  for (int64_t i = 0; i < count; i += 4 * kLanes) {
    if (across.stride == 1) {
      reduce_across<4, 1, kMode>(lines + i, across, lines + i);
    } else {
      reduce_across<4, 2, kMode>(lines + 2 * i, across, lines + i);
    }
  }
}

// The same for one line, at any stride. With fewer windows than elements, this is the lesser pass.
template <Mode kMode>
void reduce_line(const float* line, const Axis& across, float* to) {
  for (int64_t o = 0; o < across.out; ++o) {
    const int64_t end = across.before + across.end(o);
    int64_t i = across.before + across.start(o);
    Vector total = splat(line[i]);
    while ((i += across.dilation) < end) total = combine<kMode>(total, splat(line[i]));
    to[o] = hn::GetLane(total);
  }
}

// Rows `begin` to `end` of y, counted through all of its planes.
template <class T, Mode kMode>
void pool_rows(const Problem<T, kMode>& problem, int64_t begin, int64_t end) {
  const Problem<T, kMode> p = problem;  // a copy, which no store can change
  const Axis& depth = p.axes[0];
  const Axis& down = p.axes[1];
  const Axis& across = p.axes[2];
  const Vector identity = splat(pool::identity<T, kMode>());
  const T* x_end = p.x + p.planes() * p.plane_in();
  const T* y_end = p.y + end * across.out;

  // At strides 1 and 2 the lines are reduced as one, in place, so narrow rows fill the vectors too.
  const bool joined = !across.adaptive() && across.stride <= 2;
  const int64_t pitch = ceil_div(line_width(across), 2) * 2;
  const int64_t batch = std::clamp<int64_t>(kWidest / 4 / pitch, 1, kMostRows);
  HWY_ALIGN float lines[2 * kWidest + 16 * kLanes];
  HWY_ALIGN float divisors[kWidest + kLanes];
  float row_divisors[kMostRows];
  // The last vectors read past the lines, by up to a window. Those lanes are never used.
  std::fill_n(lines + std::min(batch, end - begin) * pitch, pitch + 16 * kLanes, 0.0F);
  if constexpr (kMode == Mode::Average) {
    for (int64_t o = 0; o < across.out; ++o) divisors[o] = across.span(o).divisor;
    std::fill_n(divisors + across.out, kLanes, 1.0F);
  }

  int64_t row = begin % down.out;
  int64_t layer = begin / down.out % depth.out;
  const T* plane = p.x + begin / down.out / depth.out * p.plane_in();
  Span layers = depth.span(layer);
  for (int64_t first = begin; first < end; first += batch) {
    const int64_t count = std::min(batch, end - first);
    for (int64_t r = 0; r < count; ++r) {
      const Span rows = down.span(row);
      const T* corner = plane + (layers.first * down.in + rows.first) * across.in;
      float* line = lines + r * pitch;
      for (int64_t i = 0; i < across.before; i += kLanes) store(identity, line + i);
      line += across.before;
      int64_t i = 0;
      for (; i + 3 * kLanes < across.in; i += 4 * kLanes) {
        reduce_down<4>(p, corner + i, layers.taps, rows.taps, x_end, line + i);
      }
      if (i + kLanes < across.in) {
        reduce_down<2>(p, corner + i, layers.taps, rows.taps, x_end, line + i);
        i += 2 * kLanes;
      }
      if (i < across.in) reduce_down<1>(p, corner + i, layers.taps, rows.taps, x_end, line + i);
      for (i = across.in; i < pitch - across.before; i += kLanes) store(identity, line + i);
      row_divisors[r] = static_cast<float>(layers.divisor) * rows.divisor;

      if (++row < down.out) continue;
      row = 0;
      if (++layer == depth.out) {
        layer = 0;
        plane += p.plane_in();
      }
      layers = depth.span(layer);
    }

    const int64_t pitch_out = joined ? pitch / across.stride : 0;
    if (joined) reduce_lines<kMode>(lines, count * pitch_out, across);
    for (int64_t r = 0; r < count; ++r) {
      float* totals = joined ? lines + r * pitch_out : lines + kWidest;
      if (!joined) reduce_line<kMode>(lines + r * pitch, across, totals);
      for (int64_t o = 0; o < across.out; o += kLanes) {
        Vector v = load(totals + o);
        if constexpr (kMode == Mode::Average) {
          v = hn::Div(v, hn::Mul(load(divisors + o), splat(row_divisors[r])));
        }
        narrow_before(y_end, v, p.y + (first + r) * across.out + o);
      }
    }
  }
}

template <class T, Mode kMode>
void run(const Problem<T, kMode>& p, const Cpu& cpu) {
  if constexpr (kMode == Mode::Average && Floating<T>) {
    if (p.is_global()) {
      const int64_t size = p.plane_in();
      cpu.parallel_for(p.planes(), ceil_div(kGrain, size), [&](int64_t begin, int64_t end) {
        mean_planes(p.x + begin * size, p.y + begin, end - begin, size);
      });
      return;
    }
  }
  const int64_t rows = p.axes[0].out * p.axes[1].out;
  const int64_t row_size = ceil_div(p.plane_in(), rows) + p.axes[2].out;
  cpu.parallel_for(p.planes() * rows, ceil_div(kGrain, row_size),
                   [&](int64_t begin, int64_t end) { pool_rows(p, begin, end); });
}

template <class T, Mode kMode>
bool takes(const Problem<T, kMode>& p) {
  if (kMode == Mode::Average && Floating<T> && p.is_global()) return true;
  // Up to this many bytes, a float holds their sum, and their mean well enough to round it right.
  constexpr double kMostBytes = 1 << 15;
  const double taps = 1.0 * p.axes[0].kernel * p.axes[1].kernel * p.axes[2].kernel;
  if (kMode == Mode::Average && !Floating<T> && taps > kMostBytes) return false;
  return std::max(line_width(p.axes[2]), p.axes[2].out) <= kWidest;
}

template <class Op>
void vectorised(const Op& op, const Cpu& cpu) {
  run(op.problem(), cpu);
}

}  // namespace
}  // namespace opweld::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

// This runs on every processor, so it stands outside the code for one instruction set.
namespace opweld::HWY_NAMESPACE {
OPWELD_POOL_KERNEL(Cpu, vectorised, named(kName), priority(kLanes),
                   when([](const auto& op) { return supported() && takes(op.problem()); }));
}  // namespace opweld::HWY_NAMESPACE
#endif
