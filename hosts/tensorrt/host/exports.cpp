// opweld's own host of TensorRT's plugin interface, as C functions. It is not TensorRT: it has no
// builder and no network. python/opweld/tensorrt/host.py makes the calls in the documented order.
#include <dlfcn.h>

#include "driver.hpp"
#include "messages.hpp"
#include "tensorrt/creators.hpp"

namespace opweld::tensorrt::host {
namespace {

using Interface = nv::IPluginCreatorInterface;

// Every function returns whether it succeeded; `host_message` then says why not.
template <class Body>
bool guarded(const Body& body) noexcept {
  note(Channel::Host, "");
  try {
    body();
    return true;
  } catch (const Refusal&) {
    if (message().text[0] == '\0') note(Channel::Host, "the plugin failed, and gave no reason");
  } catch (const std::exception& error) {
    note(Channel::Host, error.what());
  }
  return false;
}

template <class Function>
Function* entry_point(const char* path, const char* name, bool is_required = true) {
  void* library = dlopen(path, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
  if (library == nullptr) throw Error(std::string("cannot load ") + dlerror());
  void* found = dlsym(library, name);
  if (found == nullptr && is_required) throw Error(std::string(path) + " does not export " + name);
  return reinterpret_cast<Function*>(found);
}

// What is asked for. With `on_cpu`, the host's own copy of the adapter serves the library's
// operator on CPU memory. So a library file needs no switch that could be left on.
struct Request {
  const char* path;
  const char* name_space;
  const char* name;
  const char* version;
  bool safety;
  bool on_cpu;
};

void lend_logger(const Request& request) {
  auto* set = request.on_cpu ? set_logger_finder
                             : entry_point<void(void*)>(request.path, "setLoggerFinder", false);
  if (set != nullptr) set(logger_finder());
}

std::vector<std::unique_ptr<Creator>> candidates(const Request& request) {
  std::vector<std::unique_ptr<Creator>> all;
  if (request.on_cpu) {
    const Library library = Library::open(request.path);
    for (const OpweldOp* op : library.ops()) {
      const auto make = request.safety ? make_safe_creator : make_creator;
      all.push_back(wrap(std::shared_ptr<Interface>(make({library, *op, kCpu}))));
    }
  } else if (request.safety) {
    auto* find =
        entry_point<Interface*(const char*, const char*)>(request.path, "getSafetyPluginCreator");
    if (Interface* found = find(request.name_space, request.name))
      all.push_back(wrap(std::shared_ptr<Interface>(found)));
  } else {
    int32_t count = 0;
    Interface* const* creators =
        entry_point<Interface* const*(int32_t&)>(request.path, "getCreators")(count);
    if (creators == nullptr) throw Refusal{};
    for (int32_t i = 0; i < count; ++i) all.push_back(wrap({std::shared_ptr<void>(), creators[i]}));
  }
  return all;
}

Creator* find_creator(const Request& request) {
  lend_logger(request);
  const auto describe = [](const char* space, const char* name, const char* version) {
    return quoted(name) + " of version " + quoted(version) + " in namespace " + quoted(space);
  };
  const std::string wanted = describe(request.name_space, request.name, request.version);
  std::string near;
  for (std::unique_ptr<Creator>& creator : candidates(request)) {
    const std::string own = describe(creator->name_space(), creator->name(), creator->version());
    if (own == wanted) return creator.release();
    if (std::string_view(request.name) == creator->name()) near = "; it has " + own;
  }
  throw Error(request.path + (" has no plugin " + wanted) + near);
}

void validate(const Request& request, const Tensors& tensors, nv::PluginFieldCollection* fields) {
  using Checker = safe::consistency::IPluginChecker;
  lend_logger(request);
  std::unique_ptr<Checker> checker;
  if (request.on_cpu) {
    const Library library = Library::open(request.path);
    checker.reset(make_checker({library, library.op(request.name), kCpu}));
  } else {
    const std::string key = std::string(request.name) + request.version;
    checker.reset(
        entry_point<Checker*(const char*)>(request.path, "getPluginChecker")(key.c_str()));
    if (!checker) throw Error(request.path + (" has no checker for " + quoted(key)));
  }
  if (!checker->validate(describe_safely(tensors.all, tensors.inputs),
                         describe_safely(tensors.all + tensors.inputs, tensors.outputs), fields))
    throw Refusal{};
}

}  // namespace

extern "C" {

OPWELD_EXPORT const Message* host_message() { return &message(); }

OPWELD_EXPORT bool host_find(const Request* request, Creator** result) {
  return guarded([&] { *result = find_creator(*request); });
}
OPWELD_EXPORT bool host_validate(const Request* request, const Tensors* tensors,
                                 nv::PluginFieldCollection* fields) {
  return guarded([&] { validate(*request, *tensors, fields); });
}

OPWELD_EXPORT void host_destroy_creator(Creator* creator) { delete creator; }
OPWELD_EXPORT bool host_field_names(Creator* creator, const nv::PluginFieldCollection** result) {
  return guarded([&] { *result = creator->field_names(); });
}
OPWELD_EXPORT bool host_create(Creator* creator, const nv::PluginFieldCollection* fields,
                               nv::TensorRTPhase phase, Plugin** result) {
  return guarded([&] { *result = creator->create(fields, phase); });
}

OPWELD_EXPORT void host_destroy_plugin(Plugin* plugin) { delete plugin; }
OPWELD_EXPORT bool host_clone(Plugin* plugin, Plugin** result) {
  return guarded([&] { *result = plugin->clone(); });
}
OPWELD_EXPORT bool host_attach(Plugin* plugin, Plugin** result) {
  return guarded([&] { *result = plugin->attach(); });
}
OPWELD_EXPORT bool host_save(Plugin* plugin, const nv::PluginFieldCollection** result) {
  return guarded([&] { *result = plugin->save(); });
}
OPWELD_EXPORT bool host_output_count(Plugin* plugin, int32_t* result) {
  return guarded([&] { *result = plugin->output_count(); });
}
OPWELD_EXPORT bool host_output_types(Plugin* plugin, const Tensors* tensors) {
  return guarded([&] { plugin->output_types(*tensors); });
}
OPWELD_EXPORT bool host_output_shapes(Plugin* plugin, const Tensors* tensors,
                                      const OpweldStep** steps, size_t* count) {
  return guarded([&] {
    const std::vector<OpweldStep>& recorded = plugin->output_shapes(*tensors);
    *steps = recorded.data();
    *count = recorded.size();
  });
}
OPWELD_EXPORT bool host_supports(Plugin* plugin, const Tensors* tensors, int32_t position,
                                 bool* result) {
  return guarded([&] { *result = plugin->supports(*tensors, position); });
}
OPWELD_EXPORT bool host_configure(Plugin* plugin, const Tensors* tensors) {
  return guarded([&] { plugin->configure(*tensors); });
}
OPWELD_EXPORT bool host_workspace(Plugin* plugin, const Tensors* tensors, size_t* result) {
  return guarded([&] { *result = plugin->workspace(*tensors); });
}
OPWELD_EXPORT bool host_timing_cache_id(Plugin* plugin, const char** result) {
  return guarded([&] { *result = plugin->timing_cache_id(); });
}
OPWELD_EXPORT bool host_bind(Plugin* plugin, const Tensors* tensors, const Arguments* arguments) {
  return guarded([&] { plugin->bind(*tensors, *arguments); });
}

// It neither throws nor allocates, so that what the plugin does can be counted and timed.
OPWELD_EXPORT bool host_run(Plugin* plugin, bool shape_change, bool enqueue, int32_t times) {
  message().text[0] = '\0';
  for (int32_t i = 0; i < times; ++i) {
    if (plugin->run(shape_change, enqueue) != 0) return false;
  }
  return true;
}

// For timing onShapeChange: it goes back and forth between the last two bindings.
OPWELD_EXPORT bool host_change_shapes(Plugin* plugin, int32_t times) {
  for (int32_t i = 0; i < 2 * times; ++i) {
    plugin->alternate();
    if (plugin->run(true, false) != 0) return false;
  }
  return true;
}

}  // extern "C"

}  // namespace opweld::tensorrt::host
