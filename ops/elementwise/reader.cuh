// Reads the chunks of an input that belong to a thread's steps. Indices and offsets fit in 31 bits.
#pragma once

#include <opweld/op.hpp>
#include <opweld/ops/divisor.cuh>
#include <opweld/ops/elementwise/packed.cuh>

namespace opweld::elementwise {

using cuda::Divisor;

// Layout::offset, as a sum with no remainders: each axis adds a jump whenever those inside it wrap.
class Locator {
 public:
  explicit Locator(const Layout& unmerged) {
    const Layout layout = unmerged.merged();
    step_ = static_cast<uint32_t>(layout.strides[0]);
    for (int axis = 1; axis < layout.rank; ++axis) {
      const int64_t wrapped = layout.extents[axis - 1] * layout.strides[axis - 1];
      terms_[count_++] = {Divisor(layout.inner(axis)),
                          static_cast<uint32_t>(layout.strides[axis] - wrapped)};
    }
  }

  // The offsets of consecutive indices.
  template <int kCount>
  __device__ void locate(uint32_t first, int32_t (&offsets)[kCount]) const {
#pragma unroll
    for (uint32_t i = 0; i < kCount; ++i) offsets[i] = (first + i) * step_;
#pragma unroll 1
    for (int axis = 0; axis < count_; ++axis) {
      const Term term = terms_[axis];
#pragma unroll
      for (uint32_t i = 0; i < kCount; ++i)
        offsets[i] += term.inner.quotient(first + i) * term.jump;
    }
  }

  __device__ int32_t offset(uint32_t index) const {
    int32_t offsets[1];
    locate(index, offsets);
    return offsets[0];
  }

 private:
  struct alignas(16) Term {
    Divisor inner;
    uint32_t jump;
  };

  Term terms_[OPWELD_MAX_RANK - 1]{};
  int count_ = 0;
  uint32_t step_;
};

// `count` times `bytes` further on in global memory. Only this spelling gives one instruction: the
// compiler splits mad.wide into three.
template <class U>
__device__ U* advanced(U* pointer, int32_t count, int32_t bytes) {
  asm("{.reg .b32 low, high; mov.b64 {low, high}, %0; mad.lo.cc.u32 low, %1, %2, low;"
      "madc.hi.s32 high, %1, %2, high; mov.b64 %0, {low, high};}"
      : "+l"(pointer)
      : "r"(count), "r"(bytes));
  __builtin_assume(__isGlobal(pointer));
  return pointer;
}

// What is left of a thread's work.
struct Steps {
  uint32_t first;  // the index of its first element
  int count;
  int elements;  // in each chunk: fewer than a chunk holds only at the result's end
};

// No step at all, and no instruction.
struct First {};
template <class U>
__device__ U* advanced(U* pointer, int32_t /*count*/, First /*bytes*/) {
  return pointer;
}

// Calls `body` with each step of a batch, and with kSize times the step that is really taken. The
// last is repeated to fill its vector: that needs no branch, and other numbers might take a slow
// path through the arithmetic.
template <int kInVector, int kSize, class Body>
__device__ void each_step(int count, bool only_first, const Body& body) {
  body(0, First{});
  if (only_first) return;
#pragma unroll
  for (int step = 1; step < kVectors * kInVector; ++step) {
    int taken = step * kSize;
    if (step % kInVector != 0) {
      // Written out, since the compiler would compare, select, and keep all of them in registers.
      asm volatile("min.s32 %0, %0, %1;" : "+r"(taken) : "r"((count - 1) * kSize));
    } else if (step >= count) {
      return;
    }
    body(step, taken);
  }
}

// An input, as a kernel is given it.
template <class T>
struct Source {
  Source(const Operand<T>& input, const Walk& walk)
      : locator(input.layout),
        data(reinterpret_cast<const Bits<T>*>(input.data)),
        access(access_of(input)),
        distance(static_cast<int32_t>(walk.positions * input.layout.strides[walk.axis])),
        prefetches(streams(input.layout)),
        lowest(static_cast<int32_t>(input.layout.lowest())),
        highest(static_cast<int32_t>(lowest + input.layout.span())) {
    if (prefetches || input.layout.span() > 4 * input.layout.distinct(input.layout.rank))
      highest = lowest - kLine;
  }

  // Brings the line of one step into L2.
  __device__ void prefetch(int32_t offset, int step) const {
    if (prefetches && (step == 0 || distance != 0))
      ptx::prefetch_to_l2(data + (offset + step * distance));
  }

  // The same for a line of an input that does not stream.
  __device__ void prefetch_line(int line) const {
    const int32_t offset = lowest + line * kLine;
    if (offset < highest + kLine) ptx::prefetch_to_l2(data + ::min(offset, highest));
  }

  static constexpr int kLine = kLineBytes / sizeof(T);

