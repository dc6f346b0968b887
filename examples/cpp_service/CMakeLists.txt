cmake_minimum_required(VERSION 3.25)
project(service LANGUAGES CXX)

# Without nvcc, the library gets only its CPU kernels.
include(CheckLanguage)
check_language(CUDA)
if(CMAKE_CUDA_COMPILER)
  enable_language(CUDA)
endif()

find_package(opweld REQUIRED)
opweld_add_library(softcap SOURCES softcap/softcap.cpp softcap/softcap.cu)

# The program links only ONNX Runtime. It loads the library by its path.
find_path(ONNXRUNTIME_HEADERS onnxruntime_cxx_api.h REQUIRED
          PATH_SUFFIXES onnxruntime onnxruntime/core/session)
find_library(ONNXRUNTIME_LIBRARY onnxruntime REQUIRED)
add_executable(service main.cpp)
target_compile_features(service PRIVATE cxx_std_17)
target_include_directories(service SYSTEM PRIVATE "${ONNXRUNTIME_HEADERS}")
target_link_libraries(service PRIVATE "${ONNXRUNTIME_LIBRARY}")
