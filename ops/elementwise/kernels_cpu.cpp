// Shares a result among the threads, in an order that suits the inputs' layouts.
#include <opweld/ops/simd_targets.h>

#include <opweld/ops/elementwise/definitions.hpp>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "opweld/ops/elementwise/kernels_cpu.cpp"
#include <hwy/foreach_target.h>
#include <opweld/ops/elementwise/writer-inl.h>

#ifdef OPWELD_SIMD
HWY_BEFORE_NAMESPACE();
namespace opweld::HWY_NAMESPACE {
namespace {

constexpr int64_t kCachedBytes = 2 << 20;  // what stays in the cache while other data streams by

// How many of a call's `count` items go to one task, so that all threads get as many tasks.
template <class U>
int64_t grain_of(const Problem<U>& p, int64_t count, const Cpu& cpu) {
  constexpr int64_t kLeastBytes = 48 << 10;
  const int64_t threads = cpu.threads();
  const int64_t most = std::clamp<int64_t>(p.size() * sizeof(U) / kLeastBytes, 1, 4 * threads);
  return ceil_div(count, most < threads ? most : most - most % threads);
}

// In the result's order, except that all repeats of a part of a large input follow each other.
template <class U>
void in_runs(const Problem<U>& p, Combine function, const Cpu& cpu) {
  constexpr int64_t kPart = (64 << 10) / sizeof(U);
  int64_t repeats = 1, period = p.size();
  for (const Layout* layout : {&p.x.layout, &p.y.layout}) {
    for (int axis = 1; axis < layout->rank; ++axis) {
      if (layout->strides[axis] == 0 &&
          layout->distinct(axis) * int64_t{sizeof(U)} > kCachedBytes) {
        repeats = layout->extents[axis];
        period = layout->inner(axis);
      }
    }
  }
  // A row's first and last groups do some work twice.
  const int64_t long_row = group_of(p.op, p.result_bytes()) * (is_costly(p.op) ? 12 : 3);
  const Cells<U> x(p.x.data, p.x.layout, long_row), y(p.y.data, p.y.layout, long_row);
  const Way way = way_of(p, cpu);
  const int64_t count = p.size() / repeats;
  cpu.parallel_for(
      count, ceil_div(grain_of(p, count, cpu), kLineBytes) * kLineBytes,
      [&](int64_t begin, int64_t end) HWY_ATTR {
        Writer<U> writer(p, x, y, function);
        for (int64_t length = 0; begin < end; begin += length) {
          const int64_t within = begin % period, first = (begin - within) * repeats + within;
          length = repeats == 1 ? end - begin : std::min({end - begin, period - within, kPart});
          for (int64_t start = first; start < first + repeats * period; start += period)
            writer.write(start, start + length, way);
        }
        if (way == Way::Streamed) hwy::FlushStream();
      });
}

// A row's last tile also takes the columns that are left over.
template <class U>
void in_tiles(const Problem<U>& p, elementwise::Transposed how, Combine function, const Cpu& cpu) {
  constexpr int64_t kSize = sizeof(U), kRows = 64, kAhead = 2048 / kSize;
  constexpr int64_t kColumns = std::max<int64_t>(256 / kSize, kLongestGroup);
  constexpr int64_t kRowBytes =
      2 * kColumns * kSize + kLineBytes;  // so rows fall in different sets
  const auto &turned = how.is_y ? p.y : p.x, &straight = how.is_y ? p.x : p.y;
  const int64_t rows = turned.layout.extents[how.axis], columns = turned.layout.extents[0];
  const int64_t in_row = std::max<int64_t>(columns / kColumns, 1);
  const int64_t in_plane = in_row * ceil_div(rows, kRows),
                tiles = p.size() / (rows * columns) * in_plane;
  const Layout result = p.result_layout();
  const auto corner = [&](const Layout& layout, int64_t tile) {
    return layout.around(how.axis).offset(tile / in_plane) +
           tile % in_plane / in_row * kRows * layout.strides[how.axis] +
           tile % in_row * kColumns * layout.strides[0];
  };
  const int64_t step = straight.layout.strides[0], pitch = straight.layout.strides[how.axis];
  // Whether a tile's rows follow each other, so that they are one run.
  const bool flat =
      in_row == 1 && how.axis == 1 && step == 1 && pitch == columns && p.out != straight.data;
  const auto combine = [&](const Run& a, const Run& b, std::byte* to) {
    function(how.is_y ? a : b, how.is_y ? b : a, {to, kAhead}, a.count, 1);
  };
  const auto body = [&](int64_t begin, int64_t end) HWY_ATTR {
    alignas(kLineBytes) std::byte dense[kRows * kRowBytes], buffer[kRowBytes];
    const int64_t column_stride = turned.layout.strides[0];
    for (int64_t tile = begin; tile < end; ++tile) {
      const int64_t height = std::min(kRows, rows - tile % in_plane / in_row * kRows);
      const int64_t width =
          tile % in_row + 1 < in_row ? kColumns : columns - (in_row - 1) * kColumns;
      transpose<U>(as_bytes(turned.data + corner(turned.layout, tile)), column_stride, height,
                   width, dense, flat ? width * kSize : kRowBytes);
      const U* next = turned.data + corner(turned.layout, std::min(tile + 1, end - 1));
      const U* from = straight.data + corner(straight.layout, tile);
      std::byte* to = static_cast<std::byte*>(p.out) + corner(result, tile) * p.result_bytes();
      const int64_t together = flat ? 16 : 1, share = ceil_div(width, height);
      for (int64_t row = 0, column = 0; row < height; row += together) {
        const int64_t taken = std::min(together, height - row);
        for (; column < std::min(width, (row + taken) * share); ++column)
          prefetch<kRows>(next, column * column_stride);
        std::byte* results = to + row * result.strides[how.axis] * p.result_bytes();
        Run a = row_as_run<U>(as_bytes(from + row * pitch), step, taken * width, kAhead, buffer);
        if (a.data == results) a.data = as_bytes(std::memcpy(buffer, a.data, width * kSize));
        combine(a, {dense + row * (flat ? width * kSize : kRowBytes), a.count}, results);
      }
    }
  };
  cpu.parallel_for(tiles, grain_of(p, tiles, cpu), body);
}

}  // namespace
}  // namespace opweld::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

