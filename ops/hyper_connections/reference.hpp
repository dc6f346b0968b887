// The pipeline in plain loops and in double: the oracle of every kernel.
#pragma once

#include <opweld/ops/hyper_connections/problem.hpp>

namespace opweld::hc {

template <class A, class B>
double dot(const A* a, const B* b, int64_t count) {
  double sum = 0;
  for (int64_t i = 0; i < count; ++i) sum += double{a[i]} * double{b[i]};
  return sum;
}

template <class T, Form kForm>
void reference(const Problem<T, kForm>& p) {
  for (int64_t token = 0; token < p.tokens; ++token) {
    for (int stream = 0; has_post(kForm) && stream < p.m; ++stream) {
      for (int64_t column = 0; column < p.d; ++column) post_element(p, token, stream, column);
    }
    if (kForm == Form::Post) continue;

    const T* streams = p.streams + token * p.width();
    double sums[kMostLogits + 1];
    for (int row = 0; row < p.logits(); ++row) {
      sums[row] = dot(streams, p.fn + row * p.width(), p.width());
    }
    sums[p.logits()] = dot(streams, streams, p.width());
    double gates[kMostStreams];
    coefficients(p, token, sums, gates);

    T* y = p.y + token * p.d;
    for (int64_t column = 0; column < p.d; ++column)
      y[column] = mix_element(p, token, gates, column);
    if (p.norm_weight == nullptr) continue;
    const double norm = inverse_rms(dot(y, y, p.d), p.d, p.rms_eps);
    for (int64_t column = 0; column < p.d; ++column) {
      y[column] = static_cast<Acc<T>>(double{y[column]} * norm * double{p.norm_weight[column]});
    }
  }
}

}  // namespace opweld::hc
