#include "features.hpp"

template <class Op>
void threaded(const Op& op, opweld::Cpu cpu) {
  cpu.parallel_for(op.y.size(), 1024, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) op.at(i);
  });
}

template <class T>
void packed(const Project<T>& op, opweld::Cpu cpu) {
  for (int64_t i = 0; i < op.y.size(); ++i) op.at(i, cpu.packed<T>(), 1, op.k);
}

OPWELD_KERNEL(Twice, opweld::Cpu, threaded);
OPWELD_KERNEL(Exceeds, opweld::Cpu, threaded, opweld::strided);
OPWELD_KERNEL(Project, opweld::Cpu, packed,
              opweld::pack([](const auto& op) { return op.transposed(); }));
OPWELD_KERNEL(Nested, opweld::Cpu, forward);
