# `cmake --install` gives the command, the shared library, a CMake package and a pkg-config file.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/runnel)
file(RELATIVE_PATH command_to_library ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(runnel_command PROPERTIES INSTALL_RPATH $ORIGIN/${command_to_library})
set_target_properties(runnel_tpu PROPERTIES INSTALL_RPATH $ORIGIN)
install(TARGETS runnel_command runnel_tpu LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
install(TARGETS runnel EXPORT runnel INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/runnel TYPE INCLUDE)

install(EXPORT runnel NAMESPACE runnel:: FILE runnelTargets.cmake DESTINATION ${package_folder})
write_basic_package_version_file(runnelConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/runnelConfig.cmake ${PROJECT_BINARY_DIR}/runnelConfigVersion.cmake DESTINATION ${package_folder})

file(RELATIVE_PATH pkgconfig_to_headers ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/runnel.pc.in runnel.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/runnel.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
