#include <opweld/ops/pooling/cpu_shuffles.h>

#include <iterator>

namespace opweld::pool {

Shuffles::Shuffles(const Geometry& g, int64_t lanes, int64_t first) : next_window_(first) {
  const Windows& across = g.across;
  // Neighbouring chunks both read the columns where they meet. With room for two windows, that
  // wastes at most half.
  const int64_t room = ceil_div(2 * across.widest() * g.inner, lanes) * lanes / g.inner;
  while (next_window_ < across.out && next_chunk_ != std::end(chunks_) &&
         std::end(steps_) - next_step_ >= lanes * across.most_taps()) {
    const int64_t limit = std::max<int64_t>(across.start(next_window_), 0) + room;
    const int64_t most = std::min(lanes / g.inner, across.out - next_window_);
    int64_t windows = 1;
    while (windows < most && std::min(across.end(next_window_ + windows), across.in) <= limit) {
      ++windows;
    }
    add_chunk(g, lanes, windows);
  }
}

void Shuffles::add_chunk(const Geometry& g, int64_t lanes, int64_t windows) {
  const Windows& across = g.across;
  Chunk& chunk = *next_chunk_++;
  chunk = {next_window_ * g.inner, windows * g.inner, 1, 0, next_source_, {}, next_step_, {}};
  std::ranges::fill(chunk.divisors, 1.0F);

  // Each lane's next tap, and the end of its taps.
  int64_t taps[kMostLanes];
  int64_t ends[kMostLanes];
  const int64_t tap_step = across.dilation * g.inner;
  for (int64_t window = 0, lane = 0; window < windows; ++window) {
    const Span<int64_t> span = across[next_window_ + window];
    for (int64_t channel = 0; channel < g.inner; ++channel, ++lane) {
      taps[lane] = span.first * g.inner + channel;
      ends[lane] = taps[lane] + span.taps * tap_step;
      chunk.divisors[lane] = static_cast<float>(span.divisor);
    }
  }
  const auto leftmost_tap = [&] {
    int64_t least = INT64_MAX;
    for (int64_t lane = 0; lane < chunk.size; ++lane) {
      if (taps[lane] < ends[lane]) least = std::min(least, taps[lane]);
    }
    return least;
  };
  for (int64_t offset = leftmost_tap(); offset != INT64_MAX; offset = leftmost_tap()) {
    Source& source = *next_source_++ = {offset, 0};
    for (; leftmost_tap() < offset + lanes; ++source.steps) {
      Step& step = *next_step_++;
      std::ranges::fill(step.lanes, -1);
      for (int64_t lane = 0; lane < chunk.size; ++lane) {
        if (taps[lane] >= std::min(ends[lane], offset + lanes)) continue;
        step.lanes[lane] = static_cast<int8_t>(taps[lane] - offset);
        taps[lane] += tap_step;
      }
    }
  }
  chunk.sources_end = next_source_;

  if (!across.adaptive() && across.start(next_window_) >= 0 &&
      across.end(next_window_) <= across.in) {
    const int64_t inside = (across.in - across.end(next_window_)) / across.stride + 1;
    chunk.repeats = std::max<int64_t>(std::min(inside, across.out - next_window_) / windows, 1);
    chunk.advance = windows * across.stride * g.inner;
  }
  next_window_ += windows * chunk.repeats;
  vectors_ += chunk.repeats;
}

}  // namespace opweld::pool
