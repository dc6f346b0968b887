# The tests and the benchmark compile these themselves. This target only tells clang-tidy how.
execute_process(
  COMMAND "${Python_EXECUTABLE}" -c "import importlib.util as u; print(u.find_spec('torch').origin)"
  OUTPUT_VARIABLE torch_module OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
if(NOT torch_module)
  return()
endif()
cmake_path(REPLACE_FILENAME torch_module include OUTPUT_VARIABLE torch_headers)

add_library(pytorch_sources OBJECT EXCLUDE_FROM_ALL aot_host.cpp declarations.cpp
            "${PROJECT_SOURCE_DIR}/bench/calls/pytorch_native.cpp")
target_link_libraries(pytorch_sources PRIVATE opweld_hosts_common)
target_compile_definitions(pytorch_sources PRIVATE USE_CUDA)
target_include_directories(pytorch_sources SYSTEM PRIVATE "${torch_headers}")
