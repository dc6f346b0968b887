set(plugins ../libraries/plugins/plugins)
opweld_add_library(plugins_safety_runtime SAFETY_RUNTIME_ONLY SOURCES ${plugins}.cpp ${plugins}.cu)

add_library(count_allocations MODULE count_allocations.cpp)

# The hand-written plugin that bench/calls/trt.py times beside opweld's.
set(by_hand "${PROJECT_SOURCE_DIR}/bench/calls/tensorrt_twice")
add_library(tensorrt_twice MODULE ${by_hand}.cpp)
opweld_configure_target(tensorrt_twice)
target_link_libraries(tensorrt_twice PRIVATE opweld::headers opweld_tensorrt_api)
if(CMAKE_CUDA_COMPILER_LOADED)
  target_sources(tensorrt_twice PRIVATE ${by_hand}.cu)
endif()

install(TARGETS plugins_safety_runtime count_allocations tensorrt_twice DESTINATION testing)
