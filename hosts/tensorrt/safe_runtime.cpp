#include "safe_runtime.hpp"

#include <cstdarg>
#include <cstdio>

namespace opweld::tensorrt {

using safe::TensorDescriptor;

bool is_linear(const TensorDescriptor& descriptor) noexcept {
  const int32_t rank = descriptor.shape.nbDims;
  if (descriptor.vectorizedDim != -1 || rank > OPWELD_MAX_RANK) return false;
  const std::span extents(descriptor.shape.d, std::max(rank, 0));
  if (std::ranges::count(extents, 0) > 0) return true;
  // While an extent is a wildcard, the strides cannot be known, but their order can.
  const auto is_known = [](int64_t value) { return value >= 0; };
  const bool has_strides =
      descriptor.stride.nbDims == rank && std::ranges::all_of(extents, is_known) &&
      std::all_of(descriptor.stride.d, descriptor.stride.d + extents.size(), is_known);
  if (!has_strides && descriptor.strideOrder.nbDims != rank) return true;
  uint64_t dense = 1;
  int64_t faster = -1;
  for (int32_t axis = rank - 1; axis >= 0; --axis) {
    if (extents[axis] == 1) continue;
    if (has_strides ? static_cast<uint64_t>(descriptor.stride.d[axis]) != dense
                    : descriptor.strideOrder.d[axis] < faster)
      return false;
    dense *= static_cast<uint64_t>(extents[axis]);
    faster = descriptor.strideOrder.d[axis];
  }
  return true;
}

void expect_static_outputs(const Operator& source) {
  for (const OpweldTensorInfo* output : std::span(source.op.outputs, source.op.output_count)) {
    if (output->count < 0) continue;
    source.refuse("the size of output " + quoted(output->name) +
                  " depends on the data, and the safety runtime has only static shapes");
  }
}

SafeRuntime::SafeRuntime(const Layer& layer, safe::ISafeRecorder* recorder)
    : Named(layer.source()), layer_(layer), runner_(layer_), recorder_(recorder) {
  expect_static_outputs(source_);
}

nv::IPluginCapability* SafeRuntime::getCapabilityInterface(nv::PluginCapabilityType type) noexcept {
  if (type == nv::PluginCapabilityType::kCORE)
    return static_cast<safe::IPluginV3OneSafeCore*>(this);
  if (type == nv::PluginCapabilityType::kRUNTIME)
    return static_cast<safe::IPluginV3OneSafeRuntime*>(this);
  return nullptr;
}

nv::IPluginV3* SafeRuntime::clone() noexcept {
  return attempt(nullptr, [this] { return hand_over<SafeRuntime>(layer_, recorder_); }, recorder_);
}

int32_t SafeRuntime::initResource(const safe::ISafePluginResourceContext* context) noexcept {
  if (context != nullptr && context->getSafeRecorder() != nullptr)
    recorder_ = context->getSafeRecorder();
  return 0;
}

const nv::PluginFieldCollection* SafeRuntime::getFieldsToSerialize() noexcept {
  return attempt(nullptr, [this] { return saved_.save(layer_); }, recorder_);
}

int32_t SafeRuntime::enqueue(const TensorDescriptor* in, const TensorDescriptor* out,
                             const void* const* from, void* const* to, void* workspace,
                             CUstream_st* stream) noexcept {
  if (!accepts_inputs(in)) return kFailed;
  const char* error = runner_.prepare<&TensorDescriptor::shape, &TensorDescriptor::dataType>(in);
  if (error == nullptr && !accepts_outputs(out)) return kFailed;
  if (error == nullptr) error = runner_.run(from, to, workspace, stream);
  if (error == nullptr) return 0;
  report(error, recorder_, nv::ErrorCode::kFAILED_EXECUTION);
  return kFailed;
}

// Another rank would make the core trace the shape rule again, which allocates.
bool SafeRuntime::accepts_inputs(const TensorDescriptor* in) const noexcept {
  const Slots& slots = runner_.slots();
  if (layer_.ranks().empty()) return refuse("expected a plugin that the builder has configured");
  nv::DataType types[OPWELD_MAX_TENSORS];
  for (size_t i = 0; i < slots.size(); ++i) {
    const char* name = source_.op.inputs[slots[i]]->name;
    if (!is_linear(in[i]))
      return refuse("input '%s' must be dense and row-major, got another layout", name);
    if (in[i].shape.nbDims != layer_.ranks()[i]) {
      return refuse("input '%s' must have %d dimensions, as when the engine was built, got %d",
                    name, layer_.ranks()[i], in[i].shape.nbDims);
    }
    types[i] = in[i].dataType;
    if (layer_.find_variant(slots, {types, i + 1}) == nullptr) {
      return refuse("input '%s' must have a type that the builder was offered, got %s", name,
                    type_name(element_type(types[i])));
    }
  }
  return true;
}

bool SafeRuntime::accepts_outputs(const TensorDescriptor* out) const noexcept {
  const OpweldPlan& plan = runner_.plan();
  for (int32_t i = 0; i < source_.op.output_count; ++i) {
    const OpweldType type = layer_.instance().output_type(plan, i);
    if (element_type(out[i].dataType) == type && same_shape(plan.outputs[i], out[i].shape) &&
        is_linear(out[i]))
      continue;
    return refuse(
        "output '%s' must be dense %s in the shape that the inputs imply, got something else",
        source_.op.outputs[i]->name, type_name(type));
  }
  return true;
}

bool SafeRuntime::refuse(const char* format, ...) const noexcept {
  char message[512];
  const int used = std::snprintf(message, sizeof message, "%.200s: ", source_.op.name);
  va_list values;
  va_start(values, format);
  std::vsnprintf(message + used, sizeof message - used, format, values);
  va_end(values);
  report(message, recorder_, nv::ErrorCode::kFAILED_EXECUTION);
  return false;
}

nv::IPluginV3* SafeRuntimeCreator::createPlugin(const char* /*name*/,
                                                const nv::PluginFieldCollection* fields,
                                                nv::TensorRTPhase phase) noexcept {
  const auto create = [&]() -> nv::IPluginV3* {
    if (phase == nv::TensorRTPhase::kBUILD) return define(fields);
    return hand_over<SafeRuntime>(load_layer(source_, fields, source_.device), getSafeRecorder());
  };
  return attempt(nullptr, create, recorder_);
}

nv::IPluginV3* SafeRuntimeCreator::define(const nv::PluginFieldCollection* /*fields*/) const {
  source_.refuse("this library was built for the safety runtime only, and got the build phase");
}

// cmake/exports-safety-runtime.ld exports this as getSafetyPluginCreator.
extern "C" OPWELD_EXPORT nv::IPluginCreatorInterface* opweld_safety_runtime_creator(
    const char* space, const char* name) {
  return find_safe_creator<SafeRuntimeCreator>(space, name);
}

}  // namespace opweld::tensorrt
