# Each folder is one engine. An adapter that every library file carries adds its sources to
# opweld_core and its entry points to cmake/exports.ld.
add_library(opweld_hosts_common INTERFACE)
target_include_directories(opweld_hosts_common INTERFACE "${CMAKE_CURRENT_SOURCE_DIR}")
target_link_libraries(opweld_hosts_common INTERFACE opweld::headers)

file(GLOB adapters CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(adapter IN LISTS adapters)
  cmake_path(GET adapter PARENT_PATH folder)
  add_subdirectory("${folder}")
endforeach()
