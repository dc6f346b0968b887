// The operators that are linked into this file.
#pragma once

#include "definition.hpp"

namespace opweld::detail {

// Built on first use, when every static registration has run.
struct Registry {
  Registry();

  std::vector<std::unique_ptr<Definition>> definitions;
  std::vector<const OpweldOp*> exported;
  std::string domain;
  std::string error;
};

const Registry& registry();

// The definition that has this variant, and the variant's index.
std::pair<const Definition*, int32_t> find_variant(const void* tag);

}  // namespace opweld::detail
