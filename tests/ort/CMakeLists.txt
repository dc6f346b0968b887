# What the tests of the ONNX Runtime adapter build with ONNX Runtime's real headers.
find_path(OPWELD_ORT_HEADERS onnxruntime_ep_c_api.h PATH_SUFFIXES onnxruntime onnxruntime/core/session)
if(NOT OPWELD_ORT_HEADERS)
  message(STATUS "ONNX Runtime's headers (1.24 or later) were not found: some tests will skip")
  return()
endif()

function(add_ort_module name source)
  add_library(${name} MODULE ${source})
  opweld_configure_target(${name})
  target_link_libraries(${name} PRIVATE opweld_hosts_common)
  target_include_directories(${name} SYSTEM PRIVATE "${OPWELD_ORT_HEADERS}")
  install(TARGETS ${name} DESTINATION testing)
endfunction()

add_ort_module(ort_declarations declarations.cpp)
target_compile_options(ort_declarations PRIVATE -Wno-ignored-attributes)
add_ort_module(ort_native "${PROJECT_SOURCE_DIR}/bench/calls/ort_native.cpp")
if(CMAKE_CUDA_COMPILER_LOADED)
  add_ort_module(ort_provider provider.cu)
endif()

# A test builds examples/cpp_service as a user would. This target only gives clang-tidy its flags.
add_library(ort_service OBJECT EXCLUDE_FROM_ALL "${PROJECT_SOURCE_DIR}/examples/cpp_service/main.cpp")
target_include_directories(ort_service SYSTEM PRIVATE "${OPWELD_ORT_HEADERS}")
target_link_libraries(ort_service PRIVATE opweld::headers)
file(WRITE "${CMAKE_CURRENT_BINARY_DIR}/ort_headers.txt" "${OPWELD_ORT_HEADERS}")
install(FILES "${CMAKE_CURRENT_BINARY_DIR}/ort_headers.txt" DESTINATION testing)
