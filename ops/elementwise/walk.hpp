// Which chunks of the result each GPU thread makes.
//
// The result is cut into slabs, each of one axis and those inside it, and a slab into rows of
// chunks. A thread takes steps down a column. A row spans a whole number of positions along the
// axis, so a step moves every element of an input by the same distance: one round of divisions
// serves all steps, and an input that is stretched along the axis is read only once.
#pragma once

#include <algorithm>
#include <opweld/ops/elementwise/problem.hpp>

namespace opweld::elementwise {

inline constexpr int kThreads = 128, kResidentBlocks = 7;  // on a multiprocessor
inline constexpr int kLineBytes = 128, kVectorBytes = 16;
inline constexpr int kVectors = 4;  // in a batch, whose loads are in flight together

// A few consecutive elements. With more, finding each one's place in an input would cost too much.
template <class T>
struct Chunk {
  static constexpr int kCount = std::min<int>(4, kVectorBytes / sizeof(T));
  static constexpr int kBytes = kCount * sizeof(T), kWords = kBytes / 4;
  static constexpr int kInVector = kVectorBytes / kBytes, kInBatch = kVectors * kInVector;
};

// How a chunk of an input is read, the cheapest first.
enum class Access {
  Wide,    // it is one aligned load
  Splat,   // it repeats one element
  Pair,    // it repeats one element, and then another
  Gather,  // element by element
};

// Whether the input is dense along `axis`, and each of those rows starts on a chunk.
template <class T>
bool is_aligned(const Operand<T>& input, int axis) {
  constexpr int kCount = Chunk<T>::kCount;
  for (int i = 0; i < OPWELD_MAX_RANK; ++i) {
    if (i == axis ? input.layout.strides[i] != 1 : input.layout.strides[i] % kCount != 0)
      return false;
  }
  return reinterpret_cast<uintptr_t>(input.data) % (kCount * sizeof(T)) == 0;
}

template <class T>
Access access_of(const Operand<T>& input) {
  constexpr int kCount = Chunk<T>::kCount;
  const Layout layout = input.layout.merged();
  const bool whole =
      layout.rank <= 1 || layout.extents[0] % kCount == 0;  // no chunk crosses a row's end
  if (layout.strides[0] == 0)
    return whole ? Access::Splat : kCount > 2 ? Access::Pair : Access::Gather;
  return whole && is_aligned<T>({input.data, layout}, 0) ? Access::Wide : Access::Gather;
}

struct Walk {
  int axis;
  int64_t slab;       // in elements
  int64_t columns;    // chunks in a row
  int64_t positions;  // that a step moves along the axis; 0 if there is only one step
  int64_t steps;      // of one thread, at most
  int64_t groups;     // threads in a column
  int64_t threads;    // in a slab; one more than the columns have, if its end cuts a chunk
};

// Whether each block prefetches its own part of an input. Prefetches of one line wait for each
// other.
inline bool streams(const Layout& layout) { return layout.repeats() <= 64; }

// How far on is the block whose inputs a block brings into L2, if each makes `elements`. Memory is
// then busy while a block computes. Further ahead, lines would be evicted before they are used.
template <class T>
int64_t blocks_ahead(const Problem<T>& p, int64_t elements) {
  constexpr int64_t kTraffic = 7 << 20;  // bytes read and written in between
  const int64_t read =
      (elements / p.x.layout.repeats() + elements / p.y.layout.repeats()) * sizeof(T);
  return kTraffic / (read + elements * p.result_bytes());
}

}  // namespace opweld::elementwise
