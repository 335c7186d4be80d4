cmake_minimum_required(VERSION 3.22)
project(runnel VERSION 0.1.0 LANGUAGES CXX)

option(RUNNEL_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(RUNNEL_WERROR "Treat warnings as errors" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
# -O3 doubles the build's time and gains nothing: the hot loops are vectorised by hand.
string(REPLACE "-O3" "-O2" CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")

# Precompiled headers halve a clean build, but defeat a compiler cache.
if(CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_DISABLE_PRECOMPILE_HEADERS ON)
endif()

include(cmake/dependencies.cmake)
include(cmake/protos.cmake)

add_library(runnel_settings INTERFACE)
target_include_directories(runnel_settings INTERFACE include src)
target_compile_definitions(runnel_settings INTERFACE
  # Highway's kernels are built for AVX-512, AVX2, NEON and one portable fallback.
  "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SSE4|HWY_AVX3_DL|HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128)")
target_compile_options(runnel_settings INTERFACE
  -Wall -Wextra -Wno-missing-field-initializers -Wno-sign-compare -fno-math-errno -fno-semantic-interposition
  # GCC's flow analysis raises these falsely inside the standard library.
  $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized -Wno-restrict -Wno-array-bounds -Wno-stringop-overflow>
  $<$<BOOL:${RUNNEL_WERROR}>:-Werror>)
target_link_libraries(runnel_settings INTERFACE absl::statusor)

file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS
  src/core/*.cc src/formats/*.cc src/graph/*.cc src/ops/*.cc src/devices/cpu/*.cc src/runtime/*.cc)
add_library(runnel_objects OBJECT ${library_sources})
target_link_libraries(runnel_objects PUBLIC runnel_settings runnel_protos runnel_dependencies)

target_precompile_headers(runnel_objects PRIVATE cmake/common.h)

add_library(runnel SHARED)
add_library(runnel::runnel ALIAS runnel)
target_link_libraries(runnel PUBLIC absl::statusor PRIVATE runnel_objects)
target_include_directories(runnel PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_compile_features(runnel PUBLIC cxx_std_20)
target_link_options(runnel PRIVATE LINKER:--as-needed LINKER:--no-undefined)
set_target_properties(runnel PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})

file(GLOB_RECURSE command_sources CONFIGURE_DEPENDS src/cli/*.cc)
add_executable(runnel_command ${command_sources})
target_link_libraries(runnel_command PRIVATE runnel runnel_settings absl::cord absl::strings CLI11::CLI11)
target_compile_definitions(runnel_command PRIVATE RUNNEL_VERSION="${PROJECT_VERSION}")
target_precompile_headers(runnel_command PRIVATE cmake/common.h)
set_target_properties(runnel_command PROPERTIES OUTPUT_NAME runnel)

include(cmake/tpu.cmake)

if(PROJECT_IS_TOP_LEVEL)
  include(cmake/install.cmake)
endif()

if(RUNNEL_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(examples)
  add_subdirectory(bench)
endif()
