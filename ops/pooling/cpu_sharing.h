// How the threads share a problem. Pass `work` through std::cref, so that nothing is allocated.
#pragma once

#include <opweld/ops/pooling/cpu_geometry.h>

#include <functional>

namespace opweld::pool {

inline constexpr int64_t kGrain = 16384;  // elements
inline constexpr int kTogether = 4;

// Rows of y, counted through all images. Unless `apart` is 0, also the same rows of the images that
// are multiples of it further on, kTogether in all. No vector from their bands reaches past x.
struct Rows {
  int64_t begin, end, apart;
};
void share_rows(const Geometry& g, int64_t lanes, const Cpu& cpu,
                const std::function<void(const Rows&)>& work);

// Windows `first` to `last` of one row of y, in some of the channels.
struct Piece {
  Band band;
  int64_t x, y;  // where the band and the row have the first of these channels
  int64_t first, last, channels;
};
// Channels are cut at multiples of `block`, of which `most` is one.
void share_pieces(const Geometry& g, int64_t block, int64_t most, const Cpu& cpu,
                  const std::function<void(const Piece&)>& work);

// For stride 1: each layer of y is cut into strips of `width` columns, and those into `groups` of
// `height` rows.
class Strips {
 public:
  // In floats: a row of a strip, with its padding; the rows reduced at a time; and those kept.
  static constexpr int64_t kMostPitch = 3072, kBatch = 512, kKept = 24576;

  static bool fit(const Geometry& g);
  explicit Strips(const Geometry& g);

  // Calls work(strip, begin, end) for groups that are counted through all layers and images.
  void share(const Cpu& cpu, const std::function<void(int64_t, int64_t, int64_t)>& work) const;

  int64_t height, groups, width;
  int64_t rows_needed;  // of x, for a group
  int64_t run = 1;      // neighbouring taps that are totalled first

 private:
  const Geometry& g_;
};

}  // namespace opweld::pool
