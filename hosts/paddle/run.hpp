// Runs an instance on Paddle's tensors.
#pragma once

#include <list>
#include <opweld/library.hpp>

#include "../common/huge_pages.hpp"
#include "tensors.hpp"

namespace opweld::hosts {

// An absent input is an undefined tensor.
inline const paddle::Tensor* first_given(std::span<const paddle::Tensor> inputs) {
  const auto found = std::ranges::find_if(inputs, &paddle::Tensor::has_allocation);
  return found != inputs.end() ? &*found : nullptr;
}

inline paddle::Place place_of(std::span<const paddle::Tensor> inputs) {
  const paddle::Tensor* first = first_given(inputs);
  return first != nullptr ? first->place() : paddle::CPUPlace();
}

// Takes one tensor for each input, and returns the outputs without the counts.
inline std::vector<paddle::Tensor> run_on_paddle(const Instance& instance,
                                                 std::span<const paddle::Tensor> given) {
  const OpweldOp& op = instance.op();
  OpweldTensor tensors[OPWELD_MAX_TENSORS];
  const void* inputs[OPWELD_MAX_TENSORS];
  std::list<paddle::Tensor> copies;
  for (int i = 0; i < op.input_count; ++i) {
    const paddle::Tensor& input =
        is_onednn(given[i]) ? copies.emplace_back(from_onednn(given[i])) : given[i];
    tensors[i] = from_paddle(input, op, i);
    inputs[i] = tensors[i].data;
  }
  OpweldPlan plan;
  instance.reshape(tensors, plan);

  const paddle::Place place = place_of(given);
  std::vector<paddle::Tensor> results;
  results.reserve(op.output_count);
  void* outputs[OPWELD_MAX_TENSORS];
  for (int i = 0; i < op.output_count; ++i) {
    const OpweldType type = instance.output_type(plan, i);
    if (type.code == OPWELD_UINT && type.bits > 8) {
      refuse(op, std::string("output '") + op.outputs[i]->name + "' is " + type_name(type) +
                     ", and Paddle cannot make such a tensor");
    }
    results.push_back(paddle_empty(plan.outputs[i], type, place));
    outputs[i] = address(results.back());
    if (plan.device.type == OPWELD_CPU) prefer_huge_pages(outputs[i], type, plan.outputs[i]);
  }
  // Paddle reuses GPU memory in stream order, so this may be freed once the work is enqueued.
  paddle::Tensor workspace;
  if (const auto bytes = static_cast<int64_t>(plan.workspace_bytes); bytes > 0) {
    workspace = paddle_empty({1, {bytes}}, type_of<uint8_t>(), place);
  }
  const OpweldContext context{sizeof context, address(workspace), plan.workspace_bytes,
                              paddle_stream(first_given(given)), paddle_threads()};
  instance.run(plan, inputs, outputs, context);

  const int visible = visible_outputs(op);
  for (int i = 0; i < visible; ++i) {
    const int64_t rows = filled_rows(instance, plan, outputs, i, context.stream);
    if (rows >= 0) keep_rows(results[i], rows);
  }
  results.resize(visible);
  return results;
}

}  // namespace opweld::hosts
