# The drop-in for libtensorflow. It exports only TensorFlow's names, and uses the shared library: a second copy of the
# runtime in one process would register its Protobuf messages twice, which aborts.
file(GLOB c_library_sources CONFIGURE_DEPENDS src/capi/*.cc)
add_library(runnel_c SHARED ${c_library_sources})
target_link_libraries(runnel_c PRIVATE runnel runnel_settings protobuf::libprotobuf)
target_compile_definitions(runnel_c PRIVATE RUNNEL_VERSION="${PROJECT_VERSION}")
runnel_unite(runnel_c)
target_link_options(runnel_c PRIVATE LINKER:--as-needed LINKER:--no-undefined LINKER:-z,nodelete
  LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/c_library.map)
set_target_properties(runnel_c PROPERTIES OUTPUT_NAME tensorflow SOVERSION 2 INSTALL_RPATH $ORIGIN/..
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tensorflow)
# Programs that were linked with TensorFlow's package may ask for its second library too.
add_custom_command(TARGET runnel_c POST_BUILD WORKING_DIRECTORY ${PROJECT_BINARY_DIR}/tensorflow
  COMMAND ${CMAKE_COMMAND} -E create_symlink libtensorflow.so.2 libtensorflow_framework.so.2
  COMMAND ${CMAKE_COMMAND} -E create_symlink libtensorflow.so.2 libtensorflow_framework.so)
