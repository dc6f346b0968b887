#include <algorithm>
#include <cstring>

#include "order.hpp"
#include "plan.hpp"
#include "text.hpp"
#include "workspace.hpp"

namespace opweld::detail {
namespace {

OpweldShape shape_of(const TensorSlot& slot) {
  OpweldShape shape{slot.rank, {}};
  std::copy_n(slot.dims, std::max(slot.rank, 0), shape.dims);
  return shape;
}

// "x [2, 3], w [3]"
template <class ShapeOf>
std::string list_shapes(const Layout& layout, const ShapeOf& shape) {
  std::string text;
  for (size_t i = 0; i < layout.inputs.size(); ++i) {
    if (shape(i).rank == OPWELD_ABSENT) continue;
    text += concat(text.empty() ? "" : ", ", layout.inputs[i].info.name, " ", shape(i));
  }
  return text;
}

std::string list_shapes(const Layout& layout, Decision& decision) {
  return list_shapes(layout, [&](size_t i) {
    return shape_of(slot_at<TensorSlot>(decision.op, layout.inputs[i].offset));
  });
}

OpweldDevice common_device(const OpweldInstance& instance, const OpweldTensor* inputs) {
  const Definition& definition = instance.definition();
  OpweldDevice device = instance.device();
  const char* first = instance.is_placed() ? "the constants" : nullptr;
  for (int32_t i = 0; i < definition.input_count; ++i) {
    if (inputs[i].rank == OPWELD_ABSENT || instance.constant(static_cast<size_t>(i)) != nullptr) {
      continue;
    }
    const OpweldDevice own = inputs[i].device;
    if (own.type != OPWELD_CPU && own.type != OPWELD_CUDA) {
      refuse("input '", definition.inputs[i]->name, "' must be on cpu or cuda, got ", own);
    }
    if (first == nullptr) {
      first = definition.inputs[i]->name;
      device = own;
    } else if (own.type != device.type ||
               (own.type == OPWELD_CUDA && own.id != device.id && own.id != OPWELD_ANY)) {
      refuse("input '", definition.inputs[i]->name, "' must be on ", device, " like ", first,
             ", got ", own);
    }
  }
  return device;
}

// Returns whether the strides are other than dense.
bool take_strides(TensorSlot& slot, const int64_t* strides) {
  if (strides == nullptr || slot.size == 0) return false;
  bool strided = false;
  for (int axis = 0; axis < slot.rank; ++axis) {
    if (slot.dims[axis] == 1) continue;
    strided |= slot.strides[axis] != strides[axis];
    slot.strides[axis] = strides[axis];
  }
  return strided;
}

TensorSlot& describe_result(Decision& decision, const TensorField& field, const OpweldShape& steps,
                            const int64_t* values, OpweldShape& shape) {
  shape.rank = steps.rank;
  for (int axis = 0; axis < steps.rank; ++axis) shape.dims[axis] = values[steps.dims[axis]];
  auto& slot = slot_at<TensorSlot>(decision.op, field.offset);
  describe_dense(slot, field, shape.rank, shape.dims);
  return slot;
}

// Of the inputs that an output may follow, the first with the most dimensions of its own.
const TensorSlot* followed_input(Decision& decision, const TensorField& output, int32_t rank) {
  const TensorSlot* best = nullptr;
  for (const TensorField& field : Chosen(decision.layout->inputs, output.info.follows)) {
    const auto& input = slot_at<TensorSlot>(decision.op, field.offset);
    if (input.rank == rank && (best == nullptr || own_axes(input) > own_axes(*best))) best = &input;
  }
  return best;
}

[[noreturn]] void refuse_kernels(Decision& decision, OpweldDevice device, int32_t wanted) {
  const Layout& layout = *decision.layout;
  const bool has_device = std::ranges::count(layout.kernels, device.type, &Kernel::device_type) > 0;
  if (!has_device) refuse("expected tensors on the CPU, since it has no CUDA kernel; got ", device);
  refuse(wanted == OPWELD_ANY ? "no kernel takes " : "the chosen kernel does not take ",
         layout.inputs[0].type, " ", list_shapes(layout, decision), " on ", device);
}

// An optional weight may come at run time, after the others were packed without it.
bool has_loose_weight(Decision& decision) {
  return std::ranges::any_of(decision.layout->inputs, [&](const TensorField& field) {
    const auto& slot = slot_at<TensorSlot>(decision.op, field.offset);
    return field.has(OPWELD_TENSOR_WEIGHT) && slot.rank != OPWELD_ABSENT && slot.data == nullptr;
  });
}

void choose_kernels(Decision& decision, OpweldPlan& plan, const Rule& rule, const int64_t* values,
                    int32_t wanted) {
  const Binding& binding = *decision.binding;
  const std::vector<Kernel>& kernels = binding.layout->kernels;
  decision.kernels = 0;
  decision.scratch_bytes = 0;
  for (size_t k = 0; k < kernels.size(); ++k) {
    const Kernel& kernel = kernels[k];
    if (kernel.device_type != plan.device.type || kernel.run == nullptr) continue;
    if (wanted != OPWELD_ANY && static_cast<size_t>(wanted) != k) continue;
    if (kernel.pack != nullptr && (!binding.packed[k] || has_loose_weight(decision))) continue;
    if (kernel.fits != nullptr) {
      const CurrentDevice current(cuda_runtime(), plan.device);
      if (!kernel.fits(decision.op)) continue;
    }
    decision.kernels |= 1U << k;
    decision.scratch_bytes = std::max(decision.scratch_bytes, values[rule.scratch[k]]);
    if (kernel.alignment == 0) break;
  }
  if (decision.kernels == 0) refuse_kernels(decision, plan.device, wanted);
  plan.kernel = __builtin_ctz(decision.kernels);
}

// `run` divides the workspace into the same parts.
uint64_t workspace_bytes(Decision& decision) {
  const Layout& layout = *decision.layout;
  int64_t total = 0;
  const auto add = [&total](int64_t bytes) {
    constexpr int64_t kMostBytes = int64_t{1} << 56;
    if (bytes > kMostBytes) refuse("the workspace may have up to 2^56 bytes, got ", bytes);
    total += ceil_div(bytes, kBoundary) * kBoundary;
  };
  const auto add_tensor = [&](const TensorField& field) {
    add(bytes_of(slot_at<TensorSlot>(decision.op, field.offset), field));
  };
  for (const TensorField& field : layout.workspaces) add_tensor(field);
  add(decision.callee_bytes);
  add(decision.scratch_bytes);
  uint32_t copied_inputs = 0;
  uint32_t copied_outputs = 0;
  for (const Kernel& kernel : Chosen(layout.kernels, decision.kernels)) {
    if (!kernel.strided) copied_inputs = decision.strided;
    if (!kernel.strided_outputs) copied_outputs = decision.permuted;
  }
  for (const TensorField& field : Chosen(layout.inputs, copied_inputs)) add_tensor(field);
  for (const TensorField& field : Chosen(layout.outputs, copied_outputs)) add_tensor(field);
  return static_cast<uint64_t>(total > 0 && !decision.is_empty ? total + kBoundary : 0);
}

}  // namespace

void reshape(const OpweldInstance& instance, const OpweldTensor* inputs, int32_t kernel,
             Order order, OpweldPlan& plan) {
  const Definition& definition = instance.definition();
  const auto input_count = static_cast<size_t>(definition.input_count);
  OpweldType types[OPWELD_MAX_TENSORS];
  int32_t ranks[OPWELD_MAX_TENSORS];
  for (size_t i = 0; i < input_count; ++i) {
    ranks[i] = inputs[i].rank;
    types[i] = type_to_match(inputs[i]);
  }
  const Binding& binding = instance.binding(types, kernel == definition.kernel_count - 1);
  const Layout& layout = *binding.layout;
  const Rule& rule = instance.rule(ranks);
  plan.variant = binding.variant;
  plan.device = common_device(instance, inputs);

  Decision& decision = decision_of(plan);
  decision.instance = &instance;
  decision.binding = &binding;
  decision.definition = &definition;
  decision.layout = &layout;
  decision.strided = 0;
  std::memcpy(decision.op, binding.op.data(), binding.op.size());
  const int64_t* dims[OPWELD_MAX_TENSORS];
  for (size_t i = 0; i < input_count; ++i) {
    auto& slot = slot_at<TensorSlot>(decision.op, layout.inputs[i].offset);
    dims[i] = slot.dims;
    if (const Stored* constant = instance.constant(i)) {
      slot.data = constant->placed.get();
    } else if (ranks[i] != OPWELD_ABSENT) {
      describe_dense(slot, layout.inputs[i], ranks[i], inputs[i].shape);
      if (take_strides(slot, inputs[i].strides)) decision.strided |= 1U << i;
    }
  }

  int64_t values[kMostSteps];
  try {
    rule.tape.evaluate(dims, values);
  } catch (const Mismatch& mismatch) {
    refuse(mismatch.what(), " (", list_shapes(layout, decision), ")");
  }
  decision.is_empty = true;
  decision.permuted = 0;
  for (size_t i = 0; i < layout.outputs.size(); ++i) {
    const TensorField& field = layout.outputs[i];
    TensorSlot& slot = describe_result(decision, field, rule.outputs[i], values, plan.outputs[i]);
    decision.is_empty &= slot.size == 0;
    if (order == Order::Following && (field.info.follows & decision.strided) != 0 &&
        slot.size > 0) {
      const TensorSlot* input = followed_input(decision, field, slot.rank);
      if (input != nullptr && lay_out(slot, order_of(*input))) decision.permuted |= 1U << i;
    }
    std::memcpy(plan.strides[i], slot.strides, sizeof slot.strides);
  }
  for (size_t i = 0; i < layout.workspaces.size(); ++i) {
    OpweldShape unused;
    describe_result(decision, layout.workspaces[i], rule.workspaces[i], values, unused);
  }
  for (size_t i = 0; i < layout.dims.size(); ++i) {
    slot_at<int64_t>(decision.op, layout.dims[i].offset) = values[rule.dims[i]];
  }
  if (layout.record.validate != nullptr) layout.record.validate(decision.op);
  decision.callee_bytes = values[rule.callee_bytes];
  choose_kernels(decision, plan, rule, values, kernel);
  plan.workspace_bytes = workspace_bytes(decision);
}

void bound(const OpweldInstance& instance, int32_t device_type, const OpweldShape* low,
           const OpweldShape* high, OpweldBounds& bounds) {
  const Definition& definition = instance.definition();
  std::vector<OpweldShape> from(low, low + definition.input_count);
  std::vector<OpweldShape> to(high, high + definition.input_count);
  int32_t ranks[OPWELD_MAX_TENSORS];
  for (size_t i = 0; i < from.size(); ++i) {
    if (const Stored* constant = instance.constant(i)) from[i] = to[i] = constant->shape;
    ranks[i] = to[i].rank;
  }
  const Rule& rule = instance.rule(ranks);
  std::vector<Range> ranges;
  try {
    ranges = rule.tape.evaluate(from.data(), to.data());
  } catch (const Mismatch& mismatch) {
    refuse(mismatch.what(), " (", list_shapes(definition.fields(), [&](size_t i) { return to[i]; }),
           ")");
  }
  for (size_t i = 0; i < rule.outputs.size(); ++i) {
    bounds.low[i].rank = bounds.high[i].rank = rule.outputs[i].rank;
    for (int axis = 0; axis < rule.outputs[i].rank; ++axis) {
      const Range range = ranges[static_cast<size_t>(rule.outputs[i].dims[axis])];
      if (range.high < 0) {
        refuse("dimension ", axis, " of '", definition.outputs[i]->name,
               "' must not be negative, got ", range.high);
      }
      bounds.low[i].dims[axis] = std::max<int64_t>(range.low, 0);
      bounds.high[i].dims[axis] = range.high == INT64_MAX ? int64_t{OPWELD_UNKNOWN} : range.high;
    }
  }
  const auto bytes = workspace_bound<long double>(definition, rule, device_type, [&](int64_t step) {
    return static_cast<long double>(std::max<int64_t>(ranges[static_cast<size_t>(step)].high, 0));
  });
  bounds.workspace_bytes = bytes >= INT64_MAX ? UINT64_MAX : static_cast<uint64_t>(bytes);
}

}  // namespace opweld::detail
