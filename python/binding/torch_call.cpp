#include "torch_call.hpp"

#include <common/without_gil.hpp>
#include <cstring>
#include <pytorch/kernel.hpp>

#include "call.hpp"

namespace opweld::python {
namespace {

using pytorch::Handle;

template <class Function>
Function* find_function(const char* name, const char* file = pytorch::kCpuFile) {
  return reinterpret_cast<Function*>(pytorch::find_symbol(name, file));
}

// Tells whether anything in PyTorch would act on a call before its kernel does.
// opweld/torch/_call.py says what the facts are; tests/pytorch/declarations.cpp checks the symbols.
class Dispatcher {
 public:
  explicit Dispatcher(nb::handle facts)
      : tensor_(facts.attr("tensor")),
        parameter_(facts.attr("parameter")),
        forward_ad_(facts.attr("forward_ad")),
        refusal_(facts.attr("refusal")),
        out_of_memory_(facts.attr("out_of_memory")),
        handle_offset_(nb::cast<ptrdiff_t>(facts.attr("handle_offset"))),
        keys_offset_(nb::cast<ptrdiff_t>(facts.attr("keys_offset"))),
        idle_keys_(nb::cast<uint64_t>(facts.attr("idle_keys"))),
        idle_thread_keys_(nb::cast<uint64_t>(facts.attr("idle_thread_keys"))),
        autocast_keys_(nb::cast<uint64_t>(facts.attr("autocast_keys"))),
        is_known_(handle_offset_ >= 0 && keys_offset_ >= 0 && thread_keys() != nullptr &&
                  has_function_mode_ != nullptr && is_profiled_ != nullptr && wrap_ != nullptr) {}

  // No mode, tracer, transform, profiler or autocast is active on this thread.
  bool is_idle() const {
    if (!is_known_) return false;
    const ThreadKeys& keys = *thread_keys();
    return (keys.included & ~idle_thread_keys_) == 0 && (keys.excluded & autocast_keys_) == 0 &&
           !has_function_mode_() && !is_profiled_() &&
           PyDict_GetItem(forward_ad_.ptr(), level_name_.ptr()) == no_level_.ptr();
  }

  // Null unless it is a dense tensor in memory that autograd will not record.
  Handle borrow(nb::handle object, bool records) const {
    if (!object.type().is(tensor_) && !object.type().is(parameter_)) return nullptr;
    auto* handle = reinterpret_cast<std::byte*>(object.ptr()) + handle_offset_;
    uint64_t keys = 0;
    std::memcpy(&keys, *reinterpret_cast<std::byte**>(handle) + keys_offset_, sizeof keys);
    if ((keys & ~idle_keys_) != 0) return nullptr;
    if (records && nb::getattr(object, requires_grad_name_).is(Py_True)) return nullptr;
    return reinterpret_cast<Handle>(handle);
  }

  // Leaves the handle empty.
  nb::object wrap(Handle handle) const {
    PyObject* object = wrap_(handle);
    if (object == nullptr) throw nb::python_error();
    return nb::steal(object);
  }

  nb::handle refusal() const { return refusal_; }
  nb::handle out_of_memory() const { return out_of_memory_; }

 private:
  // Each holds the keys in which the thread differs from PyTorch's default.
  struct ThreadKeys {
    uint64_t included, excluded;
  };

  // For a thread-local variable, the loader gives the address of the calling thread's.
  static const ThreadKeys* thread_keys() {
    thread_local const void* const keys =
        pytorch::find_symbol("_ZN3c104impl26raw_local_dispatch_key_setE", "libc10.so");
    return static_cast<const ThreadKeys*>(keys);
  }

  bool (*has_function_mode_)() =
      find_function<bool()>("_ZN2at4impl27torch_function_mode_enabledEv");
  bool (*is_profiled_)() = find_function<bool()>("_ZN2at12hasCallbacksEv");
  PyObject* (*wrap_)(Handle) = find_function<PyObject*(Handle)>(
      "_Z16THPVariable_WrapON2at10TensorBaseE", "libtorch_python.so");
  nb::object level_name_ = nb::steal(PyUnicode_InternFromString("_current_level"));
  nb::object requires_grad_name_ = nb::steal(PyUnicode_InternFromString("requires_grad"));
  nb::object no_level_ = nb::int_(-1);
  nb::object tensor_, parameter_, forward_ad_, refusal_, out_of_memory_;
  ptrdiff_t handle_offset_, keys_offset_;
  uint64_t idle_keys_, idle_thread_keys_, autocast_keys_;
  bool is_known_;
};

class TorchCall {
 public:
  TorchCall(nb::handle facts, const Operator& op, nb::object dispatch, nb::object explain)
      : dispatcher_(facts),
        kernel_(op.library(), op.op()),
        keywords_(op.keywords),
        dispatch_(std::move(dispatch)),
        explain_(std::move(explain)) {}

