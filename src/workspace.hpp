// How an engine's workspace is divided. Each part starts on a boundary, and so does the whole.
#pragma once

#include <algorithm>

#include "rule.hpp"

namespace opweld::detail {

inline constexpr int64_t kBoundary = 256;

// Enough for any variant and any kernel of the device, with dense inputs. `value` gives the result
// of a step. It never shrinks as a step's result grows, so it also bounds a range of shapes.
template <class Number, class Value>
Number workspace_bound(const Definition& definition, const Rule& rule, int32_t device_type,
                       const Value& value) {
  using std::max;
  using std::min;
  Number total = 0;
  Number parts = 0;
  const auto add = [&](Number bytes) {
    total = total + bytes;
    parts = parts + min(bytes, Number(1));
  };
  for (size_t w = 0; w < rule.workspaces.size(); ++w) {
    int64_t widest = 0;
    for (const Layout& layout : definition.layouts) {
      widest = max<int64_t>(widest, layout.workspaces[w].type.bits / 8);
    }
    Number bytes = widest;
    for (int axis = 0; axis < rule.workspaces[w].rank; ++axis) {
      bytes = bytes * value(rule.workspaces[w].dims[axis]);
    }
    add(bytes);
  }
  Number scratch = 0;
  for (size_t k = 0; k < rule.scratch.size(); ++k) {
    if (device_type == OPWELD_ANY || definition.kernels[k]->device_type == device_type) {
      scratch = max(scratch, value(rule.scratch[k]));
    }
  }
  add(scratch);
  add(value(rule.callee_bytes));
  return total + (parts + min(parts, Number(1))) * Number(kBoundary);
}

}  // namespace opweld::detail
