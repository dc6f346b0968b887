// Asks for data ahead of its use, a little in each turn of an inner loop. The processor's own
// prefetcher stops at each page, and idles while data is being reused.
#pragma once

#include <algorithm>
#include <cstdint>
#include <opweld/types.hpp>

namespace opweld::fc::cpu {

inline constexpr int64_t kLineBytes = 64;

// Goes along four runs at a time. One at a time, or in bursts, memory is a fifth slower.
class Prefetcher {
 public:
  Prefetcher() = default;

  // Covers `runs` runs of `length` elements that are `stride` apart, in about `turns` turns.
  // They start `lead` bytes after `first`.
  template <class T>
  Prefetcher(const T* first, int64_t runs, int64_t length, int64_t stride, int64_t turns,
             int64_t lead = 0)
      : at_(reinterpret_cast<uintptr_t>(first) + lead),
        bytes_(length * sizeof(T)),
        stride_(stride * sizeof(T)),
        groups_(ceil_div(runs, kStreams)) {
    // A run that starts within a line may end in one more. With no turn to spare, its first line
    // is left out, since what lies before the run has mostly been read.
    if ((at_ | stride_) % kLineBytes != 0) {
      const bool has_time =
          groups_ * (length * int64_t{sizeof(T)} + kLineBytes) <= turns * kLineBytes;
      (has_time ? bytes_ : at_) += kLineBytes - 1;
    }
    end_ = at_ + bytes_;
    pace_ = std::clamp<int64_t>(ceil_div(groups_ * bytes_, turns), kLeastPace, kLineBytes);
  }

  bool is_done() const { return groups_ == 0; }

  [[gnu::always_inline]] void turn() {
    for (int i = 0; i < kStreams; ++i) {
      // NOLINTNEXTLINE(performance-no-int-to-ptr)
      __builtin_prefetch(reinterpret_cast<const void*>(at_ + i * stride_));
    }
    at_ += pace_;
    if (at_ >= end_) [[unlikely]] {
      end_ += kStreams * stride_;
      at_ = end_ - bytes_;
      --groups_;
    }
  }

 private:
  static constexpr int kStreams = 4;
  static constexpr int64_t kLeastPace = 8;  // bytes; once done, it costs nothing

  // Integers, since they may point past the weights.
  uintptr_t at_ = 0, end_ = 0, bytes_ = 0, stride_ = 0, pace_ = 0;
  int64_t groups_ = 0;
};

}  // namespace opweld::fc::cpu
