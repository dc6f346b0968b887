// Creates the instance for one node of a model, and refuses what can be refused before it runs.
#pragma once

#include <array>

#include "engine.hpp"

namespace opweld::ort {

struct Node {
  Instance instance;
  // For each of the operator's inputs, which of the node's it is; -1 if it is absent or a constant.
  std::array<int, OPWELD_MAX_TENSORS> sources;
};

Node read_node(const Engine& engine, Library library, const OpweldOp& op, const OrtKernelInfo* info,
               OpweldDevice device);

}  // namespace opweld::ort