// This part also runs on processors that lack the instruction set.
namespace opweld::HWY_NAMESPACE {
namespace {

template <class T>
void run(const Problem<T>& typed, const Cpu& cpu) {
  Combine function = nullptr;
  elementwise::with_constant<T>(typed.op, [&](auto op) { function = combine<op.value, T>; });
  // The rest only moves elements, and is compiled once for each size.
  using U = elementwise::Bits<T>;
  const Problem<U> p{typed.op,
                     {reinterpret_cast<const U*>(typed.x.data), typed.x.layout},
                     {reinterpret_cast<const U*>(typed.y.data), typed.y.layout},
                     typed.out};
  if (const auto transposed = find_transposed(p)) {
    in_tiles(p, *transposed, function, cpu);
  } else {
    in_runs(p, function, cpu);
  }
}

template <class Definition>
void vectorised(const Definition& op, const Cpu& cpu) {
  run(op.problem(), cpu);
}

const auto kWhenSupported = when([](const auto& /*op*/) { return supported(); });

}  // namespace

OPWELD_KERNEL(Elementwise, Cpu, vectorised, named(kName), kWhenSupported, priority(kLanes), strided,
              strided_outputs);
OPWELD_KERNEL(Compare, Cpu, vectorised, named(kName), kWhenSupported, priority(kLanes), strided,
              strided_outputs);

}  // namespace opweld::HWY_NAMESPACE
#endif
