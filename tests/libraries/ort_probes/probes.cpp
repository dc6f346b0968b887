// Operators whose results tell how an engine ran them.
#include <atomic>
#include <chrono>
#include <mutex>
#include <opweld/op.hpp>
#include <set>
#include <thread>
#include <vector>

// 0 without packed weights; otherwise the number of the call of `pack` that made them.
struct PackCount {
  opweld::In<float> x{"x", "[n]"};
  opweld::Weight<float> w{"w", "[n]"};
  opweld::Out<int64_t> y{"y", "[]"};

  void reference() const { y[0] = 0; }
};
OPWELD_OP(PackCount, "probes");

static std::vector<int64_t> count_packing(const PackCount& /*op*/) {
  static std::atomic<int64_t> calls;
  return {++calls};
}
static void packed(const PackCount& op, opweld::Cpu cpu) { op.y[0] = *cpu.packed<int64_t>(); }
OPWELD_KERNEL(PackCount, opweld::Cpu, packed,
              opweld::pack([](const auto& op) { return count_packing(op); }));

// How many threads shared a loop. Each piece waits for up to x[0] seconds until there are two.
struct ThreadCount {
  opweld::In<float> x{"x", "[1]"};
  opweld::Out<int64_t> y{"y", "[]"};

  void reference() const { y[0] = 1; }
};
OPWELD_OP(ThreadCount, "probes");

static void threaded(const ThreadCount& op, opweld::Cpu cpu) {
  using Clock = std::chrono::steady_clock;
  const auto deadline = Clock::now() + std::chrono::duration<float>(op.x[0]);
  std::mutex mutex;
  std::set<std::thread::id> seen;
  const auto check_in = [&] {
    const std::scoped_lock lock(mutex);
    seen.insert(std::this_thread::get_id());
    return seen.size();
  };
  cpu.parallel_for(8, 1, [&](int64_t /*begin*/, int64_t /*end*/) {
    while (check_in() < 2 && Clock::now() < deadline) std::this_thread::yield();
  });
  op.y[0] = static_cast<int64_t>(seen.size());
}
OPWELD_KERNEL(ThreadCount, opweld::Cpu, threaded);
