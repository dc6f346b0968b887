// Chooses a Walk, by an estimate of its time in cycles. The constants were fitted on an H100.
#pragma once

#include <cmath>
#include <numeric>
#include <opweld/ops/elementwise/walk.hpp>

namespace opweld::elementwise {

template <class T>
class Planner {
 public:
  Planner(const Problem<T>& p, int64_t multiprocessors)
      : p_(p),
        accesses_{access_of(p.x), access_of(p.y)},
        size_(p.size()),
        multiprocessors_(multiprocessors),
        resident_(multiprocessors * kResidentBlocks * kThreads),
        waves_(ceil_div(size_, kCount * kInVector * resident_)) {
    const Layout& layout = p.x.layout;
    for (int axis = std::max(layout.rank - 1, 0); axis >= 0; --axis) {
      if (layout.inner(axis + 1) < std::min(size_, kCount)) break;
      int64_t tried = 0;
      // A row that is longer than it must be starts on a line, or on a sector.
      for (const int64_t bytes : {kLineBytes, kSectorBytes, 1}) {
        const int64_t elements = std::max(bytes / p.result_bytes(), kCount);
        const int64_t unit = std::lcm(layout.inner(axis), elements) / kCount;
        if (unit != tried && (axis > 0 || tried == 0)) try_along(axis, unit);
        tried = unit;
      }
    }
  }

  const Walk& best() const { return best_; }

 private:
  static constexpr int64_t kCount = Chunk<T>::kCount, kInVector = Chunk<T>::kInVector;
  static constexpr int kSectorBytes = 32;

  // A row is a multiple of `unit` chunks.
  void try_along(int axis, int64_t unit) {
    for (int64_t vectors = std::min<int64_t>(waves_, 2);
         vectors <= std::min<int64_t>(waves_ + 1, kVectors); ++vectors)
      consider(walk(axis, unit, vectors));
    // More than a batch is possible only if one input stays.
    if (waves_ < kVectors || (p_.x.layout.strides[axis] != 0 && p_.y.layout.strides[axis] != 0))
      return;
    constexpr int64_t kMostVectors = 32;
    for (int64_t vectors = 2 * kVectors; vectors <= std::min(waves_, kMostVectors); vectors *= 2)
      consider(walk(axis, unit, vectors));
    // Nearly as many threads as fit on the GPU at once, and no more.
    if (waves_ > kMostVectors) return;
    const Walk near = walk(axis, unit, waves_);
    const int64_t groups = resident_ / (size_ / near.slab * (near.columns + 1));
    if (groups > 0)
      consider(walk(axis, unit, ceil_div(near.slab, near.columns * groups * kCount * kInVector)));
  }

  Walk walk(int axis, int64_t unit, int64_t vectors) const {
    const int64_t inner = p_.x.layout.inner(axis), slab = inner * p_.x.layout.extents[axis];
    const int64_t chunks = ceil_div(slab, kCount), most = vectors * kInVector;
    const int64_t wanted = std::min<int64_t>(kThreads, ceil_div(chunks, most));
    const int64_t columns = std::min(chunks, ceil_div(wanted, unit) * unit);
    const int64_t rows = ceil_div(chunks, columns), groups = ceil_div(rows, most);
    // Shared evenly, in whole vectors.
    const int64_t steps = std::min(rows, ceil_div(rows, groups * kInVector) * kInVector);
    const int64_t positions = steps == 1 ? 0 : columns * kCount / inner;
    return {axis, slab, columns, positions, steps, groups, groups * columns + (slab % kCount != 0)};
  }

  void consider(const Walk& walk) {
    constexpr double kLanes = 128, kBytesInCycle = 14, kCyclesOfInstruction = 5.6;
    // Memory is slower when a warp's accesses start within a sector, or are short.
    const int64_t starts =
        (walk.steps > 1 ? walk.columns * kCount : 0) | (walk.slab < size_ ? walk.slab : 0);
    const double ragged = (starts * p_.result_bytes() % kSectorBytes != 0 ? 1 : 0) +
                          (32.0 / static_cast<double>(std::min<int64_t>(walk.columns, 32)) - 1) / 2;
    const double thread = instructions(walk, ragged);
    const int64_t threads = size_ / walk.slab * walk.threads;
    const double rounds = static_cast<double>(threads) / static_cast<double>(resident_);
    const double idle = rounds > 1 ? (std::ceil(rounds) - rounds) / 5 : 0;
    const double issue = thread * (rounds + idle) * kResidentBlocks * kThreads / kLanes;
    const double memory =
        (static_cast<double>(p_.bytes() + reread(walk, p_.x.layout) + reread(walk, p_.y.layout)) +
         0.07 * ragged * static_cast<double>(size_ * p_.result_bytes())) /
        (kBytesInCycle * static_cast<double>(multiprocessors_));
    // Those two nearly hide each other, but nothing hides the last thread.
    const double ratio = std::min(issue, memory) / std::max(issue, memory);
    const double cycles = std::max(issue, memory) * (1 + 0.1 * ratio * ratio * ratio * ratio) +
                          thread * kCyclesOfInstruction;
    if (cycles >= least_) return;
    least_ = cycles;
    best_ = walk;
  }

  // Of one thread.
  double instructions(const Walk& walk, double ragged) const {
    constexpr int64_t kStart = 270, kBatch = 65, kVector = 15, kLoad[] = {3, 3, 9, 15}, kSector = 4;
    const int64_t vectors = ceil_div(walk.steps, kInVector), steps = vectors * kInVector;
    int64_t sum = kStart + kBatch * ceil_div(vectors, kVectors) + kVector * vectors;
    if (is_costly(p_.op))
      sum += steps * kCount * (p_.op == Operation::Pow && sizeof(T) >= 4 ? 27 : 9);
    for (int i = 0; i < 2; ++i) {
      const Layout& layout = i == 0 ? p_.x.layout : p_.y.layout;
      const bool stays = layout.strides[walk.axis] * walk.positions == 0;
      if (!stays) sum += steps * kLoad[static_cast<int>(accesses_[i])];
      // Each element has a sector to itself.
      if (std::abs(layout.strides[0]) * sizeof(T) >= kSectorBytes)
        sum += (stays ? 1 : steps) * kSector * std::min(layout.extents[0], 32 * kCount);
    }
    return static_cast<double>(sum) + 6 * ragged * static_cast<double>(steps);
  }

  // The bytes of an input that come from memory again, because L2 has lost them in between.
  static int64_t reread(const Walk& walk, const Layout& layout) {
    constexpr int64_t kKept = (4 << 20) / sizeof(T);
    const int64_t elements = layout.distinct(layout.rank);
    int64_t times = 1;
    for (int axis = 1; axis < layout.rank && elements > kKept; ++axis) {
      if (layout.strides[axis] == 0 && layout.distinct(axis) > kKept)
        times *= ceil_div(layout.extents[axis], axis == walk.axis ? walk.steps : 1);
    }
    return (times - 1) * elements * int64_t{sizeof(T)};
  }

  const Problem<T>& p_;
  Access accesses_[2];
  int64_t size_, multiprocessors_;
  int64_t resident_,
      waves_;  // threads that fit on the GPU at once, and the vectors each would have
  Walk best_{};
  double least_ = INFINITY;
};

}  // namespace opweld::elementwise
