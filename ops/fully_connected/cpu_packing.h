// The layout of constant weights on the CPU. It is the same for every instruction set, so all the
// kernels share one copy.
//
// The matrix is cut into strips of kStrip columns, each of which is a row-major [K, kStrip]. Where
// the processor multiplies bf16 in pairs, two rows are interleaved: [K / 2, kStrip, 2]. Four
// neighbouring strips make a slab. The first strips of all slabs follow each other, then the
// second, and so on. So a thread reads four long streams, which memory serves best.
#pragma once

#include <algorithm>
#include <opweld/ops/fully_connected/definitions.hpp>
#include <vector>

namespace opweld::fc::cpu {

inline constexpr int64_t kStrip = 16, kSlab = 4 * kStrip;

inline int64_t round_up(int64_t value, int64_t unit) { return ceil_div(value, unit) * unit; }

// AVX512-BF16 has twice the rate of fused multiply-adds on AMD's processors, and less on Intel's.
template <class T>
bool multiplies_pairs() {
#ifdef __x86_64__
  return std::is_same_v<T, bf16> && __builtin_cpu_supports("avx512bf16") && __builtin_cpu_is("amd");
#else
  return false;
#endif
}

// In words of one element, or of a pair.
class PackedLayout {
 public:
  PackedLayout(int64_t words, int64_t n)
      : strip_(words * kStrip),
        gap_(ceil_div(n, kSlab) * strip_),
        size_(std::min(ceil_div(n, kStrip), kSlab / kStrip) * gap_) {}

  int64_t strip_at(int64_t column) const {
    return column / kSlab * strip_ + column % kSlab / kStrip * gap_;
  }
  int64_t gap() const { return gap_; }  // between the strips of a slab
  int64_t size() const { return size_; }

 private:
  int64_t strip_, gap_, size_;
};

// Not where the padding would add more than half.
template <class T>
bool is_packed(const FullyConnected<T>& op) {
  const int64_t per_word = multiplies_pairs<T>() ? 2 : 1;
  const PackedLayout layout(ceil_div(op.k, per_word), op.n);
  return op.k > 0 && op.n > 0 && 2 * per_word * layout.size() <= 3 * op.k * op.n;
}

struct Packer {
  template <class T>
  std::vector<T> operator()(const FullyConnected<T>& op) const {
    if (!is_packed(op)) return {};
    constexpr int64_t kRowsAtOnce = 64;  // so that what is read and written stays in the cache
    const Problem<T> p = op.problem();
    const int64_t odd = multiplies_pairs<T>() ? 1 : 0;
    const PackedLayout layout(ceil_div(p.k, 1 + odd), p.n);
    std::vector<T> packed(static_cast<size_t>(layout.size() << odd));
    for (int64_t first = 0; first < p.k; first += kRowsAtOnce) {
      for (int64_t left = 0; left < p.n; left += kStrip) {
        T* const strip = packed.data() + (layout.strip_at(left) << odd);
        for (int64_t d = first; d < std::min(first + kRowsAtOnce, p.k); ++d) {
          T* const row = strip + (d & ~odd) * kStrip + (d & odd);
          for (int64_t i = 0; i < std::min(kStrip, p.n - left); ++i) {
            row[i << odd] = p.weight_at(d, left + i);
          }
        }
      }
    }
    return packed;
  }
};

}  // namespace opweld::fc::cpu
