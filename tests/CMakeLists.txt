find_package(GTest CONFIG REQUIRED)
find_package(Python3 REQUIRED COMPONENTS Interpreter)

# One program for each folder of tests, so that a change rebuilds and runs only its own.
file(GLOB support_sources CONFIGURE_DEPENDS support/*.cc)
add_library(test_support OBJECT ${support_sources})
target_include_directories(test_support PUBLIC .)
# Tests spend their time in the library, so optimising them would only slow the build.
target_compile_options(test_support PUBLIC -O0)
target_link_libraries(test_support PUBLIC runnel_objects GTest::gmock_main)
target_precompile_headers(test_support PRIVATE support/graphs.h)
# The programs reuse that header, so they must be compiled as it was.
target_compile_options(test_support INTERFACE -fPIC)

file(GLOB_RECURSE test_sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *_test.cc)
foreach(source ${test_sources})
  get_filename_component(folder ${source} DIRECTORY)
  string(REPLACE "/" "_" program ${folder}_test)
  if(NOT TARGET ${program})
    add_executable(${program})
    target_link_libraries(${program} PRIVATE test_support runnel_objects)
    target_precompile_headers(${program} REUSE_FROM test_support)
    add_test(NAME ${program} COMMAND ${program} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  endif()
  target_sources(${program} PRIVATE ${source})
endforeach()

foreach(function malloc posix_memalign pread fwrite fflush fsync rename link linkat)
  target_link_options(api_faults_test PRIVATE LINKER:--wrap=${function})
endforeach()

add_subdirectory(cli)
# NumPy, TensorFlow and the server's real clients, in an environment of their own.
set(test_python ${PROJECT_BINARY_DIR}/test-tools/bin/python)
add_test(NAME test_tools COMMAND ${PROJECT_SOURCE_DIR}/scripts/python_tools ${PROJECT_BINARY_DIR}/test-tools
  ${CMAKE_CURRENT_SOURCE_DIR}/requirements.txt)
set_tests_properties(test_tools PROPERTIES FIXTURES_SETUP test_tools)
if(TARGET runnel_python)
  add_test(NAME python COMMAND ${test_python} ${CMAKE_CURRENT_SOURCE_DIR}/python/package_test.py)
  set_tests_properties(python PROPERTIES FIXTURES_REQUIRED test_tools ENVIRONMENT PYTHONPATH=${PROJECT_BINARY_DIR}/python)
  add_test(NAME wheel COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/install/routes ${PROJECT_BINARY_DIR} wheel)
endif()
if(TARGET runnel_server)
  add_subdirectory(server)
endif()
add_test(NAME install
  COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/install/routes ${PROJECT_BINARY_DIR} package static pkg_config host deb)
if(RUNNEL_BUILD_C_LIBRARY)
  add_test(NAME c_library COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/capi/compare.sh ${PROJECT_BINARY_DIR})
endif()
add_test(NAME ops_page
  COMMAND Python3::Interpreter ${PROJECT_SOURCE_DIR}/scripts/generate_ops_page.py $<TARGET_FILE:runnel_command> --check)
add_test(NAME every_op_is_tested
  COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/sweep/untested_ops.py $<TARGET_FILE:runnel_command>)
add_test(NAME readme
  COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/examples/readme.py ${PROJECT_BINARY_DIR} ${CMAKE_CXX_COMPILER})

add_subdirectory(conformance)
add_subdirectory(devices/tpu)
add_subdirectory(differential)
add_subdirectory(fuzz)
if(TARGET runnel_mpi)
  add_subdirectory(distributed)
endif()

add_test(NAME demo COMMAND runnel_command run examples/fashion/model --feed picture=@examples/fashion/sneaker.png
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
set_tests_properties(demo PROPERTIES PASS_REGULAR_EXPRESSION "Sneaker")
