# A test case tagged [device] runs on every device and instruction set; the others run once.
hem_require(Catch2 2.13 catch2)

set(test_folders . framework cpu cuda autograd io layers data graph training examples)
list(TRANSFORM test_folders APPEND "/*.cpp" OUTPUT_VARIABLE test_patterns)
file(GLOB test_sources CONFIGURE_DEPENDS ${test_patterns} support/support.cpp)
if(HEM_SANITIZE STREQUAL "thread")
  list(FILTER test_sources INCLUDE REGEX "/(capture_test|data_test|embedding_test|freeze_test|allocator_test|threads_test|support)[.]cpp$")
endif()
hem_add_objects(hem_test_cases ${test_sources})
target_link_libraries(hem_test_cases PRIVATE Catch2::Catch2 xtensor ZLIB::ZLIB)
# Optimising the test cases would take far longer than running them.
target_compile_options(hem_test_cases PRIVATE -O0)
if(hem_precompiles_headers)
  target_precompile_headers(hem_test_cases PRIVATE support/support.hpp)
endif()

add_executable(hem_tests $<TARGET_OBJECTS:hem_test_cases>)
target_link_libraries(hem_tests PRIVATE hem::hem Catch2::Catch2WithMain ZLIB::ZLIB)

# The CUDA back end as plain C++, on a stand-in for the toolkit. Copies keep nvcc's view of the files apart.
foreach(source IN LISTS hem_cuda_sources)
  cmake_path(GET source STEM name)
  file(GENERATE OUTPUT cuda_on_host/${name}.cpp CONTENT "#include \"${source}\" // NOLINT(bugprone-suspicious-include)\n")
  list(APPEND host_sources ${CMAKE_CURRENT_BINARY_DIR}/cuda_on_host/${name}.cpp)
endforeach()
hem_add_objects(hem_cuda_on_host ${host_sources} cuda/on_host/gpu.cpp cuda/on_host/libraries.cpp)
target_include_directories(hem_cuda_on_host PRIVATE cuda/on_host)
# Without optimisation, its kernels and naive products would take most of the tests' time.
target_compile_options(hem_cuda_on_host PRIVATE $<$<CONFIG:Debug>:-O1>)
add_library(hem_on_host STATIC ${hem_objects} $<TARGET_OBJECTS:hem_parallel> $<TARGET_OBJECTS:hem_cuda_on_host>)
target_link_libraries(hem_on_host PRIVATE Threads::Threads hem::libzip hem::minizip ZLIB::ZLIB ${hem_image_libraries}
                                          $<$<BOOL:${HEM_HAS_MPI}>:MPI::MPI_CXX>)
add_executable(hem_tests_cuda_on_host $<TARGET_OBJECTS:hem_test_cases>)
target_link_libraries(hem_tests_cuda_on_host PRIVATE hem_on_host Catch2::Catch2WithMain ZLIB::ZLIB)

add_executable(run_if_present support/run_if_present.cpp)
hem_set_flags(run_if_present)
target_link_libraries(run_if_present PRIVATE hem::hem)

add_custom_target(all_tests DEPENDS hem_tests hem_tests_cuda_on_host run_if_present)

function(hem_add_test name)
  cmake_parse_arguments(PARSE_ARGV 1 test "" "" "COMMAND;ENVIRONMENT")
  add_test(NAME ${name} COMMAND ${test_COMMAND})
  list(APPEND test_ENVIRONMENT HEM_SOURCE_DIR=${PROJECT_SOURCE_DIR} ASAN_OPTIONS=allocator_may_return_null=1)
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77 ENVIRONMENT "${test_ENVIRONMENT}")
endfunction()

hem_add_test(general COMMAND hem_tests "~[device]~[large]~[gpu]~[.]")
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(instruction_sets sse2 avx2 avx512)
else()
  set(instruction_sets neon)
endif()
foreach(set IN LISTS instruction_sets)
  hem_add_test(${set} COMMAND run_if_present ${set} $<TARGET_FILE:hem_tests> "[device]" ENVIRONMENT HEM_SIMD=${set})
endforeach()
hem_add_test(cuda_on_host COMMAND hem_tests_cuda_on_host "[device],[gpu],[launches]" ENVIRONMENT HEM_TEST_DEVICE=cuda)
set_tests_properties(cuda_on_host PROPERTIES COST 1000) # it is the longest, so it starts first
hem_add_test(cuda COMMAND run_if_present cuda $<TARGET_FILE:hem_tests> "[device],[gpu],[large]"
             ENVIRONMENT HEM_TEST_DEVICE=cuda)

