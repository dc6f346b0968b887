// Combines two staged inputs, and brings the results to memory in the way that suits their size.
#if defined(OPWELD_ELEMENTWISE_WRITER_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef OPWELD_ELEMENTWISE_WRITER_INL_H
#undef OPWELD_ELEMENTWISE_WRITER_INL_H
#else
#define OPWELD_ELEMENTWISE_WRITER_INL_H
#endif

#include <hwy/cache_control.h>
#include <opweld/ops/elementwise/stage-inl.h>

#ifdef OPWELD_SIMD
HWY_BEFORE_NAMESPACE();
namespace opweld::HWY_NAMESPACE {
namespace {

using elementwise::Problem;

enum class Way {
  Direct,
  Prefetched,  // its lines are probably not in the cache
  Buffered,    // it replaces an input, which overlapping groups would read again
  Streamed,    // round the caches, so that its lines need not be read first
};

template <class U>
Way way_of(const Problem<U>& p, const Cpu& cpu) {
  // The next operator wants the result in the cache, unless this call itself would push most of it
  // out. The system cannot tell a virtual machine its share, so 32 MB for 8 cores is assumed.
  const int64_t cache = ceil_div(cpu.threads(), 8) * (int64_t{32} << 20), bytes = p.bytes();
  const bool aligned = reinterpret_cast<uintptr_t>(p.out) % p.result_bytes() == 0;
  if (bytes > cache * 3 / 2 && aligned) return Way::Streamed;
  if (p.out == p.x.data || p.out == p.y.data) return Way::Buffered;
  return bytes > cache * 3 / 4 ? Way::Prefetched : Way::Direct;
}

// Makes parts of the result, for one thread.
template <class U>
class Writer {
 public:
  Writer(const Problem<U>& p, const Cells<U>& x, const Cells<U>& y, Combine function)
      : x_(x),
        y_(y),
        function_(function),
        out_(static_cast<std::byte*>(p.out)),
        size_(p.result_bytes()) {}

  void write(int64_t begin, int64_t end, Way way) {
    if (way <= Way::Prefetched)
      return make(begin, end, {out_ + begin * size_, way == Way::Direct ? 0 : kAheadBytes / size_});
    // Small pieces keep the loads and the stores under way together.
    constexpr int64_t kPieceBytes = 2048;
    alignas(kLineBytes) std::byte buffer[kPieceBytes];
    for (int64_t count = 0; begin < end; begin += count) {
      std::byte* to = out_ + begin * size_;
      const auto skipped = static_cast<int64_t>(reinterpret_cast<uintptr_t>(to) % kPieceBytes);
      count = std::min(ceil_div(kPieceBytes - skipped, size_), end - begin);
      make(begin, begin + count, {buffer});
      if (way == Way::Buffered || count * size_ < kPieceBytes) {
        std::memcpy(to, buffer, count * size_);
        continue;
      }
      const hn::ScalableTag<uint8_t> d;
      for (size_t i = 0; i < kPieceBytes; i += hn::Lanes(d)) {
        hn::Stream(hn::Load(d, reinterpret_cast<uint8_t*>(buffer + i)), d,
                   reinterpret_cast<uint8_t*>(to + i));
      }
    }
  }

 private:
  HWY_NOINLINE void make(int64_t begin, int64_t end, Results to) {
    while (begin < end) {
      Run a = x_.at(begin), b = y_.at(begin);
      const int64_t count = std::min({a.count, b.count, end - begin});
      int64_t rows = 1;
      if ((a.count == count && a.rows > 1) || (b.count == count && b.rows > 1))
        rows = std::min({cut(a, count), cut(b, count), (end - begin) / count});
      function_(a, b, to, count, rows);
      begin += rows * count;
      to.data += rows * count * size_;
    }
  }

  // Makes rows of `count` elements of a run, and returns how many.
  static int64_t cut(Run& run, int64_t count) {
    if (run.count == count) return run.rows;
    run.pitch = run.repeats ? 0 : count * int64_t{sizeof(U)};
    return run.count / count;
  }

  Stage<U> x_, y_;
  Combine function_;
  std::byte* out_;
  int64_t size_;  // of a result
};

}  // namespace
}  // namespace opweld::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#endif
