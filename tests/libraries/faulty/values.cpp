// Faults in the numbers, and on particular shapes.
#include <algorithm>
#include <bit>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <thread>

#include "faulty.hpp"

FAULTY(RunsAcrossRows, Scan);
void runs_across_rows(const RunsAcrossRows& op, opweld::Cpu /*cpu*/) {
  op.row(0, op.y.size(), op.scale);
}
OPWELD_KERNEL(RunsAcrossRows, opweld::Cpu, runs_across_rows);

FAULTY(IgnoresAttribute, Scan);
void ignores_attribute(const IgnoresAttribute& op, opweld::Cpu /*cpu*/) {
  for (int64_t row = 0; row < op.rows; ++row) op.row(row, op.n, 1);
}
OPWELD_KERNEL(IgnoresAttribute, opweld::Cpu, ignores_attribute);

// A dot product with a shared vector.
template <class T>
struct Dot {
  opweld::In<T> x{"x", "[..., n]"};
  opweld::In<T> w{"w", "[n]"};
  opweld::Out<T> y{"y", "[...]"};
  opweld::Dim n{"n"};

  template <class Sum, class Read>
  void compute(int64_t length, const Read& read) const {
    for (int64_t row = 0; row < y.size(); ++row) {
      Sum sum = 0;
      for (int64_t i = 0; i < length; ++i) sum = sum + read(x[row * n + i]) * read(w[i]);
      y[row] = sum;
    }
  }
  void reference() const { compute<opweld::Acc<T>>(n, std::identity{}); }
};

#define FAULTY_DOT(Name, Type) \
  template <class T>           \
  struct Name : Dot<T> {};     \
  OPWELD_OP(Name, "faulty", Type)

FAULTY_DOT(DropsTail, float);
void drops_tail(const DropsTail<float>& op, opweld::Cpu /*cpu*/) {
  op.compute<float>(op.n / 8 * 8, std::identity{});
}
OPWELD_KERNEL(DropsTail, opweld::Cpu, drops_tail);

FAULTY_DOT(NeedsTwoTerms, float);
void needs_two_terms(const NeedsTwoTerms<float>& op, opweld::Cpu /*cpu*/) {
  op.compute<float>(op.n > 1 ? int64_t{op.n} : 0, std::identity{});
}
OPWELD_KERNEL(NeedsTwoTerms, opweld::Cpu, needs_two_terms);

FAULTY_DOT(AbortsWhenEmpty, float);
void aborts_when_empty(const AbortsWhenEmpty<float>& op, opweld::Cpu /*cpu*/) {
  if (op.n == 0) {
    std::fputs("rows must not be empty\n", stderr);
    std::abort();
  }
  op.reference();
}
OPWELD_KERNEL(AbortsWhenEmpty, opweld::Cpu, aborts_when_empty);

FAULTY_DOT(NeverReturns, float);
void never_returns(const NeverReturns<float>& op, opweld::Cpu /*cpu*/) {
  while (op.n > 4000) std::this_thread::sleep_for(std::chrono::seconds(1));
  op.reference();
}
OPWELD_KERNEL(NeverReturns, opweld::Cpu, never_returns);

FAULTY_DOT(Throws, float);
void throws(const Throws<float>& op, opweld::Cpu /*cpu*/) {
  if (op.n % 2 != 0) throw std::runtime_error("no kernel for an odd length");
  op.reference();
}
OPWELD_KERNEL(Throws, opweld::Cpu, throws);

FAULTY_DOT(SumsInHalf, opweld::f16);
void sums_in_half(const SumsInHalf<opweld::f16>& op, opweld::Cpu /*cpu*/) {
  op.compute<opweld::f16>(op.n, std::identity{});
}
OPWELD_KERNEL(SumsInHalf, opweld::Cpu, sums_in_half);

FAULTY_DOT(UsesTf32, float);
void uses_tf32(const UsesTf32<float>& op, opweld::Cpu /*cpu*/) {
  op.compute<float>(op.n, [](float value) {
    return std::bit_cast<float>((std::bit_cast<uint32_t>(value) + 0x1000) & ~0x1fffU);
  });
}
OPWELD_KERNEL(UsesTf32, opweld::Cpu, uses_tf32);

