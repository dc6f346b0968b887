// The parts of an estimate. All times are in microseconds, and were fitted to sweeps on an H100.
#pragma once

#include <cmath>
#include <limits>
#include <opweld/ops/fully_connected/sm90_tiling.cuh>

namespace opweld::fc {

constexpr float kNever = std::numeric_limits<float>::infinity();

inline float real(int64_t count) { return static_cast<float>(count); }

// Limits that are nearly equal get in each other's way.
template <class... Times>
float slowest(Times... times) {
  return std::sqrt(std::sqrt(((times * times * times * times) + ...)));
}

// For each tensor of halves to pass once.
inline float memory_time(const Shape& shape) {
  return real(shape.m * shape.k + shape.k * shape.n + shape.m * shape.n) / 1.52e6F;
}

// For lines of 128 bytes to come from the cache.
inline float cache_time(float lines) { return lines / 6.4e4F; }

}  // namespace opweld::fc
