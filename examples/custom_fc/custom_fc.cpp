// Takes the place of TensorRT's CustomFCPluginDynamic, version 1.
#include <opweld/ops/fully_connected/definitions.hpp>

template <class T>
  requires(sizeof(T) <= 4)  // No variant in double could follow the rounding of W.
struct CustomFCPluginDynamic {
  static constexpr opweld::About about{.cases = "s=3 b=2 k=72 out_dims=40; s=9 b=4 out_dims=40"};
  opweld::In<T> input{"input", "[s, b, k, 1, 1]"};
  opweld::Weight<float> w{"W", "[k * out_dims]", {.doc = "row-major [k, out_dims]"}};
  opweld::Out<T> output{"output", "[s, b, out_dims, 1, 1]"};
  opweld::Attr<int> n{"out_dims", opweld::required, {.min = 1}};
  opweld::Attr<int> type_id{"type_id", opweld::required, {.doc = "1 is f16", .min = 0, .max = 1}};
  opweld::Dim m{"s * b"}, k{"k"};
  opweld::Callee<opweld::FullyConnected<T>> fc;

  void setup(opweld::Setup& /*unused*/) const {
    if (w.size() % n != 0) throw opweld::Error("the size of 'W' must be a multiple of 'out_dims'");
  }
  void infer(opweld::Shapes& s) const { s.call(fc, {{s("s * b"), s("k")}, {s("k"), n}}); }
  std::vector<T> converted() const {
    if (type_id == 0) return {w.data(), w.data() + w.size()};
    const std::vector<opweld::f16> halves(w.data(), w.data() + w.size());
    return {halves.begin(), halves.end()};
  }
  void reference() const {
    fc.reference({{input.data(), {m, k}}, {converted().data(), {k, n}}}, {output});
  }
};
OPWELD_OP(CustomFCPluginDynamic, "trt", float, opweld::f16);
OPWELD_TENSORRT_NAMESPACE("")

template <class T, class Device>
void forward(const CustomFCPluginDynamic<T>& op, Device device) {
  const opweld::View weight(device.template packed<T>(), {op.k, op.n});
  op.fc(device, {{op.input.data(), {op.m, op.k}}, weight}, {op.output});
}
const auto kConverted = opweld::pack([](const auto& op) { return op.converted(); });
OPWELD_KERNEL(CustomFCPluginDynamic, opweld::Cpu, forward, kConverted);
OPWELD_KERNEL(CustomFCPluginDynamic, opweld::Cuda, forward, kConverted);
