cmake_minimum_required(VERSION 3.25)
project(opweld VERSION 0.1.0 LANGUAGES CXX)

option(OPWELD_CUDA "Build the CUDA kernels if nvcc is found" ON)
option(OPWELD_HIGHWAY "Build the vectorised CPU kernels" ON)
option(OPWELD_PYTHON "Build the Python binding" OFF)
option(OPWELD_TESTS "Build the tests, with warnings as errors" OFF)

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_INSTALL_MESSAGE NEVER)

include(cmake/opweld-library.cmake)
if(OPWELD_CUDA)
  include(cmake/cuda.cmake)
endif()
find_package(Threads REQUIRED)

if(OPWELD_TESTS)
  # GCC 12 gives false reports of the last two inside the standard library.
  set(warnings -Wall -Wextra -Wshadow -Werror)
  if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
    list(APPEND warnings -Wno-restrict -Wno-maybe-uninitialized)
  endif()
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${warnings}>")
  enable_testing()
endif()

# The built-in definitions are included as <opweld/ops/...>, here as in an installation.
file(MAKE_DIRECTORY "${PROJECT_BINARY_DIR}/include/opweld")
file(CREATE_LINK "${PROJECT_SOURCE_DIR}/ops" "${PROJECT_BINARY_DIR}/include/opweld/ops" SYMBOLIC)

# opweld::headers is enough to load and call a library file.
add_library(opweld_headers INTERFACE)
target_include_directories(opweld_headers INTERFACE
  "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include;${PROJECT_BINARY_DIR}/include>"
  $<INSTALL_INTERFACE:include>)
# A user's C++ may be newer. nvcc gets a flag, since CMake 3.25.1 does not know that it has C++20.
target_compile_features(opweld_headers INTERFACE $<INSTALL_INTERFACE:cxx_std_20>)
target_compile_options(opweld_headers INTERFACE $<BUILD_INTERFACE:-std=c++20>
  $<INSTALL_INTERFACE:$<$<COMPILE_LANGUAGE:CUDA>:-std=c++20>>)
target_link_libraries(opweld_headers INTERFACE ${CMAKE_DL_LIBS})

file(GLOB core_sources CONFIGURE_DEPENDS src/*.cpp)
add_library(opweld_core STATIC ${core_sources})
opweld_configure_target(opweld_core)
target_compile_options(opweld_core PRIVATE -ffunction-sections -fdata-sections)
target_link_libraries(opweld_core PUBLIC opweld_headers Threads::Threads)

foreach(name headers core)
  add_library(opweld::${name} ALIAS opweld_${name})
  set_target_properties(opweld_${name} PROPERTIES EXPORT_NAME ${name})
endforeach()

add_subdirectory(ops)
add_subdirectory(hosts)
if(OPWELD_PYTHON)
  add_subdirectory(python/binding)
endif()
if(OPWELD_TESTS)
  add_subdirectory(tests)
endif()

include(CMakePackageConfigHelpers)
configure_file(cmake/opweld-config.cmake.in opweld-config.cmake @ONLY)
write_basic_package_version_file(opweld-config-version.cmake COMPATIBILITY SameMajorVersion)
install(TARGETS opweld_headers opweld_core EXPORT opweld-targets DESTINATION lib)
install(EXPORT opweld-targets NAMESPACE opweld:: DESTINATION lib/cmake/opweld)
install(FILES cmake/opweld-library.cmake cmake/exports.ld cmake/exports-safety-runtime.ld
              "${PROJECT_BINARY_DIR}/opweld-config.cmake"
              "${PROJECT_BINARY_DIR}/opweld-config-version.cmake"
        DESTINATION lib/cmake/opweld)
install(DIRECTORY include/ DESTINATION include)
