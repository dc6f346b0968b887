#include <algorithm>
#include <cstring>

#include "order.hpp"
#include "plan.hpp"
#include "text.hpp"
#include "workspace.hpp"

namespace opweld::detail {
namespace {

// Hands out the parts that `reshape` counted.
class Parts {
 public:
  explicit Parts(void* workspace) : next_(static_cast<std::byte*>(workspace)) {
    next_ += -reinterpret_cast<uintptr_t>(workspace) % kBoundary;
  }
  void* take(int64_t bytes) {
    if (bytes <= 0) return nullptr;
    void* part = next_;
    next_ += ceil_div(bytes, kBoundary) * kBoundary;
    return part;
  }

 private:
  std::byte* next_;
};

[[noreturn, gnu::noinline]] void refuse_address(const TensorSlot& slot, const TensorField& field) {
  if (slot.data == nullptr) {
    refuse("'", field.info.name, "' has ", slot.size, " elements, got no data");
  }
  refuse("'", field.info.name, "' must start at a multiple of its element size, ",
         field.type.bits / 8, " bytes");
}

// Returns the address bits that matter for alignment.
uintptr_t point(TensorSlot& slot, const TensorField& field, const void* data) {
  slot.data = const_cast<void*>(data);
  if (slot.size == 0) return 0;
  const auto address = reinterpret_cast<uintptr_t>(data);
  if (address == 0 || (address & (field.type.bits / 8U - 1)) != 0) refuse_address(slot, field);
  return address;
}

void make_dense(TensorSlot& slot, const TensorField& field, void* dense, OpweldDevice device,
                const OpweldContext& context) {
  gather(dense, {slot.data, device, slot.rank, field.type, slot.dims, slot.strides, 0}, context);
  slot.data = dense;
  describe_dense(slot, field, slot.rank, slot.dims);
}

// Copies what a kernel wrote row-major to the caller's output, whose strides `wanted` has.
void deliver(const TensorSlot& written, const TensorField& field, const TensorSlot& wanted,
             void* output, OpweldDevice device, const OpweldContext& context) {
  const AxisOrder order = order_of(wanted);
  int64_t dims[OPWELD_MAX_RANK];
  int64_t strides[OPWELD_MAX_RANK];
  for (int i = 0; i < written.rank; ++i) {
    dims[i] = written.dims[order.axes[i]];
    strides[i] = written.strides[order.axes[i]];
  }
  gather(output, {written.data, device, written.rank, field.type, dims, strides, 0}, context);
}

// Whether a callee's caller gave this output strides that are not row-major.
bool is_permuted(const View& output) {
  const OpweldTensor tensor = output.tensor();
  bool permuted = false;
  int64_t size = 1;
  for (int axis = tensor.rank - 1; tensor.strides != nullptr && axis >= 0; --axis) {
    permuted |= tensor.shape[axis] > 1 && tensor.strides[axis] != size;
    size *= tensor.shape[axis];
  }
  return permuted && size > 0;
}

bool has_layout(const OpweldTensor& tensor, const OpweldShape& shape, const int64_t* strides) {
  bool same = tensor.rank == shape.rank;
  for (int axis = 0; same && axis < shape.rank; ++axis) {
    same = tensor.shape[axis] == shape.dims[axis] &&
           (shape.dims[axis] == 1 || tensor.strides[axis] == strides[axis]);
  }
  return same;
}

// The first of the plan's kernels that takes these addresses. Each word is its tensors' bits.
size_t choose_kernel(const Decision& decision, uintptr_t dense, uintptr_t strided,
                     uintptr_t permuted) {
  for (uint32_t left = decision.kernels;;) {
    const auto index = static_cast<size_t>(__builtin_ctz(left));
    const Kernel& kernel = decision.layout->kernels[index];
    if (kernel.alignment == 0) return index;
    // A tensor that is copied lies in the workspace, which suits any kernel.
    const uintptr_t used =
        dense | (kernel.strided ? strided : 0) | (kernel.strided_outputs ? permuted : 0);
    if ((used & static_cast<uintptr_t>(kernel.alignment - 1)) == 0) return index;
    left &= left - 1;
    if (left == 0) {
      refuse("kernel ", kernel.name, " needs every tensor aligned to ", kernel.alignment,
             " bytes, and no other kernel fits");
    }
  }
}

void launch(const Kernel& kernel, const void* op, const Device& device) {
  kernel.run(op, device);
  if (kernel.device_type == OPWELD_CUDA) check_cuda(cuda().take_error());
}

// Divides the workspace, and copies through it the tensors whose strides the kernel does not take.
[[gnu::noinline]] void launch_in_workspace(const OpweldPlan& plan, const Kernel& kernel, void* op,
                                           const void* packed, void* const* outputs,
                                           const OpweldContext& context) {
  if (context.workspace_bytes < plan.workspace_bytes) {
    refuse("the workspace must have ", plan.workspace_bytes, " bytes, got ",
           context.workspace_bytes);
  }
  const Decision& decision = decision_of(plan);
  const Layout& layout = *decision.layout;
  Parts parts(context.workspace);
  for (const TensorField& field : layout.workspaces) {
    auto& slot = slot_at<TensorSlot>(op, field.offset);
    slot.data = parts.take(bytes_of(slot, field));
  }
  void* callee_workspace = parts.take(decision.callee_bytes);
  for (const CalleeField& field : layout.callees) {
    slot_at<CalleeSlot>(op, field.offset).workspace = callee_workspace;
    slot_at<CalleeSlot>(op, field.offset).workspace_bytes = decision.callee_bytes;
  }
  void* scratch = parts.take(decision.scratch_bytes);
  for (const TensorField& field : Chosen(layout.inputs, kernel.strided ? 0 : decision.strided)) {
    auto& slot = slot_at<TensorSlot>(op, field.offset);
    make_dense(slot, field, parts.take(bytes_of(slot, field)), plan.device, context);
  }
  const Chosen copied(layout.outputs, kernel.strided_outputs ? 0 : decision.permuted);
  for (const TensorField& field : copied) {
    auto& slot = slot_at<TensorSlot>(op, field.offset);
    slot.data = parts.take(bytes_of(slot, field));
    describe_dense(slot, field, slot.rank, slot.dims);
  }

  launch(kernel, op, Device(context, scratch, packed));
  for (const TensorField& field : copied) {
    deliver(slot_at<TensorSlot>(op, field.offset), field,
            slot_at<TensorSlot>(decision.op, field.offset), outputs[&field - layout.outputs.data()],
            plan.device, context);
  }
}

}  // namespace

void run(const OpweldPlan& plan, const void* const* inputs, void* const* outputs,
         const OpweldContext& context) {
  const Decision& decision = decision_of(plan);
  if (decision.is_empty) return;
  const Layout& layout = *decision.layout;
  // In whole lines: memcpy's last stores overlap, and a load that follows has to wait for them.
  constexpr size_t kLine = 64;
  alignas(kLine) std::byte op[kMaxDefinitionBytes];
  for (size_t at = 0, end = layout.blank.size(); at < end; at += kLine) {
    std::memcpy(op + at, decision.op + at, kLine);
  }

  uintptr_t dense = 0, strided = 0, permuted = 0;
  size_t i = 0;
  for (const TensorField& field : layout.inputs) {
    auto& slot = slot_at<TensorSlot>(op, field.offset);
    if (slot.rank != OPWELD_ABSENT && slot.data == nullptr) {
      ((decision.strided >> i & 1) != 0 ? strided : dense) |= point(slot, field, inputs[i]);
    }
    ++i;
  }
  i = 0;
  for (const TensorField& field : layout.outputs) {
    ((decision.permuted >> i & 1) != 0 ? permuted : dense) |=
        point(slot_at<TensorSlot>(op, field.offset), field, outputs[i]);
    ++i;
  }
  const size_t chosen = choose_kernel(decision, dense, strided, permuted);
  const Kernel& kernel = layout.kernels[chosen];
  const void* packed = kernel.pack != nullptr ? decision.binding->packed[chosen].get() : nullptr;

  const CurrentDevice current(plan.device.type == OPWELD_CUDA ? cuda_runtime() : nullptr,
                              plan.device);
  if (plan.workspace_bytes == 0) {
    launch(kernel, op, Device(context, nullptr, packed));
  } else {
    launch_in_workspace(plan, kernel, op, packed, outputs, context);
  }
}

void make_valid(const OpweldPlan& plan, void* const* inputs) {
  const Decision& decision = decision_of(plan);
  const Layout& layout = *decision.layout;
  if (layout.record.make_valid == nullptr) return;
  if (plan.device.type != OPWELD_CPU || decision.strided != 0 || decision.instance->is_placed()) {
    refuse("make_valid takes dense inputs on the CPU, and no constants");
  }
  Bytes op(decision.op, decision.op + layout.blank.size());
  for (size_t i = 0; i < layout.inputs.size(); ++i) {
    point(slot_at<TensorSlot>(op.data(), layout.inputs[i].offset), layout.inputs[i], inputs[i]);
  }
  layout.record.make_valid(op.data());
}

void run_callee(const CalleeSlot& callee, int32_t device_type, const OpweldContext* context,
                std::initializer_list<View> inputs, std::initializer_list<View> outputs) {
  const OpweldInstance& instance = *callee.instance;
  const Definition& definition = instance.definition();
  OpweldTensor tensors[OPWELD_MAX_TENSORS];
  const void* from[OPWELD_MAX_TENSORS];
  const View* next = inputs.begin();
  for (int32_t i = 0; i < definition.input_count; ++i) {
    const bool given = instance.constant(static_cast<size_t>(i)) == nullptr && next != inputs.end();
    tensors[i] = given ? (next++)->tensor() : kAbsent;
    tensors[i].device = device_type == OPWELD_CUDA ? kCuda : kCpu;
    from[i] = tensors[i].data;
  }
  try {
    if (next != inputs.end() || std::ssize(outputs) != definition.output_count) {
      refuse("expected up to ", definition.input_count, " inputs and ", definition.output_count,
             " outputs, got ", inputs.size(), " and ", outputs.size());
    }
    OpweldPlan plan;
    reshape(instance, tensors, context != nullptr ? OPWELD_ANY : definition.kernel_count - 1,
            std::ranges::any_of(outputs, is_permuted) ? Order::Following : Order::RowMajor, plan);
    void* to[OPWELD_MAX_TENSORS];
    for (int32_t i = 0; i < definition.output_count; ++i) {
      const OpweldTensor output = outputs.begin()[i].tensor();
      const OpweldType type = definition.variants[plan.variant]->outputs[i];
      int64_t size = 1;
      for (int axis = 0; axis < output.rank; ++axis) size *= output.shape[axis];
      if (output.type != type || size != element_count(plan.outputs[i])) {
        refuse("output '", definition.outputs[i]->name, "' must be ", type, " ", plan.outputs[i],
               ", got ", size, " elements of ", output.type);
      }
      if (is_permuted(outputs.begin()[i]) ? !has_layout(output, plan.outputs[i], plan.strides[i])
                                          : (decision_of(plan).permuted >> i & 1) != 0) {
        refuse("output '", definition.outputs[i]->name,
               "' must be in the order that its definition gives it, unless all are row-major");
      }
      to[i] = output.data;
    }
    OpweldContext lent = context != nullptr ? *context : OpweldContext{};
    lent.workspace = callee.workspace;
    lent.workspace_bytes = static_cast<uint64_t>(callee.workspace_bytes);
    if (lent.workspace_bytes < plan.workspace_bytes) {
      refuse("it needs a workspace; reserve it with `s.call` in `infer`, and pass dense tensors");
    }
    run(plan, from, to, lent);
  } catch (const Error& error) {
    refuse(definition.name, ": ", error.what());
  }
}

}  // namespace opweld::detail
