# A user's project, built against the installed package by .ci/run.
cmake_minimum_required(VERSION 3.25)
project(hem_user LANGUAGES CXX)

find_package(hem REQUIRED)
add_executable(user user.cpp)
target_link_libraries(user PRIVATE hem::hem)
