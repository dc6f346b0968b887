// The plugin and its creator for the standard runtime.
#include "building.hpp"
#include "creators.hpp"
#include "fields.hpp"
#include "runner.hpp"
#include "saved.hpp"

namespace opweld::tensorrt {

template <>
Profiled profile(const nv::DynamicPluginTensorDesc& descriptor) {
  return {descriptor.desc.type, descriptor.desc.format == nv::TensorFormat::kLINEAR,
          shape_of(descriptor.min), shape_of(descriptor.max)};
}

namespace {

using Descriptor = nv::PluginTensorDesc;

class Runtime : public nv::IPluginV3,
                public Named<nv::IPluginV3OneCore>,
                public nv::IPluginV3OneRuntime {
 public:
  explicit Runtime(const Layer& layer) : Named(layer.source()), layer_(layer), runner_(layer_) {}

  nv::IPluginCapability* getCapabilityInterface(nv::PluginCapabilityType type) noexcept override {
    if (type == nv::PluginCapabilityType::kCORE) return static_cast<nv::IPluginV3OneCore*>(this);
    if (type == nv::PluginCapabilityType::kRUNTIME)
      return static_cast<nv::IPluginV3OneRuntime*>(this);
    return nullptr;
  }

  int32_t onShapeChange(const Descriptor* in, int32_t inputs, const Descriptor* /*out*/,
                        int32_t /*outputs*/) noexcept override {
    if (inputs != std::ssize(runner_.slots()) && status_of([&] { runner_.connect(inputs); }) != 0)
      return kFailed;
    return finish(prepare(in));
  }

  int32_t enqueue(const Descriptor* in, const Descriptor* /*out*/, const void* const* from,
                  void* const* to, void* workspace, CUstream_st* stream) noexcept override {
    const char* error = prepare(in);
    return finish(error != nullptr ? error : runner_.run(from, to, workspace, stream));
  }

  nv::IPluginV3* attachToContext(nv::IPluginResourceContext* /*context*/) noexcept override {
    return clone();
  }

  const nv::PluginFieldCollection* getFieldsToSerialize() noexcept override {
    return attempt(nullptr, [this] { return saved_.save(layer_); });
  }

 protected:
  static nv::IErrorRecorder* recorder() { return nullptr; }

  Layer layer_;
  Runner runner_;

 private:
  const char* prepare(const Descriptor* in) {
    return runner_.prepare<&Descriptor::dims, &Descriptor::type>(in);
  }

  static int32_t finish(const char* error) {
    if (error == nullptr) return 0;
    report(error);
    return kFailed;
  }

  SavedFields saved_;
};

class Plugin final : public Building<Runtime, nv::IPluginV3OneBuild, nv::DynamicPluginTensorDesc> {
 public:
  using Building::Building;

  // Clones share the instance, which is immutable, and each has its own plan.
  nv::IPluginV3* clone() noexcept override {
    return attempt(nullptr, [this] { return hand_over<Plugin>(layer_); });
  }

  int32_t getOutputShapes(const nv::DimsExprs* in, int32_t inputs,
                          const nv::DimsExprs* /*shape_in*/, int32_t shape_inputs,
                          nv::DimsExprs* out, int32_t outputs,
                          nv::IExprBuilder& builder) noexcept override {
    return status_of([&] {
      if (shape_inputs != 0)
        source_.refuse("expected no shape inputs, got " + std::to_string(shape_inputs));
      output_shapes(layer_, {in, in + inputs}, {out, out + outputs}, builder);
    });
  }
};

class Creator final : public Named<nv::IPluginCreatorV3One> {
 public:
  explicit Creator(const Operator& source) : Named(source), names_(source.op) {}

  const nv::PluginFieldCollection* getFieldNames() noexcept override { return names_.get(); }

  nv::IPluginV3* createPlugin(const char* /*name*/, const nv::PluginFieldCollection* fields,
                              nv::TensorRTPhase phase) noexcept override {
    return attempt(nullptr, [&] {
      return hand_over<Plugin>(phase == nv::TensorRTPhase::kBUILD
                                   ? define_layer(source_, fields)
                                   : load_layer(source_, fields, source_.device));
    });
  }

 private:
  FieldNames names_;
};

using Creators = std::vector<nv::IPluginCreatorInterface*>;

// Never destroyed: TensorRT's registry may outlive this file's static objects.
const Creators* own_creators() {
  const Library library(opweld_library());
  Creators creators;
  for (const OpweldOp* op : library.ops()) creators.push_back(make_creator({library, *op, kCuda}));
  return new Creators(std::move(creators));
}

}  // namespace

nv::IPluginCreatorInterface* make_creator(const Operator& source) { return new Creator(source); }

extern "C" OPWELD_EXPORT void setLoggerFinder(void* finder) { set_logger_finder(finder); }

extern "C" OPWELD_EXPORT nv::IPluginCreatorInterface* const* getCreators(int32_t& count) {
  count = 0;
  return attempt(nullptr, [&count] {
    static const Creators* const kCreators = own_creators();
    count = static_cast<int32_t>(kCreators->size());
    return kCreators->data();
  });
}

}  // namespace opweld::tensorrt
