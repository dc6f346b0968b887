// A dense problem of either layout, as [outer, depth, height, width, inner].
#pragma once

#include <algorithm>
#include <array>
#include <opweld/ops/divisor.cuh>
#include <opweld/ops/launch.cuh>
#include <opweld/ops/pooling/totals.cuh>

namespace opweld::pool::on_cuda {

using cuda::Divisor;

inline constexpr int kThreads = 256;
inline constexpr int64_t kMostBytes = 48 << 10;  // of shared memory for a block

// Plans count on this many multiprocessors, so that a sum has the same order on every GPU.
inline constexpr int64_t kMultiprocessors = 132;
inline constexpr int64_t kFullGpu = kMultiprocessors * 1024;  // threads

template <class A, class B>
OPWELD_HD constexpr auto round_up(A number, B unit) {
  return ceil_div(number, unit) * unit;
}

// The size of the fewest pieces of at most `most`, when they are as equal as can be.
constexpr int evenly(int64_t count, int64_t most) { return ceil_div(count, ceil_div(count, most)); }

// How much of the input this many neighbouring windows span, at most.
inline int64_t read_by(const Axis<int64_t>& a, int64_t windows) {
  return std::min(a.in, a.adaptive() ? ceil_div(windows * a.in + a.out - 1, a.out)
                                     : (windows - 1) * a.stride + a.reach());
}

// Every window is a run of `kernel` taps, of which some are in x.
inline bool is_solid(const Axis<int64_t>& a) {
  return a.dilation == 1 && std::max(a.before, a.after) < a.kernel;
}

inline int64_t most_taps(const Axis<int64_t>& a) { return a.adaptive() ? read_by(a, 1) : a.kernel; }

// What the addresses of a run of elements are multiples of.
enum class Grain { Packet, Word, Element };
inline constexpr int kInterleaved = 16;  // packets that are gathered from the same run of words

// Geometry::partials, in bytes.
inline constexpr const char* kPartialBytes = "4 * min(n * c * (size(...s) / 256), 262144)";

// Channels first has the channels in `outer`, and channels last in `inner`. So has each axis at
// that end that is not pooled. Neighbouring axes that are pooled whole become one.
template <class T, Mode kMode>
struct Geometry {
  const T* x;
  T* y;
  int64_t outer, inner;
  int64_t partials;  // how many the scratch holds
  Axis<int64_t> depth, height, width;

  Geometry(const Problem<T, kMode>& p, bool has_scratch)
      : x(p.x),
        y(p.y),
        outer(p.channels_first ? p.planes() : p.batch),
        inner(p.channels_first ? 1 : p.channels),
        partials(has_scratch ? std::min<int64_t>(p.planes() * (p.plane_in() / 256), 1 << 18) : 0) {
    Axis<int64_t> axes[kAxes];
    int count = 0;
    for (const Axis<int64_t>& given : p.axes) {
      const Axis<int64_t> axis = simplest(given);
      if (count == 0 && unpooled(axis)) {
        outer *= axis.in;
      } else if (count > 0 && whole(axis) && whole(axes[count - 1])) {
        axes[count - 1] = disjoint(axes[count - 1].in * axis.in, 1);
      } else {
        axes[count++] = axis;
      }
    }
    while (count > 0 && unpooled(axes[count - 1])) inner *= axes[--count].in;
    for (Axis<int64_t>* slot : {&width, &height, &depth}) {
      if (count > 0) *slot = axes[--count];
    }
  }

  int64_t size() const { return outer * depth.in * height.in * width.in * inner; }
  int64_t lines() const { return outer * depth.out * height.out; }  // rows of y
  int64_t windows() const { return lines() * width.out; }
  int64_t packets() const { return ceil_div(inner, kLanes<T>); }

  // The bytes from one tap to the next.
  int column_step() const { return width.dilation * inner * sizeof(T); }
  int row_step() const {
    return height.in == 1 ? 1 : height.dilation * width.in * inner * sizeof(T);
  }
  int64_t slice_step() const {
    return depth.in <= depth.dilation ? 0
                                      : depth.dilation * height.in * width.in * inner * sizeof(T);
  }

  bool has_height() const { return !(unpooled(height) && height.in == 1); }
  bool has_depth() const { return !(unpooled(depth) && depth.in == 1); }
  // Only the width is pooled, and its windows neither overlap nor leave gaps.
  bool is_partition() const { return !has_depth() && !has_height() && covered_once(width); }
  bool skips_input() const {
    return std::ranges::any_of(std::array{depth, height, width}, [](const Axis<int64_t>& a) {
      return !a.adaptive() && a.stride > a.reach();
    });
  }
  // Of x and y, in runs of `length` elements.
  Grain grain(int64_t length) const {
    const uintptr_t bits = uintptr_t(x) | uintptr_t(y) | length * sizeof(T);
    return bits % 16 == 0 ? Grain::Packet : bits % 4 == 0 ? Grain::Word : Grain::Element;
  }
  // Whether threads should take packets of channels.
  bool has_channel_packets() const {
    const int64_t bytes = inner * sizeof(T);
    return bytes % 16 == 0 || (bytes % 4 == 0 && bytes >= 24);
  }

