// The logger and the recorder that the host lends to plugins.
#pragma once

#include "tensorrt/errors.hpp"
#include "tensorrt/safe_api.hpp"

namespace opweld::tensorrt::host {

enum class Channel : int32_t { Logger, Recorder, Host };

// The latest on this thread. The buffer is fixed, so that a test can count a plugin's allocations.
struct Message {
  Channel channel;
  char text[2048];
};
Message& message();
void note(Channel channel, const char* text) noexcept;

void* logger_finder();
safe::ISafeRecorder& recorder();
const safe::ISafePluginResourceContext& safe_resources();

}  // namespace opweld::tensorrt::host
