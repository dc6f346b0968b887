// Shapes seldom change from one call to the next, and comparing them costs less than planning.
#pragma once

#include <algorithm>
#include <opweld/library.hpp>

namespace opweld::hosts {

// For one thread at a time, and for one instance and order until it is cleared.
class LastPlan {
 public:
  void clear() { is_valid_ = false; }

  // The parts that a call reads lie far apart, and in a model they have left the nearest cache.
  void prefetch() const {
    __builtin_prefetch(layouts_);
    __builtin_prefetch(&plan_);
    for (int word = 0; word < 64; word += 8) __builtin_prefetch(plan_.opaque + word);
  }

  const OpweldPlan& get(const Instance& instance, const OpweldTensor* inputs,
                        Order order = Order::RowMajor) {
    const int count = instance.op().input_count;
    if (is_valid_ && std::equal(layouts_, layouts_ + count, inputs)) return plan_;
    is_valid_ = false;  // a refusal leaves the plan half written
    instance.reshape(inputs, plan_, OPWELD_ANY, order);
    for (int i = 0; i < count; ++i) layouts_[i].assign(inputs[i]);
    is_valid_ = true;
    return plan_;
  }

 private:
  // All that `reshape` reads of an input.
  struct Layout {
    int32_t rank;
    OpweldType type;
    OpweldDevice device;
    bool has_strides;
    int64_t shape[OPWELD_MAX_RANK], strides[OPWELD_MAX_RANK];

    void assign(const OpweldTensor& input) {
      *this = {input.rank, input.type, input.device, input.strides != nullptr, {}, {}};
      std::copy_n(input.shape, std::max(rank, 0), shape);
      if (has_strides) std::copy_n(input.strides, std::max(rank, 0), strides);
    }

    bool operator==(const OpweldTensor& input) const {
      bool same = rank == input.rank && type == input.type && device == input.device &&
                  has_strides == (input.strides != nullptr);
      for (int axis = 0; same && axis < rank; ++axis) {
        same = shape[axis] == input.shape[axis] &&
               (!has_strides || strides[axis] == input.strides[axis]);
      }
      return same;
    }
  };

  bool is_valid_ = false;
  Layout layouts_[OPWELD_MAX_TENSORS];
  OpweldPlan plan_;
};

}  // namespace opweld::hosts
