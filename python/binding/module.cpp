// The module opweld._native._core. Its stub, _core.pyi, documents it.
#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <common/without_gil.hpp>
#include <opweld/call.hpp>

#include "arrays.hpp"
#include "call.hpp"
#include "describe.hpp"
#include "torch_call.hpp"

namespace opweld::python {
namespace {

using namespace nb::literals;
using Extents = std::vector<int64_t>;
using Shapes = std::vector<std::optional<Extents>>;
using Addresses = std::vector<uintptr_t>;
using Layout = std::tuple<std::string, Extents, std::optional<Extents>>;  // type, shape, strides

struct OwnedPlan {
  Instance instance;
  OpweldPlan plan;
};

void* pointer(uintptr_t address) {
  return reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
}

// "cpu", "cuda" or "cuda:1"
OpweldDevice parse_device(const std::string& text) {
  if (text == "cpu") return kCpu;
  if (text == "cuda") return kCuda;
  constexpr size_t kPrefix = 5;
  if (text.starts_with("cuda:") && text.size() > kPrefix && text.size() < kPrefix + 5 &&
      text.find_first_not_of("0123456789", kPrefix) == std::string::npos) {
    return {OPWELD_CUDA, std::stoi(text.substr(kPrefix))};
  }
  throw Error("a device is \"cpu\", \"cuda\" or \"cuda:N\", got \"" + text + "\"");
}

OpweldType parse_type(const std::string& name) {
  for (const uint8_t code : {OPWELD_INT, OPWELD_UINT, OPWELD_FLOAT, OPWELD_BFLOAT, OPWELD_BOOL}) {
    for (const uint8_t bits : {8, 16, 32, 64}) {
      if (name == type_name({code, bits, 1})) return {code, bits, 1};
    }
  }
  return kForeignType;
}

template <class T>
std::vector<T> per_input(const Instance& instance, std::vector<T> given, const T& absent = {}) {
  const auto count = static_cast<size_t>(instance.op().input_count);
  if (given.size() > count) {
    refuse(instance.op(), "expected up to " + std::to_string(count) + " inputs, got " +
                              std::to_string(given.size()));
  }
  given.resize(count, absent);
  return given;
}

std::vector<OpweldShape> to_shapes(const Instance& instance, const Shapes& given) {
  std::vector<OpweldShape> shapes;
  for (const std::optional<Extents>& extents : per_input(instance, given)) {
    OpweldShape& shape = shapes.emplace_back();
    shape.rank = extents ? static_cast<int32_t>(extents->size()) : OPWELD_ABSENT;
    // The library refuses a rank above the limit before it reads any extent.
    if (extents && shape.rank <= OPWELD_MAX_RANK) std::ranges::copy(*extents, shape.dims);
  }
  return shapes;
}

std::array<void*, OPWELD_MAX_TENSORS> to_pointers(const Addresses& addresses) {
  std::array<void*, OPWELD_MAX_TENSORS> pointers{};
  for (size_t i = 0; i < addresses.size(); ++i) pointers.at(i) = pointer(addresses[i]);
  return pointers;
}

nb::list describe_all(const OpweldShape* shapes, int count) {
  nb::list list;
  for (int i = 0; i < count; ++i) list.append(describe(shapes[i]));
  return list;
}

OwnedPlan make_plan(const Instance& instance, const std::vector<std::optional<Layout>>& given,
                    const std::string& device, int32_t kernel, bool row_major) {
  const std::vector<std::optional<Layout>> layouts = per_input(instance, given);
  std::vector<OpweldTensor> tensors(layouts.size(), kAbsent);
  for (size_t i = 0; i < layouts.size(); ++i) {
    if (!layouts[i]) continue;
    const auto& [type, shape, strides] = *layouts[i];
    if (strides && strides->size() != shape.size()) throw Error("expected a stride per dimension");
    tensors[i] = {nullptr,
                  parse_device(device),
                  static_cast<int32_t>(shape.size()),
                  parse_type(type),
                  shape.data(),
                  strides ? strides->data() : nullptr,
                  0};
  }
  OwnedPlan owned{instance, {}};
  instance.reshape(tensors.data(), owned.plan, kernel,
                   row_major ? Order::RowMajor : Order::Following);
  return owned;
}

nb::list propose(const Instance& instance, const nb::callable& choose) {
  struct Chooser {
    const nb::callable& function;
    std::exception_ptr error;
  } chooser{choose, {}};
  const auto call = [](void* user, const char* name) -> int64_t {
    auto& self = *static_cast<Chooser*>(user);
    try {
      if (!self.error) return nb::cast<int64_t>(self.function(name));
    } catch (...) {
      self.error = std::current_exception();
    }
    return 0;
  };
  OpweldShape shapes[OPWELD_MAX_TENSORS];
  const OpweldStatus status =
      instance.library()->propose(instance.handle(), call, &chooser, shapes);
  if (chooser.error) std::rethrow_exception(chooser.error);
  instance.library().check(status);
  return describe_all(shapes, instance.op().input_count);
}

void add_cuda(nb::module_& module) {
  using Cuda = OpweldCudaRuntime;
  const auto unlocked = nb::call_guard<hosts::WithoutGil>();
  nb::class_<Cuda>(module, "Cuda")
      .def("device_count",
           [](const Cuda& cuda) {
             int32_t count = 0;
             return cuda.device_count(&count) == nullptr ? count : 0;
           })
      .def("allocate",
           [](const Cuda& cuda, uint64_t bytes) {
             void* data = nullptr;
             check_cuda(cuda.allocate(bytes, &data));
             return reinterpret_cast<uintptr_t>(data);
           })
      .def("release",
           [](const Cuda& cuda, uintptr_t data) { check_cuda(cuda.release(pointer(data))); })
      .def(
          "copy",
          [](const Cuda& cuda, uintptr_t to, uintptr_t from, uint64_t bytes, uintptr_t stream) {
            check_cuda(cuda.copy(pointer(to), pointer(from), bytes, pointer(stream)));
          },
          "to"_a, "source"_a, "size"_a, "stream"_a = 0, unlocked)
      .def(
          "synchronize",
          [](const Cuda& cuda, uintptr_t stream) { check_cuda(cuda.synchronize(pointer(stream))); },
          "stream"_a = 0, unlocked);
}

void add_plan(nb::module_& module) {
  nb::class_<OwnedPlan>(module, "Plan")
      .def_prop_ro("variant", [](const OwnedPlan& self) { return self.plan.variant; })
      .def_prop_ro("kernel", [](const OwnedPlan& self) { return self.plan.kernel; })
      .def_prop_ro("workspace_bytes",
                   [](const OwnedPlan& self) { return self.plan.workspace_bytes; })
      .def_prop_ro("shapes",
                   [](const OwnedPlan& self) {
                     return describe_all(self.plan.outputs, self.instance.op().output_count);
                   })
      .def_prop_ro("strides",
                   [](const OwnedPlan& self) {
                     std::vector<Extents> all;
                     for (int i = 0; i < self.instance.op().output_count; ++i) {
                       const int64_t* strides = self.plan.strides[i];
                       all.emplace_back(strides, strides + self.plan.outputs[i].rank);
                     }
                     return all;
                   })
      .def(
          "run",
          [](const OwnedPlan& self, const Addresses& inputs, const Addresses& outputs,
             uintptr_t workspace, uintptr_t stream, bool threads) {
            self.instance.run(self.plan, to_pointers(inputs).data(), to_pointers(outputs).data(),
                              {sizeof(OpweldContext), pointer(workspace),
                               workspace != 0 ? self.plan.workspace_bytes : 0, pointer(stream),
                               threads ? shared_threads() : OpweldThreads{}});
          },
          "inputs"_a, "outputs"_a, "workspace"_a = 0, "stream"_a = 0, "threads"_a = true,
          nb::call_guard<hosts::WithoutGil>())
      .def("make_valid", [](const OwnedPlan& self, const Addresses& inputs) {
        const Library& library = self.instance.library();
        library.check(library->make_valid(&self.plan, to_pointers(inputs).data()));
      });
}

void add_instance(nb::module_& module) {
  nb::class_<Instance>(module, "Instance")
      .def(
          "__call__",
          [](const Instance& self, const nb::args& inputs, int32_t kernel) {
            return call(self, inputs, kernel);
          },
          "inputs"_a, "kernel"_a = int32_t{OPWELD_ANY})
      // Only a call that the one above does not take comes here.
      .def("__call__",
           [](const Instance& self, const nb::args& /*inputs*/, const nb::kwargs& keywords) {
             refuse(self.op(),
                    "a bound operator takes positional inputs, and `kernel` as an index; got " +
                        std::string(clip(nb::repr(keywords).c_str(), 80)));
           })
      .def("__deepcopy__", [](nb::object self, nb::handle /*memo*/) { return self; })
      .def("save",
           [](const Instance& self) {
             const std::string_view state = self.save();
             return nb::bytes(state.data(), state.size());
           })
      .def("is_constant",
           [](const Instance& self, int input) {
             return input >= 0 && input < self.op().input_count && self.is_constant(input);
           })
      .def("plan", make_plan, "inputs"_a, "device"_a = "cpu", "kernel"_a = int32_t{OPWELD_ANY},
           "row_major"_a = false)
      .def("variant",
           [](const Instance& self, const std::vector<std::optional<std::string>>& names) {
             std::vector<OpweldType> types;
             for (const std::optional<std::string>& name : per_input(self, names)) {
               types.push_back(name ? parse_type(*name) : OpweldType{});
             }
             return self.find_variant(types.data());
           })
      .def("trace",
           [](const Instance& self, const std::vector<int32_t>& ranks) {
             return describe(self.op(),
                             self.trace(per_input<int32_t>(self, ranks, OPWELD_ABSENT).data()));
           })
      .def(
          "bound",
          [](const Instance& self, const Shapes& low, const Shapes& high,
             const std::string& device) {
            const OpweldBounds bounds =
                self.bound(parse_device(device).type, to_shapes(self, low).data(),
                           to_shapes(self, high).data());
            return nb::make_tuple(describe_all(bounds.low, self.op().output_count),
                                  describe_all(bounds.high, self.op().output_count),
                                  bounds.workspace_bytes == UINT64_MAX
                                      ? std::nullopt
                                      : std::optional(bounds.workspace_bytes));
          },
          "low"_a, "high"_a, "device"_a = "cpu")
      .def("propose", propose);
}

void add_library(nb::module_& module) {
  nb::class_<Library>(module, "Library")
      .def("__init__",
           [](Library* self, const std::string& path) { new (self) Library(Library::open(path)); })
      .def_prop_ro("domain", [](const Library& self) { return self->domain; })
      .def_prop_ro("tensorrt_namespace",
                   [](const Library& self) { return self->tensorrt_namespace; })
      .def_prop_ro("op_count", [](const Library& self) { return self->op_count; })
      .def_prop_ro("address",
                   [](const Library& self) { return reinterpret_cast<uintptr_t>(self.table()); })
      .def_prop_ro(
          "cuda", [](const Library& self) { return self->cuda; }, nb::rv_policy::reference);

  nb::class_<Operator>(module, "Operator")
      .def("__init__",
           [](Operator* self, const Library& library, size_t index) {
             if (index >= library.ops().size()) throw nb::index_error();
             new (self) Operator(library, *library.ops()[index]);
           })
      .def("__call__", [](Operator& self, const nb::args& inputs,
                          const nb::kwargs& keywords) { return call(self, inputs, keywords); })
      .def("_spell",
           [](const Operator& self, const nb::dict& attributes) -> std::optional<nb::bytes> {
             hosts::Spelling spelling;
             if (!self.keywords.spell(attributes.ptr(), spelling)) return std::nullopt;
             return nb::bytes(spelling.bytes().data(), spelling.bytes().size());
           })
      .def("_describe", [](const Operator& self) { return describe(self.op()); })
      .def(
          "_bind",
          [](const Operator& self, const nb::dict& keywords,
             const std::optional<std::string>& device) {
            return bind(self, keywords, device ? parse_device(*device) : OpweldDevice{});
          },
          "keywords"_a, "device"_a.none())
      .def("_load", [](const Operator& self, const nb::bytes& state, const std::string& device) {
        const std::string_view bytes(state.c_str(), state.size());
        const hosts::WithoutGil unlocked;
        return Instance::load(self.library(), self.op(), bytes, parse_device(device));
      });
}

}  // namespace
}  // namespace opweld::python

NB_MODULE(_core, module) {
  using namespace opweld::python;
  import_numpy();
  // Operators live as long as the process, by design.
  nb::set_leak_warnings(false);
  const nb::exception<opweld::Error> error(module, "Error", PyExc_ValueError);
  error.attr("__module__") = "opweld";
  error.attr("__doc__") = "A refusal: what was expected, and what came.";
  module.def("thread_count", [] { return opweld::shared_threads().count; });
  add_cuda(module);
  add_plan(module);
  add_instance(module);
  add_library(module);
  add_torch_call(module);
}
