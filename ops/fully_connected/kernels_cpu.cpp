// FullyConnected on the CPU. A task takes a block of y through the whole sum, so the results do not
// depend on the number of threads. With few rows the weights are read in place, once, in the order
// in which they lie; with many, pieces of them are first copied into panels that stay in the cache.
#include <algorithm>
#include <opweld/ops/fully_connected/definitions.hpp>

#define HWY_DISABLED_TARGETS (~(HWY_AVX3 | HWY_AVX2 | HWY_BASELINE_TARGETS))
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "opweld/ops/fully_connected/kernels_cpu.cpp"
#include <hwy/foreach_target.h>
#include <opweld/ops/simd-inl.h>

#ifdef OPWELD_SIMD
#include <hwy/contrib/math/math-inl.h>

HWY_BEFORE_NAMESPACE();
namespace opweld::HWY_NAMESPACE {
namespace {

using fc::Activation;
using fc::Problem;

// The tile of y that stays in registers.
constexpr int kTileRows = 6;
constexpr int kTileVectors = kRegisters / 8;
constexpr int64_t kPanel = kTileVectors * kLanes;

constexpr int64_t kPanelDepth = 128;
constexpr int64_t kFewRows = 24;
constexpr int64_t kBlockFloats = 24576;  // a task's sums, on its stack
constexpr int64_t kLineBytes = 64;

using Panel = float[kPanelDepth][kPanel];

struct Block {
  int64_t top, rows, left, columns;
};

// Calls body.template operator()<rows>(), for 1 to kMost rows.
template <int kMost, class Body>
HWY_INLINE void with_rows(int64_t rows, const Body& body) {
  if constexpr (kMost > 1) {
    if (rows < kMost) return with_rows<kMost - 1>(rows, body);
  }
  body.template operator()<kMost>();
}

// Zeros follow the first `count` elements.
template <class T>
HWY_INLINE Vector load_some(const T* from, int64_t count) {
  if (count >= kLanes) return load(from);
  T some[kLanes] = {};
  if (count > 0) std::copy_n(from, count, some);
  return load(some);
}

template <class T>
HWY_INLINE void prefetch(const T* from, int64_t count) {
  for (int64_t i = 0; i < count; i += kLineBytes / int64_t{sizeof(T)}) {
    __builtin_prefetch(from + i, 0, 2);
  }
}

// The normal distribution's tail beyond a is exp(-a^2 / 2) t P(t), with t = 1 / (1 + 0.3 a). P is a
// least-squares fit on 0 to 14.5, after which the tail is below the least float.
HWY_INLINE Vector gelu(Vector v) {
  constexpr float kFit[] = {-0.0212387051F, 0.115637712F,  -0.235409409F, 0.200926721F,
                            -0.0866424814F, 0.0998218134F, 0.0771962404F, 0.11047525F,
                            0.119544871F,   0.119687974F};
  const Vector one = splat(1);
  const Vector t = hn::Div(one, hn::MulAdd(splat(0.3F), hn::Abs(v), one));
  Vector fit = splat(0);
  for (const float coefficient : kFit) fit = hn::MulAdd(fit, t, splat(coefficient));
  const Vector bell = hn::Exp(Tag{}, hn::Mul(hn::Mul(v, v), splat(-0.5F)));
  const Vector tail = hn::Mul(hn::Mul(fit, t), bell);
  return hn::Mul(v, hn::IfThenElse(hn::Lt(v, splat(0)), tail, hn::Sub(one, tail)));
}

template <class T>
void finish(const Problem<T>& p, const Block& block, const float* sums, int64_t stride) {
  for (int64_t row = 0; row < block.rows; ++row) {
    T* y = p.y + (block.top + row) * p.n + block.left;
    for (int64_t i = 0; i < block.columns; i += kLanes) {
      const int64_t rest = block.columns - i;
      Vector v = load(sums + row * stride + i);
      if (p.bias != nullptr) v = hn::Add(v, load_some(p.bias + block.left + i, rest));
      if (p.activation == Activation::Relu) v = hn::IfThenZeroElse(hn::Lt(v, splat(0)), v);
      if (p.activation == Activation::Gelu) v = gelu(v);
      T some[kLanes];
      store(v, rest >= kLanes ? y + i : some);
      if (rest < kLanes) std::copy_n(some, rest, y + i);
    }
  }
}

// ---- Rows of x times a panel of weights ----

// sums += x[kRows, depth] * weights[depth, kPanel]. Rows of x are kPanelDepth apart.
template <int kRows, class T>
HWY_NOINLINE void add_tile(const float* x, const T* weights, int64_t weight_stride, int64_t depth,
                           float* sums, int64_t stride) {
  Vector tile[kRows * kTileVectors];
  for (Vector& v : tile) v = splat(0);
  for (int64_t d = 0; d < depth; ++d, weights += weight_stride) {
    Vector across[kTileVectors];
#pragma GCC unroll 4
    for (int i = 0; i < kTileVectors; ++i) across[i] = load(weights + i * kLanes);
#pragma GCC unroll 24
    for (int i = 0; i < kRows * kTileVectors; ++i) {
      tile[i] = hn::MulAdd(splat(x[i / kTileVectors * kPanelDepth + d]), across[i % kTileVectors],
                           tile[i]);
    }
  }
#pragma GCC unroll 24
  for (int i = 0; i < kRows * kTileVectors; ++i) {
    float* to = sums + i / kTileVectors * stride + i % kTileVectors * kLanes;
    store(hn::Add(load(to), tile[i]), to);
  }
}

template <class T>
HWY_INLINE void add_tiles(const float* x, int64_t rows, const T* weights, int64_t weight_stride,
                          int64_t depth, float* sums, int64_t stride) {
  for (int64_t row = 0; row < rows; row += kTileRows) {
    with_rows<kTileRows>(rows - row, [&]<int kRows>() {
      add_tile<kRows>(x + row * kPanelDepth, weights, weight_stride, depth, sums + row * stride,
                      stride);
    });
  }
}

// Copies a piece of a matrix as floats, with zeros from `count` to `width`.
template <class T>
HWY_INLINE void widen(const T* from, int64_t stride, int64_t rows, int64_t count, float* to,
                      int64_t to_stride, int64_t width) {
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t i = 0; i < width; i += kLanes) {
      store(load_some(from + row * stride + i, count - i), to + row * to_stride + i);
    }
  }
}

