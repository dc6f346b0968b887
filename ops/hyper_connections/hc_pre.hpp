#pragma once

#include <opweld/op.hpp>
#include <opweld/ops/hyper_connections/reference.hpp>

namespace opweld {

template <class T>
struct HcPre {
  static constexpr About about{
      .summary = "Mixes the residual streams into one, and gives the coefficients for HcPost.",
      .independent = true,
      .cases = "hc_mult=4 d=512; hc_mult=4 d=4096; hc_mult=4 d=7168"};

  In<T> x{"x", "[..., hc_mult, d]", {.doc = "the residual streams"}};
  In<float> hc_fn{"hc_fn",
                  "[(2 + hc_mult) * hc_mult, hc_mult * d]",
                  {.doc = "the projection", .low = -0.02, .high = 0.02}};
  In<float> hc_scale{"hc_scale", "[3]", {.doc = "scales the logits of pre, post and comb"}};
  In<float> hc_base{"hc_base", "[(2 + hc_mult) * hc_mult]", {.doc = "is added to the logits"}};

  Out<T> y{"y", "[..., d]", {.doc = "the sublayer's input"}};
  Out<float> post{"post", "[..., hc_mult]", {.rtol = 0, .atol = 2e-5}};
  Out<float> comb_frag{"comb_frag", "[..., hc_mult, hc_mult]", {.rtol = 0, .atol = 2e-5}};

  Attr<int> hc_mult{"hc_mult", 4, {.doc = "how many streams", .min = 1, .max = hc::kMostStreams}};
  Attr<int> hc_sinkhorn_iters{"hc_sinkhorn_iters", 20, {.min = 1, .max = 1000}};
  Attr<float> hc_eps{"hc_eps", 1e-6F, {.doc = "of pre and of Sinkhorn", .min = 0, .max = 1}};
  Attr<float> norm_eps{"norm_eps", 1e-6F, {.doc = "of the mean square", .min = 0, .max = 1}};

  Dim tokens{"..."};
  Dim d{"d"};

  void reference() const {
    const int64_t m = hc_mult;
    for (int64_t t = 0; t < tokens; ++t) {
      const T* streams = &x[t * m * d];
      const auto logit = hc::logits(streams, m, d, hc_fn, hc_scale, hc_base, norm_eps);
      hc::mix(streams, m, d, hc::pre(logit, m, hc_eps), &y[t * d]);
      hc::post_and_comb(logit, m, hc_sinkhorn_iters, hc_eps, &post[t * m], &comb_frag[t * m * m]);
    }
  }
};

OPWELD_OP(HcPre, "opweld", bf16, f16, float);

}  // namespace opweld
