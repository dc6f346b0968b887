# The Python binding makes the same calls, where it can skip the dispatcher.
add_library(opweld_torch_calls OBJECT errors.cpp kernel.cpp schema.cpp shim.cpp)
opweld_configure_target(opweld_torch_calls)
target_link_libraries(opweld_torch_calls PUBLIC opweld_hosts_common)

# One file serves every opweld library and every PyTorch from 2.10. It links neither.
add_library(opweld_torch SHARED autograd.cpp register.cpp)
opweld_configure_target(opweld_torch)
target_link_libraries(opweld_torch PRIVATE opweld_torch_calls)
target_link_options(opweld_torch PRIVATE LINKER:-z,defs LINKER:-z,nodelete)
install(TARGETS opweld_torch DESTINATION lib)