# The real toolkit/ on mock libraries, beneath a library without a CUDA back end.
if(HEM_HAS_CUDNN)
  hem_add_objects(hem_toolkit_cases cuda/toolkit/toolkit_test.cpp cuda/toolkit/mock.cpp support/support.cpp
                  ${PROJECT_SOURCE_DIR}/cuda/src/absent.cpp)
  target_include_directories(hem_toolkit_cases SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS} ${CUDNN_INCLUDE_DIR})
  target_link_libraries(hem_toolkit_cases PRIVATE Catch2::Catch2)
  target_compile_options(hem_toolkit_cases PRIVATE -O0)
  add_executable(hem_toolkit_tests ${hem_objects} $<TARGET_OBJECTS:hem_toolkit>)
  target_link_libraries(hem_toolkit_tests PRIVATE hem_toolkit_cases hem_core hem::cudnn Catch2::Catch2WithMain)
  add_dependencies(all_tests hem_toolkit_tests)
  hem_add_test(toolkit COMMAND hem_toolkit_tests)
endif()

# These take 6 GB, and too long under the sanitizers.
if(NOT HEM_SANITIZE)
  hem_add_test(large COMMAND hem_tests "[large]")
  hem_add_test(large_cuda_on_host COMMAND hem_tests_cuda_on_host "[large]" ENVIRONMENT HEM_TEST_DEVICE=cuda)
  set_tests_properties(large large_cuda_on_host cuda PROPERTIES RESOURCE_LOCK memory)
endif()

if(HEM_BUILD_EXAMPLES)
  add_dependencies(all_tests fashion_mnist classify fine_tune denoise_speech restore_images periodic3d custom_layer)
  hem_add_test(examples COMMAND hem_tests "[examples]$<$<BOOL:${HEM_SANITIZE}>:~[slow]>"
               ENVIRONMENT HEM_EXAMPLES_DIR=$<TARGET_FILE_DIR:fashion_mnist>)
  hem_add_test(examples_cuda COMMAND run_if_present cuda $<TARGET_FILE:hem_tests> "[on_device]"
               ENVIRONMENT HEM_EXAMPLES_DIR=$<TARGET_FILE_DIR:fashion_mnist>)
endif()

# The same examples on the stand-in, whose naive products would take minutes under the sanitizers.
if(HEM_BUILD_EXAMPLES AND NOT HEM_SANITIZE)
  foreach(name fashion_mnist classify denoise_speech restore_images)
    add_executable(${name}_cuda_on_host $<TARGET_OBJECTS:${name}>)
    target_link_libraries(${name}_cuda_on_host PRIVATE example_common hem_on_host)
    set_target_properties(${name}_cuda_on_host PROPERTIES OUTPUT_NAME ${name} RUNTIME_OUTPUT_DIRECTORY cuda_on_host)
    add_dependencies(all_tests ${name}_cuda_on_host)
  endforeach()
  target_link_libraries(classify_cuda_on_host PRIVATE example_user_data)
  hem_add_test(examples_cuda_on_host COMMAND hem_tests "[on_device]"
               ENVIRONMENT HEM_EXAMPLES_DIR=$<TARGET_FILE_DIR:fashion_mnist_cuda_on_host>)
endif()

add_subdirectory(docs)
add_subdirectory(training/parallel)

# Built here as well, so that the warnings and the linter reach it.
add_executable(package_user package/user.cpp)
hem_set_flags(package_user)
target_link_libraries(package_user PRIVATE hem::hem)

function(hem_expect_warning slip warning)
  add_test(NAME warning_${slip}
           COMMAND ${CMAKE_CXX_COMPILER} -std=c++20 -fsyntax-only -D${slip} -I${PROJECT_SOURCE_DIR}/framework/include
                   -I${PROJECT_SOURCE_DIR}/autograd/include ${CMAKE_CURRENT_SOURCE_DIR}/package/slips.cpp)
  set_tests_properties(warning_${slip} PROPERTIES PASS_REGULAR_EXPRESSION "warning: .*${warning}")
endfunction()
hem_expect_warning(UNNAMED_GUARD "give it a name")
hem_expect_warning(AXES_WITHOUT_BRACES "several axes go in braces")
