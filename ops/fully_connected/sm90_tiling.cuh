// How Hopper's kernels cut a product into tiles, and a tile's sum among the blocks of a cluster.
// That depends only on the shape and the GPU, so the same call always gives the same bits.
#pragma once

#include <algorithm>
#include <opweld/op.hpp>
#include <utility>

namespace opweld::fc {

// Whether the current device can run those kernels.
bool has_hopper_kernels();

// How many clusters of this many blocks run at once, with a multiprocessor for each block.
int resident_clusters(int blocks);

constexpr int kMostBlocks = 8;  // in a cluster
// For a block that has a multiprocessor to itself, and for one of two.
constexpr int kWholeSharedBytes = 220 << 10, kHalfSharedBytes = 112 << 10;

struct Shape {
  int64_t m, k, n;
};

// The most blocks, up to `parts`, with which all the clusters run at once.
int most_blocks(int64_t clusters, int64_t parts, int per_multiprocessor = 1);

// While the earlier kernel ends, the first blocks of a launch fetch their first steps into the
// cache, about 7 MB of weights in all. More than that slows both kernels.
constexpr int kFirstBlocks = 264;
inline int steps_ahead(int64_t blocks) {
  return static_cast<int>(std::clamp<int64_t>((450 + blocks / 2) / blocks, 2, 8));
}

// In microseconds, for halves, with the memory or the tensor cores at their limit.
float ideal_time(const Shape& shape);

namespace tiles {

constexpr int kColumns = 128;
constexpr int kMostStages = 12;

// ---- A cluster for each tile ----

struct Tiling {
  int rows;    // of a tile
  int blocks;  // that share a tile's sum
  int shared_bytes;
  int most_stages = kMostStages;
  float time = 0;  // an estimate, in microseconds
};

template <int... kRows>
using Heights = std::integer_sequence<int, kRows...>;
constexpr Heights<16, 32, 64, 96, 128> kDirectHeights;
constexpr Heights<16, 32, 64, 128> kGatheredHeights;
constexpr Heights<16, 32, 48, 64, 80, 96, 112, 128> kSplitHeights;
// Up to this height two blocks fit on a multiprocessor, and hide part of each other's ends.
constexpr int kMostPairedGathered = 64, kMostPairedSplit = 32;

Tiling direct_tiling(const Shape& shape);
Tiling gathered_tiling(const Shape& shape);
Tiling split_tiling(const Shape& shape);  // of floats

// Calls `run` with the tiles' height as a constant.
template <int... kRows, class Run>
void with_height(Heights<kRows...> /*heights*/, const Tiling& tiling, Run run) {
  ((tiling.rows == kRows ? run(std::integral_constant<int, kRows>{}) : void()), ...);
}

// ---- Pairs of blocks that take one pair of tiles after another ----

// Heights are multiples of the unit, and differ by at most one.
constexpr int kUnit = 16, kLeastRows = 32, kMostRows = 256;

struct Pairing {
  bool shares_x;     // whether a pair's tiles lie side by side, or else one above the other
  int down, across;  // pairs
  int rows;          // of the tallest tile
  float time;        // an estimate, in microseconds; infinite if there is no way
};

Pairing persistent_pairing(const Shape& shape);

}  // namespace tiles
}  // namespace opweld::fc
