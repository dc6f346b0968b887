#include "deformable_attention.hpp"

constexpr int kThreads = 128;
constexpr int kWidestLoad = 16;

template <class T, int kWidth>
struct alignas(sizeof(T) * kWidth) Channels {
  T at[kWidth];
};

// A thread sums kWidth channels of one head of one query. Its neighbours take the head's other
// channels, so that together they read each pixel in one piece.
template <int kWidth, class T>
__global__ void sum_channels(DeformableAttention<T> op) {
  using Piece = Channels<T, kWidth>;
  const int64_t pieces = op.d / kWidth;
  for (int64_t i = opweld::cuda::first_index(); i < op.items * pieces;
       i += opweld::cuda::index_step()) {
    const int64_t piece = i % pieces;
    float sums[kWidth] = {};
    op.for_each_tap(i / pieces, [&](const T* channels, float weight) {
      const Piece loaded = reinterpret_cast<const Piece*>(channels)[piece];
      for (int c = 0; c < kWidth; ++c) sums[c] += weight * loaded.at[c];
    });
    Piece result;
    for (int c = 0; c < kWidth; ++c) result.at[c] = sums[c];
    reinterpret_cast<Piece*>(op.output.data())[i] = result;
  }
}

template <int kWidth, class T>
void launch(const DeformableAttention<T>& op, opweld::Cuda gpu) {
  const unsigned blocks = opweld::cuda::blocks_for(op.output.size() / kWidth, kThreads);
  sum_channels<kWidth><<<blocks, kThreads, 0, gpu.stream()>>>(op);
}

template <class T>
void wide_loads(const DeformableAttention<T>& op, opweld::Cuda gpu) {
  launch<kWidestLoad / sizeof(T)>(op, gpu);
}

template <class T>
void any_shape(const DeformableAttention<T>& op, opweld::Cuda gpu) {
  launch<1>(op, gpu);
}

OPWELD_KERNEL(DeformableAttention, opweld::Cuda, wide_loads, opweld::aligned(kWidestLoad),
              opweld::when([](const auto& op) {
                return op.d * sizeof op.value[0] % kWidestLoad == 0;
              }));
OPWELD_KERNEL(DeformableAttention, opweld::Cuda, any_shape);
