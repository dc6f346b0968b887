#include "kernel.hpp"

#include <bit>
#include <optional>

#include "schema.hpp"

namespace opweld::pytorch {
namespace {

// Up to this size a CPU workspace is on the stack, since a tensor would cost more than the work.
constexpr size_t kSmallWorkspaceBytes = 16384;

// An optional argument is null, or a word on the heap.
std::optional<Word> unbox(Word word) {
  const std::unique_ptr<Word> box(std::bit_cast<Word*>(word));
  return box ? std::optional(*box) : std::nullopt;
}

// These two free the argument.
void take_list(int attribute, Word word, hosts::Spelling& spelling) {
  auto* list = std::bit_cast<StableListOpaque*>(word);
  size_t size = 0;
  shim.torch_list_size(list, &size);
  spelling.start(attribute, size);
  for (size_t i = 0; i < size; ++i) {
    shim.torch_list_get_item(list, i, &word);
    spelling.add(word);
  }
  shim.torch_delete_list(list);
}

void take_string(int attribute, Word word, hosts::Spelling& spelling) {
  auto* string = std::bit_cast<StringOpaque*>(word);
  size_t size = 0;
  const char* text = nullptr;
  shim.torch_string_length(string, &size);
  shim.torch_string_c_str(string, &text);
  spelling.add_text(attribute, {text, size});
  shim.torch_delete_string(string);
}

void run_on_torch_threads(void* /*pool*/, int64_t count, void (*task)(void*, int64_t),
                          void* argument) {
  struct Work {
    void (*task)(void*, int64_t);
    void* argument;
  } work{task, argument};
  const auto run_range = [](int64_t begin, int64_t end, void* erased) {
    const Work& own = *static_cast<const Work*>(erased);
    for (int64_t i = begin; i < end; ++i) own.task(own.argument, i);
  };
  check(shim.torch_parallel_for(0, count, 1, run_range, &work), "run a parallel loop");
}

}  // namespace

Kernel::Kernel(Library library, const OpweldOp& op) : op_(op), cache_(library, op) {
  for (int i = 0; i < op.attribute_count; ++i) {
    takes_none_.push_back(defaults_to_none(*op.attributes[i]) ? 1 : 0);
  }
}

void Kernel::call(Word* stack) try {
  Tensors inputs(codes_);
  for (int i = 0; i < op_.input_count; ++i) {
    inputs.adopt(
        std::bit_cast<Handle>(is_optional(op_, i) ? unbox(stack[i]).value_or(0) : stack[i]));
  }
  hosts::Spelling attributes;
  for (int i = 0; i < op_.attribute_count; ++i) {
    const Word given = stack[op_.input_count + i];
    const std::optional<Word> word = takes_none(i) ? unbox(given) : given;
    if (!word) continue;
    if (const int32_t kind = op_.attributes[i]->kind; kind <= OPWELD_KIND_BOOL) {
      attributes.start(i, 1);
      attributes.add(*word);
    } else if (kind <= OPWELD_KIND_ENUM) {
      take_string(i, *word, attributes);
    } else {
      take_list(i, *word, attributes);
    }
  }
  Tensors made(codes_);
  const int visible = call(inputs.handles(), attributes, made);
  for (int i = 0; i < visible; ++i) stack[i] = std::bit_cast<Word>(made.release(i));
} catch (const Error& error) {
  throw Refusal(error.what());
} catch (const OutOfMemory& error) {
  throw NoMemory(error.what());
}

int Kernel::call(const Handle* inputs, const hosts::Spelling& attributes, Tensors& made) {
  OpweldTensor tensors[OPWELD_MAX_TENSORS];
  const void* from[OPWELD_MAX_TENSORS];
  OpweldDevice device = kCpu;
  for (int i = op_.input_count - 1; i >= 0; --i) {
    tensors[i] = describe(inputs[i], codes_);
    from[i] = tensors[i].data;
    if (tensors[i].rank != OPWELD_ABSENT) device = tensors[i].device;
  }
  hosts::RecentCall& recent = cache_.recent(attributes, device);
  const Instance& instance = *recent.instance;
  const OpweldPlan& plan = recent.plan.get(instance, tensors, Order::Following);

  void* to[OPWELD_MAX_TENSORS];
  for (int i = 0; i < op_.output_count; ++i) {
    to[i] = made.allocate(op_, instance.output_type(plan, i), plan.outputs[i], plan.strides[i],
                          plan.device);
  }
  OpweldContext context{sizeof context, nullptr, plan.workspace_bytes, nullptr, {}};
  std::byte small_workspace[kSmallWorkspaceBytes];
  if (plan.device.type == OPWELD_CPU && plan.workspace_bytes <= sizeof small_workspace) {
    context.workspace = small_workspace;
  } else if (plan.workspace_bytes > 0) {
    // PyTorch reuses freed memory only in stream order, so this may go before the kernel has run.
    const int64_t stride = 1;
    context.workspace =
        made.allocate(op_, type_of<uint8_t>(), {1, {static_cast<int64_t>(plan.workspace_bytes)}},
                      &stride, plan.device);
  }
  if (plan.device.type == OPWELD_CUDA) {
    context.stream = current_cuda_stream(plan.device.id);
  } else {
    uint32_t threads = 1;
    shim.torch_get_num_threads(&threads);
    context.threads = {run_on_torch_threads, nullptr, static_cast<int32_t>(threads)};
  }
  instance.run(plan, from, to, context);

  const int visible = visible_outputs(op_);
  for (int i = 0; i < visible; ++i) {
    if (op_.outputs[i]->count < 0) continue;
    const CurrentDevice current(instance.library()->cuda, plan.device);
    made.shorten(i, plan.outputs[i], plan.strides[i],
                 filled_rows(instance, plan, to, i, context.stream));
  }
  return visible;
}

}  // namespace opweld::pytorch
