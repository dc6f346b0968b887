// The reshape and run phases.
#pragma once

#include "instance.hpp"

namespace opweld::detail {

void reshape(const OpweldInstance& instance, const OpweldTensor* inputs, int32_t kernel,
             Order order, OpweldPlan& plan);
void run(const OpweldPlan& plan, const void* const* inputs, void* const* outputs,
         const OpweldContext& context);
void make_valid(const OpweldPlan& plan, void* const* inputs);
void bound(const OpweldInstance& instance, int32_t device_type, const OpweldShape* low,
           const OpweldShape* high, OpweldBounds& bounds);

// What a plan keeps in its opaque part. It holds no pointer into itself, so it can be copied.
struct [[gnu::may_alias]] Decision {
  const OpweldInstance* instance;
  const Binding* binding;
  // Copied from those two, which in a model have left the cache by the time that a node runs again.
  const Definition* definition;
  const Layout* layout;
  uint32_t kernels;   // those that fit, down to the first that takes any alignment
  uint32_t strided;   // the inputs that are not dense
  uint32_t permuted;  // the outputs that are not row-major
  bool is_empty;      // there is nothing to write
  int64_t callee_bytes;
  int64_t scratch_bytes;
  alignas(8) std::byte op[kMaxDefinitionBytes];
};
static_assert(sizeof(Decision) <= sizeof(OpweldPlan::opaque));

inline Decision& decision_of(OpweldPlan& plan) { return *reinterpret_cast<Decision*>(plan.opaque); }
inline const Decision& decision_of(const OpweldPlan& plan) {
  return *reinterpret_cast<const Decision*>(plan.opaque);
}

// The items whose bits are set, for a range-based loop.
template <class Item>
class Chosen {
 public:
  Chosen(const std::vector<Item>& items, uint32_t bits) : items_(items.data()), bits_(bits) {}
  Chosen begin() const { return *this; }
  static std::nullptr_t end() { return nullptr; }
  bool operator!=(std::nullptr_t) const { return bits_ != 0; }
  void operator++() { bits_ &= bits_ - 1; }
  const Item& operator*() const { return items_[__builtin_ctz(bits_)]; }

 private:
  const Item* items_;
  uint32_t bits_;
};

inline int64_t bytes_of(const TensorSlot& slot, const TensorField& field) {
  return slot.size * (field.type.bits / 8);
}

}  // namespace opweld::detail
