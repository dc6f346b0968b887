// Faults in what a kernel reads and writes.
#include <algorithm>
#include <csignal>

#include "faulty.hpp"

FAULTY(SkipsLastRow, Scan);
void skips_last_row(const SkipsLastRow& op, opweld::Cpu /*cpu*/) {
  for (int64_t row = 0; row < op.rows - 1; ++row) op.row(row, op.n, op.scale);
}
OPWELD_KERNEL(SkipsLastRow, opweld::Cpu, skips_last_row);

FAULTY(AddsToOutput, Scan);
void adds_to_output(const AddsToOutput& op, opweld::Cpu /*cpu*/) {
  for (int64_t i = 0; i < op.y.size(); ++i) {
    op.sums[i] = op.x[i] + (i % op.n > 0 ? op.sums[i - 1] : 0);
    op.y[i] += op.sums[i] * op.scale;
  }
}
OPWELD_KERNEL(AddsToOutput, opweld::Cpu, adds_to_output);

FAULTY(StoresWholeVectors, Scan);
void stores_whole_vectors(const StoresWholeVectors& op, opweld::Cpu /*cpu*/) {
  std::fill_n(op.y.data(), opweld::ceil_div(op.y.size(), 4) * 4, 0.0F);
  op.reference();
}
OPWELD_KERNEL(StoresWholeVectors, opweld::Cpu, stores_whole_vectors);

FAULTY(ReadsPastInput, Scan);
void reads_past_input(const ReadsPastInput& op, opweld::Cpu /*cpu*/) {
  op.reference();
  op.y[op.y.size() - 1] += op.x[op.x.size()] * 0;  // masked by multiplying, as vector code might
}
OPWELD_KERNEL(ReadsPastInput, opweld::Cpu, reads_past_input);

FAULTY(LoadsWholeVectors, Scan);
void loads_whole_vectors(const LoadsWholeVectors& op, opweld::Cpu /*cpu*/) {
  const volatile float* x = op.x.data();
  [[maybe_unused]] const float last_lane = x[opweld::ceil_div(op.x.size(), 4) * 4 - 1];
  op.reference();
}
OPWELD_KERNEL(LoadsWholeVectors, opweld::Cpu, loads_whole_vectors);

FAULTY(ScratchTooSmall, Scan);
void scratch_too_small(const ScratchTooSmall& op, opweld::Cpu cpu) {
  std::fill_n(cpu.scratch<float>(), op.n, 0.0F);
  op.reference();
}
OPWELD_KERNEL(ScratchTooSmall, opweld::Cpu, scratch_too_small, opweld::scratch("n"));

FAULTY(WorksInInput, Scan);
void works_in_input(const WorksInInput& op, opweld::Cpu /*cpu*/) {
  float* x = op.x.writable();
  for (int64_t i = 0; i < op.x.size(); ++i) {
    if (i % op.n > 0) x[i] += x[i - 1];
    op.y[i] = x[i] * op.scale;
  }
}
OPWELD_KERNEL(WorksInInput, opweld::Cpu, works_in_input);

FAULTY(TrustsWorkspace, Scan);
void trusts_workspace(const TrustsWorkspace& op, opweld::Cpu /*cpu*/) {
  for (int64_t i = 0; i < op.y.size(); ++i) op.y[i] = (op.sums[i / op.n] += op.x[i]) * op.scale;
}
OPWELD_KERNEL(TrustsWorkspace, opweld::Cpu, trusts_workspace);

FAULTY(AssumesAlignment, Scan);
void assumes_alignment(const AssumesAlignment& op, opweld::Cpu /*cpu*/) {
  // What an aligned vector load does, on any processor.
  if (reinterpret_cast<uintptr_t>(op.x.data()) % 16 != 0) std::raise(SIGSEGV);
  op.reference();
}
OPWELD_KERNEL(AssumesAlignment, opweld::Cpu, assumes_alignment);

FAULTY(IgnoresStrides, Scan);
void ignores_strides(const Scan& op, opweld::Cpu /*cpu*/) { op.reference(); }
OPWELD_KERNEL(IgnoresStrides, opweld::Cpu, ignores_strides, opweld::strided);

// No dense case reaches this kernel.
FAULTY(MisreadsChannelsLast, Scan);
OPWELD_KERNEL(MisreadsChannelsLast, opweld::Cpu, ignores_strides, opweld::strided,
              opweld::when([](const auto& op) { return op.x.stride(-1) > 1; }));
