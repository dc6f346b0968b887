// A matrix product with a bias and an activation. docs/fully-connected.md is the manual.
#pragma once

#include <opweld/op.hpp>
#include <opweld/ops/fully_connected/problem.hpp>

namespace opweld {
namespace fc {

// The weight is [w0, w1], and `transposed` says which of them is summed over.
#define OPWELD_FC_K "(transposed * w1 + (1 - transposed) * w0)"
#define OPWELD_FC_N "(transposed * w0 + (1 - transposed) * w1)"

// In both layouts: few rows with a sum long enough to be split, and many rows with ragged edges.
inline constexpr const char* kCases =
    "...=[16] w0=1096 w1=136 activation=relu; ...=[9] w0=131 w1=1096 transposed=true;"
    "...=[77] w0=523 w1=141 activation=gelu; ...=[77] w0=141 w1=523 transposed=true;"
    "...=[40] w0=72 w1=264 transposed=true activation=gelu; ...=[40] w0=72 w1=264 activation=relu";

}  // namespace fc

template <class T>
struct FullyConnected {
  static constexpr About about{.summary = "activation(x * weight + bias), over x's last dimension.",
                               .independent = true,
                               .cases = fc::kCases};

  In<T> x{"x", "[..., " OPWELD_FC_K "]", {.doc = "[..., K]"}};
  Weight<T> weight{"weight", "[w0, w1]", {.doc = "[K, N], or [N, K] if transposed"}};
  Weight<T> bias{"bias", "[" OPWELD_FC_N "]", {.doc = "[N]", .optional = true}};
  Out<T> y{"y", "[..., " OPWELD_FC_N "]", {.doc = "[..., N]"}};
  Attr<bool> transposed{"transposed", false, {.doc = "true is torch.nn.Linear's layout"}};
  Attr<fc::Activation> activation{"activation",
                                  fc::Activation::None,
                                  {.doc = "gelu is the exact form", .choices = "none relu gelu"}};
  Dim m{"..."}, k{OPWELD_FC_K}, n{OPWELD_FC_N};

  fc::Problem<T> problem() const {
    const T* offsets = bias.given() ? bias.data() : nullptr;
    return {x.data(), weight.data(), offsets, y.data(), m, k, n, transposed, activation};
  }

  void reference() const {
    const fc::Problem<T> p = problem();
    for (int64_t row = 0; row < p.m; ++row) {
      for (int64_t column = 0; column < p.n; ++column) {
        double sum = 0;
        for (int64_t i = 0; i < p.k; ++i) {
          sum += double{p.x[row * p.k + i]} * double{p.weight_at(i, column)};
        }
        p.finish(row, column, sum);
      }
    }
  }
};
OPWELD_OP(FullyConnected, "opweld", float, f16, bf16);

}  // namespace opweld
