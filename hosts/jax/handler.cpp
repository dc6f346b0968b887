// One XLA handler for every operator. A call carries one string attribute, of three lines:
//   the name that the operator was registered under
//   "1" or "0" for each input; only those that are given are operands
//   the saved state, which holds the version and the attributes
// Its results are the outputs, and then the workspace if it needs one.
#include <cstring>
#include <map>
#include <mutex>
#include <optional>
#include <opweld/library.hpp>
#include <string_view>

#include "common/huge_pages.hpp"
#include "common/instance_cache.hpp"
#include "common/thread_slot.hpp"
#include "runtime.hpp"

namespace opweld::xla {
namespace {

class Registry {
 public:
  void add(const char* name, Library library, const OpweldOp& op) {
    const std::scoped_lock lock(mutex_);
    operators_.try_emplace(name, library, op);
  }

  hosts::InstanceCache& find(std::string_view name) {
    const std::scoped_lock lock(mutex_);
    if (const auto found = operators_.find(name); found != operators_.end()) return found->second;
    throw opweld::Error("the program calls " + std::string(name) +
                        ", which is not registered; give its library to opweld.jax.register");
  }

 private:
  std::mutex mutex_;
  std::map<std::string, hosts::InstanceCache, std::less<>> operators_;
};

// Never destroyed: XLA's threads may still be running calls at exit.
Registry& registry = *new Registry;

std::string_view attribute(const CallFrame& frame) {
  if (frame.attributes.count != 1 || frame.attributes.kinds[0] != kStringAttribute) {
    throw opweld::Error("an opweld call needs one attribute, a string");
  }
  const auto& [data, size] = *static_cast<const Bytes*>(frame.attributes.items[0]);
  return {data, size};
}

std::string_view take_line(std::string_view& text) {
  const std::string_view line = text.substr(0, text.find('\n'));
  text.remove_prefix(std::min(line.size() + 1, text.size()));
  return line;
}

OpweldType convert(DataType type) {
  const auto family = [type](uint8_t code, DataType first, int bits) {
    const int steps = static_cast<int>(type) - static_cast<int>(first);
    return OpweldType{code, static_cast<uint8_t>(bits << steps), 1};
  };
  using enum DataType;
  if (type == Pred) return type_of<bool>();
  if (type == Bf16) return type_of<bf16>();
  if (type >= S8 && type <= S64) return family(OPWELD_INT, S8, 8);
  if (type >= U8 && type <= U64) return family(OPWELD_UINT, U8, 8);
  if (type >= F16 && type <= F64) return family(OPWELD_FLOAT, F16, 16);
  return kForeignType;
}

void describe_inputs(const CallFrame& frame, const OpweldOp& op, std::string_view given,
                     OpweldDevice device, OpweldTensor* tensors) {
  if (std::ssize(given) != op.input_count ||
      std::ranges::count(given, '1') != frame.arguments.count) {
    refuse(op, "expected " + std::to_string(op.input_count) + " inputs, given or not; got \"" +
                   std::string(given) + "\" and " + std::to_string(frame.arguments.count) +
                   " operands");
  }
  const Buffer* const* next = frame.arguments.items;
  for (size_t i = 0; i < given.size(); ++i) {
    tensors[i] = kAbsent;
    if (given[i] == '1') {
      const Buffer& buffer = **next++;
      tensors[i] = {
          buffer.data, device, static_cast<int32_t>(buffer.rank), convert(buffer.type), buffer.dims,
          nullptr,     0};
    }
  }
}

// XLA allocates what the program says, and the program may have been saved with another library.
void check_outputs(const CallFrame& frame, const Instance& instance, const OpweldPlan& plan) {
  const OpweldOp& op = instance.op();
  if (frame.results.count < op.output_count) {
    refuse(op, "expected " + std::to_string(op.output_count) + " results, got " +
                   std::to_string(frame.results.count));
  }
  for (int i = 0; i < op.output_count; ++i) {
    const Buffer& buffer = *frame.results.items[i];
    const OpweldShape& shape = plan.outputs[i];
    if (convert(buffer.type) != instance.output_type(plan, i) ||
        !std::equal(buffer.dims, buffer.dims + buffer.rank, shape.dims, shape.dims + shape.rank)) {
      std::string dims;
      for (int axis = 0; axis < shape.rank; ++axis) {
        dims += (axis > 0 ? ", " : "") + std::to_string(shape.dims[axis]);
      }
      refuse(op, std::string("output '") + op.outputs[i]->name + "' must be " +
                     type_name(instance.output_type(plan, i)) + " [" + dims +
                     "], and the program has another type or shape for it");
    }
  }
}

// A call that was checked and planned. It serves each later one that has the same attributes,
// types and shapes, from whichever place in whichever program.
class Planned {
 public:
  static constexpr int kBits = 9;

  static const Planned& of(const CallFrame& frame, OpweldDevice device) {
    const std::string_view text = attribute(frame);
    uint64_t hash = 0;  // from the state's last bytes, which are its checksum
    if (text.size() >= sizeof hash) std::memcpy(&hash, text.end() - sizeof hash, sizeof hash);
    each_word(frame.arguments, [&hash](int64_t word) { hash = hash * 31 + word; });
    auto& planned = hosts::thread_slot<Planned>(hash);
    if (!planned.serves(frame, text, device)) planned.assign(frame, text, device);
    return planned;
  }

  const Instance& instance() const { return *instance_; }
  const OpweldPlan& plan() const { return plan_; }
  bool is_given(int input) const { return given_[input] == '1'; }

