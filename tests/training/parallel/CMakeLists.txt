# Data-parallel training, in real processes. parallel_tests starts the other programs, alone and under the launcher.

hem_add_objects(rank_program_objects rank_program.cpp)
target_compile_options(rank_program_objects PRIVATE -O0)
add_executable(rank_program $<TARGET_OBJECTS:rank_program_objects>)
target_link_libraries(rank_program PRIVATE hem::hem)

# The program's own no_mpi.cpp takes the place of the library's mpi.cpp.
hem_add_objects(hem_no_mpi ${PROJECT_SOURCE_DIR}/training/src/parallel/no_mpi.cpp)
add_executable(rank_program_without_mpi $<TARGET_OBJECTS:rank_program_objects> $<TARGET_OBJECTS:hem_no_mpi>)
target_link_libraries(rank_program_without_mpi PRIVATE hem::hem)

hem_add_objects(parallel_test_cases parallel_test.cpp ${PROJECT_SOURCE_DIR}/tests/support/support.cpp)
target_link_libraries(parallel_test_cases PRIVATE Catch2::Catch2 ZLIB::ZLIB)
target_compile_options(parallel_test_cases PRIVATE -O0)
add_executable(parallel_tests $<TARGET_OBJECTS:parallel_test_cases>)
target_link_libraries(parallel_tests PRIVATE hem::hem Catch2::Catch2WithMain ZLIB::ZLIB)

add_custom_target(parallel_programs DEPENDS parallel_tests rank_program rank_program_without_mpi)
add_dependencies(all_tests parallel_programs)

set(environment HEM_RANK_PROGRAMS_DIR=$<TARGET_FILE_DIR:rank_program>)
hem_add_test(parallel_alone COMMAND parallel_tests "[alone]" ENVIRONMENT ${environment})

if(NOT HEM_HAS_MPI OR NOT MPIEXEC_EXECUTABLE)
  hem_add_test(parallel COMMAND sh -c "echo 'skipped: there is no MPI here' && exit 77")
  return()
endif()

add_executable(rank_program_cuda_on_host $<TARGET_OBJECTS:rank_program_objects>)
target_link_libraries(rank_program_cuda_on_host PRIVATE hem_on_host)

add_executable(own_mpi_program own_mpi_program.cpp)
hem_set_flags(own_mpi_program)
target_compile_definitions(own_mpi_program PRIVATE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
target_link_libraries(own_mpi_program PRIVATE hem::hem MPI::MPI_CXX)
add_dependencies(parallel_programs rank_program_cuda_on_host own_mpi_program)

# Open MPI must be told to run as root, to start more ranks than there are cores, and to share those cores.
list(APPEND environment HEM_MPIEXEC=${MPIEXEC_EXECUTABLE} OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
     OMPI_MCA_rmaps_base_oversubscribe=1 OMPI_MCA_hwloc_base_binding_policy=none OMPI_MCA_mpi_yield_when_idle=1)
hem_add_test(parallel COMMAND parallel_tests "[ranks]" ENVIRONMENT ${environment})
if(HEM_BUILD_EXAMPLES)
  add_dependencies(parallel_programs fashion_mnist custom_layer)
  hem_add_test(parallel_examples COMMAND parallel_tests "[examples]$<$<BOOL:${HEM_SANITIZE}>:~[slow]>"
               ENVIRONMENT ${environment} HEM_EXAMPLES_DIR=$<TARGET_FILE_DIR:fashion_mnist>)
endif()
