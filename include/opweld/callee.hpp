// One operator calling another:
//
//   opweld::Callee<opweld::HcPre<T>> pre;
//   void setup(opweld::Setup& s) const { s.create(pre, {{"hc_mult", 2}}); }
//   void infer(opweld::Shapes& s) const { s[y] = s.call(pre, {s[x], ...})[0]; }
//   void reference() const { pre.reference({x, ...}, {y, ...}); }
//
// and `op.pre(device, {op.x, ...}, {op.y, ...})` in a kernel.
#pragma once

#include <initializer_list>
#include <opweld/device.hpp>
#include <opweld/value.hpp>

namespace opweld {
namespace detail {

// An address that stands for one variant of a definition.
template <class Op>
inline constexpr char kTag = 0;

struct CalleeSlot {
  const OpweldInstance* instance;
  void* workspace;
  int64_t workspace_bytes;
};

void declare_callee(CalleeSlot* slot, const void* tag);
// A null context runs the reference.
void run_callee(const CalleeSlot& callee, int32_t device_type, const OpweldContext* context,
                std::initializer_list<View> inputs, std::initializer_list<View> outputs);

struct Binding;

}  // namespace detail

// Its inputs leave out those that `setup` made constants.
template <class Op>
struct Callee : detail::CalleeSlot {
  Callee() : CalleeSlot{} { detail::declare_callee(this, &detail::kTag<Op>); }

  template <class Target>
  void operator()(const Target& device, std::initializer_list<View> inputs,
                  std::initializer_list<View> outputs) const {
    detail::run_callee(*this, Target::kType, &device.context(), inputs, outputs);
  }
  void reference(std::initializer_list<View> inputs, std::initializer_list<View> outputs) const {
    detail::run_callee(*this, OPWELD_CPU, nullptr, inputs, outputs);
  }
};

// `void setup(opweld::Setup& s) const` runs when the operator is created. It sees the attributes,
// and on the CPU the weights that are constants. It may throw opweld::Error to refuse them.
class Setup {
 public:
  Setup(OpweldInstance& instance, detail::Binding& binding)
      : instance_(instance), binding_(binding) {}

  // A callee that `setup` does not create gets its default attributes.
  void create(const detail::CalleeSlot& callee, std::initializer_list<Value> attributes = {},
              std::initializer_list<Constant> constants = {});

 private:
  OpweldInstance& instance_;
  detail::Binding& binding_;
};

}  // namespace opweld
