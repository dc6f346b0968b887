// A node's attributes. Each is read as the kind that the node holds, and the library decides
// whether that kind serves.
#pragma once

#include <vector>

#include "engine.hpp"

namespace opweld::ort {

std::vector<Value> read_attributes(const Engine& engine, const OpweldOp& op,
                                   const OrtKernelInfo* node);
std::vector<Value> read_attributes(const Engine& engine, const OpweldOp& op,
                                   const OrtShapeInferContext* node);

// Null unless the node has a tensor attribute of that name.
Owned<OrtValue> read_tensor(const Engine& engine, const OrtKernelInfo* node, const char* name);

bool has_attribute(const Engine& engine, const OrtKernelInfo* node, const char* name);
bool has_attribute(const Engine& engine, const OrtShapeInferContext* node, const char* name);

}  // namespace opweld::ort
