#pragma once

#include <cmath>
#include <opweld/op.hpp>

template <class T>
struct Softcap {
  opweld::In<T> x{"x", "[...]"};
  opweld::Out<T> y{"y", "[...]"};
  opweld::Attr<float> cap{"cap", 30.0F, {.min = 0.001, .max = 1000}};

  static constexpr opweld::About about{.summary = "cap * tanh(x / cap)", .independent = true};

  OPWELD_HD void at(int64_t i) const { y[i] = cap * std::tanh(opweld::Acc<T>{x[i]} / cap); }

  void reference() const {
    for (int64_t i = 0; i < y.size(); ++i) at(i);
  }
};

OPWELD_OP(Softcap, "service", float, opweld::f16);
