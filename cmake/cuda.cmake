# Adds the CUDA back end to the library, or the one file that says that there is none. Sets HEM_HAS_CUDA and HEM_HAS_CUDNN.

file(GLOB_RECURSE hem_cuda_sources CONFIGURE_DEPENDS cuda/src/*.cu cuda/src/*.cpp)
list(FILTER hem_cuda_sources EXCLUDE REGEX "/cuda/src/(absent[.]cpp|toolkit/[^/]*)$")

string(TOUPPER "${HEM_CUDA}" hem_cuda_choice)
if(NOT hem_cuda_choice MATCHES "^(AUTO|ON|OFF|TRUE|FALSE|YES|NO|1|0)$")
  message(FATAL_ERROR "HEM_CUDA must be ON, OFF or AUTO, not \"${HEM_CUDA}\"")
endif()

set(HEM_HAS_CUDA OFF)
set(HEM_HAS_CUDNN OFF)
if(hem_cuda_choice)
  execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader
                  OUTPUT_VARIABLE hem_gpus RESULT_VARIABLE hem_gpu_status ERROR_QUIET)
  string(REPLACE "." "" hem_gpus "${hem_gpus}")
  string(REGEX MATCHALL "[0-9]+" hem_gpus "${hem_gpus}")
  if(NOT hem_gpu_status EQUAL 0)
    set(hem_gpus "")
  endif()
  if(hem_gpus OR NOT hem_cuda_choice STREQUAL "AUTO")
    find_package(CUDAToolkit 12 QUIET)
    if(CUDAToolkit_FOUND)
      set(HEM_HAS_CUDA ON)
    elseif(NOT hem_cuda_choice STREQUAL "AUTO")
      message(FATAL_ERROR "HEM_CUDA is ON, but CMake found no CUDA Toolkit 12 or later; set CUDAToolkit_ROOT")
    endif()
  endif()
endif()
if(HEM_HAS_CUDA AND HEM_CUDNN)
  include(cmake/cudnn.cmake)
  # This header came with version 9.
  find_path(CUDNN_INCLUDE_DIR cudnn_graph.h HINTS ${CUDNN_ROOT} ${CUDAToolkit_INCLUDE_DIRS} PATH_SUFFIXES include)
  if(TARGET hem::cudnn AND CUDNN_INCLUDE_DIR)
    set(HEM_HAS_CUDNN ON)
  endif()
endif()
message(STATUS "hem: CUDA ${HEM_HAS_CUDA}, cuDNN ${HEM_HAS_CUDNN}")

if(NOT HEM_HAS_CUDA)
  hem_add_objects(hem_cuda cuda/src/absent.cpp)
  target_sources(hem PRIVATE $<TARGET_OBJECTS:hem_cuda>)
  return()
endif()

# The GPUs that are here; or else Turing, whose PTX the driver compiles for any later one.
if(NOT CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  list(REMOVE_DUPLICATES hem_gpus)
  set(CMAKE_CUDA_ARCHITECTURES ${hem_gpus})
  if(NOT hem_gpus)
    set(CMAKE_CUDA_ARCHITECTURES 75)
  endif()
endif()
if(NOT CMAKE_CUDA_COMPILER)
  set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})
endif()
enable_language(CUDA)
# The target is older than the choice of GPUs, and the Makefile generator refuses it without them.
set_target_properties(hem PROPERTIES CUDA_ARCHITECTURES "${CMAKE_CUDA_ARCHITECTURES}")

# CMake 3.25 cannot ask nvcc for C++20 by itself.
set(hem_cuda_flags -std=c++20 --extended-lambda --expt-relaxed-constexpr)
# As on the host, kernels say where they fuse a multiply and an add. Users' kernels keep nvcc's default.
list(APPEND hem_cuda_flags --fmad=false -Xcompiler=-ffp-contract=off)
# A call of host code from a kernel is only a warning, and gives an empty kernel.
list(APPEND hem_cuda_flags -Werror=cross-execution-space-call --diag-error=20011,20014)
if(HEM_WARNINGS_AS_ERRORS)
  list(APPEND hem_cuda_flags -Werror=all-warnings -Xcompiler=-Wall,-Wextra)
endif()
set_property(TARGET hem APPEND PROPERTY INTERFACE_COMPILE_OPTIONS "$<$<COMPILE_LANGUAGE:CUDA>:-std=c++20>")

hem_add_objects(hem_cuda ${hem_cuda_sources})
target_include_directories(hem_cuda PRIVATE cuda/src/toolkit)
target_include_directories(hem_cuda SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
target_compile_options(hem_cuda PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${hem_cuda_flags}>")

# The calls of NVIDIA's libraries are apart from the kernels, so that switching HEM_CUDNN does not compile those again.
hem_add_objects(hem_toolkit cuda/src/toolkit/gpu.cpp)
target_include_directories(hem_toolkit SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
target_sources(hem PRIVATE $<TARGET_OBJECTS:hem_cuda> $<TARGET_OBJECTS:hem_toolkit>)
target_link_libraries(hem PRIVATE CUDA::cudart_static CUDA::cublas)
if(HEM_HAS_CUDNN)
  target_sources(hem_toolkit PRIVATE cuda/src/toolkit/cudnn.cpp)
  target_include_directories(hem_toolkit SYSTEM PRIVATE ${CUDNN_INCLUDE_DIR})
  target_link_libraries(hem PRIVATE hem::cudnn)
else()
  target_sources(hem_toolkit PRIVATE cuda/src/toolkit/no_cudnn.cpp)
endif()
