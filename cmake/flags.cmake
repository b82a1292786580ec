# The flags of the project's own targets. None of them reaches a user's, but for hem_sanitizers, which linking needs.

# Under a parent project with no build type, the kernels would be too slow to train with. This holds for hem's folder only.
if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  string(APPEND CMAKE_CXX_FLAGS " ${CMAKE_CXX_FLAGS_RELEASE}")
endif()

set(hem_sanitizers "")
if(HEM_SANITIZE STREQUAL "address")
  set(hem_sanitizers -fsanitize=address,undefined)
elseif(HEM_SANITIZE STREQUAL "thread")
  set(hem_sanitizers -fsanitize=thread)
elseif(HEM_SANITIZE)
  message(FATAL_ERROR "HEM_SANITIZE must be OFF, address or thread, not \"${HEM_SANITIZE}\"")
endif()
if(HEM_SANITIZE)
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${hem_sanitizers};-fno-sanitize-recover=all>")
  add_link_options(${hem_sanitizers})
endif()

function(hem_set_flags target)
  target_compile_features(${target} PRIVATE cxx_std_20)
  set_target_properties(${target} PROPERTIES CXX_EXTENSIONS OFF)
  # Kernels say where they fuse a multiply and an add, so that the compiler's choices cannot change a result.
  set(flags -Wall -Wextra -Wpedantic -ffp-contract=off)
  # A switch over an enum must name every enumerator, even if it has a default.
  list(APPEND flags -Wswitch-enum)
  if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
    list(APPEND flags -Wno-restrict) # GCC 12 finds overlaps in std::string that are not there
  endif()
  if(HEM_WARNINGS_AS_ERRORS)
    list(APPEND flags -Werror)
  endif()
  target_compile_options(${target} PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:${flags}>")
endfunction()

# A part of the library. Private headers are included by their path from the project's root.
function(hem_add_objects target)
  add_library(${target} OBJECT ${ARGN})
  hem_set_flags(${target})
  set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE ON)
  target_compile_options(${target} PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-fno-semantic-interposition>)
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR} ${hem_include_folders})
endfunction()
