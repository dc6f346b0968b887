// Reading x in packets, from any address.
#pragma once

#include <opweld/ops/pooling/geometry.cuh>

namespace opweld::pool::on_cuda {

// Which blocks ask the L2 cache for their share of x as they start. Those of the first wave do so
// while the kernel before is still running.
enum class Prefetch { FirstWave, Throughout };

template <class T>
class Input {
 public:
  const T* const x;

  // The grid has this many blocks, which go through x roughly in order.
  template <Mode kMode>
  Input(const Geometry<T, kMode>& g, int64_t blocks, Prefetch prefetch)
      : x(g.x),
        end_(g.x + g.size()),
        first_(reinterpret_cast<const char*>(x) + -uintptr_t(x) % 16),
        bytes_(std::max<int64_t>(reinterpret_cast<const char*>(end_) - first_, 0) / 16 * 16) {
    // Enough to cover the gap between two kernels. More only delays the one before.
    constexpr int64_t kLead = 3 << 20;
    if (g.skips_input()) return;
    const int64_t share = round_up(ceil_div(g.size() * int64_t{sizeof(T)}, blocks), 128);
    if (share > 32 << 10) {
      askers_ = std::min(blocks, 2 * kMultiprocessors);
      share_ = std::min(share, round_up(kLead / askers_, 128));
    } else {
      const bool all = prefetch == Prefetch::Throughout && bytes_ > 2 * kLead;
      askers_ = all ? blocks : ceil_div(kLead, share);
      share_ = share;
    }
  }

  // Every thread calls this, or its two steps, before it touches x or y.
  __device__ void wait() const {
    prefetch();
    wait_for_earlier_kernel();
  }

  __device__ void prefetch() const {
    if (threadIdx.x == 0) {
      const int block = blockIdx.y * gridDim.x + blockIdx.x;
      const int64_t offset = int64_t{block} * share_;
      if (block < askers_ && offset < bytes_) {
        ptx::prefetch_part(first_ + offset, ::min(int64_t{share_}, bytes_ - offset), 0, 1);
      }
    }
  }

  __device__ static void wait_for_earlier_kernel() {
    ptx::wait_for_earlier_kernel();
    // Any sooner, the kernels after the next would start too, and crowd its blocks onto a few
    // multiprocessors.
    ptx::let_next_kernel_start();
  }

  // Whether x starts or ends inside a packet.
  __device__ bool is_ragged() const {
    return (unsigned(uintptr_t(x)) | unsigned(uintptr_t(end_))) % 16 != 0;
  }

  __device__ bool holds(const T* packet) const {
    return uintptr_t(packet) - uintptr_t(first_) < uint64_t(bytes_);
  }

  // An aligned packet, which may stick out of x.
  __device__ Packet<T> load_near(const T* at) const {
    if (holds(at)) [[likely]] {
      return Packet<T>::load(at);
    }
    Packet<T> packet{};
#pragma unroll 1
    for (const T* item = at; item != at + kLanes<T>; ++item) {
      const auto* bits = reinterpret_cast<const typename Packet<T>::Bits*>(item);
      const uint32_t next = item >= x && item < end_ ? *bits : 0;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        packet.words[i] =
            __funnelshift_rc(packet.words[i], i < 3 ? packet.words[i + 1] : next, 8 * sizeof(T));
      }
    }
    return packet;
  }

 private:
  const T* end_;
  const char* first_;  // the whole packets start here
  int64_t bytes_;
  int share_ = 0, askers_ = 0;
};

template <class T>
__device__ const T* after_bytes(const T* address, int64_t bytes) {
  return reinterpret_cast<const T*>(reinterpret_cast<const char*>(address) + bytes);
}

// How many elements lie between the last boundary of `kBytes` and this one.
template <int kBytes = 16, class T>
__device__ int misalignment(const T* address) {
  return unsigned(uintptr_t(address)) % kBytes / sizeof(T);
}

// The bytes from `shift` on, of which only the last four bits count.
template <class T>
struct Straddling {
  Packet<T> low, high;
  int shift;

