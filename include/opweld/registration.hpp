// What OPWELD_OP and OPWELD_KERNEL expand to. The templates only fill records with trampolines;
// the logic is compiled once, in the core.
#pragma once

#include <new>
#include <opweld/callee.hpp>
#include <opweld/fields.hpp>
#include <opweld/kernel.hpp>
#include <opweld/shapes.hpp>

namespace opweld {

// One entry of OPWELD_OP for a definition with several type parameters: `Types<float, int32_t>`.
template <class... Ts>
struct Types {};

namespace detail {

// CUDA passes at most this much to a kernel by value.
inline constexpr size_t kMaxDefinitionBytes = 4096;

struct VariantRecord {
  const void* tag;
  const void* oracle_tag;
  size_t size;
  void (*construct)(void* memory);
  void (*reference)(const void* op, const Device& device);
  void (*infer)(const void* op, Shapes& shapes) = nullptr;
  void (*setup)(const void* op, Setup& setup) = nullptr;
  void (*make_valid)(const void* op) = nullptr;
  void (*validate)(const void* op) = nullptr;
};

struct OpRecord {
  const char* name;
  const char* domain;
  About about;
  std::vector<VariantRecord> variants;
  std::vector<VariantRecord> oracles;
};

void add_op(OpRecord record);
// `id` is the same for every variant of one OPWELD_KERNEL.
void add_kernel(const void* id, const void* tag, const Kernel& kernel);
void set_cuda_runtime(const OpweldCudaRuntime* runtime);

template <class T>
using Widened = std::conditional_t<Floating<T>, double, T>;

template <class Op, class Oracle = Op>
struct Variant {};

// A definition whose constraints rule out double is its own oracle.
template <template <class...> class Op, class... Ts>
auto variant_for(Types<Ts...>* /*unused*/) {
  if constexpr (requires { typename Op<Widened<Ts>...>; }) {
    return Variant<Op<Ts...>, Op<Widened<Ts>...>>{};
  } else {
    return Variant<Op<Ts...>>{};
  }
}
template <template <class...> class Op, class T>
auto variant_for(T* /*unused*/) {
  return variant_for<Op>(static_cast<Types<T>*>(nullptr));
}

template <class Op>
Types<Variant<Op>> variants();
template <template <class...> class Op, class First, class... Rest>
Types<decltype(variant_for<Op>(static_cast<First*>(nullptr))),
      decltype(variant_for<Op>(static_cast<Rest*>(nullptr)))...>
variants();

template <class Op, class Oracle>
VariantRecord record_variant() {
  static_assert(std::is_trivially_copyable_v<Op> && alignof(Op) <= 8,
                "opweld: a definition holds only opweld's members and plain values");
  static_assert(sizeof(Op) <= kMaxDefinitionBytes, "opweld: the definition has too many members");
  constexpr bool kHasReference = requires(const Op& op) { op.reference(); };
  static_assert(kHasReference, "opweld: a definition needs `void reference() const`");

  VariantRecord record{&kTag<Op>, &kTag<Oracle>, sizeof(Op), [](void* memory) { new (memory) Op; },
                       nullptr};
  if constexpr (kHasReference) {
    record.reference = [](const void* op, const Device&) {
      static_cast<const Op*>(op)->reference();
    };
  }
  // Asking only for the name turns a wrong signature into an error, instead of a skipped hook.
  if constexpr (requires { &Op::infer; }) {
    static_assert(
        requires(const Op& op, Shapes& s) { op.infer(s); },
        "opweld: write `void infer(opweld::Shapes&) const`");
    record.infer = [](const void* op, Shapes& s) { static_cast<const Op*>(op)->infer(s); };
  }
  if constexpr (requires { &Op::setup; }) {
    static_assert(
        requires(const Op& op, Setup& s) { op.setup(s); },
        "opweld: write `void setup(opweld::Setup&) const`");
    record.setup = [](const void* op, Setup& s) { static_cast<const Op*>(op)->setup(s); };
  }
  if constexpr (requires { &Op::make_valid; }) {
    static_assert(
        requires(const Op& op) { op.make_valid(); }, "opweld: write `void make_valid() const`");
    record.make_valid = [](const void* op) { static_cast<const Op*>(op)->make_valid(); };
  }
  if constexpr (requires { &Op::validate; }) {
    static_assert(
        requires(const Op& op) { op.validate(); }, "opweld: write `void validate() const`");
    record.validate = [](const void* op) { static_cast<const Op*>(op)->validate(); };
  }
  return record;
}

template <class Op, class... Others>
constexpr About about_of() {
  if constexpr (requires { Op::about; }) {
    return Op::about;
  } else {
    return {};
  }
}

template <class... Ops, class... Oracles>
bool register_op(const char* name, const char* domain, Types<Variant<Ops, Oracles>...> /*unused*/) {
  add_op({name,
          domain,
          about_of<Ops...>(),
          {record_variant<Ops, Oracles>()...},
          {record_variant<Oracles, Oracles>()...}});
  return true;
}

template <class Op, class Target, class Function, class... Options>
void register_kernel_variant(const char* name, const Options&... options) {
  if constexpr (std::is_invocable_v<Function, const Op&, const Target&>) {
    Kernel kernel{name, Target::kType, [](const void* op, const Device& device) {
                    Function{}(*static_cast<const Op*>(op),
                               Target(device.context(), device.scratch(), device.packed<void>()));
                  }};
    (options.template apply<Op>(kernel), ...);
    add_kernel(&kTag<Function>, &kTag<Op>, kernel);
  }
}

template <class Target, class Function, class... Ops, class... Oracles, class... Options>
bool register_kernel(Types<Variant<Ops, Oracles>...> /*unused*/, const char* name,
                     Function /*unused*/, const Options&... options) {
  (register_kernel_variant<Ops, Target, Function>(name, options...), ...);
  return true;
}

template <class Target, class Function, class... Ops, class... Oracles>
constexpr bool takes_some_variant(Types<Variant<Ops, Oracles>...> /*unused*/) {
  return (std::is_invocable_v<Function, const Ops&, const Target&> || ...);
}

}  // namespace detail
}  // namespace opweld

#define OPWELD_JOIN_(a, b) a##b
#define OPWELD_JOIN(a, b) OPWELD_JOIN_(a, b)

#define OPWELD_KERNEL_AS(Caller, Op, Target, function, ...)                           \
  namespace {                                                                         \
  struct Caller {                                                                     \
    template <class Definition, class On>                                             \
    auto operator()(const Definition& op, const On& on) const                         \
        -> decltype(void(function(op, on))) {                                         \
      function(op, on);                                                               \
    }                                                                                 \
  };                                                                                  \
  static_assert(::opweld::detail::takes_some_variant<Target, Caller>(Op##Variants{}), \
                "opweld: the kernel " #function " must have the form void " #function \
                "(const " #Op "<T>&, " #Target ")");                                  \
  }                                                                                   \
  [[maybe_unused]] static const bool OPWELD_JOIN(Caller, Registered) =                \
      ::opweld::detail::register_kernel<Target>(                                      \
          Op##Variants{}, #function, Caller {} __VA_OPT__(, ) __VA_ARGS__)
