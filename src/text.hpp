// Pieces of error messages.
#pragma once

#include <opweld/abi.h>

#include <charconv>
#include <opweld/error.hpp>
#include <opweld/types.hpp>
#include <string>
#include <string_view>

namespace opweld::detail {

inline void append(std::string& text, std::string_view piece) { text += piece; }
inline void append(std::string& text, OpweldType type) { text += type_name(type); }

template <class Number>
  requires std::is_arithmetic_v<Number>
void append(std::string& text, Number number) {
  char digits[32];
  text.append(digits, std::to_chars(digits, digits + sizeof digits, number).ptr);
}

inline void append(std::string& text, const OpweldShape& shape) {
  text += '[';
  for (int axis = 0; axis < shape.rank; ++axis) {
    if (axis > 0) text += ", ";
    append(text, shape.dims[axis]);
  }
  text += ']';
}

inline void append(std::string& text, OpweldDevice device) {
  if (device.type == OPWELD_CPU) {
    text += "cpu";
    return;
  }
  text += device.type == OPWELD_CUDA ? "cuda" : "DLPack device type " + std::to_string(device.type);
  if (device.id != OPWELD_ANY) text += ":" + std::to_string(device.id);
}

template <class... Pieces>
std::string concat(const Pieces&... pieces) {
  std::string text;
  (append(text, pieces), ...);
  return text;
}

// The C boundary puts the operator's name in front.
template <class... Pieces>
[[noreturn, gnu::cold, gnu::noinline]] void refuse(const Pieces&... pieces) {
  throw Error(concat(pieces...));
}

// "a, b, c"
template <class Range, class Name>
std::string join(const Range& items, const Name& name, std::string_view separator = ", ") {
  std::string text;
  for (const auto& item : items) {
    if (!text.empty()) text += separator;
    append(text, name(item));
  }
  return text;
}

}  // namespace opweld::detail
