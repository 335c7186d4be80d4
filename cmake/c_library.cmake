# The drop-in for libtensorflow. It exports only TensorFlow's names, and uses the shared library: a second copy of the
# runtime in one process would register its Protobuf messages twice, which aborts.
file(GLOB c_library_sources CONFIGURE_DEPENDS src/capi/*.cc)
add_library(runnel_c_objects OBJECT ${c_library_sources})
target_link_libraries(runnel_c_objects PUBLIC runnel runnel_settings protobuf::libprotobuf)
target_compile_definitions(runnel_c_objects PRIVATE RUNNEL_VERSION="${PROJECT_VERSION}")
target_compile_options(runnel_c_objects PRIVATE -O1)
runnel_unite(runnel_c_objects)

# TensorFlow has two libraries, and a program asks each for its own version of a name. The code has no global state, so
# both can hold all of it.
function(runnel_add_c_library target name version)
  add_library(${target} SHARED)
  target_link_libraries(${target} PRIVATE runnel_c_objects)
  file(CONFIGURE OUTPUT ${name}.map CONTENT "${version} { global: TF_*; TFE_*; local: *; };\n")
  target_link_options(${target} PRIVATE LINKER:--as-needed LINKER:--no-undefined LINKER:-z,nodelete
    LINKER:--version-script=${PROJECT_BINARY_DIR}/${name}.map)
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${name} SOVERSION 2 INSTALL_RPATH $ORIGIN/..
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tensorflow)
endfunction()
runnel_add_c_library(runnel_c tensorflow VERS_1.0)
runnel_add_c_library(runnel_c_framework tensorflow_framework tensorflow)
add_dependencies(runnel_c runnel_c_framework)
