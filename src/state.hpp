// Saved state: the recipe of an instance. docs/c-abi.md gives the format.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "definition.hpp"

namespace opweld::detail {

std::string save_state(const OpweldInstance& instance);
std::unique_ptr<OpweldInstance> load_state(const Definition& definition, std::string_view state,
                                           OpweldDevice device);

}  // namespace opweld::detail
