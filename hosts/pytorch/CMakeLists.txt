# One file serves every opweld library and every PyTorch from 2.10. It links neither.
add_library(opweld_torch SHARED autograd.cpp errors.cpp kernel.cpp register.cpp schema.cpp shim.cpp)
opweld_configure_target(opweld_torch)
target_link_libraries(opweld_torch PRIVATE opweld_hosts_common)
target_link_options(opweld_torch PRIVATE LINKER:-z,defs LINKER:-z,nodelete)
install(TARGETS opweld_torch DESTINATION lib)
