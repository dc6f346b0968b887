// The hot path: a plan for the latest shapes. Planning and running neither throw nor allocate.
#pragma once

#include "layer.hpp"

namespace opweld::tensorrt {

class Runner {
 public:
  // The layer must outlive it.
  explicit Runner(const Layer& layer) : layer_(layer), library_(layer.source().library.table()) {
    if (!layer.ranks().empty()) connect(static_cast<int32_t>(layer.ranks().size()));
  }

  void connect(int32_t inputs) {
    slots_ = layer_.connect(inputs);
    is_planned_ = false;
  }
  const Slots& slots() const { return slots_; }
  const OpweldPlan& plan() const { return plan_; }

  // `kDims` and `kType` are members of the descriptor. Each function returns null, or a message.
  template <auto kDims, auto kType, class Descriptor>
  const char* prepare(const Descriptor* in) noexcept {
    // TensorRT announces a change of shape whenever an address changes, so most often there is
    // none.
    bool is_same = is_planned_;
    for (size_t i = 0; is_same && i < slots_.size(); ++i) {
      is_same = types_[i] == in[i].*kType && same_shape(shapes_[i], in[i].*kDims);
    }
    if (is_same) return nullptr;
    for (size_t i = 0; i < slots_.size(); ++i) {
      types_[i] = in[i].*kType;
      shapes_[i] = shape_of(in[i].*kDims);
    }
    return replan();
  }

  const char* run(const void* const* from, void* const* to, void* workspace,
                  void* stream) noexcept {
    const void* inputs[OPWELD_MAX_TENSORS];
    for (size_t i = 0; i < slots_.size(); ++i) inputs[slots_[i]] = from[i];
    // TensorRT does not say how much it lends. It is what was asked for, which bounds every plan.
    const OpweldContext context{
        sizeof context, workspace, workspace != nullptr ? plan_.workspace_bytes : 0, stream, {}};
    return library_->run(&plan_, inputs, to, &context) == OPWELD_OK ? nullptr
                                                                    : library_->last_error();
  }

 private:
  const char* replan() noexcept {
    OpweldTensor inputs[OPWELD_MAX_TENSORS];
    std::fill_n(inputs, layer_.op().input_count, kAbsent);
    for (size_t i = 0; i < slots_.size(); ++i) {
      inputs[slots_[i]] = {nullptr,
                           layer_.source().device,
                           shapes_[i].rank,
                           element_type(types_[i]),
                           shapes_[i].dims,
                           nullptr,
                           0};
    }
    is_planned_ =
        library_->reshape(layer_.instance().handle(), inputs, OPWELD_ANY, &plan_) == OPWELD_OK;
    return is_planned_ ? nullptr : library_->last_error();
  }

  const Layer& layer_;
  const OpweldLibrary* library_;
  Slots slots_;
  bool is_planned_ = false;
  nv::DataType types_[OPWELD_MAX_TENSORS] = {};
  OpweldShape shapes_[OPWELD_MAX_TENSORS] = {};
  OpweldPlan plan_{};
};

}  // namespace opweld::tensorrt
