// One call as the kernels see it: two inputs, each laid over the dense result by its strides.
#pragma once

#include <algorithm>
#include <cstdlib>
#include <optional>
#include <opweld/ops/elementwise/operations.hpp>

namespace opweld::elementwise {

// Where an input's element is, for each index into the result's memory. The innermost axis comes
// first, and an axis along which the input is stretched has stride 0.
struct Layout {
  int rank = 0;
  int64_t extents[OPWELD_MAX_RANK] = {1, 1, 1, 1, 1, 1, 1, 1};
  int64_t strides[OPWELD_MAX_RANK] = {};

  OPWELD_HD int64_t offset(int64_t index) const {
    int64_t sum = 0;
    for (int axis = 0; axis + 1 < rank; ++axis) {
      sum += index % extents[axis] * strides[axis];
      index /= extents[axis];
    }
    return rank == 0 ? 0 : sum + index * strides[rank - 1];
  }

  // How many elements the axes inside this one have.
  int64_t inner(int axis) const {
    int64_t product = 1;
    for (int i = 0; i < axis; ++i) product *= extents[i];
    return product;
  }

  // How many of those are not repeats.
  int64_t distinct(int axis) const {
    int64_t product = 1;
    for (int i = 0; i < axis; ++i) product *= strides[i] == 0 ? 1 : extents[i];
    return product;
  }

  // How often each element is used.
  int64_t repeats() const { return inner(rank) / distinct(rank); }

  // How far apart its first and last elements in memory are.
  int64_t span() const {
    int64_t sum = 0;
    for (int i = 0; i < rank; ++i) sum += (extents[i] - 1) * std::abs(strides[i]);
    return sum;
  }

  // The least offset, which is below 0 if a stride is.
  int64_t lowest() const {
    int64_t sum = 0;
    for (int i = 0; i < rank; ++i) sum += std::min<int64_t>(0, (extents[i] - 1) * strides[i]);
    return sum;
  }

  // Whether an axis of this stride would only lengthen the outermost one.
  bool continues(int64_t stride) const {
    return rank > 0 && stride == strides[rank - 1] * extents[rank - 1];
  }

  void append(int64_t extent, int64_t stride, bool merge) {
    if (!merge) strides[rank++] = stride;
    extents[rank - 1] *= extent;
  }

  // The same offsets with the fewest axes. A dense input has one, whatever the other input's shape.
  Layout merged() const {
    Layout result;
    for (int i = 0; i < rank; ++i) {
      if (extents[i] != 1) result.append(extents[i], strides[i], result.continues(strides[i]));
    }
    return result;
  }

  // The axes other than the innermost and `axis`.
  Layout around(int axis) const {
    Layout result;
    for (int i = 1; i < rank; ++i) {
      if (i != axis) result.append(extents[i], strides[i], false);
    }
    return result;
  }
};
static_assert(OPWELD_MAX_RANK == 8, "every unused extent must be 1");

template <class T>
struct Operand {
  const T* data;
  Layout layout;
};

// The inputs' layouts have the same extents.
template <class T>
struct Problem {
  Operation op;
  Operand<T> x, y;
  void* out;

  int64_t size() const { return x.layout.inner(x.layout.rank); }
  int64_t result_bytes() const { return compares(op) ? 1 : sizeof(T); }

  // Read and written, with no repeats.
  int64_t bytes() const {
    const int rank = x.layout.rank;
    return (x.layout.distinct(rank) + y.layout.distinct(rank)) * int64_t{sizeof(T)} +
           size() * result_bytes();
  }

  // Adds an axis outside the others.
  void append(int64_t extent, int64_t x_stride, int64_t y_stride) {
    if (extent == 1) return;
    const bool merge = x.layout.continues(x_stride) && y.layout.continues(y_stride);
    x.layout.append(extent, x_stride, merge);
    y.layout.append(extent, y_stride, merge);
  }

  Layout result_layout() const {
    Layout layout = x.layout;
    for (int i = 0; i < layout.rank; ++i) layout.strides[i] = layout.inner(i);
    return layout;
  }
};

// A large input that is dense along another axis than the result is. Read in the result's order, it
// would give one element for each cache line, so it is read in tiles over the two axes.
struct Transposed {
  bool is_y;
  int axis;
};

template <class T>
std::optional<Transposed> find_transposed(const Problem<T>& p) {
  constexpr int64_t kLeastExtent = 8, kMostRepeats = 16;
  for (const Layout* layout : {&p.y.layout, &p.x.layout}) {
    if (std::abs(layout->strides[0]) < kLeastExtent || layout->extents[0] < kLeastExtent) continue;
    if (layout->repeats() > kMostRepeats) continue;
    for (int axis = 1; axis < layout->rank; ++axis) {
      if (layout->strides[axis] == 1 && layout->extents[axis] >= kLeastExtent) {
        return Transposed{layout == &p.y.layout, axis};
      }
    }
  }
  return std::nullopt;
}

template <class T>
void reference(const Problem<T>& p) {
  with_constant<T>(p.op, [&](auto op) {
    auto* out = static_cast<Result<T, op.value>*>(p.out);
    for (int64_t i = 0, size = p.size(); i < size; ++i) {
      out[i] =
          apply<op.value, Acc<T>>(p.x.data[p.x.layout.offset(i)], p.y.data[p.y.layout.offset(i)]);
    }
  });
}

}  // namespace opweld::elementwise
