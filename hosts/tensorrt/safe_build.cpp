// The half of a safety plugin that the builder and the consistency checker use.
#include "building.hpp"
#include "creators.hpp"
#include "safe_runtime.hpp"

namespace opweld::tensorrt {

using safe::TensorDescriptor;

template <>
Profiled profile(const TensorDescriptor& descriptor) {
  return {descriptor.dataType, is_linear(descriptor), shape_of(descriptor.shape),
          shape_of(descriptor.shape)};
}

namespace {

class SafePlugin final
    : public Building<SafeRuntime, safe::IPluginV3OneSafeBuildMSS, TensorDescriptor> {
 public:
  using Building::Building;

  nv::IPluginV3* clone() noexcept override {
    return attempt(
        nullptr, [this] { return hand_over<SafePlugin>(layer_, recorder()); }, recorder());
  }

  int32_t getSymbolicOutputShapes(const nv::DimsExprs* in, int32_t inputs, nv::DimsExprs* out,
                                  int32_t outputs,
                                  nv::IExprBuilder& builder) const noexcept override {
    return status_of(
        [&] { output_shapes(layer_, {in, in + inputs}, {out, out + outputs}, builder); },
        recorder());
  }

  int32_t getOutputShapes(const nv::Dims* in, int32_t inputs, nv::Dims* out,
                          int32_t outputs) const noexcept override {
    const auto infer = [&] {
      layer_.expect_outputs(outputs);
      std::vector<Profiled> tensors(inputs);
      for (int32_t i = 0; i < inputs; ++i) tensors[i].low = tensors[i].high = shape_of(in[i]);
      const OpweldBounds bounds = bound(layer_, tensors);
      for (int32_t i = 0; i < outputs; ++i) {
        out[i].nbDims = bounds.high[i].rank;
        std::copy_n(bounds.high[i].dims, out[i].nbDims, out[i].d);
      }
    };
    return status_of(infer, recorder());
  }
};

class SafeCreator final : public SafeRuntimeCreator {
 public:
  using SafeRuntimeCreator::SafeRuntimeCreator;

 private:
  nv::IPluginV3* define(const nv::PluginFieldCollection* fields) const override {
    return hand_over<SafePlugin>(define_layer(source_, fields), getSafeRecorder());
  }
};

// Says whether a layer of a finished engine is one that the runtime half would run.
class Checker final : public safe::consistency::IPluginChecker {
 public:
  explicit Checker(Operator source) : source_(std::move(source)) {}

  bool validate(const std::vector<TensorDescriptor>& in, const std::vector<TensorDescriptor>& out,
                nv::PluginFieldCollection* fields) noexcept override {
    return 0 == status_of([&] {
             expect_static_outputs(source_);
             // The weights stay on the CPU: an engine may be checked where there is no GPU.
             const Layer layer = load_layer(source_, fields, kCpu);
             if (!std::ranges::equal(layer.ranks(), in, {}, {},
                                     [](const auto& tensor) { return tensor.shape.nbDims; })) {
               source_.refuse("the inputs must have the ranks that the plugin saved, got others");
             }
             const OpweldBounds bounds =
                 check(layer, profile(in.data(), static_cast<int32_t>(in.size())),
                       profile(out.data(), static_cast<int32_t>(out.size())));
             for (size_t i = 0; i < out.size(); ++i) {
               if (same_shape(bounds.high[i], out[i].shape)) continue;
               source_.refuse("output " + quoted(source_.op.outputs[i]->name) +
                              " must have the shape that the inputs imply, got another");
             }
           });
  }

 private:
  Operator source_;
};

// NVIDIA's sample is asked for by its name and version run together. Its namespace is empty, so
// where another would stand is not known: it is taken at either end.
bool is_asked_for(const Operator& source, std::string key) {
  const std::string own = source.op.model_name + source.version;
  std::string space = source.library->tensorrt_namespace;
  std::erase(key, ':');
  std::erase(space, ':');
  return key == own || key == space + own || key == own + space;
}

}  // namespace

nv::IPluginCreatorInterface* make_safe_creator(const Operator& source) {
  return new SafeCreator(source);
}

safe::consistency::IPluginChecker* make_checker(const Operator& source) {
  return new Checker(source);
}

// Each call makes a new object, as in NVIDIA's sample, so that a caller may delete it.
extern "C" OPWELD_EXPORT nv::IPluginCreatorInterface* getSafetyPluginCreator(const char* space,
                                                                             const char* name) {
  return find_safe_creator<SafeCreator>(space, name);
}

extern "C" OPWELD_EXPORT safe::consistency::IPluginChecker* getPluginChecker(const char* key) {
  return attempt(nullptr, [key]() -> safe::consistency::IPluginChecker* {
    const Library library(opweld_library());
    for (const OpweldOp* op : library.ops()) {
      const Operator source{library, *op, kCuda};
      if (key != nullptr && is_asked_for(source, key)) return make_checker(source);
    }
    return nullptr;
  });
}

}  // namespace opweld::tensorrt
