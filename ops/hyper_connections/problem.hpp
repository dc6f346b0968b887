// Every operator of the family is one pipeline with some stages left out:
//
//   post:     streams = post_in * sublayer + comb_in^T * residual, rounded
//   project:  logits = streams . fn^T / rms(streams) * scale + base
//   mix:      y = pre . streams, rounded
//   norm:     y = y / rms(y) * norm_weight
//   Sinkhorn: post and comb, for the next HcPost
#pragma once

#include <cmath>
#include <opweld/op.hpp>

namespace opweld::hc {

inline constexpr int kMostStreams = 8;
inline constexpr int kMostLogits = (2 + kMostStreams) * kMostStreams;

// Which stages there are. The norm and the delayed `pre` are chosen at run time.
enum class Form {
  Post,     // post
  Head,     // project, mix
  Pre,      // project, mix, norm, Sinkhorn
  PostPre,  // all
};

OPWELD_HD constexpr bool has_post(Form form) { return form == Form::Post || form == Form::PostPre; }
OPWELD_HD constexpr bool has_sinkhorn(Form form) { return form >= Form::Pre; }

template <class T, Form kForm>
struct Problem {
  int64_t tokens = 0;
  int64_t d = 0;
  int m = 0;

  const T* sublayer = nullptr;
  const T* residual = nullptr;
  const float* post_in = nullptr;
  const float* comb_in = nullptr;
  T* residual_out = nullptr;

  const T* streams = nullptr;  // after a post stage, `residual_out`
  const float* fn = nullptr;
  const float* scale = nullptr;
  const float* base = nullptr;
  const float* pre_in = nullptr;   // if not null, y is mixed with this
  const T* norm_weight = nullptr;  // if not null, y is normalised

  T* y = nullptr;
  float* pre_out = nullptr;  // may be null
  float* post = nullptr;
  float* comb = nullptr;

  int iterations = 0;
  float hc_eps = 0;
  float norm_eps = 0;
  float rms_eps = 0;

