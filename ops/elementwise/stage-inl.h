// Gives any input as dense runs of elements, so that one loop serves every pattern. U is the
// unsigned integer of an element's size.
#if defined(OPWELD_ELEMENTWISE_STAGE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef OPWELD_ELEMENTWISE_STAGE_INL_H
#undef OPWELD_ELEMENTWISE_STAGE_INL_H
#else
#define OPWELD_ELEMENTWISE_STAGE_INL_H
#endif

#include <opweld/ops/elementwise/arithmetic-inl.h>

#include <opweld/ops/elementwise/problem.hpp>

#ifdef OPWELD_SIMD
HWY_BEFORE_NAMESPACE();
namespace opweld::HWY_NAMESPACE {
namespace {

using elementwise::Layout;

constexpr int64_t kCellBytes = 4096;  // both inputs' cells stay in the first-level cache

// A row as it lies if it is dense or repeats, and otherwise in the buffer.
template <class U>
HWY_INLINE Run row_as_run(const std::byte* from, int64_t step, int64_t count, int64_t ahead,
                          std::byte* buffer) {
  if (step == 1) return {from, count, false, ahead};
  if (step == 0) return {from, count, true};
  copy_row<U>(from, step, count, buffer);
  return {buffer, count};
}

// How an input is cut into cells: whole inner axes, and a part of the next. All cells take their
// elements from the same places relative to their first, so those are worked out once for a call.
template <class U>
class Cells {
 public:
  struct Cell {
    int64_t first, count;
    int64_t offset;
    int64_t rows_after;  // in place: how many cells follow along the next axis
  };

  // Rows from `long_row` elements on are worth combining one by one.
  Cells(const void* data, const Layout& layout, int64_t long_row)
      : data_(static_cast<const std::byte*>(data)), layout_(layout.merged()) {
    const int64_t width = layout_.extents[0], step = layout_.strides[0];
    const bool plain = step == 0 || step == 1;
    plane_ = length_ = width;
    // A row that repeats is worth copying unless it is long, since the copy is used again.
    if (layout_.strides[1] == 0) long_row = std::max(long_row, kMost / 2);
    if (width * layout_.extents[1] < kMost / 2) long_row *= 2;
    in_place_ = plain && (layout_.rank <= 1 || width >= long_row);
    if (width < 4 * ahead_) ahead_ = ceil_div(ahead_, width) * layout_.strides[1];  // over the gaps
    if (in_place_) return;

    int axis = 0;
    while (axis + 1 < layout_.rank && layout_.inner(axis + 1) <= kMost) ++axis;
    const int64_t inner = layout_.inner(axis), extent = layout_.extents[axis];
    const int64_t cells = ceil_div(extent, kMost / inner), part = ceil_div(extent, cells);
    plane_ = inner * extent;
    length_ = inner * part;
    row_ = plain && width >= 2 * kWindow ? width : 1;
    offsets_[0] = 0;
    for (int64_t i = row_ > 1, known = 1; i <= axis; ++i) {
      const int64_t total = known * (i == axis ? part : layout_.extents[i]);
      for (int64_t j = known; j < total; ++j)
        offsets_[j] = offsets_[j - known] + layout_.strides[i];
      known = total;
    }
    // Finding the pieces takes as long as filling a few cells without them.
    const int64_t planes = layout_.inner(layout_.rank) / plane_;
    if (row_ == 1 && planes * (layout_.strides[axis] == 0 ? 1 : cells) > 4) find_pieces();
  }

  HWY_INLINE Cell around(int64_t index, const Cell& last) const {
    if (last.rows_after > 0 && index == last.first + length_) {  // no division for the next row
      return {index, length_, last.offset + layout_.strides[1], last.rows_after - 1};
    }
    const int64_t in_plane = index % plane_, start = in_plane / length_ * length_;
    const int64_t first = index - in_plane + start, rows = layout_.extents[1];
    return {first, std::min(length_, plane_ - start), layout_.offset(first),
            in_place_ ? rows - 1 - index / plane_ % rows : 0};
  }

