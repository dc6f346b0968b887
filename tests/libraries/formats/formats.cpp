// Operators for what the formats find hard.
#include <algorithm>
#include <opweld/op.hpp>

// Its rule bakes in an int, an enum and a list's length, and passes through negative numbers.
struct Fold {
  enum class Rounding { Down, Up };
  opweld::In<float> x{"x", "[...]"};
  opweld::Out<float> y{"y"};
  opweld::Attr<int> axis{"axis", 0, {.min = 0}};
  opweld::Attr<Rounding> rounding{"rounding", Rounding::Down, {.choices = "down up"}};
  opweld::Attr<opweld::Ints> extra{"extra", {}, {.min = 0, .max = 5}};
  opweld::Attr<int> by{"by", 2, {.min = 1, .max = 40}};
  opweld::Attr<int> tail{"tail", 1, {.min = 1, .max = 1000}};
  opweld::Attr<std::string_view> label{"label", "\"*/\n\\../?\?/"};

  void infer(opweld::Shapes& s) const {
    if (axis >= x.rank()) throw opweld::Error("attribute 'axis' must be an axis of x");
    if (x.rank() > 3 || extra.size() > 2) throw opweld::Error("x or 'extra' is too long");
    const opweld::Sym less = s[x][axis] - 4, step = by;
    s[y] = s[x];
    s[y][axis] = (rounding == Rounding::Up ? ceil_div(less, step) : less / step) + 2;
    for (int i = 0; i < extra.size(); ++i) s[y][0] = s[y][0] + opweld::Shapes::element(extra, i);
    s[y].back() = s[y].back() * opweld::Sym(*tail);
  }
  void reference() const { std::fill_n(y.data(), y.size(), 1.0F); }
};
OPWELD_OP(Fold, "formats");

// Everything about it is something that a plugin's description can say.
template <class T>
struct Grouped {
  enum class Mode { Add, Subtract };
  static constexpr opweld::About about{.version = 3, .model_name = "Grouped_TRT"};
  opweld::In<T> x{"x", "[n, c]"};
  opweld::In<int32_t> ids{"ids", "[n, 2]"};
  opweld::Weight<float> shift{"shift", "[c]"};
  opweld::Out<T> y{"y", "[n, groups * c]", {.rtol = 1e-3, .atol = 1e-4}};
  opweld::Attr<int> groups{"groups", opweld::required, {.min = 1, .max = 4}};
  opweld::Attr<float> gain{"gain", opweld::required, {.min = 0.1, .max = 2}};
  opweld::Attr<Mode> mode{"mode", opweld::required, {.choices = "add subtract"}};
  opweld::Attr<opweld::Ints> pair{"pair", opweld::required, {.min = 0, .max = 3}};
  opweld::Require shapes{"c % groups == 0 && n >= 1 && n <= 100 && len(pair) == 2"};
  opweld::Dim c{"c"};

  void reference() const {
    for (int64_t i = 0; i < y.size(); ++i) {
      const opweld::Acc<T> value = x[i / y.dim(1) * c + i % c];
      y[i] = value * gain + (mode == Mode::Add ? 1.0F : -1.0F) * shift[i % c];
    }
  }
};
OPWELD_OP(Grouped, "formats", float, opweld::f16);
