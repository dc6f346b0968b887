#include "errors.hpp"

#include <dlfcn.h>

#include <atomic>
#include <cstdio>

namespace opweld::tensorrt {
namespace {

// One for each generation, so that a finder is never read with the other's layout.
std::atomic<Logging10::Finder*> finder_10;
std::atomic<Logging11::Finder*> finder_11;

// Asks the very library that made the object, since a process may hold several TensorRTs.
int32_t major_version(void* object) {
  Dl_info owner;
  if (object == nullptr || dladdr(*static_cast<void**>(object), &owner) == 0) return 0;
  void* library = dlopen(owner.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
  if (library == nullptr) return 0;
  // The handle is kept: were TensorRT unloaded, the finder would dangle.
  const auto version = reinterpret_cast<int32_t (*)()>(dlsym(library, "getInferLibVersion"));
  return version != nullptr ? version() / 10000 : 0;
}

template <class Finder>
bool log_with(Finder* finder, const char* message) {
  auto* logger = finder != nullptr ? finder->findLogger() : nullptr;
  if (logger != nullptr) logger->log(Logging11::kError, message);
  return logger != nullptr;
}

}  // namespace

void set_logger_finder(void* finder) noexcept {
  const int32_t major = major_version(finder);
  finder_10 = major == 10 ? static_cast<Logging10::Finder*>(finder) : nullptr;
  finder_11 = major == 11 ? static_cast<Logging11::Finder*>(finder) : nullptr;
}

void report(const char* message, nv::IErrorRecorder* recorder, nv::ErrorCode code) noexcept {
  if (recorder != nullptr) {
    recorder->reportError(code, message);
  } else if (!log_with(finder_10.load(), message) && !log_with(finder_11.load(), message)) {
    std::fprintf(stderr, "opweld: %s\n", message);
  }
}

}  // namespace opweld::tensorrt
