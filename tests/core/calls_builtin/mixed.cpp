#include <opweld/ops/hyper_connections/definitions.hpp>

// HcPre on two streams, without the coefficients.
template <class T>
struct Mixed {
  opweld::In<T> x{"x", "[..., 2, d]"};
  opweld::In<float> fn{"fn", "[8, 2 * d]"}, scale{"scale", "[3]"}, base{"base", "[8]"};
  opweld::Out<T> y{"y"};
  opweld::Workspace<float> post{"[..., 2]"}, comb{"[..., 2, 2]"};
  opweld::Callee<opweld::HcPre<T>> pre;

  void setup(opweld::Setup& s) const { s.create(pre, {{"hc_mult", 2}}); }
  void infer(opweld::Shapes& s) const { s[y] = s.call(pre, {s[x], s[fn], s[scale], s[base]})[0]; }
  void reference() const { pre.reference({x, fn, scale, base}, {y, post, comb}); }
};
OPWELD_OP(Mixed, "mixer", float);

template <class T, class Device>
void forward(const Mixed<T>& op, Device device) {
  op.pre(device, {op.x, op.fn, op.scale, op.base}, {op.y, op.post, op.comb});
}
OPWELD_KERNEL(Mixed, opweld::Cpu, forward);
