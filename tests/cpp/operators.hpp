// Operators that are linked into the tests, and that show what the core did.
#pragma once

#include <algorithm>
#include <opweld/op.hpp>

// Each kernel fills y with its own number.
struct Which {
  opweld::In<float> x{"x", "[n]"};
  opweld::Out<float> y{"y", "[n]"};

  void fill(float number) const { std::fill_n(y.data(), y.size(), number); }
  void reference() const { fill(0); }
};
OPWELD_OP(Which, "test");

// Has a rule that depends on its type.
template <class T>
struct Halve {
  opweld::In<T> x{"x", "[n]"};
  opweld::Out<T> y{"y", "[n]"};
  opweld::Attr<bool> exact{"exact", false};

  void validate() const {
    if (exact && !opweld::Floating<T>) throw opweld::Error("integers cannot be halved exactly");
  }
  void reference() const {
    for (int64_t i = 0; i < x.size(); ++i) y[i] = x[i] / 2;
  }
};
OPWELD_OP(Halve, "test", float, int32_t);

// Needs the most workspace in the middle of its range, and writes all of it.
struct Hump {
  opweld::In<float> x{"x", "[n]"};
  opweld::Out<float> y{"y", "[n]"};
  opweld::Workspace<uint8_t> hump{"[n * (64 - n)]"};
  opweld::Workspace<double> odd{"[n % 7]"};
  opweld::Require small{"n <= 64"};

  void reference() const {
    std::fill_n(hump.data(), hump.size(), 1);
    std::fill_n(odd.data(), odd.size(), 2);
    for (int64_t i = 0; i < x.size(); ++i) y[i] = x[i] + (hump.size() > 0 ? hump[i] : 1.0F);
  }
};
OPWELD_OP(Hump, "test");

// y[j] = x[j] * the sum of row j of w, + b[j]
struct Scale {
  static constexpr opweld::About about{.internal = true};
  opweld::In<float> x{"x", "[n]"};
  opweld::Weight<float> w{"w", "[n, width]"};
  opweld::Weight<float> b{"b", "[n]"};
  opweld::Out<float> y{"y", "[n]"};
  opweld::Attr<int> width{"width", 1, {.min = 1}};
  opweld::Require even{"width % 2 == 0"};
  opweld::Dim n{"n"};

  std::vector<float> row_sums() const {
    std::vector<float> sums(n);
    for (int64_t i = 0; i < n * width; ++i) sums[i / width] += w[i];
    return sums;
  }
  void scale_by(const float* sums) const {
    for (int64_t j = 0; j < n; ++j) y[j] = x[j] * sums[j] + b[j];
  }
  void reference() const { scale_by(row_sums().data()); }
};
OPWELD_OP(Scale, "test");

// Hump, then Scale with this operator's constants.
struct Chain {
  opweld::In<float> x{"x", "[n]"};
  opweld::Weight<float> w{"w", "[...w]"};
  opweld::Weight<float> b{"b", "[...b]"};
  opweld::Out<float> y{"y"};
  opweld::Workspace<float> between{"[n]"};
  opweld::Attr<int> width{"width", 2};
  opweld::Callee<Hump> hump;
  opweld::Callee<Scale> scale;

  void setup(opweld::Setup& s) const { s.create(scale, {{"width", *width}}, {{"w", w}, {"b", b}}); }
  void infer(opweld::Shapes& s) const { s[y] = s.call(scale, {s.call(hump, {s[x]})[0]})[0]; }
  void reference() const {
    hump.reference({x}, {between});
    scale.reference({between}, {y});
  }
};
OPWELD_OP(Chain, "test");

struct Forgetful {
  opweld::In<float> x{"x", "[n]"};
  opweld::Out<float> y{"y"};

  void infer(opweld::Shapes& /*s*/) const {}
  void reference() const {}
};
OPWELD_OP(Forgetful, "test");
