hem_require(CLI11 2.1 libcli11-dev)
hem_require(SndFile 1.0.26 libsndfile1-dev)

add_library(example_common STATIC common/example.cpp common/output.cpp common/pictures.cpp common/resumable.cpp
            common/run.cpp common/wav.cpp)
hem_set_flags(example_common)
target_include_directories(example_common PUBLIC .)
target_include_directories(example_common PRIVATE ${hem_include_folders})
target_link_libraries(example_common PRIVATE CLI11::CLI11 hem::sndfile)
# Nothing here is hot, and optimising CLI11 would triple the time it takes to compile.
target_compile_options(example_common PRIVATE -O0)

add_library(example_user_data OBJECT common/class_names.cpp common/data_flags.cpp common/user_data.cpp)
hem_set_flags(example_user_data)
target_include_directories(example_user_data PRIVATE ${hem_include_folders})
target_link_libraries(example_user_data PRIVATE example_common nlohmann_json::nlohmann_json)

foreach(name fashion_mnist classify fine_tune denoise_speech restore_images periodic3d custom_layer)
  add_executable(${name} ${name}.cpp)
  hem_set_flags(${name})
  target_link_libraries(${name} PRIVATE example_common hem::hem)
endforeach()

target_sources(fashion_mnist PRIVATE common/ranks.cpp)
target_sources(classify PRIVATE common/classifier.cpp)
target_sources(fine_tune PRIVATE common/hub.cpp)
target_link_libraries(classify PRIVATE example_user_data)
target_link_libraries(fine_tune PRIVATE example_user_data)

if(HEM_HAS_CUDA)
  target_sources(custom_layer PRIVATE custom_layer_kernel.cu)
  target_compile_definitions(custom_layer PRIVATE EXAMPLE_HAS_CUDA)
endif()
