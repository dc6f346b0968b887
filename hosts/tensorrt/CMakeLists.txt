set(OPWELD_TENSORRT_INCLUDE_DIR "" CACHE PATH
    "Compile against the TensorRT headers in this folder, in place of opweld's own declarations")

add_library(opweld_tensorrt_api INTERFACE)
target_include_directories(opweld_tensorrt_api INTERFACE "${CMAKE_CURRENT_SOURCE_DIR}/..")
if(OPWELD_TENSORRT_INCLUDE_DIR)
  if(NOT EXISTS "${OPWELD_TENSORRT_INCLUDE_DIR}/NvInferRuntime.h")
    message(FATAL_ERROR "OPWELD_TENSORRT_INCLUDE_DIR must hold NvInferRuntime.h, got "
                        "${OPWELD_TENSORRT_INCLUDE_DIR}")
  endif()
  find_package(CUDAToolkit REQUIRED)
  target_compile_definitions(opweld_tensorrt_api INTERFACE OPWELD_TENSORRT_HEADERS)
  target_include_directories(opweld_tensorrt_api SYSTEM INTERFACE
                             "${OPWELD_TENSORRT_INCLUDE_DIR}" ${CUDAToolkit_INCLUDE_DIRS})
endif()

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(opweld_tensorrt OBJECT ${sources})
opweld_configure_target(opweld_tensorrt)
# Every library file carries it, and -O2 is smaller.
target_compile_options(opweld_tensorrt PRIVATE -O2 -ffunction-sections -fdata-sections)
target_link_libraries(opweld_tensorrt PRIVATE opweld::headers opweld_tensorrt_api)
target_sources(opweld_core PRIVATE $<TARGET_OBJECTS:opweld_tensorrt>)

# opweld.tensorrt.host loads this. It holds a copy of the adapter, but exports none of it.
if(OPWELD_PYTHON)
  file(GLOB sources CONFIGURE_DEPENDS host/*.cpp)
  add_library(opweld_tensorrt_host MODULE ${sources})
  opweld_configure_target(opweld_tensorrt_host)
  target_compile_options(opweld_tensorrt_host PRIVATE -O2)
  target_link_libraries(opweld_tensorrt_host PRIVATE opweld::core opweld_tensorrt_api)
  target_link_options(opweld_tensorrt_host PRIVATE LINKER:--exclude-libs,ALL LINKER:--gc-sections)
  install(TARGETS opweld_tensorrt_host DESTINATION lib)
endif()
