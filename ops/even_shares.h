// Divides a loop evenly among the threads.
#pragma once

#include <algorithm>
#include <opweld/op.hpp>

namespace opweld {

// Calls body(begin, end) on pieces of about `least` or more. `parallel_for` alone cuts at multiples
// of its grain, so of two threads one would get two grains out of three.
template <class Body>
void share_evenly(const Cpu& cpu, int64_t count, int64_t least, const Body& body) {
  const int64_t threads = cpu.threads();
  int64_t pieces = std::clamp<int64_t>(count / least, 1, 4 * threads);
  if (pieces > threads) pieces -= pieces % threads;
  const auto start = [&](int64_t i) { return count / pieces * i + count % pieces * i / pieces; };
  cpu.parallel_for(pieces, 1, [&](int64_t begin, int64_t end) { body(start(begin), start(end)); });
}

}  // namespace opweld
