// Faults that come from state outside the instance.
#include <algorithm>
#include <atomic>
#include <chrono>
#include <thread>

#include "faulty.hpp"

FAULTY(RemembersShape, Scan);
void remembers_shape(const RemembersShape& op, opweld::Cpu /*cpu*/) {
  static const int64_t first_length = op.n;
  std::fill_n(op.y.data(), op.y.size(), 0.0F);
  for (int64_t row = 0; row < op.rows; ++row) {
    op.row(row, std::min<int64_t>(op.n, first_length), op.scale);
  }
}
OPWELD_KERNEL(RemembersShape, opweld::Cpu, remembers_shape);

// No single probe makes this many calls.
FAULTY(WearsOut, Scan);
void wears_out(const WearsOut& op, opweld::Cpu /*cpu*/) {
  static std::atomic<int> calls;
  op.reference();
  if (++calls == 30) op.y[0] += 1;
}
OPWELD_KERNEL(WearsOut, opweld::Cpu, wears_out);

FAULTY(SharesGlobal, Scan);
void shares_global(const SharesGlobal& op, opweld::Cpu /*cpu*/) {
  static std::atomic<float> first;
  first = op.x[0];
  op.reference();
  std::this_thread::sleep_for(std::chrono::microseconds(500));  // so that one core shows it too
  op.y[0] = first * op.scale;
}
OPWELD_KERNEL(SharesGlobal, opweld::Cpu, shares_global);

// Well within any tolerance.
FAULTY(VariesLastBit, Scan);
void varies_last_bit(const VariesLastBit& op, opweld::Cpu /*cpu*/) {
  static std::atomic<int> calls;
  op.reference();
  if (++calls % 2 == 0 && std::isfinite(op.y[0])) op.y[0] = std::nextafter(op.y[0], 0.0F);
}
OPWELD_KERNEL(VariesLastBit, opweld::Cpu, varies_last_bit);

struct Shift {
  opweld::In<float> x{"x", "[n]"};
  opweld::Weight<float> by{"by", "[]"};
  opweld::Out<float> y{"y", "[n]"};

  void add(float amount) const {
    for (int64_t i = 0; i < y.size(); ++i) y[i] = x[i] + amount;
  }
  void reference() const { add(by[0]); }
};

// The packed weight is a global, so the latest instance overwrites every other's.
std::atomic<float> packed_shift;
FAULTY(PacksIntoGlobal, Shift);
void packs_into_global(const PacksIntoGlobal& op, opweld::Cpu /*cpu*/) { op.add(packed_shift); }
OPWELD_KERNEL(PacksIntoGlobal, opweld::Cpu, packs_into_global, opweld::pack([](const auto& op) {
                packed_shift = op.by[0];
                return std::vector<float>(1);
              }));

// The kernel uses a table that only the reference fills: fine in any test, and not in service.
std::atomic<float> table;
struct NeedsWarmProcess {
  Shift shift;
  void reference() const {
    table = 1;
    shift.reference();
  }
};
OPWELD_OP(NeedsWarmProcess, "faulty");
void needs_warm_process(const NeedsWarmProcess& op, opweld::Cpu /*cpu*/) {
  op.shift.add(op.shift.by[0] * table);
}
OPWELD_KERNEL(NeedsWarmProcess, opweld::Cpu, needs_warm_process);
