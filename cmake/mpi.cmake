# Adds data-parallel training to the library, on the optional MPI or on the one file that says that there is none.
# Sets HEM_HAS_MPI. CMAKE_DISABLE_FIND_PACKAGE_MPI builds without it.

find_package(MPI QUIET COMPONENTS CXX)
set(HEM_HAS_MPI OFF)
if(MPI_CXX_FOUND AND NOT CMAKE_DISABLE_FIND_PACKAGE_MPI)
  set(HEM_HAS_MPI ON)
endif()
message(STATUS "hem: MPI ${HEM_HAS_MPI}")

hem_add_objects(hem_parallel training/src/parallel/data_parallel.cpp)
target_sources(hem PRIVATE $<TARGET_OBJECTS:hem_parallel>)
if(HEM_HAS_MPI)
  target_sources(hem_parallel PRIVATE training/src/parallel/mpi.cpp)
  target_link_libraries(hem_parallel PRIVATE MPI::MPI_CXX)
  target_link_libraries(hem PRIVATE MPI::MPI_CXX)
else()
  target_sources(hem_parallel PRIVATE training/src/parallel/no_mpi.cpp)
  # Each build checks these patterns, and so configures again once Debian's MPI has been installed.
  file(GLOB hem_mpi_files CONFIGURE_DEPENDS /usr/bin/mpicxx /usr/include/*/mpi/mpi.h)
endif()
