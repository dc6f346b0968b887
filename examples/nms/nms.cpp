#include "key.hpp"

// A heap orders only as many candidates as it takes to reach the limit.
static void suppress(const Nms& op, int64_t list) {
  uint64_t* const heap = op.keys.data() + list * op.n;
  uint64_t* end = heap;
  for (int64_t i = 0; i < op.n; ++i) {
    if (const uint64_t key = key_of(op, list, i); key != kNoCandidate) *end++ = key;
  }
  std::make_heap(heap, end);

  int64_t* const kept = op.kept.data() + list * op.limit;
  int64_t count = 0;
  while (count < op.limit && end != heap) {
    std::pop_heap(heap, end--);
    const Box candidate = op.box(list, index_of(*end));
    const bool is_covered = std::any_of(kept, kept + count, [&](int64_t better) {
      return overlap(candidate, op.box(list, better)) > op.iou_threshold;
    });
    if (!is_covered) kept[count++] = index_of(*end);
  }
  op.kept_count[list] = count;
}

static void heap_per_list(const Nms& op, opweld::Cpu cpu) {
  cpu.parallel_for(op.lists, 1024 / (op.n + 1), [&](int64_t begin, int64_t end) {
    for (int64_t list = begin; list < end; ++list) suppress(op, list);
  });
  int64_t rows = 0;
  for (int64_t list = 0; list < op.lists; ++list) {
    for (int64_t i = 0; i < op.kept_count[list]; ++i) {
      op.write(rows++, list, op.kept[list * op.limit + i]);
    }
  }
  op.found.set(rows);
}

OPWELD_KERNEL(Nms, opweld::Cpu, heap_per_list);
