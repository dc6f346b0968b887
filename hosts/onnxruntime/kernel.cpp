#include "kernel.hpp"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <cstring>

#include "../common/last_plan.hpp"
#include "../common/thread_slot.hpp"

namespace opweld::ort {
namespace {

// ONNX Runtime does not tell the size of its pool. This only decides how finely a loop is cut.
int32_t usable_cpus() {
  cpu_set_t cpus;
  return sched_getaffinity(0, sizeof cpus, &cpus) == 0 ? CPU_COUNT(&cpus) : CPU_SETSIZE;
}

size_t bytes_of(const OpweldShape& shape, OpweldType type) {
  return static_cast<size_t>(element_count(shape)) * (type.bits / 8);
}

std::atomic<uint64_t> kernels_made;

// What a thread last planned for a kernel. It keeps nothing of the kernel alive.
struct Recent {
  static constexpr int kBits = 9;

  uint64_t serial = 0;
  hosts::LastPlan plan;
};

}  // namespace

// One call of a kernel, and the memory that it borrows.
class Kernel::Run {
 public:
  Run(const Kernel& kernel, OrtKernelContext* context)
      : kernel_(kernel),
        engine_(kernel.engine_),
        instance_(kernel.node_.instance),
        op_(instance_.op()),
        context_(context),
        plan_(reshape()) {}
  ~Run() {
    for (int i = 0; i < borrowed_count_; ++i) {
      engine_.succeeds(engine_.AllocatorFree(kernel_.allocator_.get(), borrowed_[i]));
    }
  }
  Run(const Run&) = delete;
  Run& operator=(const Run&) = delete;

  void execute() {
    // An output whose size only the kernel knows, or a count that the node leaves out, is written
    // aside.
    void* outputs[OPWELD_MAX_TENSORS];
    bool is_counted = false;
    for (int i = 0; i < op_.output_count; ++i) {
      is_counted |= op_.outputs[i]->count >= 0;
      outputs[i] = op_.outputs[i]->count < 0 ? output(i, plan_.outputs[i]) : nullptr;
      if (outputs[i] != nullptr) continue;
      outputs[i] = borrow(bytes_of(plan_.outputs[i], instance_.output_type(plan_, i)));
    }

    OpweldContext lent{sizeof lent,
                       plan_.workspace_bytes > 0 ? borrow(plan_.workspace_bytes) : nullptr,
                       plan_.workspace_bytes,
                       nullptr,
                       {parallel_for, this, kernel_.thread_count_}};
    if (on_gpu()) {
      lent.stream = engine_.get<void*>(engine_.KernelContext_GetGPUComputeStream, context_);
    }
    instance_.run(plan_, inputs_, outputs, lent);
    if (is_counted) deliver_counted(outputs, lent.stream);
  }

 private:
  bool on_gpu() const { return kernel_.device_.type == OPWELD_CUDA; }

  const OpweldPlan& reshape() {
    auto& recent = hosts::thread_slot<Recent>(kernel_.serial_);
    recent.plan.prefetch();
    OpweldTensor tensors[OPWELD_MAX_TENSORS];
    OpweldShape shapes[OPWELD_MAX_TENSORS];
    for (int i = 0; i < op_.input_count; ++i) {
      const int source = kernel_.node_.sources[i];
      const OrtValue* value =
          source < 0 ? nullptr
                     : engine_.get<const OrtValue*>(engine_.KernelContext_GetInput, context_,
                                                    static_cast<size_t>(source));
      tensors[i] = kAbsent;
      if (value != nullptr) engine_.view(value, kernel_.device_, tensors[i], shapes[i]);
      inputs_[i] = tensors[i].data;
      if (value != nullptr && on_gpu()) expect_on_gpu(i, value);
    }
    if (recent.serial != kernel_.serial_) {
      recent.serial = kernel_.serial_;
      recent.plan.clear();
    }
    return recent.plan.get(instance_, tensors);
  }

