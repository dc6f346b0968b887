#include "softcap.hpp"

template <class T>
void on_the_engines_threads(const Softcap<T>& op, opweld::Cpu cpu) {
  constexpr int64_t kElementsPerTask = 512;
  cpu.parallel_for(op.y.size(), kElementsPerTask, [&op](int64_t begin, int64_t end) {
    while (begin < end) op.at(begin++);
  });
}

OPWELD_KERNEL(Softcap, opweld::Cpu, on_the_engines_threads);
