# Finds Highway's headers, which are all that the CPU kernels need of it. Sets OPWELD_HIGHWAY_DIR.
find_path(OPWELD_HIGHWAY_DIR hwy/highway.h)
if(NOT OPWELD_HIGHWAY_DIR)
  include("${CMAKE_CURRENT_LIST_DIR}/download.cmake")
  opweld_download(highway google/highway 1.2.0 folder)
  if(NOT folder)
    message(WARNING "Highway is not installed and could not be downloaded, so the built-in "
                    "operators will use their slow reference kernels on the CPU. Install Highway "
                    "(Debian: libhwy-dev; conda-forge: libhwy) and build again.")
  else()
    set(OPWELD_HIGHWAY_DIR "${folder}" CACHE PATH "" FORCE)
  endif()
endif()
