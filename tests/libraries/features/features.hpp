// Operators that between them use every feature of a definition, for the tests of every engine.
// Where one has `at(i)`, that computes output element i, on either device.
#pragma once

#include <algorithm>
#include <opweld/op.hpp>
#include <vector>

// The smallest operator: for the cost of a call.
template <class T>
struct Twice {
  static constexpr opweld::About about{.summary = "x + x", .independent = true};
  opweld::In<T> x{"x", "[...]"};
  opweld::Out<T> y{"y", "[...]"};

  OPWELD_HD void at(int64_t i) const {
    if constexpr (std::is_integral_v<T>) {
      y[i] = static_cast<T>(static_cast<uint64_t>(x[i]) * 2);
    } else {
      y[i] = x[i] + x[i];
    }
  }
  void reference() const {
    for (int64_t i = 0; i < y.size(); ++i) at(i);
  }
};
OPWELD_OP(Twice, "features", float, opweld::f16, opweld::bf16, double, int8_t, uint8_t, int32_t,
          int64_t);

enum class Mode { Plain, Negate, Square };

// Every kind of attribute; each changes the result.
struct Attributes {
  opweld::In<float> x{"x", "[n]"};
  opweld::Out<float> y{"y", "[n * repeats]"};
  opweld::Attr<int> repeats{"repeats", opweld::required, {.min = 1, .max = 8}};
  opweld::Attr<float> scale{"scale", 1.0F, {.min = -100, .max = 100}};
  opweld::Attr<bool> reverse{"reverse", false};
  opweld::Attr<Mode> mode{"mode", Mode::Plain, {.choices = "plain negate square"}};
  opweld::Attr<std::string_view> label{"label", "", {.doc = "its length is added"}};
  opweld::Attr<opweld::Ints> offsets{"offsets", {}, {.doc = "are added", .min = -9, .max = 9}};
  opweld::Attr<opweld::Floats> gains{"gains", {1.0}, {.doc = "multiply", .min = -2, .max = 2}};
  opweld::Dim n{"n"};

  // Lists and strings live on the CPU, so they are reduced there.
  struct Affine {
    float gain, offset;
  };
  Affine affine() const {
    Affine result{scale, static_cast<float>((*label).size())};
    for (const double gain : gains) result.gain *= static_cast<float>(gain);
    for (const int64_t offset : offsets) result.offset += static_cast<float>(offset);
    return result;
  }
  OPWELD_HD void at(int64_t i, Affine map) const {
    const float value = x[reverse ? n - 1 - i % n : i % n];
    const float changed =
        mode == Mode::Negate ? -value : value * (mode == Mode::Square ? value : 1);
    y[i] = changed * map.gain + map.offset;
  }
  void reference() const {
    for (int64_t i = 0; i < y.size(); ++i) at(i, affine());
  }
};
OPWELD_OP(Attributes, "features");

// Weights that may be constants and are then packed, and an optional input.
template <class T>
struct Project {
  static constexpr opweld::About about{.summary = "x @ w + bias", .independent = true};
  opweld::In<T> x{"x", "[..., k]"};
  opweld::Weight<T> w{"w", "[k, n]"};
  opweld::In<T> bias{"bias", "[n]", {.optional = true}};
  opweld::Out<T> y{"y", "[..., n]"};
  opweld::Dim k{"k"}, n{"n"};

  // `weights` has these strides along k and n.
  OPWELD_HD void at(int64_t i, const T* weights, int64_t along_k, int64_t along_n) const {
    opweld::Acc<T> sum = bias.given() ? opweld::Acc<T>{bias[i % n]} : 0;
    for (int64_t j = 0; j < k; ++j)
      sum += x[i / n * k + j] * weights[j * along_k + i % n * along_n];
    y[i] = sum;
  }
  std::vector<T> transposed() const {
    std::vector<T> packed(w.size());
    for (int64_t i = 0; i < w.size(); ++i) packed[i % w.dim(1) * w.dim(0) + i / w.dim(1)] = w[i];
    return packed;
  }
  void reference() const {
    for (int64_t i = 0; i < y.size(); ++i) at(i, w.data(), n, 1);
  }
};
OPWELD_OP(Project, "features", float, opweld::f16);

