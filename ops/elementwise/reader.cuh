// Reads the 16 bytes' worth of an input that belong to consecutive elements of the result.
#pragma once

#include <bit>
#include <opweld/op.hpp>
#include <opweld/ops/elementwise/problem.hpp>

namespace opweld::elementwise {

template <class T, int kCount = 16 / sizeof(T)>
struct alignas(sizeof(T) * kCount) Chunk {
  T items[kCount];
};

// Divides numbers below 2^31 by multiplying.
struct Axis {
  uint32_t extent, multiplier, shift;
  int32_t stride;

  static Axis of(uint64_t extent, int64_t stride) {
    const auto shift = static_cast<uint32_t>(std::bit_width(extent - 1));
    const uint64_t multiplier = (((uint64_t{1} << shift) - extent) << 32) / extent + 1;
    return {static_cast<uint32_t>(extent), static_cast<uint32_t>(multiplier), shift,
            static_cast<int32_t>(stride)};
  }

  // Returns the position along this axis, and leaves in `index` that among the outer ones.
  __device__ uint32_t take(uint32_t& index) const {
    const uint32_t whole = index;
    index = (__umulhi(whole, multiplier) + whole) >> shift;
    return whole - index * extent;
  }
};

// A row is the innermost axis of the merged layout, and a plane the two innermost.
enum class Pattern {
  Dense,    // a chunk is one load, at the result's own index
  Rows,     // a chunk is one load, within a row
  Repeats,  // a row repeats one value, and a chunk touches at most two rows
  Planes,   // a chunk touches at most two planes
  Scattered
};

// Indices and offsets must fit in 31 bits. T is an unsigned integer of the elements' size.
template <class T>
class Reader {
 public:
  static constexpr int kCount = 16 / sizeof(T);

  Reader(const void* data, const Layout& layout)
      : data_(static_cast<const T*>(data)), rank_(layout.rank), pattern_(pattern_of(layout)) {
    for (int i = 0; i < OPWELD_MAX_RANK; ++i) {
      axes_[i] = Axis::of(layout.extents[i], layout.strides[i]);
    }
  }

  __device__ bool is_wide() const { return pattern_ <= Pattern::Rows; }

  // A whole chunk, if `is_wide`.
  __device__ uint4 load(uint32_t first) const {
    const int32_t offset = pattern_ == Pattern::Dense ? first : locate(first).offset;
    return *reinterpret_cast<const uint4*>(data_ + offset);
  }

  // A whole chunk, if not `is_wide`.
  __device__ uint4 gather(uint32_t first) const {
    if (pattern_ == Pattern::Repeats) return repeats(first);
    return pattern_ == Pattern::Planes ? planes(first) : one_by_one(first, first + kCount - 1);
  }

  // Any chunk; the element at `last` also stands for those after it.
  __device__ uint4 one_by_one(uint32_t first, uint32_t last) const {
    constexpr int kBits = 8 * sizeof(T);
    unsigned __int128 bits = 0;
#pragma unroll 1
    for (int i = kCount - 1; i >= 0; --i) {
      bits = bits << kBits | data_[locate(::min(first + i, last)).offset];
    }
    return detail::bit_cast<uint4>(bits);
  }

 private:
  struct Place {
    int32_t offset;
    uint32_t column, row;
  };

  Pattern pattern_of(const Layout& layout) const {
    bool wide = layout.strides[0] == 1 && reinterpret_cast<uintptr_t>(data_) % 16 == 0;
    if (wide && layout.rank == 1) return Pattern::Dense;
    for (int i = 1; i < layout.rank; ++i) wide = wide && layout.strides[i] % kCount == 0;
    if (wide && layout.extents[0] % kCount == 0) return Pattern::Rows;
    if (layout.strides[0] == 0 && layout.extents[0] >= kCount) return Pattern::Repeats;
    return layout.extents[0] * layout.extents[1] >= kCount ? Pattern::Planes : Pattern::Scattered;
  }

  __device__ Place locate(uint32_t index) const {
    const uint32_t column = axes_[0].take(index);
    const uint32_t row = axes_[1].take(index);
    uint32_t offset = column * axes_[0].stride + row * axes_[1].stride;
#pragma unroll 1
    for (int i = 2; i < rank_; ++i) offset += axes_[i].take(index) * axes_[i].stride;
    return {static_cast<int32_t>(offset), column, row};
  }

  __device__ uint4 repeats(uint32_t first) const {
    const Place place = locate(first);
    const uint32_t left = axes_[0].extent - place.column;
    const T value = data_[place.offset];
    const T next = left < kCount ? data_[locate(first + left).offset] : value;
    if constexpr (sizeof(T) >= 4) {
      Chunk<T> chunk;
#pragma unroll
      for (uint32_t i = 0; i < kCount; ++i) chunk.items[i] = i < left ? value : next;
      return detail::bit_cast<uint4>(chunk);
    } else {
      // A word at a time: shifting `next` in by the bits that lie past the row's end.
      constexpr uint32_t kEach = sizeof(T) == 1 ? 0x01010101 : 0x00010001;
      const int bits = ::min(left, kCount) * 8 * sizeof(T);
      const auto word = [&](int end) {
        return __funnelshift_rc(value * kEach, next * kEach, ::max(end - bits, 0));
      };
      return {word(32), word(64), word(96), word(128)};
    }
  }

  __device__ uint4 planes(uint32_t first) const {
    const Place place = locate(first);
    const uint32_t width = axes_[0].extent;
    const uint32_t left = (axes_[1].extent - place.row) * width - place.column;
    const uint32_t next_plane = left < kCount ? locate(first + left).offset : 0;
    const uint32_t next_row = axes_[1].stride - (width - 1) * axes_[0].stride;
    uint32_t offset = place.offset;
    uint32_t row_end = width - place.column;
    Chunk<T> chunk;
#pragma unroll
    for (uint32_t i = 1; i <= kCount; ++i) {
      chunk.items[i - 1] = data_[static_cast<int32_t>(offset)];
      offset += i == row_end ? next_row : axes_[0].stride;
      if (i == row_end) row_end += width;
      if (i == left) offset = next_plane;
    }
    return detail::bit_cast<uint4>(chunk);
  }

  const T* data_;
  int rank_;
  Pattern pattern_;
  Axis axes_[OPWELD_MAX_RANK];
};

}  // namespace opweld::elementwise
