cmake_minimum_required(VERSION 3.22)
project(runnel VERSION 0.2.0 DESCRIPTION "Runs TensorFlow's models and input pipelines, without TensorFlow" LANGUAGES CXX)

option(RUNNEL_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(RUNNEL_BUILD_C_LIBRARY "Build the drop-in for libtensorflow" ${PROJECT_IS_TOP_LEVEL})
option(RUNNEL_BUILD_MPI "Build the plugin for distributed jobs, if MPI is installed" ${PROJECT_IS_TOP_LEVEL})
option(RUNNEL_BUILD_SERVER "Build runnel-server, if gRPC is installed" ON)
option(RUNNEL_STATIC "Make runnel::runnel the static library, for a project that includes this one" OFF)
option(RUNNEL_UNITY "Compile a folder at a time: a faster clean build, and a slower small change" ON)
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

include(cmake/abi.cmake)
include(cmake/dependencies.cmake)
include(cmake/protos.cmake)
include(cmake/unity.cmake)

add_library(runnel_settings INTERFACE)
target_include_directories(runnel_settings INTERFACE include src)
target_compile_definitions(runnel_settings INTERFACE
  # Highway's kernels are built for AVX-512, AVX2, NEON and one portable fallback.
  "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SSE4|HWY_AVX3_DL|HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128)"
  # With Highway's forced inlining, clang takes a quarter of an hour to add the sanitizers' checks to one file.
  "$<$<CONFIG:Sanitized>:always_inline=unused;flatten=unused>")
target_compile_options(runnel_settings INTERFACE
  -Wall -Wextra -Wno-missing-field-initializers -Wno-sign-compare -fno-math-errno -fno-semantic-interposition
  # A graph's product and sum round separately. Kernels that may fuse them say so.
  -ffp-contract=off
  # GCC takes the files of a unity build for headers.
  $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>
  # A project that includes this one and names no build type would get kernels that crawl.
  $<$<CONFIG:>:-O2 -DNDEBUG>
  $<$<BOOL:${RUNNEL_WERROR}>:-Werror>)
target_link_libraries(runnel_settings INTERFACE absl::statusor)

file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS
  src/core/*.cc src/formats/*.cc src/graph/*.cc src/ops/*.cc src/rows/*.cc src/passes/*.cc src/frontends/*.cc
  src/devices/cpu/*.cc src/executor/*.cc src/distributed/*.cc src/api/*.cc src/testing/*.cc)
list(FILTER library_sources EXCLUDE REGEX src/distributed/mpi/)
add_library(runnel_objects OBJECT ${library_sources})
target_link_libraries(runnel_objects PUBLIC runnel_settings runnel_protos runnel_dependencies)
runnel_unite(runnel_objects)
target_precompile_headers(runnel_objects PRIVATE <algorithm> <cmath> <filesystem> <functional> <map> <mutex> <numeric>
  <set> <thread> <absl/strings/str_format.h> <absl/strings/str_join.h> <absl/strings/str_split.h> <tsl/robin_map.h>
  include/runnel/extend/device.h include/runnel/extend/status.h)
# Eigen's decompositions would take a seventh of the build at -O2, and their inner products are vectorised by hand.
# Lowerings run once for each node, and only call the builder.
set(unit ${PROJECT_BINARY_DIR}/CMakeFiles/runnel_objects.dir/Unity/unity_src)
set_source_files_properties(${unit}_ops_linalg_cxx.cxx ${unit}_frontends_tensorflow_lowerings_cxx.cxx
  ${unit}_frontends_stablehlo_cxx.cxx
  PROPERTIES COMPILE_OPTIONS -O1)
# GCC merges the identical code of two InlinedVector types there, and then checks one against the other's size.
set_source_files_properties(${unit}_devices_cpu_vector_cxx.cxx
  PROPERTIES COMPILE_OPTIONS $<$<CXX_COMPILER_ID:GNU>:-Wno-array-bounds>)
# Exp is a long chain of dependent instructions. These make GCC interleave those of several vectors.
set_source_files_properties(src/devices/cpu/vector/rows.cc
  PROPERTIES COMPILE_OPTIONS "$<$<CXX_COMPILER_ID:GNU>:-fschedule-insns;-fsched-pressure>")

add_library(runnel SHARED)
target_link_libraries(runnel PRIVATE runnel_objects)
# It stays loaded after dlclose, since Protobuf's registry and oneTBB's workers point into it.
target_link_options(runnel PRIVATE LINKER:--as-needed LINKER:--no-undefined LINKER:-z,nodelete
  LINKER:--version-script=${PROJECT_BINARY_DIR}/library.map)
set_target_properties(runnel PROPERTIES EXPORT_NAME shared VERSION ${PROJECT_VERSION} 
  SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR} LINK_DEPENDS ${PROJECT_BINARY_DIR}/library.map)

add_library(runnel_static STATIC $<TARGET_OBJECTS:runnel_objects> $<TARGET_OBJECTS:runnel_protos>)
target_link_libraries(runnel_static INTERFACE "$<BUILD_INTERFACE:${runnel_libraries}>")
set_target_properties(runnel_static PROPERTIES EXPORT_NAME static OUTPUT_NAME runnel)

foreach(library runnel runnel_static)
  target_link_libraries(${library} PUBLIC absl::statusor)
  target_include_directories(${library} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
  target_compile_features(${library} PUBLIC cxx_std_20)
endforeach()
if(RUNNEL_STATIC)
  add_library(runnel::runnel ALIAS runnel_static)
else()
  add_library(runnel::runnel ALIAS runnel)
endif()

add_library(runnel_testing INTERFACE)
target_link_libraries(runnel_testing INTERFACE runnel::runnel $<TARGET_NAME_IF_EXISTS:GTest::gmock>)
add_library(runnel::testing ALIAS runnel_testing)

include(cmake/tpu.cmake)
if(RUNNEL_BUILD_MPI)
  include(cmake/mpi.cmake)
endif()
if(RUNNEL_BUILD_C_LIBRARY)
  include(cmake/c_library.cmake)
endif()
if(PROJECT_IS_TOP_LEVEL)
  include(cmake/command.cmake)
  include(cmake/python.cmake)
  if(RUNNEL_BUILD_SERVER)
    include(cmake/server.cmake)
  endif()
  include(cmake/install.cmake)
else()
  set_target_properties(runnel runnel_static runnel_tpu runnel_gpu PROPERTIES EXCLUDE_FROM_ALL ON)
endif()

if(RUNNEL_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(examples)
  add_subdirectory(bench)
endif()
