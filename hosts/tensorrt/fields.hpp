// The fields from which a network's author, or the ONNX parser, makes a plugin.
#pragma once

#include <deque>

#include "layer.hpp"

namespace opweld::tensorrt {

// What a creator declares. The ONNX parser passes on no other attribute.
class FieldNames {
 public:
  explicit FieldNames(const OpweldOp& op);
  FieldNames(const FieldNames&) = delete;
  FieldNames& operator=(const FieldNames&) = delete;

  const nv::PluginFieldCollection* get() const { return &collection_; }

 private:
  std::deque<std::string> made_up_;
  std::vector<nv::PluginField> fields_;
  nv::PluginFieldCollection collection_{};
};

// Refuses a field that has no name, or elements but no data. Null is no fields.
std::span<const nv::PluginField> checked_fields(const Operator& source,
                                                const nv::PluginFieldCollection* fields);

// It copies all that it keeps, since the caller frees the fields.
Layer define_layer(const Operator& source, const nv::PluginFieldCollection* fields);

}  // namespace opweld::tensorrt
