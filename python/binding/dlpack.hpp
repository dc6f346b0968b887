// The parts of DLPack 1.x beyond the tensor itself, which the C ABI already lays out.
#pragma once

#include <opweld/abi.h>

namespace opweld::python::dlpack {

struct Version {
  uint32_t major, minor;
};

// In a capsule named "dltensor".
struct Managed {
  OpweldTensor tensor;
  void* context;
  void (*deleter)(Managed* self);
};

// In a capsule named "dltensor_versioned".
struct Versioned {
  Version version;
  void* context;
  void (*deleter)(Versioned* self);
  uint64_t flags;
  OpweldTensor tensor;
};

// What a tensor type offers as `__dlpack_c_exchange_api__`. Each function returns 0 on success.
struct Exchange {
  Version version;
  Exchange* older;
  int (*allocate)(OpweldTensor* prototype, Versioned** result, void* error_context,
                  void (*set_error)(void* error_context, const char* kind, const char* message));
  int (*share)(void* object, Versioned** result);
  int (*to_object)(Versioned* tensor, void** object);
  int (*view)(void* object, OpweldTensor* result);  // may be null
  int (*current_stream)(int32_t device_type, int32_t device_id, void** stream);
};

}  // namespace opweld::python::dlpack
