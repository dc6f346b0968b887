// The half of a safety plugin that runs on the target. A runtime-only file has nothing more.
#pragma once

#include <atomic>

#include "errors.hpp"
#include "fields.hpp"
#include "runner.hpp"
#include "safe_api.hpp"
#include "saved.hpp"

namespace opweld::tensorrt {

// Dense and row-major, as far as the descriptor says yet.
bool is_linear(const safe::TensorDescriptor& descriptor) noexcept;

// Refuses an operator that the safety runtime cannot run.
void expect_static_outputs(const Operator& source);

class SafeRuntime : public nv::IPluginV3,
                    public Named<safe::IPluginV3OneSafeCore>,
                    public safe::IPluginV3OneSafeRuntime {
 public:
  SafeRuntime(const Layer& layer, safe::ISafeRecorder* recorder);

  nv::IPluginCapability* getCapabilityInterface(nv::PluginCapabilityType type) noexcept override;
  nv::IPluginV3* clone() noexcept override;
  int32_t initResource(const safe::ISafePluginResourceContext* context) noexcept override;
  int32_t enqueue(const safe::TensorDescriptor* in, const safe::TensorDescriptor* out,
                  const void* const* from, void* const* to, void* workspace,
                  CUstream_st* stream) noexcept override;
  const nv::PluginFieldCollection* getFieldsToSerialize() noexcept override;

 protected:
  safe::ISafeRecorder* recorder() const { return recorder_; }

  Layer layer_;
  Runner runner_;

 private:
  bool accepts_inputs(const safe::TensorDescriptor* in) const noexcept;
  bool accepts_outputs(const safe::TensorDescriptor* out) const noexcept;
  [[gnu::format(printf, 2, 3)]] bool refuse(const char* format, ...) const noexcept;

  safe::ISafeRecorder* recorder_;
  SavedFields saved_;
};

class SafeRuntimeCreator : public Named<safe::ISafePluginCreatorV3One> {
 public:
  explicit SafeRuntimeCreator(const Operator& source) : Named(source), names_(source.op) {}

  nv::IPluginV3* createPlugin(const char* name, const nv::PluginFieldCollection* fields,
                              nv::TensorRTPhase phase) noexcept override;
  const nv::PluginFieldCollection* getFieldNames() noexcept override { return names_.get(); }
  safe::ISafeRecorder* getSafeRecorder() const noexcept override { return recorder_; }
  void setSafeRecorder(safe::ISafeRecorder& recorder) noexcept override { recorder_ = &recorder; }

 protected:
  virtual nv::IPluginV3* define(const nv::PluginFieldCollection* fields) const;

 private:
  FieldNames names_;
  std::atomic<safe::ISafeRecorder*> recorder_ = nullptr;
};

// A new creator for this file's operator of that name, or null.
template <class Creator>
nv::IPluginCreatorInterface* find_safe_creator(const char* space, const char* name) noexcept {
  return attempt(nullptr, [&]() -> nv::IPluginCreatorInterface* {
    const Library library(opweld_library());
    if (space == nullptr || name == nullptr ||
        std::string_view(space) != library->tensorrt_namespace)
      return nullptr;
    for (const OpweldOp* op : library.ops()) {
      if (std::string_view(name) == op->model_name)
        return hand_over<Creator>(Operator{library, *op, kCuda});
    }
    return nullptr;
  });
}

}  // namespace opweld::tensorrt
