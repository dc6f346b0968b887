# opweld.jax loads this beside the package. It links neither XLA nor any operator.
add_library(opweld_jax MODULE handler.cpp)
opweld_configure_target(opweld_jax)
target_link_libraries(opweld_jax PRIVATE opweld_hosts_common)
target_link_options(opweld_jax PRIVATE LINKER:-z,defs LINKER:-z,nodelete)
install(TARGETS opweld_jax DESTINATION lib)
