# Gives the users of an interface what <hem/xtensor.hpp> needs. Also used by the installed package.
function(hem_use_xtensor target)
  set_property(TARGET ${target} APPEND PROPERTY INTERFACE_LINK_LIBRARIES xtensor)
  if(xtensor_VERSION VERSION_LESS 0.26 AND CMAKE_CXX_COMPILER_ID STREQUAL "Clang"
     AND CMAKE_CXX_COMPILER_VERSION MATCHES "^19[.]")
    set_property(TARGET ${target} APPEND PROPERTY INTERFACE_COMPILE_OPTIONS
      $<$<COMPILE_LANGUAGE:CXX>:-fno-relaxed-template-template-args>
      $<$<COMPILE_LANGUAGE:CXX>:-Wno-deprecated-no-relaxed-template-template-args>)
  endif()
endfunction()
