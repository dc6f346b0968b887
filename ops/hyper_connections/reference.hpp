// The formulas of the hyper-connections for one token, in plain loops and in double.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <opweld/op.hpp>

namespace opweld::hc {

inline constexpr int kMostStreams = 8;
inline constexpr int kMostLogits = (2 + kMostStreams) * kMostStreams;

// m for pre, then m for post, then m * m for comb.
using Logits = std::array<double, kMostLogits>;
using Gates = std::array<double, kMostStreams>;

inline double sigmoid(double logit) { return 1 / (1 + std::exp(-logit)); }

template <class T>
Logits logits(const T* streams, int64_t m, int64_t d, const In<float>& fn, const In<float>& scale,
              const In<float>& base, float norm_eps) {
  const int64_t width = m * d;
  double squares = 0;
  for (int64_t k = 0; k < width; ++k) squares += double{streams[k]} * streams[k];
  const double norm = 1 / std::sqrt(squares / static_cast<double>(width) + norm_eps);
  Logits result{};
  for (int64_t row = 0; row < base.size(); ++row) {
    double dot = 0;
    for (int64_t k = 0; k < width; ++k) dot += double{streams[k]} * fn[row * width + k];
    result[row] = dot * norm * scale[std::min<int64_t>(row / m, 2)] + base[row];
  }
  return result;
}

inline Gates pre(const Logits& logit, int64_t m, float eps) {
  Gates gates{};
  for (int64_t j = 0; j < m; ++j) gates[j] = sigmoid(logit[j]) + eps;
  return gates;
}

template <class T, class Coefficients>
void mix(const T* streams, int64_t m, int64_t d, const Coefficients& gates, T* y) {
  for (int64_t h = 0; h < d; ++h) {
    double sum = 0;
    for (int64_t j = 0; j < m; ++j) sum += double{gates[j]} * streams[j * d + h];
    y[h] = static_cast<Acc<T>>(sum);
  }
}

inline void post_and_comb(const Logits& logit, int64_t m, int iterations, float eps, float* post,
                          float* comb) {
  for (int64_t j = 0; j < m; ++j) post[j] = static_cast<float>(2 * sigmoid(logit[m + j]));

  double matrix[kMostStreams * kMostStreams];
  // Divides each row, or each column, by its sum plus `extra`.
  const auto normalise = [&](bool rows, double extra) {
    for (int64_t i = 0; i < m; ++i) {
      const auto at = [&](int64_t j) -> double& { return matrix[rows ? i * m + j : j * m + i]; };
      double sum = extra;
      for (int64_t j = 0; j < m; ++j) sum += at(j);
      for (int64_t j = 0; j < m; ++j) at(j) /= sum;
    }
  };
  for (int64_t i = 0; i < m; ++i) {
    const double* row = &logit[(2 + i) * m];
    const double top = *std::max_element(row, row + m);
    for (int64_t j = 0; j < m; ++j) matrix[i * m + j] = std::exp(row[j] - top);
  }
  normalise(true, 0);
  for (int64_t i = 0; i < m * m; ++i) matrix[i] += eps;
  normalise(false, eps);
  for (int iteration = 1; iteration < iterations; ++iteration) {
    normalise(true, eps);
    normalise(false, eps);
  }
  for (int64_t i = 0; i < m * m; ++i) comb[i] = static_cast<float>(matrix[i]);
}

}  // namespace opweld::hc
