#pragma once

#include <gtest/gtest.h>

#include <opweld/call.hpp>
#include <string>
#include <vector>

using Extents = std::vector<int64_t>;
using Numbers = std::vector<float>;

inline opweld::Library features() { return opweld::Library::open(FEATURES_LIBRARY); }

// The text of the opweld::Error that `action` throws.
template <class Action>
std::string refusal_of(const Action& action) {
  try {
    action();
  } catch (const opweld::Error& error) {
    return error.what();
  }
  return "(nothing was refused)";
}

#define EXPECT_REFUSED(statement, text) \
  EXPECT_PRED_FORMAT2(testing::IsSubstring, text, refusal_of([&] { statement; }))

inline Extents extents(std::span<const int64_t> shape) { return {shape.begin(), shape.end()}; }

// Runs an operator from one float input to one float output, with a dirty workspace.
inline Numbers run(const opweld::Operator& op, const opweld::View& x) {
  const opweld::Plan plan = op.reshape({x});
  Numbers y(plan.size(0));
  std::vector<uint8_t> workspace(plan.workspace_bytes(), 0xff);
  plan.run({static_cast<const float*>(x.tensor().data)}, {y.data()},
           {.workspace = workspace.data()});
  return y;
}
