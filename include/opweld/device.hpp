// A kernel's second argument: what the engine lends it for one run.
#pragma once

#include <opweld/abi.h>

#include <cstdint>

struct CUstream_st;

namespace opweld {

class Device {
 public:
  Device(const OpweldContext& context, void* scratch, const void* packed)
      : context_(&context), scratch_(scratch), packed_(packed) {}

  // The memory that `opweld::scratch` asked for: dirty, and aligned to 256 bytes.
  template <class T = void>
  T* scratch() const {
    return static_cast<T*>(scratch_);
  }
  // What `opweld::pack` returned, copied to this device and aligned to 256 bytes.
  template <class T>
  const T* packed() const {
    return static_cast<const T*>(packed_);
  }
  const OpweldContext& context() const { return *context_; }

 private:
  const OpweldContext* context_;
  void* scratch_;
  const void* packed_;
};

class Cpu : public Device {
 public:
  static constexpr int32_t kType = OPWELD_CPU;
  using Device::Device;

  int threads() const { return context().threads.run != nullptr ? context().threads.count : 1; }

  // Calls body(begin, end) on the engine's threads, over pieces that together make 0 to count.
  // Pieces are multiples of `grain`, which should be worth a few microseconds.
  template <class Body>
  void parallel_for(int64_t count, int64_t grain, const Body& body) const {
    split(count, grain, &body, [](const void* function, int64_t begin, int64_t end) {
      (*static_cast<const Body*>(function))(begin, end);
    });
  }

 private:
  void split(int64_t count, int64_t grain, const void* body,
             void (*call)(const void*, int64_t, int64_t)) const;
};

// The tensors' device is the current one while a kernel, or its `when`, runs.
class Cuda : public Device {
 public:
  static constexpr int32_t kType = OPWELD_CUDA;
  using Device::Device;

  CUstream_st* stream() const { return static_cast<CUstream_st*>(context().stream); }
};

}  // namespace opweld
