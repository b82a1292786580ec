# The same training program on an installed hem and on libtorch. footprint.py builds and times them.
cmake_minimum_required(VERSION 3.25)
project(footprint LANGUAGES CXX)
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_FLAGS -O2)

find_package(hem REQUIRED)
add_executable(lenet_hem lenet_hem.cpp)
target_link_libraries(lenet_hem PRIVATE hem::hem)

add_executable(deploy_hem deploy_hem.cpp)
target_link_libraries(deploy_hem PRIVATE hem::hem)

add_executable(lenet_libtorch lenet_libtorch.cpp)
target_include_directories(lenet_libtorch SYSTEM PRIVATE ${TORCH_INCLUDE_FOLDERS})
target_link_libraries(lenet_libtorch PRIVATE ${TORCH_LIBRARIES})
# libtorch may come with a newer C++ library than the compiler's, which it finds at run time.
target_link_options(lenet_libtorch PRIVATE LINKER:--allow-shlib-undefined)
