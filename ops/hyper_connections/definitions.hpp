// DeepSeek-V4's manifold-constrained hyper-connections. docs/hyper-connections.md has the formulas.
#pragma once

#include <opweld/op.hpp>
#include <opweld/ops/hyper_connections/members.hpp>
#include <opweld/ops/hyper_connections/reference.hpp>

namespace opweld {

template <class T>
struct HcPre {
  static constexpr About about = hc::about(
      "Mixes the residual streams into one, and gives the coefficients for HcPost.", hc::kCases);

  In<T> x{"x", "[..., hc_mult, d]", {.doc = "the streams"}};
  hc::Projection projection;
  Out<T> y{"y", "[..., d]", {.doc = "the sublayer's input"}};
  Out<float> post{"post", "[..., hc_mult]", hc::kCoefficient};
  Out<float> comb_frag{"comb_frag", "[..., hc_mult, hc_mult]", hc::kCoefficient};

  auto problem() const { return projection.problem<hc::Form::Pre>(x.data(), y, post, comb_frag); }
  void reference() const { hc::reference(problem()); }
};
OPWELD_OP(HcPre, "opweld", bf16, f16, float);

template <class T>
struct HcPreNorm {
  static constexpr About about = hc::about("HcPre, with an RMSNorm of y.", hc::kCases);

  HcPre<T> plain;
  hc::Norm<T> norm{false};

  auto problem() const { return norm.add_to(plain.problem()); }
  void reference() const { hc::reference(problem()); }
};
OPWELD_OP(HcPreNorm, "opweld", bf16, f16, float);

template <class T>
struct HcHead {
  static constexpr About about =
      hc::about("Mixes the residual streams into one, after the last layer.", hc::kCasesByM);

  In<T> x{"x", "[..., m, d]", {.doc = "the streams"}};
  In<float> hc_fn{"hc_fn", "[m, m * d]", {.doc = "the projection", .low = -0.02, .high = 0.02}};
  In<float> hc_scale{"hc_scale", "[1]", {.low = -1, .high = 1}};
  In<float> hc_base{"hc_base", "[m]"};
  Out<T> y{"y", "[..., d]"};
  Attr<float> hc_eps{"hc_eps", 1e-6F, {.doc = "of pre", .min = 0, .max = 1}};
  Attr<float> norm_eps{"norm_eps", 1e-6F, hc::kNormEps};
  Require streams{"m >= 1 && m <= 8"};
  Dim tokens{"..."}, m{"m"}, d{"d"};

  hc::Problem<T, hc::Form::Head> problem() const {
    return {.tokens = tokens,
            .d = d,
            .m = static_cast<int>(m),
            .streams = x.data(),
            .fn = hc_fn.data(),
            .scale = hc_scale.data(),
            .base = hc_base.data(),
            .y = y.data(),
            .hc_eps = hc_eps,
            .norm_eps = norm_eps};
  }
  void reference() const { hc::reference(problem()); }
};
OPWELD_OP(HcHead, "opweld", bf16, f16, float);

template <class T>
struct HcPost {
  static constexpr About about = hc::about(
      "Adds a sublayer's output to the residual streams, and recombines them.", hc::kCasesByM);

  hc::PostInputs<T> inputs{false};
  Out<T> y{"y", "[..., m, d]", {.doc = "the new streams"}};
  Require streams{"m >= 1 && m <= 8"};
  Dim tokens{"..."}, m{"m"}, d{"d"};

  auto problem() const {
    return inputs.add_to(hc::Problem<T, hc::Form::Post>{tokens, d, static_cast<int>(m)}, y);
  }
  void reference() const { hc::reference(problem()); }
};
OPWELD_OP(HcPost, "opweld", bf16, f16, float);

template <hc::Rounded T>
struct HcPostPre {
  static constexpr About about =
      hc::about("HcPost of one sublayer, then HcPre or HcPreNorm of the next.", hc::kCases);

  hc::Fused<T> fused;
  hc::Norm<T> norm{true};

  auto problem() const { return norm.add_to(fused.problem()); }
  void reference() const { hc::reference(problem()); }
};
OPWELD_OP(HcPostPre, "opweld", bf16, f16, float);

template <class T>
struct HcPreDelayed {
  static constexpr About about = hc::about(
      "HcPre or HcPreNorm that takes the previous sublayer's pre and gives its own.", hc::kCases);

  HcPre<T> plain;
  hc::Delay delay;
  hc::Norm<T> norm{true};

  auto problem() const { return norm.add_to(delay.add_to(plain.problem())); }
  void reference() const { hc::reference(problem()); }
};
OPWELD_OP(HcPreDelayed, "opweld", bf16, f16, float);

template <hc::Rounded T>
struct HcPostPreDelayed {
  static constexpr About about =
      hc::about("HcPostPre that takes the previous sublayer's pre and gives its own.", hc::kCases);

  hc::Fused<T> fused;
  hc::Delay delay;
  hc::Norm<T> norm{true};

  auto problem() const { return norm.add_to(delay.add_to(fused.problem())); }
  void reference() const { hc::reference(problem()); }
};
OPWELD_OP(HcPostPreDelayed, "opweld", bf16, f16, float);

}  // namespace opweld

// Registers one kernel for every operator of the family that projects.
#define OPWELD_HC_KERNEL(...)               \
  OPWELD_KERNEL(HcPre, __VA_ARGS__);        \
  OPWELD_KERNEL(HcPreNorm, __VA_ARGS__);    \
  OPWELD_KERNEL(HcHead, __VA_ARGS__);       \
  OPWELD_KERNEL(HcPostPre, __VA_ARGS__);    \
  OPWELD_KERNEL(HcPreDelayed, __VA_ARGS__); \
  OPWELD_KERNEL(HcPostPreDelayed, __VA_ARGS__)
