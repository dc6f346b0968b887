// Fetching x before it is needed. The processor's own prefetching loses track of the rows of a
// band, and rests while they are reduced.
#pragma once

#include <opweld/ops/pooling/cpu_geometry.h>

namespace opweld::pool {

inline constexpr int64_t kLeastDistance = 2048;  // in bytes, to cover memory's latency

// Starts to load these bytes, and those of further images that are `pitch` bytes apart.
template <int kCount = 1>
[[gnu::always_inline]] inline void fetch(uintptr_t first, int64_t bytes, int64_t pitch = 0) {
  constexpr int64_t kLine = 64;
  for (int64_t at = 0; at < bytes; at += kLine) {
#pragma GCC unroll 4
    for (int i = 0; i < kCount; ++i) {
      // NOLINTNEXTLINE(performance-no-int-to-ptr): it may lie past x, where no pointer can.
      __builtin_prefetch(reinterpret_cast<const void*>(first + at + i * pitch));
    }
  }
}

// Fetches x in order, a band ahead of the work and at its pace.
class Lookahead {
 public:
  Lookahead() = default;
  // A row of y takes this many steps. With none, nothing is fetched.
  Lookahead(const Geometry& g, int64_t element_bytes, int64_t steps)
      : row_bytes_(g.image_in * element_bytes / g.rows) {
    // A band of one row is read in order.
    const int64_t band = g.band(0).extent == g.row_in ? 0 : g.band(0).extent * element_bytes;
    // What is fetched must stay in the cache until it is read.
    if (steps == 0 || std::max(band, row_bytes_ / steps) > kMostDistance) return;
    step_bytes_ = ceil_div(row_bytes_, steps);
    distance_ = band + kLeastDistance;
  }

  void start_row(const void* image, int64_t row) {
    next_ = reinterpret_cast<uintptr_t>(image) + row * row_bytes_ + distance_;
  }

  // These two serve kCount images that are `pitch` bytes apart.
  template <int kCount = 1>
  void catch_up(int64_t pitch = 0) const {
    fetch<kCount>(next_ - distance_, distance_, pitch);
  }
  template <int kCount = 1>
  [[gnu::always_inline]] void step(int64_t pitch = 0) {
    fetch<kCount>(next_, step_bytes_, pitch);
    next_ += step_bytes_;
  }

 private:
  static constexpr int64_t kMostDistance = 384 << 10;

  int64_t row_bytes_ = 0, step_bytes_ = 0, distance_ = 0;
  uintptr_t next_ = 0;
};

// Fetches ahead in each row of a band, and from its end on in the next band. It leaves out the rows
// that the band before has read.
class Lead {
 public:
  Lead(const Geometry& g, int64_t element_bytes) {
    const Axis<int64_t>& down = g.down;
    const int64_t stride =
        down.adaptive() ? ceil_div(down.in, down.out) : std::min(down.stride, down.in);
    rows_ = down.adaptive() || down.dilation > 1 || down.out == 1 ? down.in : stride;
    // One row alone must be further ahead, to keep as much on its way.
    const int64_t lead = (rows_ == 1 ? 8192 : 4096) / element_bytes;
    skip_ = ((down.out == 1 ? down.in : stride) - 1) * g.row_in * element_bytes;
    bytes_ = lead * element_bytes + lead / g.row_in * skip_;
    turn_ = g.row_in - lead % g.row_in;
  }

  int64_t rows() const { return rows_; }
  // From this element of a row.
  int64_t bytes(int64_t at) const { return at < turn_ ? bytes_ : bytes_ + skip_; }

 private:
  int64_t rows_, bytes_, skip_;
  int64_t turn_;  // the first element whose lead passes the end of one more row
};

}  // namespace opweld::pool
