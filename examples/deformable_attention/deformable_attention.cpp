#include "deformable_attention.hpp"

// The sums of kWidth channels stay in vector registers while the taps go by.
template <int kWidth, class T>
void sum_channels(const DeformableAttention<T>& op, int64_t item, int64_t first) {
  float sums[kWidth] = {};
  op.for_each_tap(item, [&](const T* channels, float weight) {
    for (int c = 0; c < kWidth; ++c) sums[c] += weight * channels[first + c];
  });
  std::copy_n(sums, kWidth, &op.output[item * op.d + first]);
}

template <class T>
void threaded(const DeformableAttention<T>& op, opweld::Cpu cpu) {
  cpu.parallel_for(op.items, 32, [&](int64_t begin, int64_t end) {
    for (int64_t item = begin; item < end; ++item) {
      int64_t c = 0;
      for (; c + 32 <= op.d; c += 32) sum_channels<32>(op, item, c);
      for (; c + 8 <= op.d; c += 8) sum_channels<8>(op, item, c);
      for (; c < op.d; ++c) sum_channels<1>(op, item, c);
    }
  });
}

OPWELD_KERNEL(DeformableAttention, opweld::Cpu, threaded);
