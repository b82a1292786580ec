# Finds a package of at least some version, or names the Debian package that has it. The version is checked
# afterwards, because xsimd and Catch2 turn down a request for an older major version.
macro(hem_require package least_version debian_package)
  find_package(${package} QUIET)
  if(NOT ${package}_FOUND)
    message(FATAL_ERROR "hem needs ${package} ${least_version} or later. On Debian: apt install ${debian_package}")
  elseif(${package}_VERSION AND ${package}_VERSION VERSION_LESS ${least_version})
    message(FATAL_ERROR "hem needs ${package} ${least_version} or later, and found ${${package}_VERSION}")
  endif()
endmacro()

list(PREPEND CMAKE_MODULE_PATH ${CMAKE_CURRENT_LIST_DIR})
find_package(Threads REQUIRED)
hem_require(ZLIB 1.2.9 zlib1g-dev)
hem_require(Libzip 1.7 libzip-dev)
hem_require(Minizip 1.1 libminizip-dev)
hem_require(nlohmann_json 3.11 nlohmann-json3-dev)
hem_require(xsimd 8.1 libxsimd-dev)
hem_require(xtensor 0.24 libxtensor-dev)
