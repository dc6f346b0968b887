#pragma once

#include <stdexcept>
#include <string_view>

namespace opweld {

// A refusal. Throw it from `infer`, `setup` or a kernel; every engine reports its text.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Up to `bytes` of a text, for a message. It ends on a whole UTF-8 character, since engines decode
// their messages strictly.
inline std::string_view clip(std::string_view text, size_t bytes) {
  while (bytes > 0 && bytes < text.size() && (text[bytes] & 0xc0) == 0x80) --bytes;
  return text.substr(0, bytes);
}

}  // namespace opweld
