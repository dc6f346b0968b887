// Symbolic shapes, for a rule that shape strings cannot say: `void infer(opweld::Shapes& s) const`.
//
// `infer` runs once for each set of input ranks. Ranks and attributes are plain values there, so it
// may loop and branch on them. Extents are symbols, and it may not.
#pragma once

#include <initializer_list>
#include <opweld/fields.hpp>
#include <string_view>
#include <vector>

namespace opweld {

// A whole number on the shape tape. `/` and `%` round down; a comparison gives 0 or 1.
class Sym {
 public:
  Sym(int64_t constant);
  template <class T>
    requires std::is_integral_v<T>
  Sym(const Attr<T>& attribute) : Sym(from_attribute(&attribute, 0)) {}

  static Sym from_step(int32_t step) { return {step, nullptr}; }
  static Sym from_attribute(const void* member, int64_t element);
  int32_t step() const { return step_; }

  friend Sym operator+(Sym a, Sym b);
  friend Sym operator-(Sym a, Sym b);
  friend Sym operator*(Sym a, Sym b);
  friend Sym operator/(Sym a, Sym b);
  friend Sym operator%(Sym a, Sym b);
  friend Sym operator==(Sym a, Sym b);
  friend Sym operator<(Sym a, Sym b);
  friend Sym operator!=(Sym a, Sym b) { return 1 - (a == b); }
  friend Sym operator>(Sym a, Sym b) { return b < a; }
  friend Sym operator<=(Sym a, Sym b) { return 1 - (b < a); }
  friend Sym operator>=(Sym a, Sym b) { return 1 - (a < b); }
  friend Sym operator&&(Sym a, Sym b) { return (a != 0) * (b != 0); }
  friend Sym operator||(Sym a, Sym b) { return 1 - (a == 0) * (b == 0); }

 private:
  Sym(int32_t step, std::nullptr_t) : step_(step) {}
  int32_t step_;
};

Sym min(Sym a, Sym b);
Sym max(Sym a, Sym b);
Sym ceil_div(Sym a, Sym b);
// Without these, the ceil_div for plain numbers would win, and copy the attribute.
template <class T>
Sym ceil_div(Sym a, const Attr<T>& b) {
  return ceil_div(a, Sym(b));
}
template <class T>
Sym ceil_div(const Attr<T>& a, Sym b) {
  return ceil_div(Sym(a), b);
}
inline Sym select(Sym condition, Sym yes, Sym no) { return no + (condition != 0) * (yes - no); }

using Shape = std::vector<Sym>;

namespace detail {
class Tracer;
struct CalleeSlot;
}  // namespace detail

class Shapes {
 public:
  explicit Shapes(detail::Tracer& tracer) : tracer_(tracer) {}

  // Read an input's shape, or assign an output's or a workspace's.
  template <class T>
  Shape& operator[](const Tensor<T>& tensor) {
    return shape_of(&tensor.slot());
  }
  // Any expression that a shape string could hold: `s("n")`, `s("pads[0] + 1")`.
  Sym operator()(std::string_view expression);
  // An element of a list attribute that stays a symbol in generated code.
  static Sym element(const Attr<Ints>& list, int64_t index) {
    return Sym::from_attribute(&list, index);
  }

  // The message follows the operator's name: "the window must fit in the padded input".
  void require(Sym condition, std::string_view message);
  // NumPy's rule, with its check.
  Sym broadcast(Sym a, Sym b);
  Shape broadcast(const Shape& a, const Shape& b);

  // The output shapes of another operator on these inputs, which leave out those that `setup` made
  // constants. It also reserves that operator's workspace.
  std::vector<Shape> call(const detail::CalleeSlot& callee, std::initializer_list<Shape> inputs);

 private:
  Shape& shape_of(const void* member);
  detail::Tracer& tracer_;
};

}  // namespace opweld
