// Preloaded, it counts a thread's allocations. `new` and `throw` both come down to these.
#include <cstddef>
#include <cstdint>

// NOLINTBEGIN(bugprone-reserved-identifier): glibc's own names for its allocator
extern "C" void* __libc_malloc(size_t);
extern "C" void* __libc_calloc(size_t, size_t);
extern "C" void* __libc_realloc(void*, size_t);
extern "C" void* __libc_memalign(size_t, size_t);
// NOLINTEND(bugprone-reserved-identifier)

namespace {
[[gnu::tls_model("initial-exec")]] thread_local int32_t allocations = 0;
}  // namespace

extern "C" {

void* malloc(size_t size) { return ++allocations, __libc_malloc(size); }
void* calloc(size_t count, size_t size) { return ++allocations, __libc_calloc(count, size); }
void* realloc(void* old, size_t size) { return ++allocations, __libc_realloc(old, size); }
void* aligned_alloc(size_t alignment, size_t size) {
  return ++allocations, __libc_memalign(alignment, size);
}

// `run` is the host's host_run.
int32_t allocations_in(bool (*run)(void*, bool, bool, int32_t), void* plugin, bool* succeeded) {
  const int32_t before = allocations;
  *succeeded = run(plugin, true, true, 1);
  return allocations - before;
}
}
