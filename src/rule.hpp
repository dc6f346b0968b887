// An operator's shape rule for one set of input ranks: the tape, and which step holds what.
#pragma once

#include <memory>
#include <span>

#include "definition.hpp"
#include "tape.hpp"

namespace opweld::detail {

struct Rule {
  Tape tape;
  std::vector<OpweldShape> outputs, workspaces;  // each extent is a step
  std::vector<int32_t> dims;                     // one per Dim member
  std::vector<int32_t> scratch;                  // bytes, one per kernel
  int32_t callee_bytes = 0;
  std::vector<int32_t> leading;
  std::vector<const char*> message_texts;
  OpweldTape abi{};
};

// `op` is the struct of `layout` with the attributes in it, for `infer` to read.
std::unique_ptr<Rule> trace_rule(const Layout& layout, std::span<const Value> attributes,
                                 const void* op, const int32_t* ranks);

// Refuses attributes and constants that no input could go with, since `setup` and `pack` trust
// them. `constants` has one entry per input. Returns each Dim that they settle, and 0 for the rest.
std::vector<int64_t> check_at_create(const Layout& layout, std::span<const Value> attributes,
                                     std::span<const OpweldShape> constants);

// Reads every string of a definition, so that a mistake shows when the library is loaded.
void check_strings(const Definition& definition);

using Choose = int64_t (*)(void* user, const char* name);
void propose_shapes(const Layout& layout, std::span<const Value> attributes, Choose choose,
                    void* user, OpweldShape* inputs);

}  // namespace opweld::detail