  int64_t pitch() const { return layout_.strides[1] * kSize; }

  HWY_INLINE Run read(const Cell& cell, std::byte* buffer) const {
    const std::byte* from = data_ + cell.offset * kSize;
    const int64_t step = layout_.strides[0];
    if (in_place_) return row_as_run<U>(from, step, cell.count, ahead_, buffer);
    if (row_ > 1) {
      for (int64_t row = 0, done = 0; done < cell.count; ++row, done += row_) {
        copy_row<U>(from + offsets_[row] * kSize, step, row_, buffer + done * kSize);
      }
    } else if (piece_count_ > 0 && cell.offset >= lowest_cell_ && cell.offset <= highest_cell_) {
      for (int i = 0, count = piece_count_; i < count; ++i) pieces_[i].copy(from, buffer);
    } else {
      for (int64_t i = 0; i < cell.count; ++i) {
        std::memcpy(buffer + i * kSize, from + offsets_[i] * kSize, kSize);
      }
    }
    return {buffer, cell.count};
  }

 private:
  static constexpr int64_t kSize = sizeof(U), kMost = kCellBytes / std::max<int64_t>(kSize, 2);
  // Every instruction set can shuffle words across a vector, but bytes only within 16.
  using Lanes = std::conditional_t<kSize >= 4, hn::ScalableTag<uint32_t>, hn::Full128<uint8_t>>;
  using Lane = hn::TFromD<Lanes>;
  static constexpr int64_t kLanesEach = kSize / sizeof(Lane);
  static constexpr int64_t kWindow = hn::MaxLanes(Lanes{}) / kLanesEach;
  static constexpr int kMostPieces = std::min<int64_t>(kMost, 3 * kMost / kWindow);

  // Consecutive elements of a cell that one load and one shuffle give.
  struct Piece {
    int64_t from, to;  // in bytes
    Lane order[kWindow * kLanesEach];

    HWY_INLINE void copy(const std::byte* cell, std::byte* buffer) const {
      const Lanes d;
      const hn::Repartition<uint8_t, Lanes> bytes;
      auto v = hn::BitCast(d, hn::LoadU(bytes, reinterpret_cast<const uint8_t*>(cell + from)));
      if constexpr (kSize >= 4) {
        v = hn::TableLookupLanes(v, hn::SetTableIndices(d, order));
      } else {
        v = hn::TableLookupBytes(v, hn::LoadU(d, order));
      }
      hn::StoreU(hn::BitCast(bytes, v), bytes, reinterpret_cast<uint8_t*>(buffer + to));
    }
  };

  // Finds none if the elements lie too far apart.
  void find_pieces() {
    int64_t lowest = 0, highest = 0;
    int count = 0;
    for (int64_t begin = 0, end = 0; begin < length_; begin = end) {
      if (count == kMostPieces) return;
      int64_t low = offsets_[begin], high = low;
      for (; end < std::min(length_, begin + kWindow); ++end) {
        if (std::max(high, offsets_[end]) - std::min(low, offsets_[end]) >= kWindow) break;
        low = std::min(low, offsets_[end]);
        high = std::max(high, offsets_[end]);
      }
      Piece& piece = pieces_[count++] = {low * kSize, begin * kSize, {}};
      for (int64_t i = 0; i < (end - begin) * kLanesEach; ++i) {
        const int64_t element = offsets_[begin + i / kLanesEach] - low;
        piece.order[i] = static_cast<Lane>(element * kLanesEach + i % kLanesEach);
      }
      lowest = std::min(lowest, low);
      highest = std::max(highest, low + kWindow - 1);
    }
    // A piece loads more than it needs, so a cell near either end of the input goes without.
    lowest_cell_ = layout_.lowest() - lowest;
    highest_cell_ = layout_.lowest() + layout_.span() - highest;
    piece_count_ = count;
  }

