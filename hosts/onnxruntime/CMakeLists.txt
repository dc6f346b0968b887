# Every library file is an ONNX Runtime custom-op library.
target_sources(opweld_core PRIVATE attributes.cpp engine.cpp kernel.cpp node.cpp register.cpp
                                   shapes.cpp)
