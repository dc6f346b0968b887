// One call of an operator, from PyTorch's stack of arguments to its stack of results.
#pragma once

#include <common/instance_cache.hpp>
#include <vector>

#include "tensor.hpp"

namespace opweld::pytorch {

class Kernel {
 public:
  // No two kernels that have been called share a `slot`.
  Kernel(Library library, const OpweldOp& op, size_t slot);

  // Takes ownership of the arguments, and throws if it fails.
  void call(Word* stack);

 private:
  struct Recent;

  void take_attributes(const Word* stack, std::vector<Word>& words) const;
  std::vector<Value> decode(const std::vector<Word>& words) const;
  void run(const Instance& instance, const OpweldPlan& plan, const OpweldTensor* inputs,
           Word* results) const;

  const OpweldOp& op_;
  size_t slot_;
  hosts::InstanceCache cache_;
  Codes codes_;
  std::vector<char> defaults_to_none_;
};

}  // namespace opweld::pytorch