  // A sum of bytes stays in an int.
  bool sums_fit() const {
    const double count = double(most_taps(depth)) * most_taps(height) * most_taps(width);
    return Floating<T> || kMode == Mode::Max || count <= 1 << 23;
  }
  // So do positions on an axis, and the bytes between the taps of a plane.
  bool fits_ints() const {
    const double position = double(inner) * sizeof(T);
    return sums_fit() && position * width.dilation < INT32_MAX &&
           (height.in == 1 || position * width.in * height.dilation < INT32_MAX) &&
           std::ranges::all_of(
               std::array{depth, height, width},
               [](const Axis<int64_t>& a) {
                 const double far = a.adaptive() ? (a.in + 1.0) * (a.out + 1.0)
                                                 : double(a.in) + a.before + a.after + a.reach() +
                                                       a.stride + a.dilation;
                 return far < INT32_MAX - (1 << 24);
               });
  }

  // The rows of x that consecutive lines span, at most. They run on from plane to plane.
  int64_t rows_under(int64_t lines) const {
    const Axis<int64_t>& a = height;
    if (a.adaptive()) return lines * a.in / a.out + 2;
    const int64_t rest = (lines - 1) % a.out;
    const int64_t unread = rest > 0 ? std::max<int64_t>(a.in - a.out * a.stride, 0) : 0;
    const int64_t empty = std::max(a.before, a.after) >= a.reach() ? a.before + a.after : 0;
    return (lines - 1) / a.out * a.in + rest * a.stride + unread + a.reach() + empty;
  }

 private:
  static Axis<int64_t> disjoint(int64_t in, int64_t out) {
    return {.in = in, .out = out, .kernel = in / out, .stride = out > 1 ? in / out : 1};
  }
  static bool covered_once(const Axis<int64_t>& a) {
    return a.kernel * a.out == a.in && a.before == 0 && a.dilation == 1 &&
           (a.out == 1 || a.stride == a.kernel);
  }
  static bool whole(const Axis<int64_t>& a) { return covered_once(a) && a.out == 1; }
  static bool unpooled(const Axis<int64_t>& a) { return covered_once(a) && a.kernel == 1; }

  static Axis<int64_t> simplest(const Axis<int64_t>& a) {
    const Span<int64_t> first = a.span(0);
    const bool one_window = a.out == 1 && first.taps == a.in && first.divisor == a.in;
    return one_window || (a.adaptive() && a.in % a.out == 0) ? disjoint(a.in, a.out) : a;
  }
};

// The block's dynamic shared memory. The shuffle keeps its address in a register; Hopper's compiler
// would otherwise read a slow special register before every access.
__device__ inline uint4* shared_packets() {
  extern __shared__ uint4 shared[];
  return static_cast<uint4*>(
      __cvta_shared_to_generic(__shfl_sync(0xffffffff, ptx::shared_address(shared), 0)));
}

// An Axis for kernels: in ints, and with no division.
struct Side {
  int in, out, kernel, stride, dilation, before;

  explicit Side(const Axis<int64_t>& a)
      : in(a.in),
        out(a.out),
        kernel(a.kernel),
        stride(a.adaptive() ? a.in : a.stride),
        dilation(a.dilation),
        before(a.before),
        length_(a.adaptive() ? a.in + a.out - 1 : a.reach()),
        counted_from_(a.counts_pads ? -a.before : 0),
        counted_to_(a.counts_pads ? a.in + a.after : a.in),
        plain_(!a.adaptive() && a.dilation == 1),
        scale_(a.adaptive() ? a.out : 1),
        spacing_(a.dilation) {}

  __device__ int start(int o) const { return int(scale_.quotient(o * stride)) - before; }
  __device__ int end(int o) const { return int(scale_.quotient(o * stride + length_)) - before; }

  __device__ int inside(int position) const { return ::min(::max(position, 0), in); }

  // The taps of one of `sharers` threads, which take turns.
  __device__ Span<int> share(Span<int> span, int index, const Divisor& sharers) const {
    span.taps = sharers.quotient(span.taps - index + sharers - 1);
    span.first += unsigned(index) * dilation;
    return span;
  }

  // Of a window that is neither adaptive nor dilated.
  __device__ Span<int> plain_span(int o) const {
    const int from = o * stride - before, to = from + kernel;
    const int first = ::max(from, 0);
    return {first, ::max(::min(to, in) - first, 0),
            ::max(::min(to, counted_to_) - ::max(from, counted_from_), 1)};
  }

  __device__ Span<int> span(int o) const {
    if (plain_) return plain_span(o);
    const int from = start(o), to = end(o);
    const auto taps_below = [&](int limit) -> int {
      return spacing_.quotient(::max(::min(to, limit) - from, 0) + dilation - 1);
    };
    const int skipped = taps_below(0);
    return {from + skipped * dilation, taps_below(in) - skipped,
            ::max(taps_below(counted_to_) - taps_below(counted_from_), 1)};
  }

 private:
  int length_, counted_from_, counted_to_;
  bool plain_;
  Divisor scale_, spacing_;
};

// The part of an axis that one block's outputs read.
struct Reach {
  int first, count;  // of y
  int from, length;  // of x

  __device__ Reach(const Side& axis, int tile, int tile_size)
      : first(tile * tile_size),
        count(::min(tile_size, axis.out - first)),
        from(axis.inside(axis.start(first))),
        length(axis.inside(axis.end(first + count - 1)) - from) {}
};

}  // namespace opweld::pool::on_cuda
