# Finds the optional libraries for pictures. Sets hem_image_libraries, and HEM_HAS_PNG, _JPEG, _TIFF, _WEBP and _STB.
# CMAKE_DISABLE_FIND_PACKAGE_PNG and so on build without one.

set(hem_image_libraries "")
macro(hem_use_image_library package target source)
  find_package(${package} ${ARGN} QUIET)
  set(HEM_HAS_${package} OFF)
  if(${package}_FOUND)
    set(HEM_HAS_${package} ON)
    list(APPEND hem_image_libraries ${target})
    set_source_files_properties(data/src/images/${source} PROPERTIES COMPILE_DEFINITIONS HEM_HAS_${package})
  endif()
endmacro()

hem_use_image_library(PNG PNG::PNG png.cpp 1.6.32)
hem_use_image_library(JPEG JPEG::JPEG jpeg.cpp)
hem_use_image_library(TIFF TIFF::TIFF tiff.cpp 4.5)
hem_use_image_library(WEBP hem::webp webp.cpp)
# stb_image is a header, which only hem's own build needs.
hem_use_image_library(STB $<BUILD_INTERFACE:hem::stb> bmp_gif.cpp)
message(STATUS "hem: PNG ${HEM_HAS_PNG}, JPEG ${HEM_HAS_JPEG}, TIFF ${HEM_HAS_TIFF}, WebP ${HEM_HAS_WEBP}, "
               "BMP and GIF ${HEM_HAS_STB}")
