// The pool for callers that bring none. One loop runs on it at a time; a caller that finds it busy
// runs its own loop alone, so nobody waits and nesting is safe.
#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdlib>
#include <opweld/call.hpp>
#include <system_error>
#include <thread>

namespace opweld {
namespace {

using Task = void (*)(void*, int64_t);

constexpr int64_t kMostThreads = 1024;
// Waking a sleeper costs tens of microseconds, so a worker watches this long for the next loop.
constexpr std::chrono::microseconds kWatch{100};

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

// Returns once `value` differs from `old`.
void wait_for_change(const std::atomic<int32_t>& value, int32_t old) {
  const auto deadline = std::chrono::steady_clock::now() + kWatch;
  while (value.load() == old && std::chrono::steady_clock::now() < deadline) relax();
  value.wait(old);
}

// Where no core seems idle, as while another library's threads spin, Linux wakes a thread on its
// waker's core. The two would then take turns for many milliseconds.
void leave_core(int core) {
  cpu_set_t usable;
  if (core < 0 || sched_getcpu() != core) return;
  if (sched_getaffinity(0, sizeof usable, &usable) != 0) return;
  cpu_set_t others = usable;
  CPU_CLR(core, &others);
  if (sched_setaffinity(0, sizeof others, &others) != 0) return;
  sched_setaffinity(0, sizeof usable, &usable);
}

int32_t thread_count() {
  if (const char* text = std::getenv("OPWELD_NUM_THREADS")) {
    char* end = nullptr;
    const int64_t count = std::strtol(text, &end, 10);
    if (*end != '\0' || count < 1 || count > kMostThreads) {
      throw Error("OPWELD_NUM_THREADS must be from 1 to 1024, got \"" + std::string(text) + "\"");
    }
    return static_cast<int32_t>(count);
  }
  cpu_set_t usable;
  if (sched_getaffinity(0, sizeof usable, &usable) == 0) return CPU_COUNT(&usable);
  return static_cast<int32_t>(std::max(1U, std::thread::hardware_concurrency()));
}

class Pool {
 public:
  // False if another loop has the pool.
  bool try_run(int32_t threads, int32_t count, Task task, void* argument) {
    if (busy_.test_and_set(std::memory_order_acquire)) return false;
    start_workers(threads - 1);
    task_ = task;
    argument_ = argument;
    unfinished_.store(count);
    unclaimed_.store(count);
    core_.store(sched_getcpu(), std::memory_order_relaxed);
    loops_.fetch_add(1);
    loops_.notify_all();
    work();
    for (int32_t left = 0; (left = unfinished_.load()) != 0;) wait_for_change(unfinished_, left);
    busy_.clear(std::memory_order_release);
    return true;
  }

 private:
  void start_workers(int32_t wanted) {
    for (; workers_ < wanted; ++workers_) {
      try {
        std::thread([this] {
          for (;;) {
            const int32_t seen = loops_.load();
            leave_core(core_.load(std::memory_order_relaxed));
            work();
            wait_for_change(loops_, seen);
          }
        }).detach();
      } catch (const std::system_error&) {
        return;  // The threads that did start, or the caller alone, still finish the loop.
      }
    }
  }

  // A claimed task keeps its loop open, so `task_` cannot change under whoever claimed it.
  void work() {
    for (int32_t left = unclaimed_.load(); left > 0;) {
      if (!unclaimed_.compare_exchange_weak(left, left - 1)) continue;
      task_(argument_, left - 1);
      if (unfinished_.fetch_sub(1) == 1) unfinished_.notify_one();
      left = unclaimed_.load();
    }
  }

  std::atomic_flag busy_;
  std::atomic<int32_t> loops_{0}, unclaimed_{0}, unfinished_{0};
  std::atomic<int> core_{0};  // the caller's
  int32_t workers_ = 0;
  Task task_ = nullptr;
  void* argument_ = nullptr;
};

// Never destroyed: its workers outlive main.
constinit Pool pool;

void run_on_pool(void* threads, int64_t count, Task task, void* argument) {
  if (count <= INT32_MAX && pool.try_run(*static_cast<const int32_t*>(threads),
                                         static_cast<int32_t>(count), task, argument)) {
    return;
  }
  for (int64_t i = 0; i < count; ++i) task(argument, i);
}

}  // namespace

OpweldThreads shared_threads() {
  static int32_t count = [] {
    // A forked child has none of the workers, so it starts afresh.
    pthread_atfork(nullptr, nullptr, [] { new (&pool) Pool; });
    return thread_count();
  }();
  return {run_on_pool, &count, count};
}

}  // namespace opweld