// A workspace that grows with the input, outputs of mixed types, a version and another name.
template <class T>
struct RunningSum {
  static constexpr opweld::About about{
      .version = 2, .independent = true, .model_name = "RunningSumNd"};
  opweld::In<T> x{"x", "[..., n]"};
  opweld::Out<T> reversed{"reversed", "[..., n]", {.doc = "the running sums, last first"}};
  opweld::Out<int32_t> positives{"positives", "[...]"};
  opweld::Workspace<opweld::Acc<T>> sums{"[..., n]"};
  opweld::Dim n{"n"};

  OPWELD_HD void at(int64_t row) const {
    positives[row] = 0;
    for (int64_t i = row * n; i < (row + 1) * n; ++i) {
      sums[i] = x[i] + (i > row * n ? sums[i - 1] : 0);
      positives[row] += x[i] > 0 ? 1 : 0;
    }
    for (int64_t i = 0; i < n; ++i) reversed[row * n + i] = sums[row * n + n - 1 - i];
  }
  void reference() const {
    for (int64_t row = 0; row < positives.size(); ++row) at(row);
  }
};
OPWELD_OP(RunningSum, "features", float, opweld::bf16);

// An output whose size depends on the data.
template <class T>
struct Positives {
  opweld::In<T> x{"x", "[n]"};
  opweld::Out<T> values{"values", "[found]"};
  opweld::Out<int64_t> places{"places", "[found, 1]"};
  opweld::Count found{"found", "n"};

  OPWELD_HD void at(int64_t /*only*/) const {
    int64_t count = 0;
    for (int64_t i = 0; i < x.size(); ++i) {
      if (!(x[i] > 0)) continue;
      values[count] = x[i];
      places[count++] = i;
    }
    found.set(count);
  }
  void reference() const { at(0); }
};
OPWELD_OP(Positives, "features", float, int32_t);

// A rule that strings cannot say, and a bool output.
template <class T>
struct Exceeds {
  opweld::In<T> a{"a", "[...a]"};
  opweld::In<T> b{"b", "[...b]"};
  opweld::Out<bool> y{"y"};

  void infer(opweld::Shapes& s) const { s[y] = s.broadcast(s[a], s[b]); }

  OPWELD_HD T read(const opweld::In<T>& input, int64_t i) const {
    int64_t offset = 0;
    for (int back = -1; back >= -input.rank(); --back) {
      if (input.dim(back) > 1) offset += i % y.dim(back) * input.stride(back);
      i /= y.dim(back);
    }
    return input[offset];
  }
  OPWELD_HD void at(int64_t i) const { y[i] = read(a, i) > read(b, i); }
  void reference() const {
    for (int64_t i = 0; i < y.size(); ++i) at(i);
  }
};
OPWELD_OP(Exceeds, "features", float, int32_t);

// Two type parameters, a requirement, arithmetic on a list attribute, and inputs that must be
// valid.
template <class T, class Index>
struct Pick {
  opweld::In<T> x{"x", "[n]"};
  opweld::In<Index> index{"index", "[m]", {.low = 0, .high = 100}};
  opweld::Out<T> y{"y", "[ceil_div(m, steps[0])]"};
  opweld::Attr<opweld::Ints> steps{"steps", {1}, {.min = 1, .max = 4}};
  opweld::Require has_choice{"n > 0"};
  opweld::Dim step{"steps[0]"};

  void make_valid() const {
    for (int64_t i = 0; i < index.size(); ++i) index.writable()[i] %= x.size();
  }
  OPWELD_HD void at(int64_t i) const { y[i] = x[index[i * step]]; }
  void reference() const {
    for (int64_t i = 0; i < y.size(); ++i) {
      if (index[i * step] < 0 || index[i * step] >= x.size()) {
        throw opweld::Error("input 'index' must lie inside x");
      }
      at(i);
    }
  }
};
OPWELD_OP(Pick, "features", opweld::Types<float, int32_t>, opweld::Types<float, int64_t>,
          opweld::Types<opweld::f16, int32_t>);

// Calls another operator, which has a workspace, and takes its shape rule.
template <class T>
struct Nested {
  opweld::In<T> x{"x", "[..., n]"};
  opweld::Out<T> y{"y"};
  opweld::Workspace<int32_t> unused{"[...]"};
  opweld::Callee<RunningSum<T>> sum;

  void infer(opweld::Shapes& s) const { s[y] = s.call(sum, {s[x]})[0]; }
  void reference() const { sum.reference({x}, {y, unused}); }
};
OPWELD_OP(Nested, "features", float);

template <class T, class Device>
void forward(const Nested<T>& op, Device device) {
  op.sum(device, {op.x}, {op.y, op.unused});
}
