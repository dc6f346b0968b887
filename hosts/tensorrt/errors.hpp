// How a refusal reaches the user. TensorRT itself learns only that a call failed.
#pragma once

#include <exception>
#include <type_traits>

#include "api.hpp"

namespace opweld::tensorrt {

// TensorRT 11 gave the logger and its finder a base class, which moved their functions.
template <class Base>
struct Logging {
  static constexpr int32_t kError = 1;
  struct Logger : Base {
    virtual void log(int32_t severity, const char* message) noexcept = 0;
  };
  struct Finder : Base {
    virtual Logger* findLogger() = 0;
  };
};
struct NoBase {};
using Logging10 = Logging<NoBase>;
using Logging11 = Logging<nv::IVersionedInterface>;

void set_logger_finder(void* finder) noexcept;

// To the recorder if there is one, else to TensorRT's logger, else to stderr. It does not allocate.
void report(const char* message, nv::IErrorRecorder* recorder = nullptr,
            nv::ErrorCode code = nv::ErrorCode::kINVALID_ARGUMENT) noexcept;

// The result of `body`; or `failure`, once what it threw has been reported.
template <class Body>
std::invoke_result_t<Body> attempt(std::invoke_result_t<Body> failure, const Body& body,
                                   nv::IErrorRecorder* recorder = nullptr) noexcept {
  try {
    return body();
  } catch (const std::exception& error) {
    report(error.what(), recorder);
    return failure;
  }
}

// For an object that TensorRT will own. Call it inside `attempt`.
template <class Object, class... Arguments>
Object* hand_over(const Arguments&... arguments) {
  return new Object(arguments...);
}

inline constexpr int32_t kFailed = -1;

// TensorRT's status for a `body` that has no result.
template <class Body>
int32_t status_of(const Body& body, nv::IErrorRecorder* recorder = nullptr) noexcept {
  return attempt(kFailed, [&] { return body(), 0; }, recorder);
}

}  // namespace opweld::tensorrt
