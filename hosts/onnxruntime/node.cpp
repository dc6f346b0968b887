#include "node.hpp"

#include "attributes.hpp"

namespace opweld::ort {
namespace {

// The types of a node's inputs or outputs. One that is left out has no bits.
template <class Count, class Name, class Type>
std::vector<OpweldType> read_types(const Engine& engine, const OrtKernelInfo* info, Count count,
                                   Name name, Type type) {
  std::vector<OpweldType> types(engine.get<size_t>(count, info));
  for (size_t i = 0; i < types.size(); ++i) {
    if (engine.get<size_t>(name, info, i, nullptr) <= 1) continue;  // the size counts a NUL
    const Owned<OrtTypeInfo> owned(engine.get<OrtTypeInfo*>(type, info, i), engine.ReleaseTypeInfo);
    const auto* tensor = engine.get<const ShapeInfo*>(engine.CastTypeInfoToTensorInfo, owned.get());
    types[i] =
        from_engine(tensor != nullptr ? engine.get<ElementType>(engine.GetTensorElementType, tensor)
                                      : ElementType::Undefined);
  }
  return types;
}

// The weights that are fixed in the model. The instance copies them.
class Constants {
 public:
  Constants(const Engine& engine, const OpweldOp& op, const OrtKernelInfo* info)
      : engine_(engine), op_(op), info_(info), tensors_(op.input_count, kAbsent) {}

  bool take_attribute(int input) {
    const char* name = op_.inputs[input]->name;
    if (!has_attribute(engine_, info_, name)) return false;
    const OrtValue* value = owned_.emplace_back(read_tensor(engine_, info_, name)).get();
    if (value == nullptr) {
      refuse(op_, std::string("attribute '") + name +
                      "' holds a weight, so it must be a tensor; got another kind");
    }
    take(input, value);
    return true;
  }

  // An initializer that a run may override is not a constant to ONNX Runtime either.
  bool take_initializer(int input, size_t source) {
    int is_constant = 0;
    const auto* value = engine_.get<const OrtValue*>(engine_.KernelInfoGetConstantInput_tensor,
                                                     info_, source, &is_constant);
    if (is_constant != 0) take(input, value);
    return is_constant != 0;
  }

  std::span<const OpweldTensor> tensors() const { return tensors_; }

 private:
  void take(int input, const OrtValue* value) {
    const auto* memory = engine_.get<const OrtMemoryInfo*>(engine_.GetTensorMemoryInfo, value);
    engine_.view(value, engine_.device_of(memory), tensors_[input], shapes_[input]);
  }

  const Engine& engine_;
  const OpweldOp& op_;
  const OrtKernelInfo* info_;
  std::vector<OpweldTensor> tensors_;
  OpweldShape shapes_[OPWELD_MAX_TENSORS];
  std::vector<Owned<OrtValue>> owned_;
};

// ONNX Runtime allocates outputs by the model's types, so a kernel would overrun a narrower one.
void check_outputs(const Engine& engine, const OpweldOp& op, const OrtKernelInfo* info,
                   const OpweldVariantInfo& variant) {
  const std::vector<OpweldType> types =
      read_types(engine, info, engine.KernelInfo_GetOutputCount, engine.KernelInfo_GetOutputName,
                 engine.KernelInfo_GetOutputTypeInfo);
  for (size_t i = 0; i < types.size(); ++i) {
    if (types[i].bits == 0 || types[i] == variant.outputs[i]) continue;
    refuse(op, std::string("output '") + op.outputs[i]->name + "' must be " +
                   type_name(variant.outputs[i]) + ", got " + type_name(types[i]));
  }
}

}  // namespace

Node read_node(const Engine& engine, Library library, const OpweldOp& op, const OrtKernelInfo* info,
               OpweldDevice device) {
  const std::vector<OpweldType> given =
      read_types(engine, info, engine.KernelInfo_GetInputCount, engine.KernelInfo_GetInputName,
                 engine.KernelInfo_GetInputTypeInfo);
  Constants constants(engine, op, info);
  std::array<int, OPWELD_MAX_TENSORS> sources{};
  OpweldType types[OPWELD_MAX_TENSORS] = {};
  size_t next = 0;
  for (int i = 0; i < op.input_count; ++i) {
    const bool is_given = next < given.size() && given[next].bits != 0;
    sources[i] = -1;
    if (is_weight(op, i) && constants.take_attribute(i)) {
      types[i] = constants.tensors()[i].type;
      // Its place among the inputs is either empty, or closed up as TensorRT has it.
      if (!is_given) ++next;
      continue;
    }
    if (is_given) {
      types[i] = given[next];
      if (!is_weight(op, i) || !constants.take_initializer(i, next))
        sources[i] = static_cast<int>(next);
    } else if (!is_optional(op, i)) {
      refuse(op, std::string("input '") + op.inputs[i]->name + "' is required: expected a tensor" +
                     (is_weight(op, i) ? " as an input or as an attribute of that name" : "") +
                     ", got nothing");
    }
    ++next;
  }
  for (; next < given.size(); ++next) {
    if (given[next].bits == 0) continue;
    refuse(op, "a weight must be an input or an attribute, got both");
  }
  // The types are settled first, so that the weights are packed for those alone.
  const std::vector<Value> attributes = read_attributes(engine, op, info);
  const int32_t variant = Instance(library, op, attributes).find_variant(types);
  check_outputs(engine, op, info, *op.variants[variant]);
  return {Instance(library, op, attributes, constants.tensors(), device, variant), sources};
}

}  // namespace opweld::ort
