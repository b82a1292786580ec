# Installs the library, its headers, and what find_package(hem) reads.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

# An installed shared hem still finds libraries outside the system's folders, such as cuBLAS.
if(NOT DEFINED CMAKE_INSTALL_RPATH_USE_LINK_PATH)
  set_target_properties(hem PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
endif()

set(hem_package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/hem)
install(TARGETS hem EXPORT hem-targets INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
foreach(folder IN LISTS hem_include_folders)
  install(DIRECTORY ${folder}/hem TYPE INCLUDE)
endforeach()
install(EXPORT hem-targets NAMESPACE hem:: DESTINATION ${hem_package_folder})
install(FILES LICENSE DESTINATION ${CMAKE_INSTALL_DATAROOTDIR}/doc/hem)

get_target_property(hem_library_type hem TYPE)
configure_file(cmake/hem-config.cmake.in hem-config.cmake @ONLY)
write_basic_package_version_file(hem-config-version.cmake VERSION ${HEM_VERSION} COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/hem-config.cmake ${PROJECT_BINARY_DIR}/hem-config-version.cmake cmake/cudnn.cmake
        cmake/plain_library.cmake cmake/FindLibzip.cmake cmake/FindMinizip.cmake cmake/FindWEBP.cmake
        DESTINATION ${hem_package_folder})
