// Shape inference, while ONNX Runtime loads a model.
#pragma once

#include "engine.hpp"

namespace opweld::ort {

// Sets what is certain, which may be nothing. ONNX Runtime drops any error from here, so the node
// is checked again when it is created and when it runs.
void infer_shapes(const Engine& engine, Library library, const OpweldOp& op,
                  const OrtShapeInferContext* node);

}  // namespace opweld::ort
