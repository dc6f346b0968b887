// Which of cuBLASLt's offers to take on Hopper. Its first is often held back by the cache, and
// timing them would make the bits vary from run to run. So their times are estimated.
#pragma once

#include <cublasLt.h>

#include <charconv>
#include <opweld/ops/fully_connected/sm90_times.cuh>
#include <span>
#include <string_view>
#include <vector>

namespace opweld::fc::lt {

struct Algorithm {
  int tile, cluster;  // as cuBLASLt numbers them
  int parts;          // of the sum
};

// Of a tile in elements, or of a cluster in tiles. Zeros where they are not known.
struct Extents {
  int columns = 0, rows = 0;
};

// Only the constants' names say what they stand for, as in CUBLASLT_MATMUL_TILE_128x64. The
// compiler lists them in this function's own name.
template <auto... kConstants>
std::vector<Extents> extents_in_names() {
  std::vector<Extents> all;
  for (std::string_view rest = __PRETTY_FUNCTION__; all.size() < sizeof...(kConstants);) {
    const std::string_view name = rest.substr(0, rest.find(','));
    const char *const last_word = name.data() + (name.rfind('_') + 1), *const end = name.end();
    Extents& extents = all.emplace_back();
    const auto [cross, error] = std::from_chars(last_word, end, extents.columns);
    if (error == std::errc{} && cross != end) std::from_chars(cross + 1, end, extents.rows);
    rest.remove_prefix(std::min(name.size() + 1, rest.size()));
  }
  return all;
}

template <auto kEnd>
Extents extents_of(int constant) {
  static const auto kAll = []<int... kValues>(std::integer_sequence<int, kValues...>) {
    return extents_in_names<static_cast<decltype(kEnd)>(kValues)...>();
  }(std::make_integer_sequence<int, kEnd>{});
  return constant < kEnd ? kAll[constant] : Extents{};
}

// In microseconds, fitted to a sweep on an H100. Infinite for a tile that is not known.
inline float estimated_time(const Algorithm& algorithm, const Shape& shape) {
  const Extents tile = extents_of<CUBLASLT_MATMUL_TILE_END>(algorithm.tile);
  const Extents cluster = extents_of<CUBLASLT_CLUSTER_SHAPE_END>(algorithm.cluster);
  if (tile.rows == 0) return kNever;
  const int parts = std::max(algorithm.parts, 1);
  const int64_t tiles = ceil_div(shape.n, tile.columns) * ceil_div(shape.m, tile.rows);
  const float rounds = real(ceil_div(tiles * parts, cuda::multiprocessors()));
  const float area = real(tile.columns) * real(tile.rows), steps = real(shape.k) / 64;
  const float step = std::max(area / 6.1e4F, real(tile.columns + tile.rows) / 1e3F);
  const float lines = real(tile.columns) / real(std::max(cluster.rows, 1)) +
                      real(tile.rows) / real(std::max(cluster.columns, 1));
  return slowest(rounds * steps / real(parts) * step,
                 cache_time(0.88F * real(tiles) * steps * lines), memory_time(shape)) +
         area / 8192 + (parts > 1 ? 2 : 0);
}

// Returns an index. cuBLASLt's own order counts too.
inline size_t likely_fastest(std::span<const Algorithm> offers, const Shape& shape) {
  size_t best = 0;
  float least = estimated_time(offers[0], shape);
  for (size_t i = 1; i < offers.size() && least < kNever; ++i) {
    const float time = estimated_time(offers[i], shape) * (1 + 0.02F * real(i));
    if (time < least) least = time, best = i;
  }
  return best;
}

}  // namespace opweld::fc::lt