// Each round turns the elements' numbers by one bit, until row and column have changed places.
HWY_INLINE void transpose(Vector (&square)[kLanes]) {
#pragma GCC unroll 4
  for (int64_t round = 1; round < kLanes; round *= 2) {
    Vector next[kLanes];
#pragma GCC unroll 8
    for (int64_t i = 0; i < kLanes / 2; ++i) {
      next[i] = hn::ConcatEven(Tag{}, square[2 * i + 1], square[2 * i]);
      next[i + kLanes / 2] = hn::ConcatOdd(Tag{}, square[2 * i + 1], square[2 * i]);
    }
#pragma GCC unroll 16
    for (int64_t i = 0; i < kLanes; ++i) square[i] = next[i];
  }
}

template <class T>
void fill_panel(const Problem<T>& p, int64_t first, int64_t depth, int64_t left, Panel& panel) {
  if (!p.transposed) {
    return widen(p.weight + first * p.n + left, p.n, depth, p.n - left, panel[0], kPanel, kPanel);
  }
  for (int64_t column = 0; column < kPanel; column += kLanes) {
    for (int64_t d = 0; d < depth; d += kLanes) {
      Vector square[kLanes];
      for (int64_t i = 0; i < kLanes; ++i) {
        // Columns past the end repeat the last, and their sums are dropped.
        const int64_t row = std::min(left + column + i, p.n - 1);
        square[i] = load_some(p.weight + row * p.k + first + d, depth - d);
      }
      transpose(square);
      for (int64_t i = 0; i < kLanes; ++i) store(square[i], &panel[d + i][column]);
    }
  }
}

// Asks for part `index` of `parts` of the weights that fill_panel will read.
template <class T>
HWY_INLINE void prefetch_panel(const Problem<T>& p, int64_t first, int64_t left, int64_t index,
                               int64_t parts) {
  const int64_t depth = std::min(kPanelDepth, p.k - first), columns = std::min(kPanel, p.n - left);
  const int64_t lines = p.transposed ? columns : depth;
  for (int64_t i = index; depth > 0 && i < lines; i += parts) {
    prefetch(p.weight + (p.transposed ? (left + i) * p.k + first : (first + i) * p.n + left),
             p.transposed ? depth : columns);
  }
}

