// Runs one node, on ONNX Runtime's memory, threads and stream.
#pragma once

#include "node.hpp"

namespace opweld::ort {

// Any number of runs may use it at once.
class Kernel {
 public:
  Kernel(const Engine& engine, Library library, const OpweldOp& op, const OrtKernelInfo* info);

  Status compute(OrtKernelContext* context) const noexcept;

 private:
  class Run;

  const Engine& engine_;
  Owned<OrtAllocator> allocator_;  // of the provider that the node was given to
  const OrtMemoryInfo* memory_;
  OpweldDevice device_;
  int32_t thread_count_;
  uint64_t serial_;  // unlike its address, never that of a later kernel
  Node node_;
};

}  // namespace opweld::ort
