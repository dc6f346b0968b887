// FullyConnected on the CPU. A task takes a block of y through the sum, or through a part that the
// shape alone settles, so the results do not depend on the number of threads. It goes through the
// weights in pieces that fit a cache, and prefetches each while it multiplies by the one before.
#include <opweld/ops/even_shares.h>
#include <opweld/ops/simd_targets.h>

#include <algorithm>
#include <numeric>
#include <opweld/ops/fully_connected/definitions.hpp>
#include <string>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "opweld/ops/fully_connected/kernels_cpu.cpp"
#include <hwy/foreach_target.h>
#include <opweld/ops/fully_connected/cpu_ways-inl.h>

#ifdef OPWELD_SIMD
#include <hwy/contrib/math/math-inl.h>

HWY_BEFORE_NAMESPACE();
namespace opweld::fc::cpu::HWY_NAMESPACE {
namespace {

// Of y.
struct Block {
  int64_t top, rows, left, columns;
};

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
HWY_NOINLINE void finish(const Problem<T> p, const Block block, const float* sums, int64_t stride) {
  for (int64_t i = 0; i < block.columns; i += kLanes) {
    const int64_t rest = block.columns - i;
    const Vector bias = p.bias ? along<Floats<T>>(p.bias + block.left + i, rest) : splat(0);
    for (int64_t row = 0; row < block.rows; ++row) {
      Vector v = hn::Add(load(sums + row * stride + i), bias);
      if (p.activation == Activation::Relu) v = hn::IfThenZeroElse(hn::Lt(v, splat(0)), v);
      if (p.activation == Activation::Gelu) v = gelu(v);
      T* const y = p.y + (block.top + row) * p.n + block.left + i;
      T some[kLanes];
      store(v, rest >= kLanes ? y : some);
      if (rest < kLanes) std::copy_n(some, rest, y);
    }
  }
}

template <class T>
HWY_NOINLINE void add_parts(const Problem<T>& p, float* partials, int64_t parts) {
  const int64_t size = round_up(p.m * p.n, kLanes);
  for (int64_t i = 0; i < size; i += kLanes) {
    Vector total = load(partials + i);
    for (int64_t part = 1; part < parts; ++part)
      total = hn::Add(total, load(partials + part * size + i));
    store(total, partials + i);
  }
  finish(p, {0, p.m, 0, p.n}, partials, p.n);
}

struct Task {
  Block block;
  int64_t first, end;  // of the sum
  float* partial;      // where the sums go, as [M, N], if they are only a part
};

// `next` is what this thread will take afterwards, or has no columns.
template <class W>
void compute(W& way, const Piece& most, const Task& task, const Task& next) {
  constexpr int64_t kAliased = 512;  // rows a multiple of this apart would evict one another
  alignas(kLineBytes) float sums[kMostSums + kMostSums / kAliased * kLanes];
  const auto& p = way.p;
  const Block& block = task.block;
  const int64_t stride = round_up(block.columns + (block.columns % kAliased == 0 ? 1 : 0), kLanes);
  const int64_t tiles = ceil_div(block.rows, W::kRows);
  const auto piece_at = [&](const Task& of, int64_t first, int64_t left) {
    return Piece{first, std::min(most.depth, of.end - first), left,
                 std::min(most.columns, of.block.left + of.block.columns - left)};
  };
  // Across the block, and then down.
  for (Piece piece = piece_at(task, task.first, block.left);;) {
    const bool ends_row = piece.left + piece.columns == block.left + block.columns;
    const bool ends_sum = piece.first + piece.depth == task.end;
    const Piece coming = !ends_row   ? piece_at(task, piece.first, piece.left + piece.columns)
                         : !ends_sum ? piece_at(task, piece.first + piece.depth, block.left)
                                     : piece_at(next, next.first, next.block.left);
    const int64_t turns = tiles * ceil_div(piece.columns, kPanel) * W::words(piece);
    Tile tile{stride, piece.first > task.first, way.prefetcher(piece, coming, turns)};
    way.begin(piece);
    for (int64_t due = tiles, row = 0; due > 0; --due) {
      // The last two are even: 4 and 4 rows are faster than 6 and 2.
      const int64_t rows = due > 2 ? W::kRows : (block.rows - row + due - 1) >> (due - 1);
      const auto* const x = p.x + (block.top + row) * p.k + piece.first;
      // The first columns find x in memory.
      if (piece.left == 0 && due > 1 && tile.next.is_done()) {
        tile.next = {x + rows * p.k, W::kRows, piece.depth, p.k, turns / tiles};
      }
      float* const own = sums + row * stride + (piece.left - block.left);
      way.multiply(tile, x, rows, piece, own);
      if (ends_sum) {
        const Block done{block.top + row, rows, piece.left, piece.columns};
        if (task.partial == nullptr) {
          finish(p, done, own, stride);
        } else {
          Problem<float> plain{};
          plain.y = task.partial;
          plain.n = p.n;
          finish(plain, done, own, stride);
        }
      }
      row += rows;
    }
    if (ends_row && ends_sum) return;
    piece = coming;
  }
}

}  // namespace
}  // namespace opweld::fc::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

