// Runs one node, on ONNX Runtime's memory, threads and stream.
#pragma once

#include <atomic>

#include "node.hpp"

namespace opweld::ort {

// Any number of runs may use it at once.
class Kernel {
 public:
  Kernel(const Engine& engine, Library library, const OpweldOp& op, const OrtKernelInfo* info);

  Status compute(OrtKernelContext* context) const noexcept;

 private:
  class Run;

  // Shapes seldom change, so a plan is kept from one run to the next. A run that finds it in use
  // makes its own.
  struct Planned {
    bool is_valid = false;
    OpweldShape shapes[OPWELD_MAX_TENSORS];  // of the inputs; the node fixes their types
    OpweldPlan plan;
  };

  const Engine& engine_;
  Owned<OrtAllocator> allocator_;  // of the provider that the node was given to
  const OrtMemoryInfo* memory_;
  OpweldDevice device_;
  int32_t thread_count_;
  Node node_;
  mutable std::atomic_flag is_last_in_use_;
  mutable Planned last_;
};

}  // namespace opweld::ort
