// One call of an operator on PyTorch's tensors.
#pragma once

#include <common/instance_cache.hpp>
#include <vector>

#include "tensor.hpp"

namespace opweld::pytorch {

class Kernel {
 public:
  Kernel(Library library, const OpweldOp& op);

  // From the dispatcher's stack of arguments, which it takes over, to its stack of results.
  void call(Word* stack);
  // Borrows an input or null for each. Returns how many of the first tensors in `made` are results.
  int call(const Handle* inputs, const hosts::Spelling& attributes, Tensors& made);

  const OpweldOp& op() const { return op_; }
  const Codes& codes() const { return codes_; }
  bool takes_none(int attribute) const { return takes_none_[attribute] != 0; }

 private:
  const OpweldOp& op_;
  hosts::InstanceCache cache_;
  Codes codes_;
  std::vector<char> takes_none_;
};

}  // namespace opweld::pytorch
