#include "messages.hpp"

#include <opweld/abi.h>

#include <cstdio>

namespace opweld::tensorrt::host {
namespace {

#ifdef OPWELD_TENSORRT_HEADERS
constexpr int32_t kMajor = NV_TENSORRT_MAJOR;
using LoggerBase = nv::ILogger;
using FinderBase = nv::ILoggerFinder;
using Severity = nv::ILogger::Severity;
#else
constexpr int32_t kMajor = 11;
struct Versioned : nv::IVersionedInterface {
  nv::InterfaceInfo getInterfaceInfo() const noexcept override { return {"opweld's host", 1, 0}; }
};
using LoggerBase = Logging<Versioned>::Logger;
using FinderBase = Logging<Versioned>::Finder;
using Severity = int32_t;
#endif

struct Logger final : LoggerBase {
  void log(Severity /*severity*/, const char* text) noexcept override {
    note(Channel::Logger, text);
  }
};

struct Finder final : FinderBase {
  LoggerBase* findLogger() override { return &logger; }
  Logger logger;
};

struct Recorder final : safe::ISafeRecorder {
  int32_t getNbErrors() const noexcept override { return message().text[0] != '\0' ? 1 : 0; }
  nv::ErrorCode getErrorCode(int32_t /*index*/) const noexcept override {
    return nv::ErrorCode::kFAILED_EXECUTION;
  }
  const char* getErrorDesc(int32_t /*index*/) const noexcept override { return message().text; }
  bool hasOverflowed() const noexcept override { return false; }
  void clear() noexcept override { note(Channel::Recorder, ""); }
  bool reportError(nv::ErrorCode /*code*/, const char* text) noexcept override {
    note(Channel::Recorder, text);
    return true;
  }
  // It is static, so there is nothing to count.
  int32_t incRefCount() noexcept override { return 1; }
  int32_t decRefCount() noexcept override { return 1; }
};

struct SafeResources final : safe::ISafePluginResourceContext {
  safe::ISafeMemAllocator* getSafeMemAllocator() const noexcept override { return nullptr; }
  safe::ISafeRecorder* getSafeRecorder() const noexcept override { return &recorder(); }
  safe::RuntimeErrorInformation* getRuntimeErrorInformation() const noexcept override {
    return nullptr;
  }
};

Finder the_finder;
Recorder the_recorder;
SafeResources the_resources;

}  // namespace

Message& message() {
  thread_local Message latest;
  return latest;
}

void note(Channel channel, const char* text) noexcept {
  message().channel = channel;
  std::snprintf(message().text, sizeof message().text, "%s", text);
}

void* logger_finder() { return static_cast<FinderBase*>(&the_finder); }
safe::ISafeRecorder& recorder() { return the_recorder; }
const safe::ISafePluginResourceContext& safe_resources() { return the_resources; }

// A plugin library asks this to learn the layout of the logger.
extern "C" OPWELD_EXPORT int32_t getInferLibVersion() noexcept { return kMajor * 10000; }

}  // namespace opweld::tensorrt::host
