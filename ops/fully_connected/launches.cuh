// The CUDA kernels of FullyConnected. kernels_cuda.cu chooses among them.
#pragma once

#include <opweld/ops/fully_connected/problem.hpp>

namespace opweld::fc {

// ---- For any GPU ----

// Any shape and alignment, without tensor cores.
template <class T>
void launch_general(const Problem<T>& p, const Cuda& gpu);

// A dense matrix of halves, and its copy with zeros below it and to its right. Both start at
// multiples of 16 bytes, and so do the rows of the copy.
struct Padding {
  const void* from;
  void* to;  // null if there is nothing to do
  int64_t height, width, new_height, new_width;
};

void launch_padding(const Padding& first, const Padding& second, const Cuda& gpu);

// y from `sums`, whose rows are `pitch` apart. They may be y itself.
template <class T, class Sum>
void launch_finish(const Problem<T>& p, const Sum* sums, int64_t pitch, const Cuda& gpu);

// ---- For Hopper ----

// Their rows, columns and depths are ints.
inline constexpr int64_t kMostExtent = 1 << 30;

// How much a multiprocessor has to do in `launch_narrow`, in trips to the cache.
template <class T>
float narrow_trips(int64_t m, int64_t k, int64_t n);
// Any row length, for a few trips.
template <class T>
void launch_narrow(const Problem<T>& p, const Cuda& gpu);

// The rows of both operands must start at multiples of 16 bytes.
inline constexpr int kFewRows = 16;
template <class T>
void launch_few_rows(const Problem<T>& p, const Cuda& gpu);

// Likewise, but they may have gaps between them.
struct Pitches {
  int64_t x, weight;
};
template <Half T>
void launch_direct(const Problem<T>& p, Pitches pitches, const Cuda& gpu);
template <Half T>
void launch_persistent(const Problem<T>& p, Pitches pitches, const Cuda& gpu);

// Any alignment. The scratch holds 2 bytes for each of these halves, or 6 for each float.
inline constexpr int kLeastGatheredDepth = 8;
#define OPWELD_FC_GATHERED_ELEMENTS \
  "512 * ceil_div(min(size(...), " OPWELD_FC_N "), 8) * ceil_div(" OPWELD_FC_K ", 64)"
template <class T>
void launch_gathered(const Problem<T>& p, const Cuda& gpu);

}  // namespace opweld::fc
