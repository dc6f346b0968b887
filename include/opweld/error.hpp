#pragma once

#include <stdexcept>

namespace opweld {

// A refusal. Throw it from `infer`, `setup` or a kernel; every engine reports its text.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace opweld
