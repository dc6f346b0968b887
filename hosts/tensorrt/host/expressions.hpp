// An expression builder that writes down what a plugin asks of it, as the steps of a tape.
#pragma once

#include <opweld/abi.h>

#include <deque>
#include <stdexcept>
#include <vector>

#include "tensorrt/api.hpp"

namespace opweld::tensorrt::host {

class Expression final : public nv::IDimensionExpr, private nv::apiv::VDimensionExpr {
 public:
  Expression(int32_t position, OpweldStep own) : index(position), step(own) { mImpl = this; }

  const int32_t index;
  const OpweldStep step;

 private:
  bool isConstant() const override { return step.opcode == OPWELD_TAPE_CONSTANT; }
  int64_t getConstantValue() const override { return isConstant() ? step.value : INT64_MIN; }
  bool isSizeTensor() const override { return step.opcode == OPWELD_TAPE_MAX && step.value > 0; }
};

class Expressions final : public nv::IExprBuilder, private nv::apiv::VExprBuilder {
 public:
  Expressions() { mImpl = this; }

  // As TensorRT gives an input: wildcards are symbols, and the other extents are constants.
  nv::DimsExprs input(int32_t index, const nv::Dims& dims) {
    nv::DimsExprs result{dims.nbDims, {}};
    for (int32_t axis = 0; axis < dims.nbDims; ++axis) {
      result.d[axis] =
          dims.d[axis] < 0 ? add({OPWELD_TAPE_DIMENSION, index, axis, 0}) : constant(dims.d[axis]);
    }
    return result;
  }

  // -1 for what this builder did not make.
  int32_t index_of(const nv::IDimensionExpr* expression) const {
    for (const Expression& own : all_) {
      if (&own == expression) return own.index;
    }
    return -1;
  }

  const std::deque<Expression>& all() const { return all_; }

 private:
  const nv::IDimensionExpr* add(OpweldStep step) {
    if (step.a < 0 || step.b < 0) return nullptr;
    return &all_.emplace_back(static_cast<int32_t>(all_.size()), step);
  }

  const nv::IDimensionExpr* constant(int64_t value) override {
    return add({OPWELD_TAPE_CONSTANT, 0, 0, value});
  }

  const nv::IDimensionExpr* operation(nv::DimensionOperation op, const nv::IDimensionExpr& a,
                                      const nv::IDimensionExpr& b) override {
    using enum nv::DimensionOperation;
    constexpr std::pair<nv::DimensionOperation, OpweldOpcode> kOpcodes[] = {
        {kSUM, OPWELD_TAPE_SUM},          {kPROD, OPWELD_TAPE_PROD},
        {kMAX, OPWELD_TAPE_MAX},          {kMIN, OPWELD_TAPE_MIN},
        {kSUB, OPWELD_TAPE_SUB},          {kEQUAL, OPWELD_TAPE_EQUAL},
        {kLESS, OPWELD_TAPE_LESS},        {kFLOOR_DIV, OPWELD_TAPE_FLOOR_DIV},
        {kCEIL_DIV, OPWELD_TAPE_CEIL_DIV}};
    for (const auto& [known, opcode] : kOpcodes) {
      if (op == known) return add({opcode, index_of(&a), index_of(&b), 0});
    }
    return nullptr;
  }

  // A step that evaluates to the bound, and whose value is 1 + the size tensor's output.
  const nv::IDimensionExpr* declareSizeTensor(int32_t output, const nv::IDimensionExpr& usual,
                                              const nv::IDimensionExpr& most) override {
    if (index_of(&usual) < 0) return nullptr;
    return add({OPWELD_TAPE_MAX, index_of(&most), index_of(&most), output + 1});
  }

  std::deque<Expression> all_;
};

}  // namespace opweld::tensorrt::host
