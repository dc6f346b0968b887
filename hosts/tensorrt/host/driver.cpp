#include "driver.hpp"

#include <cstring>
#include <string>

#include "expressions.hpp"
#include "messages.hpp"
#include "tensorrt/operator.hpp"

namespace opweld::tensorrt::host {
namespace {

using Dynamic = nv::DynamicPluginTensorDesc;

struct Standard {
  using Creator = nv::IPluginCreatorV3One;
  using Core = nv::IPluginV3OneCore;
  using Build = nv::IPluginV3OneBuild;
  using Runtime = nv::IPluginV3OneRuntime;
  using Bound = nv::PluginTensorDesc;
  static constexpr const char* kKinds[] = {"PLUGIN_V3ONE_CORE", "PLUGIN_V3ONE_BUILD",
                                           "PLUGIN_V3ONE_RUNTIME"};
  static std::vector<Dynamic> describe(const Dynamic* tensors, int32_t count) {
    return {tensors, tensors + count};
  }
};

struct Safety {
  using Creator = safe::ISafePluginCreatorV3One;
  using Core = safe::IPluginV3OneSafeCore;
  using Build = safe::IPluginV3OneSafeBuildMSS;
  using Runtime = safe::IPluginV3OneSafeRuntime;
  using Bound = safe::TensorDescriptor;
  static constexpr const char* kKinds[] = {"PLUGIN_V3ONE_SAFE_CORE", "PLUGIN_V3ONE_SAFE_BUILDMSS",
                                           "PLUGIN_V3ONE_SAFE_RUNTIME"};
  static constexpr auto describe = describe_safely;
};

void expect(bool condition, const char* rule) {
  if (!condition) throw std::runtime_error(std::string("the plugin broke a rule: ") + rule);
}

void succeed(int32_t status) {
  if (status != 0) throw Refusal{};
}

bool is_kind(const nv::IVersionedInterface& object, const char* kind) {
  const nv::InterfaceInfo info = object.getInterfaceInfo();
  return std::strcmp(info.kind, kind) == 0 && info.major == 1 &&
         object.getAPILanguage() == nv::APILanguage::kCPP;
}

template <class Object>
std::string identity_of(const Object& object) {
  return std::string(object.getPluginNamespace()) + '\n' + object.getPluginName() + '\n' +
         object.getPluginVersion();
}

template <class Flavor>
class PluginOf final : public Plugin {
  static constexpr bool kIsSafety = std::is_same_v<Flavor, Safety>;

 public:
  PluginOf(nv::IPluginV3* plugin, std::string identity)
      : plugin_(plugin), identity_(std::move(identity)) {
    if (plugin == nullptr) throw Refusal{};
    expect(is_kind(*plugin, "PLUGIN"), "it must be an IPluginV3");
    const auto& core = capability<typename Flavor::Core>(nv::PluginCapabilityType::kCORE);
    expect(identity_of(core) == identity_, "its names must be those of its creator");
    runtime_ = &capability<typename Flavor::Runtime>(nv::PluginCapabilityType::kRUNTIME);
  }

  Plugin* clone() override { return new PluginOf(plugin_->clone(), identity_); }

  Plugin* attach() override {
    std::unique_ptr<PluginOf> attached;
    if constexpr (kIsSafety) {
      attached = std::make_unique<PluginOf>(runtime_->clone(), identity_);
      succeed(attached->runtime_->initResource(&safe_resources()));
    } else {
      attached = std::make_unique<PluginOf>(runtime_->attachToContext(nullptr), identity_);
    }
    succeed(attached->runtime_->setTactic(0));
    return attached.release();
  }

  const nv::PluginFieldCollection* save() override {
    const nv::PluginFieldCollection* fields = runtime_->getFieldsToSerialize();
    if (fields == nullptr) throw Refusal{};
    return fields;
  }

  int32_t output_count() override { return build().getNbOutputs(); }

  void output_types(const Tensors& tensors) override {
    std::vector<nv::DataType> types(tensors.inputs + tensors.outputs);
    for (int32_t i = 0; i < tensors.inputs; ++i) types[i] = tensors.all[i].desc.type;
    succeed(build().getOutputDataTypes(&types[tensors.inputs], tensors.outputs, types.data(),
                                       tensors.inputs));
    for (size_t i = 0; i < types.size(); ++i) tensors.all[i].desc.type = types[i];
  }