// Many rows, and one panel of columns.
template <class T>
void by_panels(const Problem<T>& p, const Block& block, float* sums, int64_t stride) {
  alignas(kLineBytes) Panel panel;
  alignas(kLineBytes) float x[kTileRows * kPanelDepth];
  const int64_t tiles = ceil_div(block.rows, kTileRows);
  for (int64_t first = 0; first < p.k; first += kPanelDepth) {
    const int64_t depth = std::min(kPanelDepth, p.k - first);
    fill_panel(p, first, depth, block.left, panel);
    for (int64_t row = 0; row < block.rows; row += kTileRows) {
      const int64_t rows = std::min<int64_t>(kTileRows, block.rows - row);
      const T* from = p.x + (block.top + row) * p.k + first;
      widen(from, p.k, rows, depth, x, kPanelDepth, depth);
      for (int64_t i = rows; i < std::min(2 * rows, block.rows - row); ++i) {
        prefetch(from + i * p.k, depth);
      }
      prefetch_panel(p, first + depth, block.left, row / kTileRows, tiles);
      add_tiles(x, rows, panel[0], kPanel, depth, sums + row * stride, stride);
    }
  }
}

// Few rows and [K, N]: several rows of the weights at a time, each from end to end of the block.
template <class T>
void along_columns(const Problem<T>& p, const Block& block, float* sums, int64_t stride) {
  constexpr int64_t kStreams = 8;  // More would evict one another if N is a power of two.
  const int64_t whole = block.columns / kPanel * kPanel;
  const int64_t ahead = std::min(4 * kPanel, whole);  // of the prefetches
  alignas(kLineBytes) float x[kFewRows * kPanelDepth], edge[kStreams * kPanel];
  for (int64_t first = 0; first < p.k; first += kStreams) {
    const int64_t depth = std::min(kStreams, p.k - first), within = first % kPanelDepth;
    if (within == 0) {
      const int64_t count = std::min(kPanelDepth, p.k - first);
      widen(p.x + first, p.k, p.m, count, x, kPanelDepth, count);
    }
    for (int64_t i = 0; i < block.columns; i += kPanel) {
      const T* weights = p.weight + first * p.n + block.left + i;
      if (block.columns - i < kPanel) {
        widen(weights, p.n, depth, block.columns - i, edge, kPanel, kPanel);
        add_tiles(x + within, p.m, edge, kPanel, depth, sums + i, stride);
        continue;
      }
      const bool wraps = i + ahead + kPanel > block.columns;
      const T* soon = p.weight + block.left + (wraps ? i + ahead - whole : i + ahead);
      const int64_t top = wraps ? first + kStreams : first;
      for (int64_t d = top; d < std::min(top + kStreams, p.k); ++d)
        prefetch(soon + d * p.n, kPanel);
      add_tiles(x + within, p.m, weights, p.n, depth, sums + i, stride);
    }
  }
}

// ---- Few rows and [N, K]: dot products ----

constexpr int kDotRows = 4;
constexpr int kDotColumns = kRegisters / 8;

// `depth` is a multiple of kLanes. What lies `ahead` of the weights is prefetched.
template <int kRows, class T>
HWY_NOINLINE void add_dots(const T* x, int64_t x_stride, const T* const (&weights)[kDotColumns],
                           int64_t depth, int64_t ahead, float* sums, int64_t stride) {
  Vector tile[kRows * kDotColumns];
  for (Vector& v : tile) v = splat(0);
  for (int64_t d = 0; d < depth; d += kLanes) {
    Vector across[kDotColumns];
#pragma GCC unroll 4
    for (int i = 0; i < kDotColumns; ++i) {
      across[i] = load(weights[i] + d);
      prefetch(weights[i] + d + ahead, 1);
    }
#pragma GCC unroll 16
    for (int i = 0; i < kRows * kDotColumns; ++i) {
      tile[i] =
          hn::MulAdd(load(x + i / kDotColumns * x_stride + d), across[i % kDotColumns], tile[i]);
    }
  }
#pragma GCC unroll 16
  for (int i = 0; i < kRows * kDotColumns; ++i) {
    sums[i / kDotColumns * stride + i % kDotColumns] += sum_of(tile[i]);
  }
}

