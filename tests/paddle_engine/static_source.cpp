// One operator, registered as a C++ deployment would: when the file is loaded.
#if __has_include(<paddle/phi/api/ext/op_meta_info.h>)
#include <cstdlib>

#include "paddle/callbacks.hpp"

namespace {

opweld::hosts::PaddleOperator& twice() {
  static const auto library = opweld::Library::open(std::getenv("OPWELD_TEST_LIBRARY"));
  static opweld::hosts::PaddleOperator op(library, library.op("Twice"));
  return op;
}

const auto builder = opweld::hosts::PaddleCallbacks::of<twice>().declare("static_twice");

}  // namespace
#endif