  const std::byte* data_;
  Layout layout_;
  int64_t plane_, length_;  // elements in the whole of the axis that cells cut, and in a cell
  bool in_place_;           // a cell is a long row that needs no copy
  int64_t ahead_ = kAheadBytes / kSize;
  int64_t row_ = 1;  // elements that each of `offsets_` stands for
  int64_t lowest_cell_ = 0, highest_cell_ = 0;
  int piece_count_ = 0;
  int64_t offsets_[kMost];
  Piece pieces_[kMostPieces];
};

// One thread's view of an input.
template <class U>
class Stage {
 public:
  explicit Stage(const Cells<U>& cells) : cells_(cells) {}

  // The elements from `index` to its cell's end. They last until the next call.
  HWY_INLINE Run at(int64_t index) {
    if (index < cell_.first || index >= cell_.first + cell_.count) {
      const int64_t held = cell_.offset;
      cell_ = cells_.around(index, cell_);
      // Along a stretched axis, one cell is the same as the one before.
      if (cell_.offset != held || cell_.count > run_.count) run_ = cells_.read(cell_, buffer_);
    }
    const int64_t skipped = index - cell_.first;
    return {run_.data + (run_.repeats ? 0 : skipped * sizeof(U)),
            cell_.count - skipped,
            run_.repeats,
            run_.ahead,
            skipped == 0 ? cell_.rows_after + 1 : 1,
            cells_.pitch()};
  }

 private:
  const Cells<U>& cells_;
  typename Cells<U>::Cell cell_{};
  Run run_{};
  alignas(kLineBytes) std::byte buffer_[kCellBytes + kLineBytes];
};

// Transposes a square of 16 bytes a side. Steps are in bytes.
template <class U>
HWY_INLINE void transpose_square(const std::byte* from, int64_t from_step, std::byte* to,
                                 int64_t to_step) {
  constexpr int kSide = 16 / sizeof(U);
  const hn::Full128<U> d;
  const hn::Full128<uint8_t> bytes;
  hn::Vec<decltype(d)> rows[kSide], zipped[kSide];
  for (int i = 0; i < kSide; ++i) {
    rows[i] =
        hn::BitCast(d, hn::LoadU(bytes, reinterpret_cast<const uint8_t*>(from + i * from_step)));
  }
  HWY_UNROLL(4)
  for (int round = 1; round < kSide; round *= 2) {
    for (int i = 0; i < kSide / 2; ++i) {
      zipped[2 * i] = hn::InterleaveLower(d, rows[i], rows[i + kSide / 2]);
      zipped[2 * i + 1] = hn::InterleaveUpper(d, rows[i], rows[i + kSide / 2]);
    }
    for (int i = 0; i < kSide; ++i) rows[i] = zipped[i];
  }
  for (int i = 0; i < kSide; ++i) {
    hn::StoreU(hn::BitCast(bytes, rows[i]), bytes, reinterpret_cast<uint8_t*>(to + i * to_step));
  }
}

// Makes dense rows of a tile whose columns are dense.
template <class U>
void transpose(const std::byte* from, int64_t column_stride, int64_t rows, int64_t columns,
               std::byte* to, int64_t row_bytes) {
  constexpr int64_t kSize = sizeof(U), kSide = 16 / kSize;
  if (rows < kSide || columns < kSide) {
    for (int64_t row = 0; row < rows; ++row) {
      copy_row<U>(from + row * kSize, column_stride, columns, to + row * row_bytes);
    }
    return;
  }
  // The last squares overlap those before.
  for (int64_t j = 0; j < columns; j += kSide) {
    for (int64_t i = 0; i < rows; i += kSide) {
      const int64_t row = std::min(i, rows - kSide), column = std::min(j, columns - kSide);
      transpose_square<U>(from + (column * column_stride + row) * kSize, column_stride * kSize,
                          to + row * row_bytes + column * kSize, row_bytes);
    }
  }
}

}  // namespace
}  // namespace opweld::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#endif
