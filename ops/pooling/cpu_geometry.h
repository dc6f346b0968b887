// A pooling problem as the CPU kernels see it, in either layout. It is worked out once for a call.
#pragma once

#include <algorithm>
#include <opweld/ops/pooling/problem.hpp>

namespace opweld::pool {

// A float holds the sum of this many bytes, and their mean well enough to round it right.
inline constexpr double kMostBytes = 1 << 15;
// This many windows and bands are kept at hand, since finding one takes divisions.
inline constexpr int64_t kKept = 128;

class Windows : public Axis<int64_t> {
 public:
  explicit Windows(const Axis<int64_t>& axis);

  Span<int64_t> operator[](int64_t o) const {
    if (o < kKept) return kept_[o];
    const int64_t first = o * stride - before;
    if (!adaptive() && first >= 0 && first + reach() <= in) return {first, kernel, kernel};
    return find(o);
  }
  // The most taps that a window can have in the input.
  int64_t most_taps() const {
    return adaptive() ? ceil_div(in, out) + (in % out != 0 ? 1 : 0) : std::min(kernel, in);
  }
  // The most columns of the input that a window can span.
  int64_t widest() const { return std::min((most_taps() - 1) * dilation + 1, in); }

 private:
  Span<int64_t> find(int64_t o) const;

  Span<int64_t> kept_[kKept];
};

// The rows of x that make one row of y: `layers` sets of `rows`, the first of them at `offset`.
struct Band {
  int64_t offset, layers, rows;  // both counts are 0 if either is
  int64_t extent;                // from the first element to past the last
  int64_t overhang;              // the elements in its rows of padding below the image
  double divisor;
};

// x as `images` blocks of [depth, height, width, inner], and y likewise. Channels first, each plane
// is an image and `inner` is 1. If nothing is pooled along the depth, each layer is an image.
class Geometry {
 public:
  template <class T, Mode kMode>
  explicit Geometry(const Problem<T, kMode>& p)
      : Geometry(p.channels_first ? p.planes() : p.batch, p.channels_first ? 1 : p.channels, p.axes,
                 p.is_global()) {}

  // Of a row of y, counted through the depth of one image.
  Band band(int64_t row) const { return row < kKept ? bands_[row] : find_band(row); }

  int64_t images, inner;
  bool is_global;  // then a whole image is one row
  Axis<int64_t> depth, down;
  Windows across;
  int64_t row_in = across.in * inner, row_out = across.out * inner;
  int64_t rows = depth.out * down.out;
  int64_t image_in = depth.in * down.in * row_in, image_out = rows * row_out;
  // Between taps. An axis with room for one tap may have a dilation that would overflow here.
  int64_t row_step = std::min(down.dilation, down.in) * row_in;
  int64_t layer_step = std::min(depth.dilation, depth.in) * down.in * row_in;

 private:
  Geometry(int64_t image_count, int64_t channels, const Axis<int64_t>* axes, bool global);
  Band find_band(int64_t row) const;

  Band bands_[kKept];
};

}  // namespace opweld::pool
