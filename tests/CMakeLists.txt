find_package(GTest CONFIG REQUIRED)
find_package(Python3 REQUIRED COMPONENTS Interpreter)

# One program for each folder of tests, so that a change rebuilds and runs only its own.
file(GLOB support_sources CONFIGURE_DEPENDS support/*.cc)
add_library(test_support OBJECT ${support_sources})
target_include_directories(test_support PUBLIC .)
# Tests spend their time in the library, so optimising them would only slow the build.
target_compile_options(test_support PUBLIC -O0)
target_link_libraries(test_support PUBLIC runnel_objects GTest::gmock_main)
target_precompile_headers(test_support PRIVATE ../cmake/common.h <gmock/gmock.h>)
if(NOT CMAKE_DISABLE_PRECOMPILE_HEADERS)
  # The programs reuse that header, so they must be compiled as it was.
  target_compile_options(test_support INTERFACE -fPIC)
endif()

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

add_subdirectory(cli)
add_test(NAME install
  COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/install/install_test.sh ${PROJECT_BINARY_DIR} ${CMAKE_CXX_COMPILER})

add_subdirectory(conformance)
add_subdirectory(differential)

add_test(NAME demo COMMAND runnel_command run examples/fashion/model --feed picture=@examples/fashion/sneaker.png
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
set_tests_properties(demo PROPERTIES PASS_REGULAR_EXPRESSION "Sneaker")
