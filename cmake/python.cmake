# The Python package. build/python holds one that runs in place, and the component "python" is a wheel's contents.
find_package(Python 3.11 QUIET COMPONENTS Interpreter Development.Module)
if(NOT Python_FOUND AND SKBUILD)
  message(FATAL_ERROR "The package needs Python 3.11 or later, and its headers")
elseif(NOT Python_FOUND)
  return()
endif()

file(GLOB python_sources CONFIGURE_DEPENDS src/python/*.cc)
add_library(runnel_python MODULE ${python_sources})
target_link_libraries(runnel_python PRIVATE runnel runnel_settings Python::Module)
# One wheel serves every later Python.
target_compile_definitions(runnel_python PRIVATE Py_LIMITED_API=0x030b0000 RUNNEL_VERSION="${PROJECT_VERSION}")
runnel_unite(runnel_python)
set_target_properties(runnel_python PROPERTIES PREFIX "" OUTPUT_NAME _native SUFFIX .abi3.so INSTALL_RPATH $ORIGIN/lib
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/python/runnel)
file(GLOB python_files CONFIGURE_DEPENDS python/runnel/*.py*)
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/python/runnel)
foreach(file ${python_files})
  get_filename_component(name ${file} NAME)
  file(CREATE_LINK ${file} ${PROJECT_BINARY_DIR}/python/runnel/${name} SYMBOLIC)
endforeach()

set(in_wheel COMPONENT python EXCLUDE_FROM_ALL)
install(TARGETS runnel_python DESTINATION runnel ${in_wheel})
install(TARGETS runnel_command DESTINATION runnel/bin ${in_wheel})
install(TARGETS runnel_tpu runnel_gpu DESTINATION runnel/lib ${in_wheel})
# A wheel has no links, so the library lies under the name that programs ask for.
install(CODE "execute_process(COMMAND ${CMAKE_STRIP} $<TARGET_FILE:runnel>
  -o \${CMAKE_INSTALL_PREFIX}/runnel/lib/$<TARGET_SONAME_FILE_NAME:runnel> COMMAND_ERROR_IS_FATAL ANY)" ${in_wheel})
