#include "building.hpp"

#include "../common/replay.hpp"

namespace opweld::tensorrt {
namespace {

using Expression = const nv::IDimensionExpr*;

std::vector<nv::DataType> types_of(Tensors tensors) {
  std::vector<nv::DataType> types(tensors.size());
  for (size_t i = 0; i < types.size(); ++i) types[i] = tensors[i].type;
  return types;
}

bool is_floating(nv::DataType type) {
  const uint8_t code = element_type(type).code;
  return code == OPWELD_FLOAT || code == OPWELD_BFLOAT;
}

}  // namespace

OpweldBounds bound(const Layer& layer, Tensors in) {
  const Slots slots = layer.connect(static_cast<int32_t>(in.size()));
  std::vector<OpweldShape> low(layer.op().input_count, {OPWELD_ABSENT, {}});
  std::vector<OpweldShape> high = low;
  for (size_t i = 0; i < slots.size(); ++i) {
    low[slots[i]] = in[i].low;
    high[slots[i]] = in[i].high;
  }
  return layer.instance().bound(layer.source().device.type, low.data(), high.data());
}

OpweldBounds check(const Layer& layer, Tensors in, Tensors out) {
  const OpweldOp& op = layer.op();
  const Slots slots = layer.connect(static_cast<int32_t>(in.size()));
  layer.expect_outputs(static_cast<int32_t>(out.size()));
  const auto expect_linear = [&](const Profiled& tensor, const OpweldTensorInfo* info) {
    if (!tensor.is_linear)
      layer.source().refuse(quoted(info->name) + " must be in the linear format, got another");
  };
  for (size_t i = 0; i < in.size(); ++i) expect_linear(in[i], op.inputs[slots[i]]);
  const OpweldVariantInfo& variant = layer.variant(slots, types_of(in));
  for (size_t i = 0; i < out.size(); ++i) {
    expect_linear(out[i], op.outputs[i]);
    if (element_type(out[i].type) == variant.outputs[i]) continue;
    layer.source().refuse("output " + quoted(op.outputs[i]->name) + " must be " +
                          type_name(variant.outputs[i]) + ", got " +
                          type_name(element_type(out[i].type)));
  }
  return bound(layer, in);
}

uint64_t workspace_bytes(const Layer& layer, Tensors in) {
  const uint64_t bytes = bound(layer, in).workspace_bytes;
  if (bytes == UINT64_MAX)
    layer.source().refuse("the profile must bound the workspace, got one that does not");
  return bytes;
}

bool supports(const Layer& layer, Tensors first, int32_t inputs) {
  const Tensors in = first.first(std::min<size_t>(first.size(), inputs));
  const Tensors out = first.subspan(in.size());
  if (!std::ranges::all_of(first, &Profiled::is_linear)) return false;
  // TensorRT 10 may offer a quantized tensor for a floating one. No kernel would apply its scale.
  for (size_t i = 0; i < in.size(); ++i) {
    if ((layer.floating_inputs >> i & 1) != 0 && !is_floating(in[i].type)) return false;
  }
  const OpweldVariantInfo* variant = layer.find_variant(layer.connect(inputs), types_of(in));
  if (variant == nullptr || std::ssize(out) > layer.op().output_count) return false;
  for (size_t i = 0; i < out.size(); ++i) {
    if (!(element_type(out[i].type) == variant->outputs[i])) return false;
  }
  return true;
}

void output_types(const Layer& layer, std::span<const nv::DataType> in,
                  std::span<nv::DataType> out) {
  layer.expect_outputs(static_cast<int32_t>(out.size()));
  const OpweldVariantInfo& variant =
      layer.variant(layer.connect(static_cast<int32_t>(in.size())), in);
  for (size_t i = 0; i < out.size(); ++i) out[i] = *plugin_type(variant.outputs[i]);
  layer.floating_inputs = 0;
  for (size_t i = 0; i < in.size(); ++i) layer.floating_inputs |= is_floating(in[i]) ? 1U << i : 0;
}

void output_shapes(const Layer& layer, std::span<const nv::DimsExprs> in,
                   std::span<nv::DimsExprs> out, nv::IExprBuilder& builder) {
  layer.expect_outputs(static_cast<int32_t>(out.size()));
  std::vector<Profiled> known(in.size());
  std::vector<int32_t> ranks(in.size());
  for (size_t i = 0; i < in.size(); ++i) {
    nv::Dims dims{in[i].nbDims, {}};
    for (int32_t axis = 0; axis < std::min<int32_t>(dims.nbDims, OPWELD_MAX_RANK); ++axis) {
      const Expression extent = in[i].d[axis];
      dims.d[axis] = extent->isConstant() ? extent->getConstantValue() : int64_t{OPWELD_UNKNOWN};
    }
    known[i].low = known[i].high = shape_of(dims);
    ranks[i] = known[i].high.rank;
  }
  // What is wrong already is refused now, while TensorRT can still say which layer it is.
  bound(layer, known);

  const OpweldTape& tape = layer.trace(ranks);
  const Slots connected = layer.connect(static_cast<int32_t>(in.size()));
  hosts::Replay<nv::IExprBuilder, nv::DimensionOperation> replay(
      layer.op(), tape, builder, [&](int32_t input, int32_t axis) {
        const auto slot = std::ranges::find(connected, input);
        if (slot != connected.end()) return in[slot - connected.begin()].d[axis];
        return builder.constant(
            layer.source().library->constant(layer.instance().handle(), input).shape[axis]);
      });
  Expression counts[OPWELD_MAX_TENSORS] = {};
  for (size_t i = 0; i < out.size(); ++i) {
    const OpweldShape& steps = tape.outputs[i];
    out[i].nbDims = steps.rank;
    for (int32_t axis = 0; axis < steps.rank; ++axis)
      out[i].d[axis] = replay.result(steps.dims[axis]);
    const int32_t count = layer.op().outputs[i]->count;
    if (count < 0) continue;
    if (counts[count] == nullptr) counts[count] = replay.size_tensor(count, out[i].d[0]);
    out[i].d[0] = counts[count];
  }
}

std::string timing_cache_id(const Layer& layer) {
  return std::to_string(std::hash<std::string_view>{}(layer.instance().save())) + "-" +
         std::to_string(layer.omitted());
}

}  // namespace opweld::tensorrt
