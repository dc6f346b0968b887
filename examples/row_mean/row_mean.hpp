#pragma once

#include <opweld/op.hpp>

template <class T>
struct RowMean {
  static constexpr opweld::About about{.summary = "The mean of each row, scaled.",
                                       .independent = true};

  opweld::In<T> x{"x", "[..., n]"};
  opweld::Out<T> y{"y", "[..., 1]"};
  opweld::Attr<float> scale{"scale", 1.0F};
  opweld::Dim rows{"..."}, n{"n"};

  void reference() const {
    for (int64_t row = 0; row < rows; ++row) {
      opweld::Acc<T> sum = 0;
      for (int64_t i = 0; i < n; ++i) sum += x[row * n + i];
      y[row] = sum / n * scale;
    }
  }
};

OPWELD_OP(RowMean, "acme", float, opweld::f16, opweld::bf16);