FAULTY_DOT(DropsNan, float);
void drops_nan(const DropsNan<float>& op, opweld::Cpu /*cpu*/) {
  op.compute<float>(op.n, [](float value) { return std::isnan(value) ? 0 : value; });
}
OPWELD_KERNEL(DropsNan, opweld::Cpu, drops_nan);

// Splitting a number into a high and a low part gives inf - inf.
FAULTY_DOT(SplitsInfinity, float);
void splits_infinity(const SplitsInfinity<float>& op, opweld::Cpu /*cpu*/) {
  op.compute<float>(op.n, [](float value) {
    const float high = opweld::bf16(value);
    return high + (value - high);
  });
}
OPWELD_KERNEL(SplitsInfinity, opweld::Cpu, splits_infinity);

// Masking another row by multiplying with zero lets its NaN through.
FAULTY(LeaksNan, Scan);
void leaks_nan(const LeaksNan& op, opweld::Cpu /*cpu*/) {
  op.reference();
  if (op.rows > 1) op.y[op.n] += 0 * op.x[0];
}
OPWELD_KERNEL(LeaksNan, opweld::Cpu, leaks_nan);

// Of equal maxima the first is meant, and in bf16 a long row often has several.
template <class T>
struct PicksLastOfEquals {
  opweld::In<T> x{"x", "[..., n]", {.low = 1, .high = 2}};
  opweld::Out<int64_t> y{"y", "[...]"};
  opweld::Dim n{"n"};

  template <class Less>
  void pick(const Less& less) const {
    for (int64_t row = 0; row < y.size(); ++row) {
      y[row] = std::max_element(&x[row * n], &x[row * n] + n, less) - &x[row * n];
    }
  }
  void reference() const { pick(std::less<double>{}); }
};
OPWELD_OP(PicksLastOfEquals, "faulty", opweld::bf16);
void picks_last(const PicksLastOfEquals<opweld::bf16>& op, opweld::Cpu /*cpu*/) {
  op.pick(std::less_equal<double>{});
}
OPWELD_KERNEL(PicksLastOfEquals, opweld::Cpu, picks_last);

// The fault is the claim: every row is offset by the batch's first element.
struct FalselyIndependent {
  static constexpr opweld::About about{.independent = true};
  opweld::In<float> x{"x", "[..., n]"};
  opweld::Out<float> y{"y", "[..., n]"};
  void reference() const {
    for (int64_t i = 0; i < y.size(); ++i) y[i] = x[i] - x[0];
  }
};
OPWELD_OP(FalselyIndependent, "faulty");

// Each kernel is right, but small batches go to one that rounds differently.
struct BitsFollowBatch : Scan {
  static constexpr opweld::About about{.same_bits = true};
};
OPWELD_OP(BitsFollowBatch, "faulty");
void sums_in_double(const BitsFollowBatch& op, opweld::Cpu /*cpu*/) {
  double sum = 0;
  for (int64_t i = 0; i < op.y.size(); ++i) {
    sum = op.x[i] + (i % op.n > 0 ? sum : 0);
    op.y[i] = static_cast<float>(sum * op.scale);
  }
}
OPWELD_KERNEL(BitsFollowBatch, opweld::Cpu, sums_in_double,
              opweld::when([](const auto& op) { return op.rows == 1; }));

// The reference is the only kernel, and is wrong itself.
struct ForgetsCount {
  opweld::In<float> x{"x", "[n]"};
  opweld::Out<float> y{"y", "[found]"};
  opweld::Count found{"found", "n"};
  void reference() const { std::copy_n(x.data(), x.size(), y.data()); }
};
OPWELD_OP(ForgetsCount, "faulty");

struct TakesNothing : Scan {
  opweld::Require prime{"n == 7919"};
};
OPWELD_OP(TakesNothing, "faulty");

// As `opweld import` leaves it.
struct IsNotWritten {
  opweld::In<float> x{"x", "[n]"};
  opweld::Out<float> y{"y", "[n]"};
  void reference() const { throw opweld::Error("the arithmetic is not written yet"); }
};
OPWELD_OP(IsNotWritten, "faulty");