 private:
  template <class Visit>
  static void each_word(const Buffers& buffers, const Visit& visit) {
    visit(buffers.count);
    for (const Buffer* buffer : std::span(buffers.items, buffers.count)) {
      visit(buffer->rank << 32 | static_cast<int64_t>(buffer->type));
      for (const int64_t extent : std::span(buffer->dims, buffer->rank)) visit(extent);
    }
  }

  bool serves(const CallFrame& frame, std::string_view text, OpweldDevice device) const {
    if (!instance_ || device != device_ || text != text_) return false;
    // Counts and ranks come before what they count, so this stops before it passes the end.
    const int64_t* next = words_.data();
    bool same = true;
    const auto compare = [&](int64_t word) { same = same && word == *next++; };
    each_word(frame.arguments, compare);
    each_word(frame.results, compare);
    return same;
  }

  [[gnu::noinline]] void assign(const CallFrame& frame, std::string_view text,
                                OpweldDevice device) {
    instance_.reset();  // so that a refusal leaves nothing that serves
    text_ = text;
    const std::string_view name = take_line(text);
    given_ = take_line(text);
    Instance instance = registry.find(name).load(text, device);
    OpweldTensor tensors[OPWELD_MAX_TENSORS];
    describe_inputs(frame, instance.op(), given_, device, tensors);
    instance.reshape(tensors, plan_);
    check_outputs(frame, instance, plan_);
    words_.clear();
    const auto keep = [this](int64_t word) { words_.push_back(word); };
    each_word(frame.arguments, keep);
    each_word(frame.results, keep);
    device_ = device;
    instance_ = std::move(instance);
  }

  std::optional<Instance> instance_;
  OpweldDevice device_{};
  std::string text_, given_;
  std::vector<int64_t> words_;
  OpweldPlan plan_;
};

void call(const CallFrame& frame, int32_t device_type, bool allocates) {
  Runtime runtime(frame);
  const OpweldDevice device = device_type == OPWELD_CUDA ? runtime.gpu() : kCpu;
  const Planned& planned = Planned::of(frame, device);
  // An earlier stage does the one-time work, which may be illegal while a CUDA graph is captured.
  if (frame.stage != kExecuteStage) return;
  const Instance& instance = planned.instance();
  const OpweldOp& op = instance.op();
  const OpweldPlan& plan = planned.plan();

  const void* inputs[OPWELD_MAX_TENSORS];
  const Buffer* const* operand = frame.arguments.items;
  for (int i = 0; i < op.input_count; ++i) {
    inputs[i] = planned.is_given(i) ? (*operand++)->data : nullptr;
  }
  void* outputs[OPWELD_MAX_TENSORS];
  for (int i = 0; i < op.output_count; ++i) {
    outputs[i] = frame.results.items[i]->data;
    if (device_type == OPWELD_CPU) {
      prefer_huge_pages(outputs[i], instance.output_type(plan, i), plan.outputs[i]);
    }
  }

  OpweldContext context{sizeof context, nullptr, 0, nullptr, {}};
  std::shared_ptr<void> allocated;
  if (allocates && plan.workspace_bytes > 0) {
    allocated = runtime.allocate(device, plan.workspace_bytes);
    context.workspace = allocated.get();
    context.workspace_bytes = plan.workspace_bytes;
  } else if (frame.results.count > op.output_count) {
    const Buffer& lent = *frame.results.items[op.output_count];
    context.workspace = lent.data;
    if (lent.type == DataType::U8 && lent.rank == 1) context.workspace_bytes = lent.dims[0];
  }
  if (device_type == OPWELD_CUDA) {
    context.stream = runtime.stream();
  } else {
    context.threads = runtime.threads();
  }
  instance.run(plan, inputs, outputs, context);
}

Error* handle(const CallFrame& frame, int32_t device_type, bool allocates) noexcept {
  if (Extension* extension = frame.header.extension;
      extension != nullptr && extension->type == kMetadataExtension) {
    Metadata& metadata = *reinterpret_cast<MetadataExtension*>(extension)->metadata;
    metadata.version = {
        {sizeof(Version), nullptr}, kMajor, std::min(frame.api->version.minor, kNewestMinor)};
    // A CUDA graph would keep the address of memory that has been freed.
    metadata.traits = allocates ? 0 : kCommandBufferCompatible;
    return nullptr;
  }
  const auto fail = [&frame](int32_t code, const char* message) {
    CreateError request{{sizeof request, nullptr}, message, code};
    return frame.api->create_error(&request);
  };
  try {
    call(frame, device_type, allocates);
    return nullptr;
  } catch (const opweld::Error& error) {
    return fail(kInvalidArgument, error.what());
  } catch (const std::exception& error) {
    return fail(kInternal, error.what());
  }
}

template <int32_t kDevice, bool kAllocates>
Error* handler(const CallFrame* frame) {
  return handle(*frame, kDevice, kAllocates);
}

}  // namespace

extern "C" {

OPWELD_EXPORT void opweld_jax_add(const char* name, const OpweldLibrary* library, int32_t index) {
  registry.add(name, Library(library), *library->ops[index]);
}

// A handler that allocates is for symbolic shapes, where no size of workspace would always do.
OPWELD_EXPORT auto opweld_jax_handler(bool cuda, bool allocates) -> Error* (*)(const CallFrame*) {
  if (cuda) return allocates ? handler<OPWELD_CUDA, true> : handler<OPWELD_CUDA, false>;
  return allocates ? handler<OPWELD_CPU, true> : handler<OPWELD_CPU, false>;
}
}

}  // namespace opweld::xla
