/* The entry points of libopweld_torch.so. */
#ifndef OPWELD_PYTORCH_H
#define OPWELD_PYTORCH_H

#include <opweld/abi.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Registers every operator of a library file with the PyTorch that this process has loaded, as
 * DOMAIN::snake_name. Registering a file again does nothing. Returns null; or registers nothing and
 * returns the reason, which is valid until this thread calls again. */
OPWELD_EXPORT const char* opweld_torch_register(const char* path);

/* For the Python package: PyErr_Format, and the exception types for a refusal and a lack of memory.
 */
OPWELD_EXPORT void opweld_torch_set_python_errors(void* (*format)(void*, const char*, ...),
                                                  void* refusal, void* out_of_memory);

#ifdef __cplusplus
}
#endif

#endif
