# For a Find module: makes the target of a library that is one header and one file. Further arguments are what it links.
# Debian has no CMake package for these libraries, or one that fails without their tools.
include(FindPackageHandleStandardArgs)

macro(hem_find_plain_library package target header library)
  find_path(${package}_INCLUDE_DIR ${header})
  find_library(${package}_LIBRARY ${library})
  mark_as_advanced(${package}_INCLUDE_DIR ${package}_LIBRARY)
  find_package_handle_standard_args(${package} REQUIRED_VARS ${package}_LIBRARY ${package}_INCLUDE_DIR)
  if(${package}_FOUND AND NOT TARGET ${target})
    add_library(${target} UNKNOWN IMPORTED)
    set_target_properties(${target} PROPERTIES IMPORTED_LOCATION ${${package}_LIBRARY}
                          INTERFACE_INCLUDE_DIRECTORIES ${${package}_INCLUDE_DIR} INTERFACE_LINK_LIBRARIES "${ARGN}")
  endif()
endmacro()
