// The C boundary: the one place where exceptions become a status and a message.
#include <opweld/abi.h>

#include <bit>
#include <cstdio>

#include "plan.hpp"
#include "registry.hpp"
#include "state.hpp"
#include "text.hpp"

// OPWELD_TENSORRT_NAMESPACE defines this.
extern "C" [[gnu::weak]] const char* opweld_tensorrt_namespace();

namespace opweld::detail {
namespace {

constexpr size_t kLongestName = 256;
constexpr size_t kLongestReason = 2048;
// A fixed buffer, so that reporting a failed allocation needs none.
thread_local char last_message[kLongestName + sizeof ": " + kLongestReason];

// How many bytes the UTF-8 character at `text` has; 0 if there is none.
int character_bytes(const unsigned char* text) {
  if (text[0] < 0x80) return 1;
  const int length = std::countl_one(text[0]);
  if (length < 2 || length > 4) return 0;
  uint32_t code = text[0] & (0x7fU >> length);
  for (int i = 1; i < length; ++i) {
    if (std::countl_one(text[i]) != 1) return 0;
    code = code << 6 | (text[i] & 0x3fU);
  }
  constexpr uint32_t kLeast[] = {0x80, 0x800, 0x10000};
  const bool is_surrogate = code >= 0xd800 && code < 0xe000;
  return code >= kLeast[length - 2] && code <= 0x10ffff && !is_surrogate ? length : 0;
}

// A message may quote any bytes from a model file, and engines decode it strictly.
void make_utf8(char* text) {
  while (*text != '\0') {
    const int length = character_bytes(reinterpret_cast<const unsigned char*>(text));
    if (length == 0) *text = '?';
    text += length;
  }
}

OpweldStatus report(OpweldStatus status, std::string_view op, std::string_view message) {
  const bool named = message.starts_with(op) && message.substr(op.size()).starts_with(": ");
  if (named) message.remove_prefix(op.size() + 2);
  op = clip(op, kLongestName);
  message = clip(message, kLongestReason);
  std::snprintf(last_message, sizeof last_message, "%.*s: %.*s", static_cast<int>(op.size()),
                op.data(), static_cast<int>(message.size()), message.data());
  make_utf8(last_message);
  return status;
}

template <class Body>
OpweldStatus guarded(const OpweldOp& op, const Body& body) noexcept {
  try {
    body();
    return OPWELD_OK;
  } catch (const Error& error) {
    return report(OPWELD_REFUSED, op.name, error.what());
  } catch (const OutOfMemory& error) {
    return report(OPWELD_OUT_OF_MEMORY, op.name, error.what());
  } catch (const std::bad_alloc&) {
    return report(OPWELD_OUT_OF_MEMORY, op.name, "out of memory");
  } catch (const std::exception& error) {
    return report(OPWELD_FAILED, op.name, error.what());
  } catch (...) {
    return report(OPWELD_FAILED, op.name, "it threw something that is not a std::exception");
  }
}

template <class Struct>
void check_size(const Struct& given, const char* name) {
  if (given.size < sizeof given) {
    refuse(name, ".size must be at least ", sizeof given, ", got ", given.size);
  }
}

const Definition& definition_of(const OpweldOp* op) { return *static_cast<const Definition*>(op); }

template <Order kOrder>
OpweldStatus guarded_reshape(const OpweldInstance* instance, const OpweldTensor* inputs,
                             int32_t kernel, OpweldPlan* plan) {
  return guarded(instance->definition(),
                 [&] { reshape(*instance, inputs, kernel, kOrder, *plan); });
}

void add_life_cycle(OpweldLibrary& table) {
  table.last_error = []() -> const char* { return last_message; };
  table.create = [](const OpweldOp* op, const OpweldCreateInfo* info, OpweldInstance** result) {
    return guarded(*op, [&] {
      check_size(*info, "OpweldCreateInfo");
      if (info->attribute_count < 0) {
        refuse("the count of attributes must not be negative, got ", info->attribute_count);
      }
      *result = new OpweldInstance(definition_of(op), *info);
    });
  };
  table.destroy = [](OpweldInstance* instance) { delete instance; };
  table.constant = [](const OpweldInstance* instance, int32_t input) {
    const Stored* stored = instance->constant(static_cast<size_t>(input));
    if (stored == nullptr) return kAbsent;
    return OpweldTensor{
        stored->host.get(), kCpu, stored->shape.rank, stored->type, stored->shape.dims, nullptr, 0};
  };
  table.save = [](const OpweldInstance* instance, const void** bytes, uint64_t* size) {
    return guarded(instance->definition(), [&] {
      *bytes = instance->state().data();
      *size = instance->state().size();
    });
  };
  table.load = [](const OpweldOp* op, const void* bytes, uint64_t size, OpweldDevice device,
                  OpweldInstance** result) {
    return guarded(*op, [&] {
      *result =
          load_state(definition_of(op), {static_cast<const char*>(bytes), size}, device).release();
    });
  };
  table.reshape = guarded_reshape<Order::RowMajor>;
  table.reshape_following = guarded_reshape<Order::Following>;
  table.run = [](const OpweldPlan* plan, const void* const* inputs, void* const* outputs,
                 const OpweldContext* context) {
    return guarded(*decision_of(*plan).definition, [&] {
      check_size(*context, "OpweldContext");
      run(*plan, inputs, outputs, *context);
    });
  };
}

void add_queries(OpweldLibrary& table) {
  table.find_variant = [](const OpweldInstance* instance, const OpweldType* types,
                          int32_t* variant) {
    return guarded(instance->definition(),
                   [&] { *variant = instance->binding(types, false).variant; });
  };
  table.trace = [](const OpweldInstance* instance, const int32_t* ranks, const OpweldTape** tape) {
    return guarded(instance->definition(), [&] { *tape = &instance->rule(ranks).abi; });
  };
  table.bound = [](const OpweldInstance* instance, int32_t device_type, const OpweldShape* low,
                   const OpweldShape* high, OpweldBounds* bounds) {
    return guarded(instance->definition(), [&] {
      check_size(*bounds, "OpweldBounds");
      bound(*instance, device_type, low, high, *bounds);
    });
  };
  table.propose = [](const OpweldInstance* instance, Choose choose, void* user,
                     OpweldShape* inputs) {
    return guarded(instance->definition(), [&] {
      propose_shapes(instance->definition().fields(), instance->attributes(), choose, user, inputs);
    });
  };
  table.make_valid = [](const OpweldPlan* plan, void* const* inputs) {
    return guarded(*decision_of(*plan).definition, [&] { make_valid(*plan, inputs); });
  };
}

OpweldLibrary make_table() {
  const Registry& all = registry();
  OpweldLibrary table{};
  table.size = sizeof table;
  table.major = OPWELD_ABI_MAJOR;
  table.minor = OPWELD_ABI_MINOR;
  table.error = all.error.empty() ? nullptr : all.error.c_str();
  table.domain = all.domain.c_str();
  table.tensorrt_namespace =
      opweld_tensorrt_namespace != nullptr ? opweld_tensorrt_namespace() : table.domain;
  table.op_count = static_cast<int32_t>(all.exported.size());
  table.ops = all.exported.data();
  table.cuda = cuda_runtime();
  add_life_cycle(table);
  add_queries(table);
  return table;
}

}  // namespace
}  // namespace opweld::detail

const OpweldLibrary* opweld_library() {
  static const OpweldLibrary kTable = opweld::detail::make_table();
  return &kTable;
}
