include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(hem_package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/hem)
install(TARGETS hem EXPORT hem-targets INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
foreach(folder IN LISTS hem_include_folders)
  install(DIRECTORY ${folder}/hem TYPE INCLUDE)
endforeach()
install(EXPORT hem-targets NAMESPACE hem:: DESTINATION ${hem_package_folder})

configure_file(cmake/hem-config.cmake.in hem-config.cmake @ONLY)
write_basic_package_version_file(hem-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/hem-config.cmake ${PROJECT_BINARY_DIR}/hem-config-version.cmake cmake/xtensor.cmake
        DESTINATION ${hem_package_folder})
