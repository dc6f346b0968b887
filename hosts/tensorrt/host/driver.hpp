// A creator or a plugin of either runtime, behind one interface. Failed calls throw.
#pragma once

#include <opweld/abi.h>

#include <exception>
#include <memory>
#include <vector>

#include "tensorrt/safe_api.hpp"

namespace opweld::tensorrt::host {

// The inputs, then the outputs. For the safety runtime they are converted.
struct Tensors {
  nv::DynamicPluginTensorDesc* all;
  int32_t inputs, outputs;
};

struct Arguments {
  const void* const* inputs;
  void* const* outputs;
  void* workspace;
  CUstream_st* stream;
};

// The plugin said no, and has given its reason to the logger or the recorder.
struct Refusal : std::exception {};

class Plugin {
 public:
  virtual ~Plugin() = default;

  virtual Plugin* clone() = 0;
  virtual Plugin* attach() = 0;
  virtual const nv::PluginFieldCollection* save() = 0;

  virtual int32_t output_count() = 0;
  // These two fill in the outputs. Each extent becomes the index of a step.
  virtual void output_types(const Tensors& tensors) = 0;
  virtual const std::vector<OpweldStep>& output_shapes(const Tensors& tensors) = 0;
  virtual bool supports(const Tensors& tensors, int32_t position) = 0;
  virtual void configure(const Tensors& tensors) = 0;
  virtual size_t workspace(const Tensors& tensors) = 0;
  virtual const char* timing_cache_id() = 0;

  // Keeps all that `run` needs, so that it does nothing but call the plugin.
  virtual void bind(const Tensors& tensors, const Arguments& arguments) = 0;
  virtual int32_t run(bool shape_change, bool enqueue) noexcept = 0;
  // Goes back to the descriptors that were bound before these, so that a shape really changes.
  virtual void alternate() noexcept = 0;
};

class Creator {
 public:
  virtual ~Creator() = default;
  virtual const char* name() = 0;
  virtual const char* version() = 0;
  virtual const char* name_space() = 0;
  virtual const nv::PluginFieldCollection* field_names() = 0;
  virtual Plugin* create(const nv::PluginFieldCollection* fields, nv::TensorRTPhase phase) = 0;
};

// Tells the runtimes apart as TensorRT does, by the interface's kind.
std::unique_ptr<Creator> wrap(std::shared_ptr<nv::IPluginCreatorInterface> creator);

std::vector<safe::TensorDescriptor> describe_safely(const nv::DynamicPluginTensorDesc* tensors,
                                                    int32_t count);

}  // namespace opweld::tensorrt::host