  const std::vector<OpweldStep>& output_shapes(const Tensors& tensors) override {
    Expressions builder;
    std::vector<nv::DimsExprs> in(tensors.inputs);
    std::vector<nv::DimsExprs> out(tensors.outputs, {-1, {}});
    for (int32_t i = 0; i < tensors.inputs; ++i) in[i] = builder.input(i, tensors.all[i].desc.dims);
    if constexpr (kIsSafety) {
      succeed(build().getSymbolicOutputShapes(in.data(), tensors.inputs, out.data(),
                                              tensors.outputs, builder));
    } else {
      succeed(build().getOutputShapes(in.data(), tensors.inputs, nullptr, 0, out.data(),
                                      tensors.outputs, builder));
    }
    for (int32_t i = 0; i < tensors.outputs; ++i) {
      nv::Dims& dims = tensors.all[tensors.inputs + i].desc.dims;
      dims.nbDims = out[i].nbDims;
      expect(dims.nbDims >= 0 && dims.nbDims <= OPWELD_MAX_RANK, "every output needs a rank");
      for (int32_t axis = 0; axis < dims.nbDims; ++axis) {
        dims.d[axis] = builder.index_of(out[i].d[axis]);
        expect(dims.d[axis] >= 0, "every extent must come from the expression builder");
      }
    }
    steps_.clear();
    for (const Expression& expression : builder.all()) steps_.push_back(expression.step);
    return steps_;
  }

  // The array ends at `position`, so that a sanitizer sees a plugin that reads further.
  bool supports(const Tensors& tensors, int32_t position) override {
    const auto first = Flavor::describe(tensors.all, position + 1);
    return build().supportsFormatCombination(position, first.data(), tensors.inputs,
                                             tensors.outputs);
  }

  void configure(const Tensors& tensors) override {
    const auto all = Flavor::describe(tensors.all, tensors.inputs + tensors.outputs);
    succeed(
        build().configurePlugin(all.data(), tensors.inputs, &all[tensors.inputs], tensors.outputs));
    expect(build().getNbTactics() == 0 && build().getFormatCombinationLimit() > 0,
           "this host knows only the default tactic");
    if constexpr (kIsSafety) compare_static_shapes(tensors);
  }

  size_t workspace(const Tensors& tensors) override {
    const auto all = Flavor::describe(tensors.all, tensors.inputs + tensors.outputs);
    return build().getWorkspaceSize(all.data(), tensors.inputs, &all[tensors.inputs],
                                    tensors.outputs);
  }

  const char* timing_cache_id() override { return build().getTimingCacheID(); }

  void bind(const Tensors& tensors, const Arguments& arguments) override {
    earlier_ = bound_;
    inputs_ = tensors.inputs;
    outputs_ = tensors.outputs;
    arguments_ = arguments;
    if constexpr (kIsSafety) {
      bound_ = describe_safely(tensors.all, inputs_ + outputs_);
    } else {
      bound_.clear();
      for (int32_t i = 0; i < inputs_ + outputs_; ++i) bound_.push_back(tensors.all[i].desc);
    }
  }

  void alternate() noexcept override {
    if (earlier_.size() == bound_.size()) bound_.swap(earlier_);
  }

  int32_t run(bool shape_change, bool enqueue) noexcept override {
    const auto* in = bound_.data();
    if constexpr (!kIsSafety) {
      const int32_t status =
          shape_change ? runtime_->onShapeChange(in, inputs_, in + inputs_, outputs_) : 0;
      if (status != 0) return status;
    }
    if (!enqueue) return 0;
    return runtime_->enqueue(in, in + inputs_, arguments_.inputs, arguments_.outputs,
                             arguments_.workspace, arguments_.stream);
  }

 private:
  template <class Interface>
  Interface& capability(nv::PluginCapabilityType type) {
    nv::IPluginCapability* found = plugin_->getCapabilityInterface(type);
    expect(found != nullptr && is_kind(*found, Flavor::kKinds[static_cast<int>(type)]),
           "it lacks a capability that this phase needs");
    // Applications cast this way, which works only if the classes have TensorRT's names.
    expect(dynamic_cast<Interface*>(found) == static_cast<Interface*>(found),
           "a capability must be cast to its exact base");
    return *static_cast<Interface*>(found);
  }

