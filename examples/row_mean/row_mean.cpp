#include "row_mean.hpp"

// The engine's threads share the rows. Sixteen sums let the compiler use vectors.
template <class T>
void threaded(const RowMean<T>& op, opweld::Cpu cpu) {
  constexpr int kSums = 16;
  cpu.parallel_for(op.rows, 16384 / (op.n + 1), [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      const T* x = op.x.data() + row * op.n;
      float sums[kSums] = {};
      int64_t i = 0;
      for (; i + kSums <= op.n; i += kSums) {
        for (int lane = 0; lane < kSums; ++lane) sums[lane] += x[i + lane];
      }
      float sum = 0;
      for (; i < op.n; ++i) sum += x[i];
      for (const float part : sums) sum += part;
      op.y[row] = sum / op.n * op.scale;
    }
  });
}

OPWELD_KERNEL(RowMean, opweld::Cpu, threaded);
