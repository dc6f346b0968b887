// Right operators that a careless checker would fail.
#include <algorithm>

#include "faulty.hpp"

// The terms are near 1000 and the result is near 0.
template <class T>
struct RightCancels {
  opweld::In<T> x{"x", "[..., n]", {.low = 1000, .high = 1001}};
  opweld::In<T> z{"z", "[..., n]", {.low = 1000, .high = 1001}};
  opweld::Out<T> y{"y", "[...]"};
  opweld::Dim n{"n"};

  void reference() const {
    for (int64_t row = 0; row < y.size(); ++row) {
      T sum = 0;
      for (int64_t i = row * n; i < (row + 1) * n; ++i) sum += x[i] * T(1.5) - z[i] * T(1.5);
      y[row] = sum;
    }
  }
};
OPWELD_OP(RightCancels, "faulty", float);

// One formula for each trap, on two inputs of one shape.
#define RIGHT_FORMULA(Name, formula, ...)             \
  template <class T>                                  \
  struct Name {                                       \
    opweld::In<T> first{"a", "[...]", {__VA_ARGS__}}; \
    opweld::In<T> second{"b", "[...]"};               \
    opweld::Out<T> y{"y", "[...]"};                   \
    void reference() const {                          \
      for (int64_t i = 0; i < y.size(); ++i) {        \
        const opweld::Acc<T> a = first[i];            \
        const opweld::Acc<T> b = second[i];           \
        y[i] = formula;                               \
      }                                               \
    }                                                 \
  }

RIGHT_FORMULA(RightGelu, b* a / 2 * (1 + std::erf(a * 2)));
OPWELD_OP(RightGelu, "faulty", float, opweld::bf16);

RIGHT_FORMULA(RightDivides, a / b);
OPWELD_OP(RightDivides, "faulty", float, opweld::f16);

// The square overflows a float, and not a double.
RIGHT_FORMULA(RightOverflows, b + a * a / a, .low = 1e30, .high = 1e38);
OPWELD_OP(RightOverflows, "faulty", float);

// At a step of the quantiser, float and double may round to different sides.
RIGHT_FORMULA(RightQuantises, b + std::nearbyint(a / 0.1F) / 10);
OPWELD_OP(RightQuantises, "faulty", opweld::bf16);

// With b infinite, the reference gives infinity and the kernel may give NaN.
RIGHT_FORMULA(RightDistributes, b*(a - 1));
OPWELD_OP(RightDistributes, "faulty", float);
void distributed(const RightDistributes<float>& op, opweld::Cpu /*cpu*/) {
  for (int64_t i = 0; i < op.y.size(); ++i) op.y[i] = op.second[i] * op.first[i] - op.second[i];
}
OPWELD_KERNEL(RightDistributes, opweld::Cpu, distributed);

// The author allows the error, and has a kernel for sizes that are rarely drawn, and one for none.
struct RightRoughly {
  opweld::In<float> x{"x", "[n]"};
  opweld::Out<float> y{"y", "[n]", {.rtol = 1e-2}};
  void reference() const { std::copy_n(x.data(), x.size(), y.data()); }
};
OPWELD_OP(RightRoughly, "faulty");
void rounded(const RightRoughly& op, opweld::Cpu /*cpu*/) {
  for (int64_t i = 0; i < op.y.size(); ++i) op.y[i] = opweld::bf16(op.x[i]);
}
OPWELD_KERNEL(RightRoughly, opweld::Cpu, rounded, opweld::aligned(64),
              opweld::when([](const auto& op) { return op.x.size() % 512 == 0; }));
OPWELD_KERNEL(RightRoughly, opweld::Cpu, rounded, opweld::named("unreached"),
              opweld::when([](const auto& op) { return op.x.size() == 7919; }));
