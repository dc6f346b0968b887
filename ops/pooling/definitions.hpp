// Pooling over one to three spatial dimensions. docs/pooling.md has the rules.
#pragma once

#include <opweld/op.hpp>
#include <opweld/ops/pooling/window.hpp>

namespace opweld {
namespace pool {

inline constexpr const char* kInput = "[n, c, ...s]";
inline constexpr InputOptions kInputDoc{.doc = "with 1 to 3 spatial dimensions"};
inline constexpr OutputOptions kLikeInput{.follows = "x"};

inline constexpr const char* kWindowCases =
    "n=2 c=3 ...s=[30,37] kernel_shape=[3,3] strides=[2,2] pads=[1,1,1,1] ceil_mode=true;"
    "n=1 c=2 ...s=[61,70] kernel_shape=[2,2] strides=[2,2];"
    "n=2 c=5 ...s=[9,35] kernel_shape=[3,3] pads=[1,0,2,1];"
    "n=1 c=7 ...s=[20,20] kernel_shape=[5,5] auto_pad=SAME_LOWER;"
    "n=1 c=3 ...s=[23,50] kernel_shape=[4,3] strides=[2,3] dilations=[3,2] pads=[4,0,1,6];"
    "n=2 c=72 ...s=[1,1] kernel_shape=[2,3] pads=[1,1,1,2];"
    "n=2 c=88 ...s=[9,11] kernel_shape=[3,3] strides=[2,2] pads=[1,1,1,1] x:channels_last;"
    "n=1 c=40 ...s=[6,13] kernel_shape=[3,5] pads=[1,2,1,2] x:channels_last;"
    "n=1 c=2 ...s=[5,6,19] kernel_shape=[2,3,2] strides=[2,1,2] auto_pad=SAME_UPPER;"
    "n=1 c=9 ...s=[14,15] kernel_shape=[7,11] pads=[3,5,3,5];"
    "n=2 c=9 ...s=[7,7] kernel_shape=[7,7];"
    "n=2 c=3 ...s=[700] kernel_shape=[67] strides=[50] pads=[9,20];"
    // Windows that several blocks share on a GPU.
    "n=1 c=1 ...s=[70001] kernel_shape=[70001];"
    "n=1 c=1 ...s=[290,301] kernel_shape=[290,280] strides=[1,30] pads=[0,9,0,9];"
    "n=1 c=6 ...s=[99,101] kernel_shape=[99,101] x:channels_last";

}  // namespace pool

template <class T>
struct MaxPool {
  static constexpr About about{.summary = "The greatest element of each window, as in ONNX.",
                               .model_name = "MaxPoolNd",
                               .cases = pool::kWindowCases};

  In<T> x{"x", pool::kInput, pool::kInputDoc};
  Out<T> y{"y", "", pool::kLikeInput};
  pool::Window window;

  void setup(Setup& /*s*/) const { window.check(); }
  void infer(Shapes& s) const { s[y] = window.pooled(s, s[x]); }
  auto problem() const { return window.problem<pool::Mode::Max>(x, y, false); }
  void reference() const { pool::reference(problem()); }
};
OPWELD_OP(MaxPool, "opweld", float, f16, bf16, int8_t, uint8_t);

template <class T>
struct AvgPool {
  static constexpr About about{.summary = "The mean of each window, as in ONNX's AveragePool.",
                               .cases = pool::kWindowCases};

  In<T> x{"x", pool::kInput, pool::kInputDoc};
  Out<T> y{"y", "", pool::kLikeInput};
  pool::Window window;
  Attr<bool> count_include_pad{"count_include_pad", false, {.doc = "padding counts as zeros"}};

  void setup(Setup& /*s*/) const { window.check(); }
  void infer(Shapes& s) const { s[y] = window.pooled(s, s[x]); }
  auto problem() const { return window.problem<pool::Mode::Average>(x, y, count_include_pad); }
  void reference() const { pool::reference(problem()); }
};
OPWELD_OP(AvgPool, "opweld", float, f16, bf16, int8_t);

template <class T>
struct AdaptiveAvgPool {
  static constexpr About about{
      .summary = "Means over windows that give the output a chosen size, as in PyTorch.",
      .cases =
          "n=2 c=9 ...s=[7,7]; n=1 c=3 ...s=[25,23]; n=1 c=2 ...s=[150,131];"
          "n=2 c=3 ...s=[31,40] output_size=[6,7]; n=1 c=2 ...s=[3,5,4] output_size=[2,7,3];"
          "n=1 c=4 ...s=[1,5,4] output_size=[2,5,2]; n=1 c=24 ...s=[40,39] x:channels_last;"
          "n=2 c=3 ...s=[8,22] output_size=[4,11]; n=1 c=1 ...s=[40001] output_size=[2];"
          "n=1 c=6 ...s=[99,101] x:channels_last"};

  In<T> x{"x", pool::kInput, pool::kInputDoc};
  Out<T> y{"y", "", pool::kLikeInput};
  Attr<Ints> output_size{
      "output_size",
      {},
      {.doc = "empty means ones: the global mean", .min = 1, .max = pool::kLargest}};

  void infer(Shapes& s) const {
    const int spatial = pool::spatial_rank(s, s[x]);
    if (!output_size.empty()) pool::expect_length("output_size", output_size, spatial, spatial);
    s[y] = s[x];
    for (int i = 0; i < spatial; ++i) {
      s[y][2 + i] = output_size.empty() ? Sym(1) : Shapes::element(output_size, i);
    }
  }
  auto problem() const {
    return pool::make_problem<pool::Mode::Average>(
        x, y, [](int /*i*/) { return pool::Axis<int64_t>{.kernel = 0}; });
  }
  void reference() const { pool::reference(problem()); }
};
OPWELD_OP(AdaptiveAvgPool, "opweld", float, f16, bf16);

}  // namespace opweld

// Registers one kernel for all three operators.
#define OPWELD_POOL_KERNEL(...)        \
  OPWELD_KERNEL(MaxPool, __VA_ARGS__); \
  OPWELD_KERNEL(AvgPool, __VA_ARGS__); \
  OPWELD_KERNEL(AdaptiveAvgPool, __VA_ARGS__)
