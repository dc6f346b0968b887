// Puts a library's operators into PyTorch's dispatcher.
#include <opweld/pytorch.h>

#include <array>
#include <map>
#include <memory>
#include <mutex>
#include <utility>

#include "autograd.hpp"
#include "kernel.hpp"
#include "schema.hpp"

namespace opweld::pytorch {
namespace {

constexpr size_t kMostOperators = 1024;

// The shim passes a kernel no pointer of ours, so each operator needs a function of its own.
// Kernels are never freed: another thread may still call one while the process exits.
Kernel* kernels[kMostOperators];

template <size_t kSlot>
void thunk(Word* stack, uint64_t /*arguments*/, uint64_t /*results*/) {
  kernels[kSlot]->call(stack);
}

template <size_t... kSlots>
constexpr std::array<BoxedKernel, kMostOperators> make_thunks(std::index_sequence<kSlots...>) {
  return {thunk<kSlots>...};
}

constexpr auto kThunks = make_thunks(std::make_index_sequence<kMostOperators>());

// Deleting one takes back all that was registered through it.
using Registrar = std::unique_ptr<TorchLibraryOpaque, Status (*)(TorchLibraryOpaque*)>;

// With no dispatch key, it takes schemas.
Registrar open_registrar(const char* domain, const char* key) {
  constexpr const char* kOrigin = "opweld";
  TorchLibraryOpaque* handle = nullptr;
  check(key == nullptr ? shim.aoti_torch_library_init_fragment(domain, kOrigin, 0, &handle)
                       : shim.aoti_torch_library_init_impl(domain, key, kOrigin, 0, &handle),
        "open the library's namespace");
  return {handle, shim.aoti_torch_delete_library_object};
}

std::string qualified_name(const OpweldOp& op) {
  return std::string(op.domain) + "::" + op.snake_name;
}

void define_operators(const Library& library, size_t first_slot) {
  enum { kSchemas, kOnCpu, kOnCuda, kAutograd };
  Registrar registrars[] = {
      open_registrar(library->domain, nullptr), open_registrar(library->domain, "CPU"),
      open_registrar(library->domain, "CUDA"), open_registrar(library->domain, "Autograd")};
  // Every name is claimed first, so that a clash leaves no kernel behind.
  for (const OpweldOp* op : library.ops()) {
    if (shim.aoti_torch_library_def(registrars[kSchemas].get(), schema_text(*op).c_str()) != 0) {
      throw Error(std::string(op->name) + ": PyTorch refused to define " + qualified_name(*op) +
                  "; the name is most likely already registered, so choose another domain");
    }
  }
  size_t slot = first_slot;
  for (const OpweldOp* op : library.ops()) {
    kernels[slot] = new Kernel(library, *op);
    // Also without a CUDA kernel, so that the library can say what is wrong.
    for (const int device : {kOnCpu, kOnCuda}) {
      check(shim.torch_library_impl(registrars[device].get(), op->snake_name, kThunks[slot],
                                    kShimVersion),
            "register a kernel");
    }
    refuse_gradients(registrars[kAutograd].get(), op->snake_name);
    ++slot;
  }
  for (Registrar& registrar : registrars) std::ignore = registrar.release();
}

void register_library(const std::string& path) {
  struct Origin {
    const OpweldLibrary* table;
    std::string path;
  };
  static std::mutex mutex;
  static std::map<std::string, Origin> registered;
  const std::scoped_lock lock(mutex);

  load_shim();
  const Library library = Library::open(path);
  for (const OpweldOp* op : library.ops()) {
    const auto found = registered.find(qualified_name(*op));
    if (found == registered.end()) continue;
    if (found->second.table == library.table()) return;
    throw Error(std::string(op->name) + ": cannot register " + found->first + " from " + path +
                ": it is already registered from " + found->second.path);
  }
  if (registered.size() + library.ops().size() > kMostOperators) {
    throw Error("a process may register up to " + std::to_string(kMostOperators) +
                " operators with PyTorch, and " + path + " would make it " +
                std::to_string(registered.size() + library.ops().size()));
  }
  define_operators(library, registered.size());
  for (const OpweldOp* op : library.ops()) {
    registered.emplace(qualified_name(*op), Origin{library.table(), path});
  }
}

}  // namespace
}  // namespace opweld::pytorch

const char* opweld_torch_register(const char* path) {
  thread_local std::string reason;
  try {
    if (path == nullptr) return "expected the path of a library file, got null";
    opweld::pytorch::register_library(path);
    return nullptr;
  } catch (const std::exception& error) {
    reason = error.what();
    return reason.c_str();
  }
}
