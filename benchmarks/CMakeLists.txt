add_executable(hem_bench bench.cpp)
hem_set_flags(hem_bench)
target_link_libraries(hem_bench PRIVATE hem::hem OpenMP::OpenMP_CXX)
