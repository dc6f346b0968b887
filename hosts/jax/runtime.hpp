// What XLA lends to one call: a stream, a device, memory and threads.
#pragma once

#include <opweld/abi.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <memory>
#include <new>
#include <stdexcept>
#include <string>
#include <thread>

#include "xla_ffi.hpp"

namespace opweld::xla {

class Runtime {
 public:
  explicit Runtime(const CallFrame& frame) : frame_(frame) {}

  void* stream() const { return ask(frame_.api->stream, "a stream"); }
  OpweldDevice gpu() const { return {OPWELD_CUDA, ask(frame_.api->device_ordinal, "a device")}; }

  // Valid while this object lives.
  OpweldThreads threads() {
    Query<int64_t*> query{{sizeof query, nullptr}, frame_.context, &thread_count_};
    if (!succeeded(frame_.api->thread_count(&query))) return {};
    return {run_loop, this, static_cast<int32_t>(thread_count_)};
  }

  // On a GPU, XLA reuses the memory in stream order, so it may be freed once the work is enqueued.
  std::shared_ptr<void> allocate(OpweldDevice device, size_t bytes) const {
    if (device.type == OPWELD_CPU) return std::make_unique_for_overwrite<std::byte[]>(bytes);
    Allocate request{{sizeof request, nullptr}, frame_.context, bytes, 1, nullptr};
    if (!succeeded(frame_.api->allocate(&request))) throw std::bad_alloc();
    return {request.data, [this, bytes](void* data) {
              Free release{{sizeof release, nullptr}, frame_.context, bytes, data};
              succeeded(frame_.api->free(&release));
            }};
  }

 private:
  // The caller may itself be one of the pool's threads, and the others may be busy. So it works
  // too, and waits only for tasks that have begun. A helper that starts late finds none left.
  struct Loop {
    void (*task)(void*, int64_t);
    void* argument;
    int64_t count;
    std::atomic<int64_t> next{0}, done{0};

    void work() {
      for (int64_t i = 0; (i = next.fetch_add(1)) < count;) {
        task(argument, i);
        if (done.fetch_add(1) + 1 == count) done.notify_one();
      }
    }
    static void help(void* share) {
      const std::unique_ptr<std::shared_ptr<Loop>> loop(static_cast<std::shared_ptr<Loop>*>(share));
      (*loop)->work();
    }
  };

  static void run_loop(void* self, int64_t count, void (*task)(void*, int64_t), void* argument) {
    const Runtime& runtime = *static_cast<const Runtime*>(self);
    const auto loop = std::make_shared<Loop>(task, argument, count);
    for (int64_t i = 1; i < std::min(count, runtime.thread_count_); ++i) {
      auto* share = new (std::nothrow) std::shared_ptr<Loop>(loop);
      Schedule request{{sizeof request, nullptr}, runtime.frame_.context, Loop::help, share};
      if (share != nullptr && !runtime.succeeded(runtime.frame_.api->schedule(&request)))
        delete share;
    }
    loop->work();
    // The last tasks end sooner than a sleeper would wake.
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::microseconds(100);
    while (loop->done.load() != count && std::chrono::steady_clock::now() < deadline) {
      std::this_thread::yield();
    }
    for (int64_t done = 0; (done = loop->done.load()) != count;) loop->done.wait(done);
  }

  template <class T>
  T ask(Error* (*function)(Query<T>*), const char* what) const {
    Query<T> query{{sizeof query, nullptr}, frame_.context, {}};
    if (!succeeded(function(&query))) {
      throw std::runtime_error(std::string("XLA did not give the call ") + what);
    }
    return query.answer;
  }

  bool succeeded(Error* error) const {
    if (error == nullptr) return true;
    DestroyError request{{sizeof request, nullptr}, error};
    frame_.api->destroy_error(&request);
    return false;
  }

  const CallFrame& frame_;
  int64_t thread_count_ = 1;
};

}  // namespace opweld::xla