  Locator locator;
  const Bits<T>* data;
  Access access;
  int32_t distance;  // of one step
  bool prefetches;
  int32_t lowest, highest;   // offsets
  int32_t size = sizeof(T);  // unknown to the compiler, so an address is one multiply-add
};

// One thread's place in an input. If `kMayStay`, a chunk that all steps share is read only once.
template <class T, bool kMayStay>
class Reader {
  using Shape = Chunk<T>;
  using U = Bits<T>;
  static constexpr int kCount = Shape::kCount;

 public:
  __device__ Reader(const Source<T>& source, Steps steps)
      : source_(source), access_(steps.elements < kCount ? Access::Gather : source.access) {
    if (access_ < Access::Pair) {
      from_ = address(source.data, source.locator.offset(steps.first));
      return;
    }
    int32_t offsets[kCount];
    source.locator.locate(steps.first, offsets);
    from_ = address(source.data, offsets[0]);
#pragma unroll
    for (int i = 1; i < kCount; ++i) others_[i - 1] = offsets[i] - offsets[0];
    if (steps.elements < kCount) {
#pragma unroll
      for (int i = 1; i < kCount; ++i) others_[i - 1] = i < steps.elements ? others_[i - 1] : 0;
    }
    if (sizeof(U) > 2 || access_ != Access::Pair) return;
    uint32_t orders[Shape::kWords]{};
#pragma unroll
    for (int byte = 0; byte < Shape::kBytes; ++byte) {
      const bool second = offsets[byte / kSize] != offsets[0];
      orders[byte / 4] |= (byte % kSize + (second ? 4 : 0)) << byte % 4 * 4;
    }
    constexpr int kKept = std::min<int>(Shape::kWords, kCount - 2);
    for (int i = 0; i < kKept; ++i) others_[i] = orders[i];
  }

  // Starts one load for each chunk, and waits for none. If it takes only the first element, the
  // warp's loads still bring nearly all the others into L1.
  __device__ void start(int count, Batch& words) const {
    if (access_ == Access::Wide) {
      each(count, words, [&](uint32_t* chunk, auto step) {
        using Wide = Words<Shape::kWords>;
        const Wide wide = *reinterpret_cast<const Wide*>(at(from_, step));
        for (int i = 0; i < Shape::kWords; ++i) chunk[i] = wide.at[i];
      });
    } else {
      each(count, words, [&](uint32_t* chunk, auto step) { insert(chunk, 0, *at(from_, step)); });
    }
  }

  __device__ void finish(int count, Batch& words) const {
    if (access_ == Access::Splat) {
      each(count, words, [&](uint32_t* chunk, auto /*step*/) {
        if (sizeof(U) < 4) chunk[0] *= sizeof(U) == 1 ? kEachByte : 0x00010001;
        for (int i = kWordsEach; i < Shape::kWords; ++i) chunk[i] = chunk[i - kWordsEach];
      });
    } else if (kCount > 2 && access_ == Access::Pair) {
      const U* last = address(from_, others_[kCount - 2]);
      each(count, words, [&](uint32_t* chunk, auto step) {
        const uint32_t first = chunk[0], second = *at(last, step);
        if constexpr (sizeof(U) <= 2) {
          for (int i = 0; i < Shape::kWords; ++i) chunk[i] = permute(first, second, others_[i]);
        } else {
          for (int i = 1; i < kCount - 1; ++i) chunk[i] = others_[i - 1] == 0 ? first : second;
          chunk[kCount - 1] = second;
        }
      });
    } else if (access_ == Access::Gather) {
      const U* others[kCount - 1];
      for (int i = 0; i < kCount - 1; ++i) others[i] = address(from_, others_[i]);
      each(count, words, [&](uint32_t* chunk, auto step) {
#pragma unroll
        for (int i = 1; i < kCount; ++i) insert(chunk, i, *at(others[i - 1], step));
      });
    }
    if (!stays()) return;
#pragma unroll
    for (int i = Shape::kWords; i < 4 * kVectors; ++i) {
      // Written out, since the compiler would make every thread select.
      asm volatile("mov.b32 %0, %1;" : "=r"(words[i]) : "r"(words[i % Shape::kWords]));
    }
  }

  __device__ void next_batch() { from_ = at(from_, Shape::kInBatch * kSize); }

 private:
  static constexpr int kSize = sizeof(U), kWordsEach = ceil_div(sizeof(U), 4);

  __device__ bool stays() const { return kMayStay && source_.distance == 0; }

  __device__ const U* address(const U* from, int32_t offset) const {
    return advanced(from, offset, source_.size);
  }

  // A step is given times the size of an element.
  template <class Step>
  __device__ const U* at(const U* from, Step step) const {
    return advanced(from, source_.distance, step);
  }

  template <class Body>
  __device__ void each(int count, Batch& words, const Body& body) const {
    each_step<Shape::kInVector, kSize>(
        count, stays(), [&](int step, auto bytes) { body(words + step * Shape::kWords, bytes); });
  }

  const Source<T>& source_;
  Access access_;
  const U* from_;
  // Offsets from the first element. A pair of narrow elements needs only the last, and keeps the
  // order of its bytes in the others.
  int32_t others_[kCount - 1];
};

}  // namespace opweld::elementwise