  // A provider that fails to copy an input would otherwise cost the process its CUDA context.
  void expect_on_gpu(int input, const OrtValue* value) const {
    const auto* memory = engine_.get<const OrtMemoryInfo*>(engine_.GetTensorMemoryInfo, value);
    if (engine_.device_of(memory).type == OPWELD_CUDA) return;
    refuse(op_, std::string("input '") + op_.inputs[input]->name +
                    "' must be on the GPU like its node, got the CPU's memory");
  }

  // Null if the node leaves it out.
  void* output(int index, const OpweldShape& shape) const {
    auto* value = engine_.get<OrtValue*>(engine_.KernelContext_GetOutput, context_,
                                         static_cast<size_t>(index), shape.dims,
                                         static_cast<size_t>(shape.rank));
    return value != nullptr ? engine_.get<void*>(engine_.GetTensorMutableData, value) : nullptr;
  }

  void* borrow(size_t bytes) {
    if (bytes == 0) return nullptr;
    // A scratch buffer is tied to the stream, so it may be freed while the GPU still works on it.
    // On the CPU there is no stream, which some versions of that function do not survive.
    void* memory =
        on_gpu() ? engine_.get<void*>(engine_.KernelContext_GetScratchBuffer, context_,
                                      kernel_.memory_, bytes)
                 : engine_.get<void*>(engine_.AllocatorAlloc, kernel_.allocator_.get(), bytes);
    if (memory == nullptr) {
      throw std::runtime_error(std::string(op_.name) + ": ONNX Runtime could not allocate " +
                               std::to_string(bytes) + " bytes");
    }
    return borrowed_[borrowed_count_++] = memory;
  }

  void deliver_counted(void* const* outputs, void* stream) const {
    for (int i = 0; i < op_.output_count; ++i) {
      if (op_.outputs[i]->count < 0) continue;
      const OpweldCudaRuntime* cuda = instance_.library()->cuda;
      const CurrentDevice current(cuda, kernel_.device_);
      OpweldShape shape = plan_.outputs[i];
      shape.dims[0] = filled_rows(instance_, plan_, outputs, i, stream);
      void* to = output(i, shape);
      const size_t bytes = bytes_of(shape, instance_.output_type(plan_, i));
      if (to == nullptr || bytes == 0) continue;
      if (on_gpu()) {
        check_cuda(cuda->copy(to, outputs[i], bytes, stream));
      } else {
        std::memcpy(to, outputs[i], bytes);
      }
    }
  }

  static void parallel_for(void* self, int64_t count, void (*task)(void*, int64_t),
                           void* argument) {
    struct Loop {
      void (*task)(void*, int64_t);
      void* argument;
    } loop{task, argument};
    const auto step = [](void* data, size_t i) {
      const Loop& shared = *static_cast<Loop*>(data);
      shared.task(shared.argument, static_cast<int64_t>(i));
    };
    const Run& run = *static_cast<Run*>(self);
    run.engine_.check(run.engine_.KernelContext_ParallelFor(run.context_, step,
                                                            static_cast<size_t>(count), 0, &loop));
  }

  const Kernel& kernel_;
  const Engine& engine_;
  const Instance& instance_;
  const OpweldOp& op_;
  OrtKernelContext* context_;
  const void* inputs_[OPWELD_MAX_TENSORS];
  const OpweldPlan& plan_;
  void* borrowed_[OPWELD_MAX_TENSORS + 1];
  int borrowed_count_ = 0;
};

Kernel::Kernel(const Engine& engine, Library library, const OpweldOp& op, const OrtKernelInfo* info)
    : engine_(engine),
      allocator_(
          engine.get<OrtAllocator*>(engine.KernelInfoGetAllocator, info, MemoryType::Default),
          engine.ReleaseAllocator),
      memory_(engine.get<const OrtMemoryInfo*>(engine.AllocatorGetInfo, allocator_.get())),
      device_(engine.device_of(memory_)),
      thread_count_(usable_cpus()),
      serial_(++kernels_made),
      node_(read_node(engine, library, op, info, device_)) {}

Status Kernel::compute(OrtKernelContext* context) const noexcept {
  return engine_.guard([&] { Run(*this, context).execute(); });
}

}  // namespace opweld::ort
