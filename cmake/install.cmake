# `cmake --install` gives the command, the libraries, a CMake package and a pkg-config file; `cpack`, a .deb.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/runnel)
file(RELATIVE_PATH command_to_library ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(runnel_command PROPERTIES INSTALL_RPATH $ORIGIN/${command_to_library})
set_target_properties(runnel_tpu runnel_gpu PROPERTIES INSTALL_RPATH $ORIGIN)
install(TARGETS runnel_command runnel_tpu runnel_gpu LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
if(TARGET runnel_mpi)
  install(TARGETS runnel_mpi LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
endif()
install(TARGETS runnel runnel_static EXPORT runnel INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/runnel TYPE INCLUDE)
if(RUNNEL_BUILD_C_LIBRARY)
  # In a folder of its own, so that it replaces TensorFlow's only where it is asked to.
  install(TARGETS runnel_c LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR}/runnel)
  install(FILES ${PROJECT_BINARY_DIR}/tensorflow/libtensorflow_framework.so
    ${PROJECT_BINARY_DIR}/tensorflow/libtensorflow_framework.so.2 DESTINATION ${CMAKE_INSTALL_LIBDIR}/runnel)
endif()

install(EXPORT runnel NAMESPACE runnel:: FILE runnelTargets.cmake DESTINATION ${package_folder})
write_basic_package_version_file(runnelConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/runnelConfig.cmake cmake/libraries.cmake ${PROJECT_BINARY_DIR}/runnelConfigVersion.cmake
  DESTINATION ${package_folder})

file(RELATIVE_PATH pkgconfig_to_headers ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/runnel.pc.in runnel.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/runnel.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

set(CPACK_GENERATOR DEB)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_CONTACT "The Runnel maintainers")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION libdevel)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_DEPENDS libabsl-dev) # The headers use its Status.
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
include(CPack)
