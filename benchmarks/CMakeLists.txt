add_executable(hem_bench bench.cpp machine.cpp)
hem_set_flags(hem_bench)
set_source_files_properties(machine.cpp PROPERTIES COMPILE_OPTIONS -ffp-contract=fast)
target_link_libraries(hem_bench PRIVATE hem::hem OpenMP::OpenMP_CXX)
