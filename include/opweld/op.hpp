// Everything that an operator's author needs. docs/definitions.md is the manual.
#pragma once

#include <cmath>
#include <cstdint>
#include <opweld/registration.hpp>

#ifdef __CUDACC__
#include <opweld/cuda.cuh>
#endif

// Registers a definition in a domain, for each of the types that follow. It stands in the
// definition's namespace, and may be in a header that several files include.
#define OPWELD_OP(Op, domain, ...)                                                            \
  using Op##Variants = decltype(::opweld::detail::variants<Op __VA_OPT__(, ) __VA_ARGS__>()); \
  inline const bool k##Op##Registered = ::opweld::detail::register_op(#Op, domain, Op##Variants{})

// Adds `function(const Op<T>&, Target)` as a kernel, for every type that it accepts. Target is
// opweld::Cpu or opweld::Cuda. The options of kernel.hpp may follow.
#define OPWELD_KERNEL(Op, Target, function, ...) \
  OPWELD_KERNEL_AS(OPWELD_JOIN(OpweldKernel, __COUNTER__), Op, Target, function, __VA_ARGS__)

// Once in a library, outside any namespace: its TensorRT namespace, if that is not its domain.
#define OPWELD_TENSORRT_NAMESPACE(text) \
  extern "C" const char* opweld_tensorrt_namespace() { return text; }