template <class T>
void along_depth(const Problem<T>& p, const Block& block, float* sums, int64_t stride) {
  constexpr int64_t kPiece = 1024;  // stays in the first cache while the rows take turns
  const int64_t whole = p.k / kLanes * kLanes;
  const T* x = p.x + block.top * p.k;
  for (int64_t column = 0; column < block.columns; column += kDotColumns) {
    const int64_t left = block.left + column;
    const int64_t ahead = left + 2 * int64_t{kDotColumns} <= p.n ? kDotColumns * p.k : 0;
    const T* weights[kDotColumns];
    for (int i = 0; i < kDotColumns; ++i) weights[i] = p.weight + std::min(left + i, p.n - 1) * p.k;
    for (int64_t first = 0; first < whole; first += kPiece) {
      const int64_t depth = std::min(kPiece, whole - first);
      for (int64_t row = 0; row < block.rows; row += kDotRows) {
        with_rows<kDotRows>(block.rows - row, [&]<int kRows>() {
          add_dots<kRows>(x + row * p.k + first, p.k, weights, depth, ahead,
                          sums + row * stride + column, stride);
        });
      }
      for (const T*& weight : weights) weight += depth;
    }
    for (int64_t row = 0; whole < p.k && row < block.rows; ++row) {
      const Vector rest = load_some(x + row * p.k + whole, p.k - whole);
      for (int i = 0; i < kDotColumns; ++i) {
        sums[row * stride + column + i] +=
            sum_of(hn::Mul(rest, load_some(weights[i], p.k - whole)));
      }
    }
  }
}

template <class T>
void compute(const Problem<T>& p, const Block& block) {
  alignas(kLineBytes) float sums[kBlockFloats];
  const int64_t stride = ceil_div(block.columns, kPanel) * kPanel;
  std::fill_n(sums, block.rows * stride, 0.0F);
  if (p.transposed && (p.m <= kFewRows || p.n <= kLanes)) {
    along_depth(p, block, sums, stride);
  } else if (p.m <= kFewRows) {
    along_columns(p, block, sums, stride);
  } else {
    by_panels(p, block, sums, stride);
  }
  finish(p, block, sums, stride);
}

}  // namespace
}  // namespace opweld::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

namespace opweld::HWY_NAMESPACE {
namespace {

// The size of the pieces of an extent: a multiple of `unit`, at most `most`, and as even as a
// multiple of `sharers` pieces can be.
int64_t piece_size(int64_t extent, int64_t unit, int64_t most, int64_t sharers) {
  const int64_t pieces = ceil_div(extent, most / unit * unit * sharers) * sharers;
  return ceil_div(extent, pieces * unit) * unit;
}

template <class T>
void vectorised(const FullyConnected<T>& op, const Cpu& cpu) {
  constexpr int64_t kTaskWork = 1 << 17;  // multiplications that are worth waking a thread for
  const Problem<T> p = op.problem();
  const bool few = p.m <= kFewRows;
  const int64_t columns = few ? piece_size(p.n, kPanel, kBlockFloats / p.m, cpu.threads()) : kPanel;
  const int64_t across = ceil_div(p.n, columns);
  const int64_t rows =
      few ? p.m
          : piece_size(p.m, kTileRows, kBlockFloats / kPanel, ceil_div(cpu.threads(), across));
  const int64_t grain = ceil_div(kTaskWork, rows * columns * (p.k + 1));
  cpu.parallel_for(ceil_div(p.m, rows) * across, grain, [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) {
      const int64_t top = task / across * rows, left = task % across * columns;
      compute(p, {top, std::min(rows, p.m - top), left, std::min(columns, p.n - left)});
    }
  });
}

}  // namespace

OPWELD_KERNEL(FullyConnected, Cpu, vectorised, named(kName), priority(kLanes),
              when([](const auto& /*op*/) { return supported(); }));

}  // namespace opweld::HWY_NAMESPACE
#endif
