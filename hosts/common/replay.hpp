// Replays on TensorRT's expression builder those steps of a tape that an output needs. TensorRT has
// no way to state a check, so the tape's checks wait until the extents are numbers.
#pragma once

#include <opweld/abi.h>

#include <functional>
#include <opweld/error.hpp>
#include <string>
#include <utility>
#include <vector>

namespace opweld::hosts {

// A template, since Paddle brings its own TensorRT headers.
template <class Builder, class Operation>
class Replay {
 public:
  using Expression = decltype(std::declval<Builder&>().constant(0));
  using Dimension = std::function<Expression(int32_t input, int32_t axis)>;

  Replay(const OpweldOp& op, const OpweldTape& tape, Builder& builder, Dimension dimension)
      : op_(op),
        tape_(tape),
        builder_(builder),
        dimension_(std::move(dimension)),
        results_(tape.step_count) {}

  Expression result(int64_t step) {
    if (results_[step] == nullptr) results_[step] = checked(compute(tape_.steps[step]));
    return results_[step];
  }

  Expression constant(int64_t value) { return checked(builder_.constant(value)); }

  // TensorRT tunes for the usual count, which no definition states: half the bound is assumed.
  Expression size_tensor(int32_t output, Expression most) {
    return checked(
        builder_.declareSizeTensor(output, *apply(OPWELD_TAPE_CEIL_DIV, most, constant(2)), *most));
  }

 private:
  Expression checked(Expression expression) const {
    if (expression == nullptr) {
      throw Error(std::string(op_.name) + ": TensorRT refused a step of the shape rule");
    }
    return expression;
  }

  Expression apply(int32_t opcode, Expression a, Expression b) {
    static_assert(OPWELD_TAPE_CEIL_DIV - OPWELD_TAPE_SUM == static_cast<int>(Operation::kCEIL_DIV));
    return checked(builder_.operation(static_cast<Operation>(opcode - OPWELD_TAPE_SUM), *a, *b));
  }

  Expression compute(const OpweldStep& step) {
    switch (step.opcode) {
      case OPWELD_TAPE_CONSTANT:
      case OPWELD_TAPE_ATTRIBUTE:
        return constant(step.value);
      case OPWELD_TAPE_DIMENSION:
        return dimension_(step.a, step.b);
      case OPWELD_TAPE_BROADCAST:
        return broadcast(result(step.a), result(step.b));
      default:
        return apply(step.opcode, result(step.a), result(step.b));
    }
  }

  // Not the maximum, which is wrong for 1 against 0.
  Expression broadcast(Expression a, Expression b) {
    if (a->isConstant()) return a->getConstantValue() == 1 ? b : a;
    if (b->isConstant()) return b->getConstantValue() == 1 ? a : b;
    const Expression stretches = apply(OPWELD_TAPE_EQUAL, a, constant(1));
    return apply(OPWELD_TAPE_SUM, a,
                 apply(OPWELD_TAPE_PROD, stretches, apply(OPWELD_TAPE_SUB, b, a)));
  }

  const OpweldOp& op_;
  const OpweldTape& tape_;
  Builder& builder_;
  Dimension dimension_;
  std::vector<Expression> results_;
};

}  // namespace opweld::hosts