  typename Flavor::Build& build() {
    return capability<typename Flavor::Build>(nv::PluginCapabilityType::kBUILD);
  }

  // The safety interface also has a shape rule over numbers.
  void compare_static_shapes(const Tensors& tensors) {
    std::vector<nv::Dims> dims(tensors.inputs + tensors.outputs);
    for (int32_t i = 0; i < tensors.inputs; ++i) dims[i] = tensors.all[i].max;
    succeed(build().getOutputShapes(dims.data(), tensors.inputs, &dims[tensors.inputs],
                                    tensors.outputs));
    for (size_t i = 0; i < dims.size(); ++i) {
      expect(same_shape(shape_of(dims[i]), tensors.all[i].max), "its two shape rules must agree");
    }
  }

  std::unique_ptr<nv::IPluginV3> plugin_;
  std::string identity_;
  typename Flavor::Runtime* runtime_ = nullptr;
  std::vector<OpweldStep> steps_;
  std::vector<typename Flavor::Bound> bound_;
  std::vector<typename Flavor::Bound> earlier_;
  int32_t inputs_ = 0;
  int32_t outputs_ = 0;
  Arguments arguments_{};
};

template <class Flavor>
class CreatorOf final : public Creator {
 public:
  explicit CreatorOf(std::shared_ptr<nv::IPluginCreatorInterface> creator)
      : creator_(std::static_pointer_cast<typename Flavor::Creator>(std::move(creator))) {
    if constexpr (std::is_same_v<Flavor, Safety>) {
      creator_->setSafeRecorder(recorder());
      expect(creator_->getSafeRecorder() == &recorder(), "its creator must keep the recorder");
    }
  }

  const char* name() override { return creator_->getPluginName(); }
  const char* version() override { return creator_->getPluginVersion(); }
  const char* name_space() override { return creator_->getPluginNamespace(); }
  const nv::PluginFieldCollection* field_names() override { return creator_->getFieldNames(); }
  Plugin* create(const nv::PluginFieldCollection* fields, nv::TensorRTPhase phase) override {
    return new PluginOf<Flavor>(creator_->createPlugin("layer", fields, phase),
                                identity_of(*creator_));
  }

 private:
  std::shared_ptr<typename Flavor::Creator> creator_;
};

}  // namespace

std::unique_ptr<Creator> wrap(std::shared_ptr<nv::IPluginCreatorInterface> creator) {
  if (is_kind(*creator, "PLUGIN SAFE CREATOR_V3ONE"))
    return std::make_unique<CreatorOf<Safety>>(std::move(creator));
  expect(is_kind(*creator, "PLUGIN CREATOR_V3ONE"), "its creator must be an IPluginCreatorV3One");
  return std::make_unique<CreatorOf<Standard>>(std::move(creator));
}

// kHWC stands for any order but row-major, and every other format for a vectorized one.
std::vector<safe::TensorDescriptor> describe_safely(const Dynamic* tensors, int32_t count) {
  std::vector<safe::TensorDescriptor> all(count);
  for (int32_t i = 0; i < count; ++i) {
    const nv::PluginTensorDesc& from = tensors[i].desc;
    safe::TensorDescriptor& to = all[i];
    const int32_t rank = from.dims.nbDims;
    const bool is_reversed = from.format == nv::TensorFormat::kHWC;
    to.dataType = from.type;
    to.bytesPerComponent = element_type(from.type).bits / 8;
    to.vectorizedDim = is_reversed || from.format == nv::TensorFormat::kLINEAR ? -1 : 0;
    to.userShape = from.dims;
    to.shape.nbDims = to.stride.nbDims = to.strideOrder.nbDims = rank;
    int64_t stride = 1;
    for (int32_t order = 0; order < rank; ++order) {
      const int32_t axis = is_reversed ? order : rank - 1 - order;
      to.shape.d[axis] = from.dims.d[axis];
      to.stride.d[axis] = stride;
      to.strideOrder.d[axis] = order;
      stride *= from.dims.d[axis];
    }
    to.sizeInBytes = stride * to.bytesPerComponent;
  }
  return all;
}

}  // namespace opweld::tensorrt::host
