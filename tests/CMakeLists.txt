# Each folder of libraries/ is a library of test operators. It is installed beside the package, where
# the `test_library` fixture finds it.
file(GLOB folders LIST_DIRECTORIES true CONFIGURE_DEPENDS libraries/*)
foreach(folder IN LISTS folders)
  cmake_path(GET folder FILENAME name)
  file(GLOB sources CONFIGURE_DEPENDS "${folder}/*.cpp" "${folder}/*.cu")
  opweld_add_library(${name} SOURCES ${sources})
  install(TARGETS ${name} DESTINATION testing)
endforeach()

# Any other folder with a CMakeLists.txt builds C++ tests or test hosts.
file(GLOB suites CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(suite IN LISTS suites)
  cmake_path(GET suite PARENT_PATH folder)
  add_subdirectory("${folder}")
endforeach()
