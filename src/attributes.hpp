// Checking attribute values, and writing them into a definition's struct.
#pragma once

#include <span>
#include <vector>

#include "layout.hpp"

namespace opweld::detail {

// The value as the field's own kind. Refuses another kind, and anything out of range.
Value convert(const AttributeField& field, Value value);

// One value per field, in their order, with defaults filled in.
std::vector<Value> resolve_attributes(const std::vector<AttributeField>& fields,
                                      std::span<const OpweldValue> given);

// Lists and strings stay in `value`, which must outlive the struct.
void store_attribute(const AttributeField& field, const Value& value, void* op);

}  // namespace opweld::detail
