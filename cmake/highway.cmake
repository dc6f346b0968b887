# Finds Highway's headers, which are all that the CPU kernels need of it. Sets OPWELD_HIGHWAY_DIR.
find_path(OPWELD_HIGHWAY_DIR hwy/highway.h)
if(NOT OPWELD_HIGHWAY_DIR)
  set(version 1.2.0)
  set(archive "${PROJECT_BINARY_DIR}/highway.tar.gz")
  file(DOWNLOAD "https://github.com/google/highway/archive/refs/tags/${version}.tar.gz" "${archive}"
       STATUS status TLS_VERIFY ON TIMEOUT 60)
  list(GET status 0 failed)
  if(failed)
    message(WARNING "Highway is not installed and could not be downloaded, so the built-in "
                    "operators will use their slow reference kernels on the CPU. Install Highway "
                    "(Debian: libhwy-dev; conda-forge: libhwy) and build again.")
  else()
    file(ARCHIVE_EXTRACT INPUT "${archive}" DESTINATION "${PROJECT_BINARY_DIR}")
    set(OPWELD_HIGHWAY_DIR "${PROJECT_BINARY_DIR}/highway-${version}" CACHE PATH "" FORCE)
  endif()
endif()
