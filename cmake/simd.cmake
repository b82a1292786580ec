# Compiles the SIMD kernels once for each instruction set. The narrowest goes first: where inline code is shared, the
# linker keeps the first copy, which then runs on every CPU.
macro(hem_add_kernels name)
  hem_add_objects(hem_${name} cpu/src/simd/kernels.cpp)
  target_compile_definitions(hem_${name} PRIVATE HEM_SIMD_NAMESPACE=${name} HEM_SIMD_KERNELS=${name}_kernels)
  target_compile_options(hem_${name} PRIVATE ${ARGN})
  # Without optimisation GCC's AVX-512 intrinsics are macros, which xsimd 8.1 does not compile with.
  target_compile_options(hem_${name} PRIVATE $<$<NOT:$<OR:$<CONFIG:>,$<CONFIG:Release,RelWithDebInfo,MinSizeRel>>>:-O1>)
  target_link_libraries(hem_${name} PRIVATE xsimd)
  list(APPEND hem_objects $<TARGET_OBJECTS:hem_${name}>)
endmacro()

hem_add_kernels(baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  # Every CPU with AVX2 has F16C.
  hem_add_kernels(avx2 -mavx2 -mfma -mf16c)
  hem_add_kernels(avx512 -mavx2 -mfma -mf16c -mavx512f -mavx512cd -mavx512dq -mavx512bw -mavx512vl)
  # Instrumenting these takes minutes, which is wasted on a CPU that cannot run them.
  if(HEM_SANITIZE AND EXISTS /proc/cpuinfo)
    file(STRINGS /proc/cpuinfo hem_avx512_flags REGEX "avx512vl" LIMIT_COUNT 1)
    if(NOT hem_avx512_flags)
      target_compile_options(hem_avx512 PRIVATE -fno-sanitize=all)
    endif()
  endif()
endif()
