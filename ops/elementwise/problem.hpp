// One call as the kernels see it: two inputs, each laid over the dense result by its strides.
#pragma once

#include <opweld/ops/elementwise/operations.hpp>

namespace opweld::elementwise {

// Where an input's element is, for each index of the result. The innermost axis comes first, and
// an axis along which the input is stretched has stride 0.
struct Layout {
  int rank = 0;
  int64_t extents[OPWELD_MAX_RANK] = {1, 1, 1, 1, 1, 1, 1, 1};
  int64_t strides[OPWELD_MAX_RANK] = {};

  int64_t offset(int64_t index) const {
    int64_t sum = 0;
    for (int axis = 0; axis < rank; ++axis) {
      sum += index % extents[axis] * strides[axis];
      index /= extents[axis];
    }
    return sum;
  }

  // The same offsets with the fewest axes. A dense input has one, whatever the other input's shape.
  Layout merged() const {
    Layout result;
    for (int axis = 0; axis < rank; ++axis) {
      if (extents[axis] == 1) continue;
      const int last = result.rank - 1;
      if (last >= 0 && strides[axis] == result.strides[last] * result.extents[last]) {
        result.extents[last] *= extents[axis];
      } else {
        result.extents[result.rank] = extents[axis];
        result.strides[result.rank++] = strides[axis];
      }
    }
    return result;
  }
};
static_assert(OPWELD_MAX_RANK == 8, "every unused extent must be 1");

// The unsigned integer of T's size, for code that only moves elements.
template <class T>
using Bits =
    std::conditional_t<sizeof(T) <= 2, std::conditional_t<sizeof(T) == 1, uint8_t, uint16_t>,
                       std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>>;

template <class T>
struct Operand {
  const T* data;
  Layout layout;
};

template <class T, class Op>
struct Problem {
  using Result = std::conditional_t<std::is_same_v<Op, Comparison>, Stored<bool>, T>;

  Op op;
  Operand<T> x, y;
  Result* out;
  int64_t size;
};

template <class T, class Op>
void reference(const Problem<T, Op>& p) {
  for (int64_t i = 0; i < p.size; ++i) {
    p.out[i] = apply<Acc<T>>(p.op, p.x.data[p.x.layout.offset(i)], p.y.data[p.y.layout.offset(i)]);
  }
}

}  // namespace opweld::elementwise
