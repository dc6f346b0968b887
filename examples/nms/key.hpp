// A candidate as one integer: the higher score is the greater key, and then the lower index.
#pragma once

#include <cstring>

#include "nms.hpp"

inline constexpr uint64_t kNoCandidate = 0;

OPWELD_HD inline uint64_t key_of(const Nms& op, int64_t list, int64_t i) {
  const float score = op.scores[list * op.n + i] + 0.0F;  // -0 becomes 0, which it ties with
  if (!(score > op.score_threshold)) return kNoCandidate;
  uint32_t bits = 0;
  memcpy(&bits, &score, sizeof bits);
  const uint32_t ordered = score < 0 ? ~bits : bits | 0x80000000;
  return uint64_t{ordered} << 32 | ~static_cast<uint32_t>(i);
}

OPWELD_HD inline int64_t index_of(uint64_t key) { return ~static_cast<uint32_t>(key); }