  // m for pre; then, with Sinkhorn, m for post and m * m for comb.
  OPWELD_HD int logits() const { return has_sinkhorn(kForm) ? (2 + m) * m : m; }
  OPWELD_HD int64_t width() const { return m * d; }
};

// ---- The scalar formulas. The reference and the general kernels share them. ----

// One element of the post stage. Every kernel adds in this order, so that the projection of a fused
// form sees the same rounded streams in all of them.
template <class T, Form kForm>
OPWELD_HD void post_element(const Problem<T, kForm>& p, int64_t token, int stream, int64_t column) {
  const int m = p.m;
  Acc<T> sum = Acc<T>{p.sublayer[token * p.d + column]} * p.post_in[token * m + stream];
  for (int i = 0; i < m; ++i) {
    sum = std::fma(Acc<T>{p.residual[(token * m + i) * p.d + column]},
                   Acc<T>{p.comb_in[(token * m + i) * m + stream]}, sum);
  }
  p.residual_out[(token * m + stream) * p.d + column] = sum;
}

OPWELD_HD inline double sigmoid(double logit) { return 1 / (1 + std::exp(-logit)); }

OPWELD_HD inline double inverse_rms(double squares, int64_t count, float eps) {
  return 1 / std::sqrt(squares / static_cast<double>(count) + eps);
}

// Who works on a token's coefficients. In a team of several, each takes every `kSize`th item.
struct Alone {
  static constexpr int kSize = 1;
  OPWELD_HD static int member() { return 0; }
  OPWELD_HD static void meet() {}
};

template <class Team, class Size, class Work>
OPWELD_HD inline void share_out(Size count, const Work& work) {
  for (int i = Team::member(); i < count; i += Team::kSize) work(i);
  Team::meet();
}

// Divides each row of a matrix, or each column, by its sum plus `eps`.
template <class Team, class Size>
OPWELD_HD inline void normalise(double* matrix, Size m, bool rows, double eps) {
  const int across = rows ? m : 1;
  const int along = rows ? 1 : m;
  share_out<Team>(m, [&](int i) {
    double sum = eps;
    for (int j = 0; j < m; ++j) sum += matrix[i * across + j * along];
    const double share = 1 / sum;
    for (int j = 0; j < m; ++j) matrix[i * across + j * along] *= share;
  });
}

// Turns logits into comb, in place. Double has the range that an eps of 0 needs.
// `m` is an int, or a constant that lets the loops unroll.
template <class Team, class Size>
OPWELD_HD inline void sinkhorn(double* matrix, Size m, int iterations, double eps) {
  share_out<Team>(m, [&](int i) {
    double* row = matrix + i * m;
    double top = row[0];
    for (int j = 1; j < m; ++j) top = row[j] > top ? row[j] : top;
    for (int j = 0; j < m; ++j) row[j] = std::exp(row[j] - top);
  });
  normalise<Team>(matrix, m, true, 0);
  share_out<Team>(m * m, [&](int i) { matrix[i] += eps; });
  normalise<Team>(matrix, m, false, eps);
  for (int iteration = 1; iteration < iterations; ++iteration) {
    normalise<Team>(matrix, m, true, eps);
    normalise<Team>(matrix, m, false, eps);
  }
}

// `sums` holds a token's dot products with fn and then its sum of squares. Turns them into logits,
// and puts the weights for mixing y in `gates`.
template <class Team, class T, Form kForm, class Gate>
OPWELD_HD void find_gates(const Problem<T, kForm>& p, int64_t token, double* sums, Gate* gates) {
  const int m = p.m;
  const double norm = inverse_rms(sums[p.logits()], p.width(), p.norm_eps);
  share_out<Team>(p.logits(), [&](int row) {
    sums[row] = sums[row] * norm * p.scale[row < 2 * m ? row / m : 2] + p.base[row];
  });
  share_out<Team>(m, [&](int j) {
    const double pre = sigmoid(sums[j]) + p.hc_eps;
    if (p.pre_out != nullptr) p.pre_out[token * m + j] = static_cast<float>(pre);
    gates[j] = static_cast<Gate>(p.pre_in != nullptr ? p.pre_in[token * m + j] : pre);
  });
}

// Uses up the logits.
template <class Team, class T, Form kForm>
OPWELD_HD void write_post_and_comb(const Problem<T, kForm>& p, int64_t token, double* logits) {
  if constexpr (has_sinkhorn(kForm)) {
    const int m = p.m;
    share_out<Team>(
        m, [&](int j) { p.post[token * m + j] = static_cast<float>(2 * sigmoid(logits[m + j])); });
    double* comb = logits + 2 * m;
    if (m == 4) {
      sinkhorn<Team>(comb, std::integral_constant<int, 4>{}, p.iterations, p.hc_eps);
    } else {
      sinkhorn<Team>(comb, m, p.iterations, p.hc_eps);
    }
    share_out<Team>(m * m, [&](int i) { p.comb[token * m * m + i] = static_cast<float>(comb[i]); });
  }
}

template <class T, Form kForm, class Gate>
void coefficients(const Problem<T, kForm>& p, int64_t token, double* sums, Gate* gates) {
  find_gates<Alone>(p, token, sums, gates);
  write_post_and_comb<Alone>(p, token, sums);
}

// One element of y before the norm, summed in the gates' type.
template <class T, Form kForm, class Gate>
OPWELD_HD T mix_element(const Problem<T, kForm>& p, int64_t token, const Gate* gates,
                        int64_t column) {
  const T* first = p.streams + token * p.width() + column;
  Gate sum = gates[0] * Gate{first[0]};
  for (int j = 1; j < p.m; ++j) sum = std::fma(gates[j], Gate{first[j * p.d]}, sum);
  return static_cast<Acc<T>>(sum);
}

}  // namespace opweld::hc
