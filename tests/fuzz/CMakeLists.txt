# Each NAME.cpp here becomes the libFuzzer target fuzz_NAME. They hold the parsers and what those need, not the library.
if(NOT CMAKE_CXX_COMPILER_ID MATCHES "Clang")
  message(FATAL_ERROR "The fuzzers need Clang. Use tests/fuzz/run.sh, or -DCMAKE_CXX_COMPILER=clang++-19")
endif()

set(framework ${PROJECT_SOURCE_DIR}/framework/src)
set(instrumented -O1 -g1 -fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS)

# The parsers know Arrays only. The files that are left out need Tensors.
file(GLOB io_parsers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/io/src/*.cpp)
list(FILTER io_parsers EXCLUDE REGEX "/(state_dict|save|load)[.]cpp$")
set(data_parsers images/exif.cpp sets/cifar_batch.cpp sets/csv.cpp sets/csv_guess.cpp sets/csv_set.cpp sets/csv_table.cpp
                 sets/sample_shape.cpp)
list(TRANSFORM data_parsers PREPEND ${PROJECT_SOURCE_DIR}/data/src/)
hem_add_objects(hem_fuzz_parsers ${io_parsers} ${data_parsers} ${framework}/shape.cpp)
target_compile_options(hem_fuzz_parsers PRIVATE ${instrumented})
target_link_libraries(hem_fuzz_parsers PRIVATE hem::libzip hem::minizip ZLIB::ZLIB nlohmann_json::nlohmann_json)

# support/fuzz.cpp takes the place of storage.cpp and the back ends.
set(base_sources allocator.cpp array.cpp backend.cpp block_cache.cpp check.cpp device.cpp page_heap.cpp profiler.cpp
                 recycler.cpp scalar.cpp)
list(TRANSFORM base_sources PREPEND ${framework}/)
hem_add_objects(hem_fuzz_base support/fuzz.cpp ${base_sources})
target_compile_options(hem_fuzz_base PRIVATE -O0 -g1)

add_custom_target(all_fuzzers)
file(GLOB fuzzer_sources CONFIGURE_DEPENDS *.cpp)
foreach(source IN LISTS fuzzer_sources)
  cmake_path(GET source STEM name)
  add_executable(fuzz_${name} ${source} $<TARGET_OBJECTS:hem_fuzz_base> $<TARGET_OBJECTS:hem_fuzz_parsers>)
  hem_set_flags(fuzz_${name})
  target_include_directories(fuzz_${name} PRIVATE ${PROJECT_SOURCE_DIR} ${hem_include_folders})
  target_compile_options(fuzz_${name} PRIVATE ${instrumented})
  target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer,address,undefined)
  target_link_libraries(fuzz_${name} PRIVATE hem::libzip hem::minizip ZLIB::ZLIB)
  add_dependencies(all_fuzzers fuzz_${name})
endforeach()

hem_require(SndFile 1.0.26 libsndfile1-dev)
target_sources(fuzz_wav PRIVATE ${PROJECT_SOURCE_DIR}/examples/common/wav.cpp)
target_link_libraries(fuzz_wav PRIVATE hem::sndfile)
target_include_directories(fuzz_wav PRIVATE ${PROJECT_SOURCE_DIR}/examples)

set(decoders bmp_gif.cpp codecs.cpp decode.cpp jpeg.cpp netpbm.cpp png.cpp tiff.cpp webp.cpp)
list(TRANSFORM decoders PREPEND ${PROJECT_SOURCE_DIR}/data/src/images/)
target_sources(fuzz_image PRIVATE ${decoders})
target_link_libraries(fuzz_image PRIVATE ${hem_image_libraries})
foreach(package PNG JPEG TIFF WEBP STB)
  target_compile_definitions(fuzz_image PRIVATE $<$<BOOL:${HEM_HAS_${package}}>:HEM_HAS_${package}>)
endforeach()

target_sources(fuzz_onnx PRIVATE ${PROJECT_SOURCE_DIR}/graph/src/onnx/model.cpp ${PROJECT_SOURCE_DIR}/graph/src/onnx/reader.cpp)
target_include_directories(fuzz_onnx SYSTEM PRIVATE ${Protozero_INCLUDE_DIR})
