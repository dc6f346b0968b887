// x + x as a hand-written XLA handler, the way that JAX's FFI tutorial writes one.
#if __has_include(<xla/ffi/api/ffi.h>)
#include <xla/ffi/api/ffi.h>

namespace ffi = xla::ffi;

static ffi::Error twice(ffi::Buffer<ffi::F32> x, ffi::ResultBuffer<ffi::F32> y) {
  const float* from = x.typed_data();
  float* to = y->typed_data();
  for (size_t i = 0, count = x.element_count(); i < count; ++i) to[i] = from[i] + from[i];
  return ffi::Error::Success();
}

XLA_FFI_DEFINE_HANDLER_SYMBOL(
    by_hand_twice, twice,
    ffi::Ffi::Bind().Arg<ffi::Buffer<ffi::F32>>().Ret<ffi::Buffer<ffi::F32>>());
#endif
