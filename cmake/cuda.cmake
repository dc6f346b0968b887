# Enables CUDA if nvcc is where `opweld build` looks for it. An nvcc that does not work is an error,
# so that nobody loses the GPU's kernels unawares.
if(NOT CMAKE_CUDA_COMPILER)
  if(NOT "$ENV{CUDACXX}" STREQUAL "")
    find_program(nvcc "$ENV{CUDACXX}" NO_CACHE)
  else()
    find_program(nvcc nvcc PATHS "$ENV{CUDA_HOME}/bin" /usr/local/cuda/bin NO_CACHE)
  endif()
  if(NOT nvcc)
    message(STATUS "nvcc was not found: building without CUDA kernels")
    return()
  endif()
  set(CMAKE_CUDA_COMPILER "${nvcc}" CACHE FILEPATH "The CUDA compiler")  # tools/lint reads it
endif()

execute_process(COMMAND "${CMAKE_CUDA_COMPILER}" --version OUTPUT_VARIABLE banner)
if(banner MATCHES "release ([0-9.]+)" AND CMAKE_MATCH_1 VERSION_LESS 12.4)
  message(FATAL_ERROR "The CUDA kernels need CUDA 12.4 or later, and ${CMAKE_CUDA_COMPILER} is "
                      "${CMAKE_MATCH_1}. Set CUDACXX to a newer nvcc, or to 'none' to do without.")
endif()
enable_language(CUDA)
