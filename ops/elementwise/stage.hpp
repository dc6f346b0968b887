// On the CPU, gives a block of an input as dense elements, so that one loop serves every pattern.
#pragma once

#include <algorithm>
#include <cstring>
#include <opweld/ops/elementwise/problem.hpp>

namespace opweld::elementwise {

template <class T>
class Stage {
 public:
  // Both inputs' blocks stay in the first-level cache.
  static constexpr int64_t kBlock = 4096 / sizeof(T);

  explicit Stage(const Operand<T>& input) : data_(input.data), layout_(input.layout.merged()) {}

  // How many of `count` elements to take next: a long row is not crossed, and so is never copied.
  int64_t limit(int64_t first, int64_t count) const {
    const int64_t width = layout_.extents[0];
    return width >= kLongRow ? std::min(count, width - first % width) : count;
  }

  // The elements for `count` results from `first` on, until the next call. `count` is at most
  // kBlock, and within `limit`.
  [[gnu::always_inline]] const T* read(int64_t first, int64_t count) {
    const int64_t width = layout_.extents[0];
    const int64_t step = layout_.strides[0], column = first % width;
    const bool one_row = column + count <= width;
    if (one_row && step == 1) return data_ + layout_.offset(first);

    // A block that repeats one value, or one short row, is often in the buffer already.
    const int64_t plane = width * layout_.extents[1];
    const bool one_value = one_row && step == 0;
    const bool same_rows = !one_row && layout_.strides[1] == 0 && first % plane + count <= plane;
    const int64_t skipped = same_rows ? column : 0;
    first -= skipped;
    count += skipped;
    const int64_t offset = layout_.offset(first);
    const bool repeats = one_value || same_rows;
    if (!repeats || offset != repeated_offset_ || count > repeated_count_) {
      repeated_offset_ = offset;
      repeated_count_ = repeats ? count : 0;
      for (int64_t done = 0; done < count;) {
        done += copy_plane(first + done, count - done, buffer_ + done);
      }
    }
    return buffer_ + skipped;
  }

 private:
  static constexpr int64_t kLongRow = kBlock / 4;
  static constexpr int64_t kLine = 64 / sizeof(T);

  // Stops where the two innermost axes end. Returns how many elements it gave.
  [[gnu::always_inline]] int64_t copy_plane(int64_t first, int64_t most, T* to) const {
    const int64_t width = layout_.extents[0], step = layout_.strides[0];
    const int64_t row_step = layout_.strides[1];
    const int64_t plane = width * layout_.extents[1];
    const int64_t count = std::min(most, plane - first % plane);
    const int64_t distinct = row_step == 0 ? std::min(count, width) : count;
    int64_t column = first % width;
    int64_t row = layout_.offset(first - column);
    for (int64_t done = 0; done < distinct; row += row_step, column = 0) {
      const int64_t length = std::min(distinct - done, width - column);
      copy_row(data_ + row + column * step, step, length, to + done);
      done += length;
    }
    // Rows that are all the same are doubled, so a short one costs no more than a long one.
    for (int64_t done = distinct; done < count; done *= 2) {
      std::memcpy(to + done, to, std::min(done, count - done) * sizeof(T));
    }
    return count;
  }

  [[gnu::always_inline]] static void copy_row(const T* from, int64_t step, int64_t length, T* to) {
    if (step == 0) {
      // Whole lines: the excess is overwritten by the next row, or falls in the buffer's margin.
      const auto value = detail::bit_cast<Bits<T>>(*from);
      Bits<T> line[kLine];
      std::fill_n(line, kLine, value);
      for (int64_t i = 0; i < length; i += kLine)
        std::memcpy(static_cast<void*>(to + i), line, sizeof line);
    } else if (step == 1) {
      std::memcpy(to, from, length * sizeof(T));
    } else {
      for (int64_t i = 0; i < length; ++i) to[i] = from[i * step];
    }
  }

  const T* data_;
  Layout layout_;
  int64_t repeated_offset_ = 0, repeated_count_ = 0;  // of what the buffer holds
  alignas(64) T buffer_[kBlock + kLongRow + kLine];
};

}  // namespace opweld::elementwise
