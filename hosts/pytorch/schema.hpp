#pragma once

#include <opweld/abi.h>

#include <string>

namespace opweld::pytorch {

// "project(Tensor x, Tensor w, Tensor? bias=None, *, float scale=1.0) -> Tensor"
std::string schema_text(const OpweldOp& op);

// A schema cannot spell every default, such as infinity. That attribute's default is None.
bool defaults_to_none(const OpweldAttributeInfo& attribute);

}  // namespace opweld::pytorch