  // A function that is written against Python's own interface, which costs the least to call.
  static PyObject* call(PyObject* capsule, PyObject* arguments, PyObject* keywords) {
    auto& self = *static_cast<TorchCall*>(PyCapsule_GetPointer(capsule, nullptr));
    try {
      Handle inputs[OPWELD_MAX_TENSORS];
      hosts::Spelling attributes;
      const bool is_plain = self.dispatcher_.is_idle() && self.borrow(arguments, inputs) &&
                            self.spell(keywords, attributes);
      return (is_plain ? self.run(inputs, attributes) : self.dispatch(arguments, keywords))
          .release()
          .ptr();
    } catch (nb::python_error& error) {
      error.restore();
    } catch (const Error& error) {
      PyErr_Format(self.dispatcher_.refusal().ptr(), "%s", error.what());
    } catch (const std::bad_alloc& error) {
      PyErr_Format(self.dispatcher_.out_of_memory().ptr(), "%s", error.what());
    } catch (const std::exception& error) {
      PyErr_Format(PyExc_RuntimeError, "%s", error.what());
    }
    return nullptr;
  }

 private:
  bool borrow(PyObject* arguments, Handle* inputs) const {
    const OpweldOp& op = kernel_.op();
    const Py_ssize_t given = PyTuple_GET_SIZE(arguments);
    const bool records = pytorch::shim.aoti_torch_grad_mode_is_enabled();
    for (int i = 0; i < op.input_count; ++i) {
      PyObject* input = i < given ? PyTuple_GET_ITEM(arguments, i) : Py_None;
      inputs[i] = dispatcher_.borrow(input, records);
      if (inputs[i] == nullptr && (input != Py_None || !is_optional(op, i))) return false;
    }
    return given > 0 && given <= op.input_count;
  }

  bool spell(PyObject* keywords, hosts::Spelling& attributes) const {
    return keywords_.spell(keywords, attributes, [this](int i) { return kernel_.takes_none(i); });
  }

  nb::object run(const Handle* inputs, const hosts::Spelling& attributes) {
    pytorch::Tensors made(kernel_.codes());
    int count = 0;
    {
      const hosts::WithoutGil unlocked;
      count = kernel_.call(inputs, attributes, made);
    }
    return results_of(count, [&](int i) { return dispatcher_.wrap(made.handles()[i]); });
  }

  nb::object dispatch(PyObject* arguments, PyObject* keywords) const {
    if (PyObject* result = PyObject_Call(dispatch_.ptr(), arguments, keywords)) {
      return nb::steal(result);
    }
    nb::python_error error;
    explain_(error.value(), keywords != nullptr ? nb::borrow<nb::dict>(keywords) : nb::dict());
    error.restore();
    return {};
  }

  Dispatcher dispatcher_;
  pytorch::Kernel kernel_;
  Keywords keywords_;
  nb::object dispatch_, explain_;
};

nb::object torch_call(nb::handle facts, const Operator& op, nb::object dispatch,
                      nb::object explain) {
  // Python's own way to store this kind of function.
  static const auto erased =
      reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(TorchCall::call));
  static PyMethodDef definition{"__call__", erased, METH_VARARGS | METH_KEYWORDS, nullptr};
  pytorch::load_shim();
  const nb::capsule self(new TorchCall(facts, op, std::move(dispatch), std::move(explain)),
                         [](void* call) noexcept { delete static_cast<TorchCall*>(call); });
  PyObject* function = PyCFunction_New(&definition, self.ptr());
  if (function == nullptr) throw nb::python_error();
  return nb::steal(function);
}

}  // namespace

void add_torch_call(nb::module_& module) { module.def("torch_call", torch_call); }

}  // namespace opweld::python