  __device__ operator Packet<T>() const {
    uint32_t words[8];
    memcpy(words, low.words, 16);
    memcpy(words + 4, high.words, 16);
#pragma unroll
    for (int i = 0; i < 6; ++i) words[i] = (shift & 8) != 0 ? words[i + 2] : words[i];
#pragma unroll
    for (int i = 0; i < 5; ++i) words[i] = (shift & 4) != 0 ? words[i + 1] : words[i];
    Packet<T> packet;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      packet.words[i] =
          sizeof(T) == 4 ? words[i] : __funnelshift_r(words[i], words[i + 1], 8 * shift);
    }
    return packet;
  }
};

// Packet number `index` of the `count` that cover `length` consecutive elements. `fetch` and
// `store` take the address of element `first()`. Nothing waits for a fetch before it becomes a
// Packet.
template <class T, Grain kGrain>
class Portion {
 public:
  __device__ Portion(int index, int /*count*/, int length)
      : first_(index * kLanes<T>), length_(length) {}

  __device__ int first() const { return first_; }
  // How far after that a lane's element lies, and whether there is one.
  __device__ int offset(int lane) const { return lane; }
  __device__ bool has(int lane) const { return first_ + lane < length_; }

  __device__ auto fetch(const Input<T>& input, const T* at) const {
    if constexpr (kGrain == Grain::Packet) {
      return Packet<T>::load(at);
    } else {
      const int skipped = misalignment(at);
      return Straddling<T>{input.load_near(at - skipped), input.load_near(at - skipped + kLanes<T>),
                           skipped * int{sizeof(T)}};
    }
  }

  __device__ void store(const Packet<T>& packet, T* at) const {
    if constexpr (kGrain == Grain::Packet) return packet.store(at);
#pragma unroll
    for (int i = 0; i < kLanes<T>; ++i) {
      if (has(i)) packet.put(i, at + i);
    }
  }

 private:
  int first_, length_;
};

// Up to kInterleaved packets take turns word by word, so that a warp's accesses are consecutive. A
// word past the end is the packet's first once more.
template <class T>
class Portion<T, Grain::Word> {
 public:
  static constexpr int kPerWord = Packet<T>::kPerWord;

  __device__ Portion(int index, int count, int length) {
    const int group = index & -kInterleaved, turns = ::min(count - group, kInterleaved);
    first_ = (3 * group + index) * kPerWord;
#pragma unroll
    for (int i = 0; i < 4; ++i)
      bytes_[i] = first_ + i * turns * kPerWord < length ? 4 * i * turns : 0;
  }

  __device__ int first() const { return first_; }
  __device__ int offset(int lane) const {
    return bytes_[lane / kPerWord] / int{sizeof(T)} + lane % kPerWord;
  }
  __device__ bool has(int lane) const { return lane < kPerWord || bytes_[lane / kPerWord] != 0; }

  __device__ Packet<T> fetch(const Input<T>& /*input*/, const T* at) const {
    Packet<T> packet;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      packet.words[i] =
          *reinterpret_cast<const uint32_t*>(i == 0 ? at : ptx::advance(at, bytes_[i]));
    }
    return packet;
  }

  __device__ void store(const Packet<T>& packet, T* at) const {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (has(i * kPerWord))
        *reinterpret_cast<uint32_t*>(i == 0 ? at : ptx::advance(at, bytes_[i])) = packet.words[i];
    }
  }

 private:
  int first_, bytes_[4];
};

// Adds `count` packets, the first at `at` and each `step()` bytes after the one before.
template <int kBatch, class T, Mode kMode, Grain kGrain, class Step>
__device__ void add_taps(Totals<T, kMode>& totals, const Input<T>& input,
                         const Portion<T, kGrain>& portion, const T* at, int count, Step step) {
#pragma unroll 1
  for (; count > 0; count -= kBatch) {
    decltype(portion.fetch(input, at)) fetches[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      if (i == 0 || i < count) fetches[i] = portion.fetch(input, at);
      at = ptx::advance(at, step());
    }
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      if (i == 0 || i < count) totals += Packet<T>(fetches[i]);
    }
  }
}

}  // namespace opweld::pool::on_cuda
