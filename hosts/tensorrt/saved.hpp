// The fields that an engine file keeps for a plugin: the core's saved state, and the connections.
#pragma once

#include "layer.hpp"

namespace opweld::tensorrt {

class SavedFields {
 public:
  // Valid until the next call, and while the layer lives.
  const nv::PluginFieldCollection* save(const Layer& layer);

 private:
  std::vector<int32_t> words_;
  nv::PluginField fields_[2] = {};
  nv::PluginFieldCollection collection_{};
};

// `storage` is where the weights go.
Layer load_layer(const Operator& source, const nv::PluginFieldCollection* fields,
                 OpweldDevice storage);

}  // namespace opweld::tensorrt
