// A thread's own memory of recent calls, which it reaches with no lock or atomic operation.
#pragma once

#include <cstdint>
#include <memory>

namespace opweld::hosts {

// Other keys may share the slot, so it must say which call it holds. Keys that follow each other
// are spread evenly. `Slot::kBits` gives the number of slots.
template <class Slot>
Slot& thread_slot(uint64_t key) {
  constexpr int kBits = Slot::kBits;
  thread_local std::unique_ptr<Slot> slots[1 << kBits];
  std::unique_ptr<Slot>& slot = slots[key * 0x9e3779b97f4a7c15U >> (64 - kBits)];
  if (!slot) slot = std::make_unique_for_overwrite<Slot>();
  return *slot;
}

}  // namespace opweld::hosts
