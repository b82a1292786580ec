# Compiles the portable sources in three parts, which differ in how they are optimised. Sets hem_objects.

list(TRANSFORM hem_public_folders APPEND "/src/*.cpp" OUTPUT_VARIABLE hem_patterns)
file(GLOB_RECURSE hem_sources CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} ${hem_patterns} cpu/src/*.cpp)
# cmake/simd.cmake and cmake/mpi.cmake add these two.
list(FILTER hem_sources EXCLUDE REGEX "^(cpu/src/simd|training/src/parallel)/")

# Parsing the standard headers takes half the time of most files. ccache and clang-tidy cannot use them precompiled.
set(hem_precompiles_headers OFF)
if(NOT CMAKE_CXX_COMPILER_LAUNCHER AND NOT CMAKE_EXPORT_COMPILE_COMMANDS)
  set(hem_precompiles_headers ON)
  # With them, GCC 12 warns of an overflow in xtensor that is not there.
  set_source_files_properties(autograd/src/xtensor.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON)
endif()

# Takes the remaining sources whose paths start with one of the patterns. A part is a target, and not a set of files
# with flags of their own, because GCC takes the optimiser's settings from the precompiled header.
set(hem_objects "")
function(hem_add_part name)
  list(JOIN ARGN "|" pattern)
  set(sources ${hem_sources})
  list(FILTER sources INCLUDE REGEX "^(${pattern})")
  list(REMOVE_ITEM hem_sources ${sources})
  hem_add_objects(${name} ${sources})
  if(hem_precompiles_headers)
    target_precompile_headers(${name} PRIVATE <algorithm> <array> <atomic> <chrono> <cmath> <filesystem> <functional> <map>
                              <memory> <mutex> <optional> <set> <span> <sstream> <string> <unordered_map> <vector>)
  endif()
  list(APPEND hem_objects $<TARGET_OBJECTS:${name}>)
  return(PROPAGATE hem_sources hem_objects)
endfunction()

set(hem_is_release $<OR:$<CONFIG:>,$<CONFIG:Release>>)

# This code runs once for a file or a model, and not for each op, so it is optimised for size.
hem_add_part(hem_cold graph/ "training/src/(watching|checkpoint|optim_state)" "layers/src/(children|state|summary)"
             "io/src/(pickle|safetensors|text|torch)" "autograd/src/(gradcheck|xtensor)" framework/src/cpu_quota)
target_compile_options(hem_cold PRIVATE $<${hem_is_release}:-Os>)
target_link_libraries(hem_cold PRIVATE ZLIB::ZLIB nlohmann_json::nlohmann_json xtensor)
target_include_directories(hem_cold SYSTEM PRIVATE ${Protozero_INCLUDE_DIR})

# Ops and layers only hand the work on. GCC would double their size, for no speed, by inlining each handle's destructor.
hem_add_part(hem_ops autograd/src/ops/ layers/ training/ framework/src/profiler)
target_compile_options(hem_ops PRIVATE "$<$<AND:$<CXX_COMPILER_ID:GNU>,${hem_is_release}>:-O2;-finline-limit=40>")

hem_add_part(hem_core .)
target_link_libraries(hem_core PRIVATE Threads::Threads hem::libzip hem::minizip ZLIB::ZLIB ${hem_image_libraries})