namespace opweld::fc::cpu::HWY_NAMESPACE {
namespace {

// The size of the pieces of an extent: a multiple of `unit`, at most `most`, and as even as a
// multiple of `sharers` pieces can be.
int64_t piece_size(int64_t extent, int64_t unit, int64_t most, int64_t sharers) {
  const int64_t pieces = ceil_div(extent, most / unit * unit * sharers) * sharers;
  return ceil_div(extent, pieces * unit) * unit;
}

// Cuts the work into tasks, enough of them for all threads.
template <class W>
void run(const Problem<typename W::T>& p, const Cpu& cpu) {
  constexpr int64_t kTaskWork = 1 << 18;  // multiplications that are worth waking a thread for
  constexpr int64_t kWord = W::Lanes::kPerWord, kUnit = W::kUnit;
  const Limits most = W::limits(p);
  const int64_t threads = ceil_div(cpu.threads(), most.parts);
  const int64_t depth =
      piece_size(p.k, std::gcd(kLanes, most.words) * kWord, most.words * kWord, 1);
  const int64_t part_depth = round_up(ceil_div(p.k, most.parts), depth);
  const int64_t parts = ceil_div(p.k, part_depth);
  const bool is_tall = p.m > p.n;
  const int64_t sharers = is_tall ? 1 : threads;
  int64_t columns = piece_size(p.n, kUnit, most.width, sharers);
  // Rounding up may have left a thread without a block.
  const auto busiest = [&](int64_t width) { return ceil_div(p.n, width * sharers) * width; };
  if (columns > kUnit && 10 * busiest(columns - kUnit) < 9 * busiest(columns)) columns -= kUnit;
  const int64_t across = ceil_div(p.n, columns);
  const int64_t rows =
      piece_size(p.m, W::kRows, kMostSums / columns, is_tall ? threads : ceil_div(threads, across));
  const int64_t blocks = ceil_div(p.m, rows) * across;
  const int64_t grain =
      ceil_div(kTaskWork, std::max<int64_t>(std::min(rows, p.m), 4) * columns * part_depth);
  const Piece largest{0, depth, 0, piece_size(columns, kUnit, most.columns, 1)};

  alignas(kLineBytes) float partials[W::kMostPartials + (kMostParts + 1) * kLanes];
  share_evenly(cpu, parts * blocks, grain, [&](int64_t begin, int64_t end) {
    const auto task = [&](int64_t i) {
      const int64_t part = i / blocks, top = i % blocks / across * rows,
                    left = i % across * columns;
      return Task{
          {top, std::min(rows, p.m - top), left, i < end ? std::min(columns, p.n - left) : 0},
          part * part_depth,
          std::min((part + 1) * part_depth, p.k),
          parts > 1 ? partials + part * round_up(p.m * p.n, kLanes) : nullptr};
    };
    W way(p, cpu);
    for (int64_t i = begin; i < end; ++i) compute(way, largest, task(i), task(i + 1));
  });
  if (parts > 1) add_parts(p, partials, parts);
}

template <class Lanes>
void run_unpacked(const Problem<typename Lanes::Element>& p, const Cpu& cpu) {
  if (p.transposed && p.m <= Dots<Lanes>::kRows) return run<Dots<Lanes>>(p, cpu);
  if (!p.transposed && p.m <= kFewRows) return run<InPlace<Lanes>>(p, cpu);
  run<Staged<Lanes>>(p, cpu);
}

template <class T>
void plain(const FullyConnected<T>& op, const Cpu& cpu) {
  run_unpacked<Floats<T>>(op.problem(), cpu);
}

template <class T>
void packed(const FullyConnected<T>& op, const Cpu& cpu) {
  run<Packed<Floats<T>>>(op.problem(), cpu);
}

const std::string kPackedName = std::string(kName) + "_packed";

}  // namespace

// An empty sum is left to the reference.
OPWELD_KERNEL(FullyConnected, Cpu, packed, named(kPackedName.c_str()), priority(kLanes + 1),
              pack(Packer{}), when([]<class T>(const FullyConnected<T>& op) {
                return supported() && is_packed(op) && !multiplies_pairs<T>();
              }));
OPWELD_KERNEL(FullyConnected, Cpu, plain, named(kName), priority(kLanes),
              when([](const auto& op) { return supported() && op.k > 0; }));

#if HWY_TARGET == HWY_AVX3
namespace {

void plain_pairs(const FullyConnected<bf16>& op, const Cpu& cpu) {
  run_unpacked<Pairs>(op.problem(), cpu);
}

void packed_pairs(const FullyConnected<bf16>& op, const Cpu& cpu) {
  run<Packed<Pairs>>(op.problem(), cpu);
}

}  // namespace

OPWELD_KERNEL(FullyConnected, Cpu, packed_pairs, named("avx512_bf16_packed"), priority(kLanes + 3),
              pack(Packer{}),
              when([](const auto& op) { return multiplies_pairs<bf16>() && is_packed(op); }));
OPWELD_KERNEL(FullyConnected, Cpu, plain_pairs, named("avx512_bf16"), priority(kLanes + 2),
              when([](const auto& op) { return multiplies_pairs<bf16>() && op.k > 0; }));
#endif

}  // namespace opweld::fc::cpu::HWY_NAMESPACE
#endif
