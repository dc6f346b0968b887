// Registers operators while the program runs. opweld.paddle compiles this on first use.
#if __has_include(<paddle/phi/api/ext/op_meta_info.h>)
#if __has_include(<Python.h>)
#include "direct.hpp"
#endif

#include <array>

#include "callbacks.hpp"

namespace opweld::hosts {
namespace {

constexpr size_t kSlots = 256;

// Paddle never forgets an operator, so none is destroyed.
PaddleOperator* operators[kSlots];
size_t used = 0;

template <size_t kSlot>
PaddleOperator& slot() {
  return *operators[kSlot];
}

constexpr auto kCallbacks = []<size_t... kSlot>(std::index_sequence<kSlot...>) {
  return std::array{PaddleCallbacks::of<slot<kSlot>>()...};
}(std::make_index_sequence<kSlots>());

}  // namespace

// Takes a name for each of the library's operators, and one caller at a time. It adds all and
// returns null, or adds none and says why.
extern "C" OPWELD_EXPORT const char* opweld_paddle_add(const OpweldLibrary* table,
                                                       const char* const* names) try {
  const Library library(table);
  const auto ops = library.ops();
  if (used + ops.size() > kSlots) {
    throw Error("Paddle may have up to " + std::to_string(kSlots) + " opweld operators, got " +
                std::to_string(used + ops.size()));
  }
  for (const std::string name : std::span(names, ops.size())) {
    if (paddle::OpMetaInfoMap::Instance().GetMap().contains(name)) {
      throw Error("Paddle already has a custom operator called " + name);
    }
  }
  for (size_t i = 0; i < ops.size(); ++i, ++used) {
    operators[used] = new PaddleOperator(library, *ops[i]);
    kCallbacks[used].declare(names[i]);
  }
  return nullptr;
} catch (const std::exception& error) {
  static std::string message;
  message = error.what();
  return message.c_str();
}

#if __has_include(<Python.h>)
extern "C" OPWELD_EXPORT PyObject* opweld_paddle_direct(const OpweldLibrary* table,
                                                        const char* name, const char* state,
                                                        size_t size) try {
  const Library library(table);
  return direct_function(Instance::load(library, library.op(name), {state, size}));
} catch (const std::exception& error) {
  PyErr_SetString(PyExc_RuntimeError, error.what());
  return nullptr;
}
#endif

}  // namespace opweld::hosts
#endif
