# Finds the optional libpng and libjpeg. Sets HEM_HAS_PNG, HEM_HAS_JPEG and hem_image_libraries.
# CMAKE_DISABLE_FIND_PACKAGE_PNG and CMAKE_DISABLE_FIND_PACKAGE_JPEG build without them.

set(hem_image_libraries "")
macro(hem_use_image_library package source)
  find_package(${package} ${ARGN} QUIET)
  set(HEM_HAS_${package} OFF)
  if(${package}_FOUND)
    set(HEM_HAS_${package} ON)
    list(APPEND hem_image_libraries ${package}::${package})
    set_source_files_properties(${source} PROPERTIES COMPILE_DEFINITIONS HEM_HAS_${package})
  endif()
endmacro()

hem_use_image_library(PNG data/src/images/png.cpp 1.6.32)
hem_use_image_library(JPEG data/src/images/jpeg.cpp)
message(STATUS "hem: PNG ${HEM_HAS_PNG}, JPEG ${HEM_HAS_JPEG}")
