#include "layer.hpp"

namespace opweld::tensorrt {
namespace {

std::string list_inputs(const OpweldOp& op, const Slots& slots) {
  std::string text;
  for (const int32_t slot : slots)
    text += (text.empty() ? "" : ", ") + quoted(op.inputs[slot]->name);
  return text;
}

bool takes(const OpweldVariantInfo& variant, const Slots& slots,
           std::span<const nv::DataType> types) {
  for (size_t i = 0; i < types.size(); ++i) {
    const nv::DataType* wanted = plugin_type(variant.inputs[slots[i]]);
    if (wanted == nullptr || *wanted != types[i]) return false;
  }
  return true;
}

}  // namespace

Layer::Layer(Operator source, Instance instance, uint32_t omitted)
    : source_(std::move(source)), instance_(std::move(instance)), omitted_(omitted) {
  std::string first_obstacle;
  for (const OpweldVariantInfo* variant : std::span(op().variants, op().variant_count)) {
    bool fits_constants = true;
    for (int32_t i = 0; i < op().input_count; ++i) {
      const OpweldTensor constant = source_.library->constant(instance_.handle(), i);
      fits_constants &= constant.rank == OPWELD_ABSENT || constant.type == variant->inputs[i];
    }
    if (!fits_constants) continue;
    const std::string reason = obstacle(*variant);
    if (reason.empty()) variants_.push_back(variant);
    if (first_obstacle.empty()) first_obstacle = reason;
  }
  if (variants_.empty()) {
    source_.refuse(first_obstacle.empty() ? "no variant for TensorRT has the types of these weights"
                                          : first_obstacle);
  }
}

std::string Layer::obstacle(const OpweldVariantInfo& variant) const {
  const auto foreign = [](const char* side, const OpweldTensorInfo* info, OpweldType type) {
    return side + quoted(info->name) + " is " + type_name(type) +
           ", which TensorRT's plugins cannot take";
  };
  for (int32_t i = 0; i < op().input_count; ++i) {
    if (is_optional(op(), i) || instance_.is_constant(i)) continue;
    if (plugin_type(variant.inputs[i]) == nullptr)
      return foreign("input ", op().inputs[i], variant.inputs[i]);
  }
  for (int32_t i = 0; i < op().output_count; ++i) {
    if (plugin_type(variant.outputs[i]) == nullptr)
      return foreign("output ", op().outputs[i], variant.outputs[i]);
  }
  for (int32_t k = 0; k < op().kernel_count; ++k) {
    if ((variant.kernels >> k & 1) != 0 && op().kernels[k]->device_type == source_.device.type)
      return "";
  }
  return "TensorRT needs a CUDA kernel, and this library has none for the operator";
}

Slots Layer::connect(int32_t inputs) const {
  Slots all;
  Slots required;
  for (int32_t i = 0; i < op().input_count; ++i) {
    if (instance_.is_constant(i) || (omitted_ >> i & 1) != 0) continue;
    all.push_back(i);
    if (!is_optional(op(), i)) required.push_back(i);
  }
  if (inputs == std::ssize(all)) return all;
  if (inputs == std::ssize(required)) return required;
  const auto describe = [this](const Slots& slots) {
    return std::to_string(slots.size()) + " (" + list_inputs(op(), slots) + ")";
  };
  // A guess at which optional inputs these are could give a wrong result.
  const bool is_unclear = inputs > std::ssize(required) && inputs < std::ssize(all);
  source_.refuse("the number of inputs must be " +
                 (all == required ? "" : describe(required) + " or ") + describe(all) + ", got " +
                 std::to_string(inputs) +
                 (is_unclear ? "; name the others in the field " + quoted(kOmittedField) : ""));
}

void Layer::expect_outputs(int32_t outputs) const {
  if (outputs == op().output_count) return;
  source_.refuse("the number of outputs must be " + std::to_string(op().output_count) + ", got " +
                 std::to_string(outputs));
}

const OpweldVariantInfo* Layer::find_variant(const Slots& slots,
                                             std::span<const nv::DataType> types) const noexcept {
  for (const OpweldVariantInfo* variant : variants_) {
    if (takes(*variant, slots, types)) return variant;
  }
  return nullptr;
}

const OpweldVariantInfo& Layer::variant(const Slots& slots,
                                        std::span<const nv::DataType> types) const {
  if (const OpweldVariantInfo* found = find_variant(slots, types)) return *found;
  std::vector<nv::DataType> tried;
  while (find_variant(slots, tried) != nullptr) tried.push_back(types[tried.size()]);
  const size_t wrong = tried.size() - 1;
  std::string wanted;
  for (const nv::DataType type : kPluginTypes) {
    tried.back() = type;
    if (find_variant(slots, tried) == nullptr) continue;
    wanted += (wanted.empty() ? "" : " or ") + std::string(type_name(element_type(type)));
  }
  source_.refuse("in TensorRT, input " + quoted(op().inputs[slots[wrong]]->name) + " must be " +
                 (wanted.empty() ? "left out" : wanted) + ", got " +
                 type_name(element_type(types[wrong])));
}

const OpweldTape& Layer::trace(std::span<const int32_t> ranks) const {
  const Slots slots = connect(static_cast<int32_t>(ranks.size()));
  std::vector<int32_t> all(op().input_count, OPWELD_ABSENT);
  for (size_t i = 0; i < slots.size(); ++i) all[slots[i]] = ranks[i];
  return instance_.trace(all.data());
}

void Layer::set_ranks(std::vector<int32_t> ranks) {
  trace(ranks);
  ranks_ = std::move(ranks);
}

}  // namespace opweld::tensorrt
